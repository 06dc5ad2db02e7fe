// Talking to the daemon. The token lives in this tab's storage: no cookie, so no other site can use it.

const KEY = "warmline.token";

export class Refusal extends Error {
  constructor({ message, data }, status) {
    super(message);
    this.kind = status === 401 ? "signed_out" : data?.kind;
  }
}

export const keepToken = (token) => sessionStorage.setItem(KEY, token);
export const dropToken = () => sessionStorage.removeItem(KEY);
export const hasToken = () => sessionStorage.getItem(KEY) !== null;
export const needsToken = async () => !hasToken() && (await send("dashboard/sign-in")).auth !== "none";

export async function redeem(code) {
  const headers = { Authorization: bytes(`Bearer ${code}`) };
  keepToken((await send("dashboard/sign-in", { method: "POST", headers })).token);
}

export async function call(namespace, method, params = {}) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = bytes(`Bearer ${sessionStorage.getItem(KEY)}`);
  if (namespace) headers["Warmline-Namespace"] = bytes(namespace);
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
  return (await send("rpc", { method: "POST", headers, body })).result;
}

async function send(path, options) {
  let response, reply;
  try {
    response = await fetch(path, { ...options, signal: AbortSignal.timeout(60_000) });
    reply = await response.json();
  } catch {
    const message = "The daemon does not answer. Trying again. If it was restarted, run `warmline ui`.";
    throw new Refusal({ message, data: { kind: "unavailable" } });
  }
  if (reply.error) throw new Refusal(reply.error, response.status);
  return reply;
}

// A header holds bytes, which the daemon reads as UTF-8.
const bytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));
