// The logs of one of a job's allocations. The page picks which, until the reader takes over.

import { logsCard, mayReadLogs, whyNoLogs } from "./logs.js";
import { choice, offer } from "./widgets.js";

/** Gives the element, `advise`, which takes the job's health, and `offer`, which takes the rows on show. */
export function jobLogsCard(view) {
  const allocChoice = choice("Allocation", [], null, ({ target }) => {
    current = known.get(target.value);
    isHeld = true;
    refresh();
  });
  const { element, output, watch, explain } = logsCard(view, allocChoice);
  let health, known, current, showing, failingTask;
  let listed = [];
  let isHeld = false;

  output.classList.add("steady");
  element.addEventListener("change", () => (isHeld = true));

  function refresh() {
    if (!health) return;
    const { Suggested, Failing, May } = health;
    const rows = [...listed, ...Failing, Suggested].filter(Boolean);
    known = new Map(rows.map((row) => [row.ID, row]));
    const fresh = known.get(current?.ID);
    const isKept = current && (isHeld || isBeingRead() || (fresh && holdsOut(fresh, Suggested)));
    current = isKept ? (fresh ?? current) : Suggested;
    if (current) known.set(current.ID, current); // even if the list has turned to another page

    allocChoice.hidden = !current || !mayReadLogs(May);
    const label = (row) => [row.Name, row.ID.slice(0, 8), rows.includes(row) && row.Condition];
    const options = [...known.values()].map((row) => [row.ID, label(row).filter(Boolean).join(" · ")]);
    offer(allocChoice, options, current?.ID ?? "");

    const obstacle = whyNoLogs(current, May);
    const task = current?.Failure?.Task;
    const hasBegunToFail = !obstacle && task && !failingTask && !isHeld && !isBeingRead();
    if ((obstacle ?? current.ID) === showing && !hasBegunToFail) return;
    [showing, failingTask] = [obstacle ?? current.ID, task];
    if (obstacle) explain(obstacle);
    else watch(current.ID, current.Tasks, task);
  }

  const isBeingRead = () =>
    element.contains(document.activeElement) ||
    output.scrollHeight - output.scrollTop - output.clientHeight > 30;

  return {
    element,
    advise(answer) {
      health = answer;
      refresh();
    },
    offer(rows) {
      listed = rows;
      refresh();
    },
  };
}

/** One that runs is not left for its like, or the log of a busy job would never hold still. */
function holdsOut(row, suggested) {
  if (row.NoLogs) return false;
  return suggested?.Failure ? row.Failure?.State === "pending" : row.ClientStatus === "running";
}
