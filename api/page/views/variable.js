// One variable. The audit log notes each read, so it is read only when its values are asked for.

import { confirm } from "../actions/confirm.js";
import { deletion, saving } from "../actions/variable.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { segment } from "../links.js";
import { once, problem } from "../live.js";
import { field, textArea, textInput } from "../parts/fields.js";
import { button, choice, empty, heading, quiet, table } from "../parts/widgets.js";

const above = (...more) => [h("a", { href: "#/variables" }, "Variables"), more];

export function variableView(view, namespace, path) {
  const load = (signal) =>
    Promise.all([
      get("ui/access/variable", { namespace, path }, signal),
      get("vars", { namespace, prefix: path, per_page: 1 }, signal),
    ]);

  function draw([may, [stub]]) {
    if (!may.includes("list")) return [heading(path), problem({ status: 403 })];
    if (stub?.Path !== path) return [heading(path, { above: above() }), empty("There is no such variable.")];
    const items = h("div", { class: "card", tabindex: -1 });

    function show() {
      items.focus(); // since the button goes
      items.replaceChildren(
        once(view, {
          load: (signal) => get(`var/${segment(path)}`, { namespace }, signal),
          draw: (found) =>
            may.includes("write") ? itemsForm(view, found, () => found, reload) : itemsTable(found),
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
    const actions =
      may.includes("destroy") && button("Delete", () => confirm(view, deletion(stub)), "danger");
    return [heading(path, { above: above(" in ", namespace), actions }), items];
  }

  const { element, reload } = once(view, { load, draw });
  return element;
}

export function newVariableView(view) {
  function draw(namespaces) {
    const namespace = choice(
      "Namespace",
      namespaces.map(({ Name }) => [Name, Name]),
      "default",
    );
    const path = textInput({
      required: true,
      pattern: "[a-zA-Z0-9_~\\/\\-]{1,128}",
      title: "Letters, digits and -_~/",
    });
    const form = itemsForm(view, { Items: {} }, () => ({
      Namespace: namespace.value,
      Path: path.value,
      ModifyIndex: 0,
    }));
    form.prepend(h("div", { class: "controls fields" }, field("Namespace", namespace), field("Path", path)));
    return h("div", { class: "card" }, form);
  }

  return [
    heading("New variable", { above: above() }),
    view.access.WritesVariables
      ? once(view, { load: (signal) => get("namespaces", {}, signal), draw }).element
      : problem({ status: 403 }),
  ];
}

const itemsTable = ({ Items }) =>
  table("Items", Object.entries(Items), {
    Key: ([key]) => key,
    Value: ([, value]) => h("code", { class: "lines cause" }, value),
  });

/** `target` gives the variable to write: its namespace, its path, and the index that it must still have. */
function itemsForm(view, { Items }, target, onSaved) {
  const rows = h("div", { class: "stack" });
  const readers = new Map(); // by row

  function addRow(key = "", value = "") {
    const [keyInput, valueInput] = [
      textInput({ value: key, required: true }),
      textArea(value, value.includes("\n") ? 4 : 1),
    ];
    const asShown = valueInput.value; // without any "\r", which an untouched value must keep
    const row = h(
      "div",
      { class: "controls fields item" },
      field("Key", keyInput),
      field("Value", valueInput),
      button("Remove", () => {
        row.remove();
        adding.focus();
      }),
    );
    readers.set(row, () => [keyInput.value, valueInput.value === asShown ? value : valueInput.value]);
    rows.append(row);
    return keyInput;
  }

  function onsubmit(event) {
    event.preventDefault();
    const pairs = [...rows.children].map((row) => readers.get(row)());
    const [repeated] =
      pairs.find(([key], place) => pairs.findIndex(([other]) => other === key) < place) ?? [];
    complaint.textContent = repeated
      ? `The key ${repeated} is given twice.`
      : pairs.length
        ? ""
        : "Give one item at least.";
    if (!complaint.textContent) confirm(view, saving(target(), Items, Object.fromEntries(pairs), onSaved));
  }

  const adding = button("Add an item", () => addRow().focus());
  const complaint = h("p", { class: "complaint", role: "alert" });
  for (const pair of Object.entries(Items)) addRow(...pair);
  if (!readers.size) addRow();
  const form = h(
    "form",
    { class: "stack", onsubmit, oninput: () => (form.dataset.unsaved = "") },
    rows,
    complaint,
    h("div", { class: "controls" }, adding, h("button", { class: "primary" }, "Save")),
  );
  return form;
}
