// The only place that makes elements. A string always becomes a text node, so no name can become markup.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path", "rect", "line"]);

/** `on…` attributes are handlers, and `vars` sets CSS variables. Null and false are left out. */
export function h(tag, attributes, ...children) {
  const element = SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "vars")
      for (const pair of Object.entries(value ?? {})) element.style.setProperty(...pair);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((each) => isShown(each) && each !== "")
    .map((each) => (each instanceof Node ? each : new Text(each)));

/** Changes only what differs, so that focus, selection and scrolling outlive an update. */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const child of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  let place = parent.firstChild;
  for (const fresh of wanted) {
    const fits = place?.nodeName === fresh.nodeName && !keyOf(place);
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : fits && place;
    if (old) update(old, fresh);
    if (old && old === place) place = place.nextSibling;
    else parent.insertBefore(old || fresh, place);
  }
  while (place) {
    const next = place.nextSibling;
    place.remove();
    place = next;
  }
}

const keyOf = (node) => node.dataset?.key;

function update(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue; // the reader opens and closes
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  old.onpointermove = fresh.onpointermove;
  patch(old, [...fresh.childNodes]);
}
