// Talking to the daemon. Views use `page.ask` and `confirm`, not this module.
// The token lives in this tab's storage: no cookie, so no other site can use it.

import { parse, stringify } from "./json.js";

const KEY = "warmline.token";

/** `kind` is the daemon's, or `signed_out`, or `no_answer`. */
export class Refusal extends Error {
  constructor(message, kind, data = {}) {
    super(message);
    this.kind = kind;
    this.data = data;
  }
}

export const token = () => sessionStorage.getItem(KEY);
export const keepToken = (secret) => sessionStorage.setItem(KEY, secret);
export const dropToken = () => sessionStorage.removeItem(KEY);

export async function needsToken() {
  if (token()) return false;
  const { auth } = await send("dashboard/sign-in");
  // Another tab may have shared its token meanwhile.
  return auth !== "none" && !token();
}

/** Trade the code of `warmline ui` for a token, and keep that. */
export async function redeem(code) {
  const headers = { Authorization: bytes(`Bearer ${code}`) };
  const reply = await send("dashboard/sign-in", { method: "POST", headers });
  keepToken(reply.token);
}

export async function call(namespace, method, params = {}, signal = undefined) {
  // A header would lose the spaces, and so name another namespace.
  if (/^ | $|\p{Cc}/u.test(namespace ?? ""))
    throw new Refusal(
      "HTTP cannot name a namespace with a space at either end, or a control character.",
      "invalid_request",
    );
  const headers = { "Content-Type": "application/json" };
  if (token()) headers.Authorization = bytes(`Bearer ${token()}`);
  if (namespace) headers["Warmline-Namespace"] = bytes(namespace);
  const body = stringify({ jsonrpc: "2.0", id: 1, method, params });
  const reply = await send("rpc", { method: "POST", headers, body, signal });
  return reply.result;
}

async function send(path, options) {
  let response, reply;
  try {
    response = await fetch(path, options);
    reply = parse(await response.text());
  } catch {
    throw new Refusal("The daemon does not answer.", "no_answer");
  }
  if (!reply.error) return reply;
  const { message, data } = reply.error;
  throw new Refusal(message, response.status === 401 ? "signed_out" : data?.kind, data);
}

// A header holds bytes, which the daemon reads as UTF-8.
const bytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));
