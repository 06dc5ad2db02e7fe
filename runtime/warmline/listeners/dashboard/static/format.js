// Numbers, times and values as people read them.

import { now } from "./clock.js";
import { stringify } from "./json.js";

export const number = (n) => n.toLocaleString("en");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const asText = (value) => (typeof value === "string" ? value : stringify(value, 2));
export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

const short = (n) => String(n < 100 ? Number(n.toPrecision(2 + (n >= 10))) : Math.round(n));

export function duration(seconds) {
  if (seconds < 1) return `${short(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 120) return `${short(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

export function ago(at) {
  const seconds = now() - at;
  if (seconds < -60 || seconds > 30 * 86400) return new Date(at * 1000).toLocaleDateString();
  return seconds < 60 ? "just now" : seconds < 120 ? "1 min ago" : `${duration(seconds)} ago`;
}

export const timeOfDay = (at) => new Date(at * 1000).toLocaleTimeString();
export const moment = (at) => new Date(at * 1000).toLocaleString();

/** A value as JSON, with the characters that hide or reorder text spelled out. */
export function exactly(value, indent = 2) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return stringify(value, indent).replace(/\p{Cf}/gu, (hidden) => hidden.split("").map(escape).join(""));
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 3);
  return `${short(bytes / 1024 ** power)} ${["B", "KB", "MB", "GB"][power]}`;
}

/** Whether a run or step has begun and not ended. */
export const isOpen = ({ status }) => status === "running" || status === "waiting";

/** How long a run or step took, or has taken so far. */
export const elapsed = ({ started, ended, status }) =>
  started == null ? 0 : (ended ?? (isOpen({ status }) ? now() : started)) - started;
