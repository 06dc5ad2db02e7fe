// Inputs for the JSON Schema of a server's form. The daemon checks the answer against that schema.

import { h } from "./dom.js";
import { asText } from "./format.js";
import { parse, stringify } from "./json.js";
import { field } from "./parts.js";

const YES_OR_NO = [
  { value: true, title: "Yes" },
  { value: false, title: "No" },
];
const TEXT_TYPES = new Map([
  ["email", "email"],
  ["uri", "url"],
  ["date", "date"],
]);

/** `{fields, read}`. `read` turns a FormData into the answer, and throws if a field cannot be read. */
export function formOf(schema) {
  const inputs = Object.entries(schema?.properties ?? {}).map(([property, spec], at) => {
    const required = schema.required?.includes(property) ?? false;
    // Named by position, since an input's name would hide the form's own member of that name.
    return { property, ...inputFor(withoutNull({ title: property, ...spec }), `field${at}`, required) };
  });
  const read = (fields) => {
    const entries = inputs.map((input) => [input.property, input.read(fields)]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  };
  return { fields: inputs.map((input) => input.element), read };
}

/** An optional field is often written as one type or null. */
function withoutNull(spec) {
  const types = spec.anyOf?.filter((each) => each.type !== "null");
  return types?.length === 1 ? { ...types[0], ...spec, anyOf: undefined } : spec;
}

function inputFor(spec, name, required) {
  const label = required ? spec.title : `${spec.title} (optional)`;
  const several = spec.type === "array" && optionsOf(spec.items ?? {});
  if (several) return checkboxes(spec, name, required, label, several);
  const options = spec.type === "boolean" ? YES_OR_NO : optionsOf(spec);
  let input;
  if (options) input = select(spec, name, required, options);
  else if (spec.type === "string") input = text(spec, name, required);
  else input = json(spec, name, required);
  return { element: field(label, input.element, spec.description), read: input.read };
}

function optionsOf(spec) {
  if (spec.enum)
    return spec.enum.map((value, at) => ({ value, title: spec.enumNames?.[at] ?? asText(value) }));
  const titled = spec.oneOf ?? spec.anyOf;
  if (!titled?.every((each) => each.const !== undefined)) return null;
  return titled.map((each) => ({ value: each.const, title: each.title ?? asText(each.const) }));
}

function select(spec, name, required, options) {
  const hasDefault = options.some(({ value }) => value === spec.default);
  const option = ({ value, title }, at) =>
    h("option", { value: String(at), selected: value === spec.default }, title);
  return {
    element: h("select", { name, required }, !hasDefault && h("option", { value: "" }), options.map(option)),
    read: (fields) => options[fields.get(name)]?.value,
  };
}

function checkboxes(spec, name, required, label, options) {
  const box = ({ value, title }, at) =>
    h(
      "label",
      h("input", {
        type: "checkbox",
        name,
        value: String(at),
        defaultChecked: spec.default?.includes(value),
      }),
      title,
    );
  function read(fields) {
    const chosen = fields.getAll(name).map((at) => options[at].value);
    return chosen.length || required || spec.default ? chosen : undefined;
  }
  const hint = spec.description && h("small", spec.description);
  return { element: h("fieldset", h("legend", label), options.map(box), hint), read };
}

function text(spec, name, required) {
  const type = TEXT_TYPES.get(spec.format) ?? "text";
  const placeholder = spec.format === "date-time" && "2030-01-31T09:00:00Z";
  const shared = {
    name,
    required: required && !spec.default && spec.default !== "",
    defaultValue: spec.default ?? "",
  };
  const element = spec.format
    ? h("input", { ...shared, type, placeholder })
    : h("textarea", { ...shared, rows: 1 });
  // A default that was rubbed out is sent as empty. Left out, it would come back.
  return { element, read: (fields) => fields.get(name) || (required || spec.default ? "" : undefined) };
}

/** Numbers too, as an input of type `number` would round a large one. */
function json(spec, name, required) {
  const numeric = ["integer", "number"].includes(spec.type);
  const defaultValue = spec.default == null ? "" : stringify(spec.default);
  function read(fields) {
    const typed = fields.get(name).trim();
    if (!typed) return undefined;
    try {
      return parse(typed);
    } catch {
      throw new Error(`${spec.title} must be ${numeric ? "a number, such as 12 or 0.5" : "JSON"}.`);
    }
  }
  const shared = { name, required, defaultValue, autocomplete: "off" };
  return { element: numeric ? h("input", shared) : h("textarea", { ...shared, placeholder: "JSON" }), read };
}
