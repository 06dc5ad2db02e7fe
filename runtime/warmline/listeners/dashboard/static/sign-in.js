// The sign-in form, and sharing a sign-in among this origin's tabs so that a copied link opens at once.

import { readAddress } from "./address.js";
import { h } from "./dom.js";
import * as rpc from "./rpc.js";

const tabs = new BroadcastChannel("warmline");

export const askOtherTabs = () => tabs.postMessage({ wanted: true });
export const tellOtherTabs = () => rpc.token() && tabs.postMessage({ token: rpc.token() });

export function listenToOtherTabs(signedIn, signedOut) {
  tabs.onmessage = ({ data }) => {
    if (data.wanted) {
      tellOtherTabs();
    } else if (data.token && !rpc.token()) {
      rpc.keepToken(data.token);
      signedIn();
    } else if (data.dropped === rpc.token()) {
      rpc.dropToken();
      signedOut();
    }
  };
}

/** In every tab that shares this sign-in. */
export function signOut(signedOut) {
  tabs.postMessage({ dropped: rpc.token() });
  rpc.dropToken();
  signedOut();
}

/** `enter` is given the code, if the person pasted an address that has one. */
export function signInForm(enter) {
  function onsubmit(event) {
    event.preventDefault();
    const given = event.target.elements.token.value.trim();
    const { code } = readAddress(given.slice(given.indexOf("#"))).query;
    if (!code) rpc.keepToken(given);
    enter(code);
  }
  const input = { name: "token", type: "password", required: true, autocomplete: "off", autofocus: true };
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h(
      "p",
      "Run ",
      h("code", "warmline ui"),
      " on the daemon's machine. Or paste the address that it prints, or one of the daemon's tokens.",
    ),
    h("div.search", h("input", { ...input, "aria-label": "Token" }), h("button.primary", "Sign in")),
  );
}
