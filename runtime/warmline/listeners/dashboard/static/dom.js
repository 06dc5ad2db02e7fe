// Building and updating the page. A string always becomes a text node, never markup.

const EVENTS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];

/** An element from "tag.class.class", optional attributes, and children. */
export const h = (name, ...rest) => build("http://www.w3.org/1999/xhtml", name, rest);
export const svg = (name, ...rest) => build("http://www.w3.org/2000/svg", name, rest);

function build(namespace, name, rest) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElementNS(namespace, tag);
  const { class: more, ...attributes } = rest[0]?.constructor === Object ? rest.shift() : {};
  if (more) classes.push(more);
  if (classes.length) node.setAttribute("class", classes.join(" "));
  for (const [key, value] of Object.entries(attributes)) {
    if (EVENTS.includes(key)) node[key] = value;
    else if (value != null && value !== false) set(node, key, value);
  }
  node.append(...present(rest));
  return node;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function set(node, key, value) {
  // The Content-Security-Policy refuses the style attribute, but not the style object.
  if (key === "style") node.style.cssText = value;
  else node.setAttribute(key, value);
}

/** Give `parent` these children in place, so that focus, scrolling and selection survive a refresh. */
export function show(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const existing = [...parent.childNodes];
  wanted.forEach((node, at) => (existing[at] ? update(existing[at], node) : parent.append(node)));
  existing.slice(wanted.length).forEach((node) => node.remove());
}

function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) set(old, name, value);
  }
  for (const event of EVENTS) old[event] = fresh[event];
  const chosen = fresh.value;
  show(old, [...fresh.childNodes]);
  if (old instanceof HTMLSelectElement && old.value !== chosen) old.value = chosen;
}
