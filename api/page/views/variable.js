// One variable. The audit log notes each read, so it is read only when its values are asked for.

import { confirm } from "../actions/confirm.js";
import { deletion, saving } from "../actions/variable.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { draftHere, restoredNotice } from "../drafts.js";
import { ago } from "../format.js";
import { placeOf, segment } from "../links.js";
import { once, problem } from "../live.js";
import { field, textArea, textInput } from "../parts/fields.js";
import { button, choice, empty, heading, quiet, table } from "../parts/widgets.js";

const above = (...more) => [h("a", { href: "#/variables" }, "Variables"), more];

export function variableView(view, namespace, path) {
  const draft = draftHere();
  const load = (signal) =>
    Promise.all([
      get("ui/access/variable", { namespace, path }, signal),
      get("vars", { namespace, prefix: path, per_page: 1 }, signal),
    ]);

  function draw([may, [stub]]) {
    if (!may.includes("list")) return [heading(path), problem({ status: 403 })];
    const isEdited = may.includes("read") && may.includes("write") && draft.get() !== undefined;
    if (stub?.Path !== path && !isEdited)
      return [heading(path, { above: above() }), empty("There is no such variable.")];
    const items = h("div", { class: "card", tabindex: -1 });

    const edit = (found) => itemsForm(view, draft, found, () => found, reload);
    if (isEdited) {
      items.append(edit(draft.get().variable));
      return [heading(path, { above: above(" in ", namespace) }), restoredNotice(draft, reload), items];
    }

    function show() {
      items.focus(); // since the button goes
      items.replaceChildren(
        once(view, {
          load: (signal) => get(`var/${segment(path)}`, { namespace }, signal),
          draw: (found) => (may.includes("write") ? edit(found) : itemsTable(found)),
        }).element,
      );
    }

    items.append(
      h(
        "div",
        { class: "apart" },
        quiet("Changed ", ago(stub.ModifyTime), "."),
        may.includes("read")
          ? button(may.includes("write") ? "Show and edit" : "Show the values", show)
          : quiet("Your token does not allow reading it."),
      ),
    );

    function onDeleted() {
      draft.drop();
      location.hash = "#/variables";
    }

    const actions =
      may.includes("destroy") && button("Delete", () => confirm(view, deletion(stub, onDeleted)), "danger");
    return [heading(path, { above: above(" in ", namespace), actions }), items];
  }

  const { element, reload } = once(view, { load, draw });
  return element;
}

export function newVariableView(view) {
  const draft = draftHere();

  function draw(namespaces) {
    const { Namespace = "default", Path } = draft.get()?.variable ?? {};
    const namespace = choice(
      "Namespace",
      namespaces.map(({ Name }) => [Name, Name]),
      Namespace,
    );
    const path = textInput({
      value: Path,
      required: true,
      pattern: "[a-zA-Z0-9_~\\/\\-]{1,128}",
      title: "Letters, digits and -_~/",
    });
    const target = () => ({ Namespace: namespace.value, Path: path.value, ModifyIndex: 0 });
    const onSaved = () => (location.hash = placeOf("variables", namespace.value, path.value));
    const form = itemsForm(view, draft, { Items: {} }, target, onSaved);
    form.prepend(h("div", { class: "controls fields" }, field("Namespace", namespace), field("Path", path)));
    return [restoredNotice(draft, reload), h("div", { class: "card" }, form)];
  }

  const title = heading("New variable", { above: above() });
  if (!view.access.WritesVariables) return [title, problem({ status: 403 })];
  const { element, reload } = once(view, { load: (signal) => get("namespaces", {}, signal), draw });
  return [title, element];
}

const itemsTable = ({ Items }) =>
  table("Items", Object.entries(Items), {
    Key: ([key]) => key,
    Value: ([, value]) => h("code", { class: "lines cause" }, value),
  });

/** `target` gives the variable to write: its namespace, its path, and the index that it must still have. */
function itemsForm(view, draft, { Items }, target, onSaved) {
  const rows = h("div", { class: "stack" });
  const readers = new Map(); // by row
  const readPairs = () => [...rows.children].map((row) => readers.get(row)());
  const keep = () => draft.keep({ variable: target(), pairs: readPairs() });

  function addRow(key = "", value = "") {
    const [keyInput, valueInput] = [
      textInput({ value: key, required: true }),
      textArea(value, value.includes("\n") ? 4 : 1),
    ];
    // A control drops or changes line ends, which an untouched text must keep.
    const [keyAsShown, asShown] = [keyInput.value, valueInput.value];
    const row = h(
      "div",
      { class: "controls fields item" },
      field("Key", keyInput),
      field("Value", valueInput),
      button("Remove", () => {
        row.remove();
        keep();
        adding.focus();
      }),
    );
    readers.set(row, () => [
      keyInput.value === keyAsShown ? key : keyInput.value,
      valueInput.value === asShown ? value : valueInput.value,
    ]);
    rows.append(row);
    return keyInput;
  }

  function onsubmit(event) {
    event.preventDefault();
    const pairs = readPairs();
    const [repeated] =
      pairs.find(([key], place) => pairs.findIndex(([other]) => other === key) < place) ?? [];
    complaint.textContent = repeated
      ? `The key ${repeated} is given twice.`
      : pairs.length
        ? ""
        : "Give one item at least.";
    if (!complaint.textContent) confirm(view, saving(target(), Items, Object.fromEntries(pairs), finish));
  }

  function finish() {
    draft.drop();
    onSaved();
  }

  const adding = button("Add an item", () => addRow().focus());
  const complaint = h("p", { class: "complaint", role: "alert" });
  for (const pair of draft.get()?.pairs ?? Object.entries(Items)) addRow(...pair);
  if (!readers.size) addRow();
  return h(
    "form",
    { class: "stack", onsubmit, oninput: keep },
    rows,
    complaint,
    h("div", { class: "controls" }, adding, h("button", { class: "primary" }, "Save")),
  );
}
