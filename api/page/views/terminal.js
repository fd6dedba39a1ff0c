import { confirm } from "../actions/confirm.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { allocLink, segment } from "../links.js";
import { once, problem } from "../live.js";
import { field, textInput } from "../parts/fields.js";
import { choice, heading } from "../parts/widgets.js";

const WORD = /(?:"[^"]*"|'[^']*'|\S)+/g;
const QUOTED = /"([^"]*)"|'([^']*)'/g;

/** Splits a command at spaces, but for those within quotes. */
const wordsOf = (command) => command.match(WORD).map((word) => word.replace(QUOTED, "$1$2"));

export function terminalView(view, id) {
  const { element } = once(view, {
    load: (signal) => get(`ui/allocation/${segment(id)}`, {}, signal),
    draw: (row) => (row.MayExec.length ? terminalCard(view, row) : problem({ status: 403 })),
  });
  return [heading("Terminal", { above: ["Allocation ", allocLink(id, id.slice(0, 8))] }), element];
}

function terminalCard(view, { ID, Name, Namespace, NodeName, MayExec }) {
  const task = choice(
    "Task",
    MayExec.map((each) => [each, each]),
  );
  const command = textInput({ value: "/bin/sh", required: true, pattern: ".*\\S.*" });
  const screen = h("div", { class: "screen", hidden: true, role: "region", "aria-label": "Terminal" });
  const status = h("p", { class: "quiet", role: "status" });
  let session;

  async function run() {
    const { attach } = await import("../terminal/session.js"); // the emulator is large
    session?.abort();
    session = new AbortController();
    const signal = AbortSignal.any([view.signal, session.signal]);
    const asked = { task: task.value, command: wordsOf(command.value) };
    screen.hidden = false;
    screen.dataset.unsaved = "";
    status.textContent = "Shift+Tab leaves the terminal, and leaving this view ends the command.";
    attach(screen, ID, asked, signal).then((ending) => {
      if (signal.aborted) return;
      delete screen.dataset.unsaved;
      status.textContent = ending;
    });
    return "";
  }

  function onsubmit(event) {
    event.preventDefault();
    confirm(view, {
      title: `Open a terminal for ${Name} in ${Namespace}?`,
      effect: () =>
        `This runs ${command.value} beside the task ${task.value} on ${NodeName}, with the task's ` +
        `files, secrets and user.${"unsaved" in screen.dataset ? " The command that runs here now is ended." : ""}`,
      verb: "Open",
      run,
    });
  }

  return h(
    "div",
    { class: "card" },
    h(
      "form",
      { class: "controls fields", onsubmit },
      field("Task", task),
      field("Command", command),
      h("button", { class: "primary" }, "Connect"),
    ),
    screen,
    status,
  );
}
