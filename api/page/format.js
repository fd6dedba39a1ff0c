import { h } from "./dom.js";

const WHOLE = new Intl.NumberFormat("en");
const ROUGH = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const AGES = [
  [86_400, "d"],
  [3_600, "h"],
  [60, "min"],
];

export const count = (value) => WHOLE.format(value ?? 0);
export const plural = (value, noun, many = `${noun}s`) => `${count(value)} ${value === 1 ? noun : many}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const megabytes = (value) => scaled(value, 1024, ["MiB", "GiB", "TiB", "PiB"]);
export const megahertz = (value) => scaled(value, 1000, ["MHz", "GHz", "THz", "PHz"]);

function scaled(value, step, [unit, ...larger]) {
  if (value >= step && larger.length) return scaled(value / step, step, larger);
  return `${ROUGH.format(value)} ${unit}`;
}

export const bytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
export const rough = (value) => ROUGH.format(value);

/** Such as "5 min", from nanoseconds. */
export function duration(nanoseconds) {
  const seconds = nanoseconds / 1e9;
  const [size, unit] = AGES.find(([least]) => seconds >= least) ?? [1, "s"];
  return `${ROUGH.format(size > 60 && seconds < 10 * size ? seconds / size : Math.round(seconds / size))} ${unit}`;
}

export function ago(nanoseconds) {
  const seconds = Date.now() / 1e3 - nanoseconds / 1e9;
  const [size, unit] = AGES.find(([least]) => seconds >= least) ?? [];
  return timeElement(nanoseconds, size ? `${Math.floor(seconds / size)} ${unit} ago` : "just now");
}

export function soon(nanoseconds) {
  const left = nanoseconds - Date.now() * 1e6;
  return timeElement(nanoseconds, left < 60e9 ? "within a minute" : `in ${duration(left)}`);
}

function timeElement(nanoseconds, words) {
  const date = new Date(nanoseconds / 1e6);
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, words);
}

/** In the reader's time zone, which it names, since a schedule may be in another. */
export const moment = (nanoseconds) =>
  h("time", null, new Date(nanoseconds / 1e6).toLocaleString(undefined, { timeZoneName: "short" }));

/** Such as "0-3, 8". After `most` of them it ends with an ellipsis. */
export function ranges(ids, most = Infinity) {
  const runs = [];
  for (const id of ids.toSorted((a, b) => a - b)) {
    if (runs.at(-1)?.[1] === id - 1) runs.at(-1)[1] = id;
    else runs.push([id, id]);
  }
  const shown = runs.slice(0, most).map(([first, last]) => (first === last ? first : `${first}-${last}`));
  return shown.join(", ") + (runs.length > most ? ", …" : "");
}

/** Amounts of what a share is measured in, such as "2 GHz, 4 GiB, 1 GPU". */
export const amounts = ({ CPU, MemoryMB, GPUs }) =>
  [CPU && megahertz(CPU), MemoryMB && megabytes(MemoryMB), GPUs && plural(GPUs, "GPU")]
    .filter(Boolean)
    .join(", ");

/** Names a device or its holder, with the share if that is not the whole device. */
export const withFraction = (name, fraction) => (fraction < 1 ? `${name} (${fraction})` : name);

export const base64 = (data) => btoa(Array.from(data, (byte) => String.fromCharCode(byte)).join(""));
export const utf8 = (text) => new TextEncoder().encode(text);
