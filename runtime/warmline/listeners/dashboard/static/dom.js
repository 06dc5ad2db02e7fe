// Elements. A string always becomes text, never markup.
//
// A view builds its whole tree at each draw: `h("a.name.other", { href, onclick }, "text", child, [children])`.
// Preact changes only what differs, so focus, scrolling, typed text and open <details> last. For that:
// - give a `key` to each item of a list that can change, and to a detail that shows one thing of several;
// - give an input `defaultValue`, since `value` is put back at each draw;
// - pass a user's value through `asText`, since a plain object in first place is taken for attributes.
//
// vendor/preact.mjs is dist/preact.mjs of the npm package preact 11.3.0, unchanged.

import { createElement } from "./vendor/preact.mjs";

export { render } from "./vendor/preact.mjs";

/** An HTML or SVG element. An attribute or child that is false, null or undefined is left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const given = children[0]?.constructor === Object ? children.shift() : {};
  const attributes = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== false));
  attributes.class = [...classes, given.class].filter(Boolean).join(" ") || undefined;
  return createElement(tag, attributes, ...children);
}
