// JSON that keeps every digit. An integer past 2^53 is a BigInt here, and a plain number on the wire.
// Use these in place of JSON.parse and JSON.stringify, for what a person types too.

export const isSupported = "rawJSON" in JSON;

/** Throws a SyntaxError. */
export const parse = (text) => JSON.parse(text, exactNumber);

export const stringify = (value, indent) => JSON.stringify(value, bareDigits, indent);

function exactNumber(key, value, { source }) {
  if (typeof value !== "number" || Number.isSafeInteger(value)) return value;
  if (/^-?\d+$/.test(source)) return BigInt(source);
  if (!Number.isFinite(value)) throw new SyntaxError(`${source} is too large for a number.`);
  return value;
}

const bareDigits = (key, value) => (typeof value === "bigint" ? JSON.rawJSON(String(value)) : value);
