// An allocation's files. The audit log notes each read, so nothing here is read again unasked.

import { describe, get, open, query } from "../api.js";
import { h } from "../dom.js";
import { ago, bytes } from "../format.js";
import { allocLink, placeOf, segment } from "../links.js";
import { once } from "../live.js";
import { andMore, button, empty, heading, quiet, table } from "../parts/widgets.js";

const MOST_ENTRIES = 1_000;
const MOST_SHOWN_BYTES = 200_000;
const MOST_SAVED_BYTES = 256 * 2 ** 20; // which the browser holds whole

export function filesView(view, id) {
  const names = (view.parameters.get("path") ?? "").split("/").filter(Boolean);
  const path = `/${names.join("/")}`;
  const route = (verb) => `client/fs/${verb}/${segment(id)}`;
  const link = (to, words) =>
    h("a", { href: `${placeOf("allocations", id, "files")}?${query({ path: to.join("/") })}` }, words);

  async function load(signal) {
    const { IsDir, Size } = await get(route("stat"), { path }, signal);
    if (IsDir) return { entries: await get(route("ls"), { path }, signal) };
    const start = await open(route("readat"), { path, limit: MOST_SHOWN_BYTES }, signal);
    return { size: Size, text: await start.text() };
  }

  function folder(entries) {
    if (!entries.length) return empty("This folder is empty.");
    const sorted = entries.toSorted((a, b) => b.IsDir - a.IsDir || a.Name.localeCompare(b.Name));
    return [
      table("Files", sorted.slice(0, MOST_ENTRIES), {
        Name: (each) => link([...names, each.Name], each.IsDir ? `${each.Name}/` : each.Name),
        "#Size": (each) => !each.IsDir && bytes(each.Size),
        Mode: (each) => h("code", { class: "quiet" }, each.FileMode),
        Changed: (each) => quiet(ago(Date.parse(each.ModTime) * 1e6)),
      }),
      andMore(entries.length - MOST_ENTRIES),
    ];
  }

  function file({ size, text }) {
    const complaint = h("p", { class: "complaint", role: "alert" });
    const onclick = () => save().catch((error) => (complaint.textContent = describe(error)));
    const isText = !text.includes("\0");
    return [
      isText
        ? h("pre", { class: "log", tabindex: 0, role: "region", "aria-label": "Content" }, text)
        : empty("This is not text."),
      h(
        "div",
        { class: "apart" },
        quiet(isText && size > MOST_SHOWN_BYTES && `The first ${bytes(MOST_SHOWN_BYTES)} of `, bytes(size)),
        size <= MOST_SAVED_BYTES
          ? button("Download", onclick)
          : quiet("Too large to download here. Use ", h("code", null, "corral alloc fs"), "."),
      ),
      complaint,
    ];
  }

  async function save() {
    const content = await (await open(route("cat"), { path }, view.signal)).blob();
    // As mere bytes, so that a task's file can never be opened as a page of this origin.
    const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
    h("a", { href, download: names.at(-1) }).click();
    view.signal.addEventListener("abort", () => URL.revokeObjectURL(href));
  }

  const { element, reload } = once(view, {
    load,
    draw: (found) => (found.entries ? folder(found.entries) : file(found)),
  });
  return [
    heading("Files", {
      above: ["Allocation ", allocLink(id, id.slice(0, 8))],
      actions: button("Read again", reload),
    }),
    h(
      "div",
      { class: "card" },
      h(
        "nav",
        { class: "cause", "aria-label": "Path" },
        link([], "top"),
        names.map((name, place) => [" / ", link(names.slice(0, place + 1), name)]),
      ),
      element,
    ),
  ];
}
