// The API key: asked for after a 401, and kept for as long as the tab.

import { element } from "./dom.js";

const STORED_AS = "warmbunk-key";

let key = "";
try {
  key = sessionStorage.getItem(STORED_AS) ?? "";
} catch {
  // A browser that blocks storage asks again after each reload.
}

/** @param {string} value */
function keep(value) {
  key = value;
  try {
    if (value) sessionStorage.setItem(STORED_AS, value);
    else sessionStorage.removeItem(STORED_AS);
  } catch {
    // As above.
  }
}

/** @returns {Record<string, string>} */
export function authorization() {
  // A header is bytes, and fetch throws on any character above 255.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  return key ? { Authorization: `Bearer ${bytes}` } : {};
}

/** Shows the form, and returns when a key has been entered. */
export async function askForKey() {
  const form = element("key-form", HTMLFormElement);
  const input = element("key", HTMLInputElement);
  element("key-reason", HTMLElement).textContent = key
    ? "The gateway refused that key. Enter one that it was started with."
    : "This gateway needs its key. It is kept until you close this tab.";
  keep("");
  form.hidden = false;
  input.focus();
  await new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      resolve(null);
    };
  });
  keep(input.value.trim());
  form.reset();
  form.hidden = true;
}
