// The page's own addresses. What follows "#" never reaches a server.

import { query } from "./api.js";
import { h } from "./dom.js";

export const segment = encodeURIComponent;

/** The address of a view, from the words and ids of its path. */
export const placeOf = (...parts) => `#/${parts.map(segment).join("/")}`;

export const jobLink = (namespace, id, words = id) => h("a", { href: placeOf("jobs", namespace, id) }, words);
export const nodeLink = (id, name) => h("a", { href: `#/nodes/${segment(id)}` }, name || id.slice(0, 8));
export const allocLink = (id, name) => h("a", { href: `#/allocations/${segment(id)}` }, name);

export function currentPlace() {
  const [path, parameters] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, ...ids] = path.split("/").filter(Boolean);
  return { section: section ?? "cluster", ids, parameters: new URLSearchParams(parameters) };
}

/** Keeps a list's filters and page in the address, for Back or a bookmark, without a step in the history. */
export function remember(parameters) {
  const text = query(parameters);
  history.replaceState(null, "", location.hash.split("?")[0] + (text && `?${text}`));
}
