// The page behind Chat. It loads a model, tells how that goes, and then opens the engine's own page.

import { explain, fetchChatPass, fetchStatus, needsKey, order, Refusal, ROOT } from "./api.js";
import { element, h, render } from "./dom.js";
import { askForKey } from "./key.js";
import { note } from "./parts.js";

const INTERVAL_MS = 300;

const id = new URLSearchParams(location.search).get("model") ?? "";
const page = new URL(`upstream/${encodeURIComponent(id)}/`, ROOT);

document.title = `${id} · warmbunk`;
render("model", id);
// A link on another site must not be enough to cause a swap.
if (document.referrer.startsWith(ROOT.href)) open();
else render("progress", h("button.primary", { onclick: open }, "Load and open"));

async function open() {
  tell("Checking that it can load…");
  try {
    await order("load", id);
    await untilLoaded();
    await keepPass();
    if (await hasPage()) return location.replace(page);
    tell(`It is loaded, but its server has no page of its own. Point a client at ${new URL("v1", ROOT)} instead.`);
  } catch (error) {
    if (!needsKey(error)) {
      return render("progress", note("error", "refused", explain(error)), h("button", { onclick: open }, "Try again"));
    }
    element("main", HTMLElement).hidden = true;
    await askForKey();
    element("main", HTMLElement).hidden = false;
    await open();
  }
}

/** @param {string} text */
function tell(text) {
  render("progress", h("p", { role: "status" }, text));
}

async function untilLoaded() {
  for (;;) {
    const { models, waiting } = await fetchStatus();
    const model = models.find((each) => each.id === id);
    if (!model || model.state === "unloaded") throw new Refusal(503, { message: model?.error ?? "it was unloaded meanwhile" });
    const wait = waiting.find((each) => each.model === model.process);
    if (model.state === "loaded" && !wait) return;
    tell(`Waiting: ${wait?.reason ?? "it is loading"}.`);
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  }
}

/** The engine's page cannot send the key, so it gets a cookie that opens only such pages. */
async function keepPass() {
  const { pass } = await fetchChatPass();
  if (pass) document.cookie = `warmbunk-pass-${location.port}=${pass}; path=${ROOT.pathname}upstream/; SameSite=Strict`;
}

/** A build without its web UI answers with JSON, as most other servers do. */
async function hasPage() {
  const response = await fetch(page);
  await response.body?.cancel();
  return response.status === 401 || (response.ok && /html/.test(response.headers.get("content-type") ?? ""));
}
