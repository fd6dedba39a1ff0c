// Which of a job's tasks are failing, and why.

import { h } from "../dom.js";
import { ago, count, plural } from "../format.js";
import { allocLink } from "../links.js";
import { alarm, badge, quiet, table } from "./widgets.js";

export function failuresCard({ Restarting, Failed, Failing }) {
  const more = Restarting + Failed - Failing.length;
  const title = "Failing tasks";
  const gist = [
    Restarting && `${plural(Restarting, "allocation")} needed a restart.`,
    Failed && `${plural(Failed, "allocation")} ${Failed === 1 ? "has" : "have"} failed.`,
  ];
  return alarm(
    title,
    gist.filter(Boolean).join(" "),
    table(
      title,
      Failing,
      {
        Allocation: (row) => [allocLink(row.ID, row.ID.slice(0, 8)), quiet(" ", row.Name)],
        Task: (row) => row.Failure.Task,
        Status: (row) => badge(row.Condition),
        "#Restarts": (row) => count(row.Failure.Restarts),
        Cause: (row) => h("span", { class: "cause" }, cause(row.Failure)),
        When: (row) => quiet(ago(row.Failure.Time)),
      },
      (row) => row.ID,
    ),
    more > 0 && h("p", { class: "quiet" }, `And ${count(more)} more.`),
  );
}

export function cause({ Event, Message, ExitCode }) {
  const isUnsaid = ExitCode !== null && !/exit code/i.test(Message);
  const details = [Message, isUnsaid && `Exit Code: ${ExitCode}`].filter(Boolean).join(", ");
  return [Event, details].filter(Boolean).join(" · ") || "Its node gave no cause.";
}
