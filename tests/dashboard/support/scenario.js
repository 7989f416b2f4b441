// A scenario is one test: a gateway, a hub and a page of its own. Also the words that tests share.

import assert from "node:assert/strict";

import { Gateway } from "./gateway.js";
import { Hub } from "./hub.js";

/** Only a hang takes so long. No test measures speed. */
const TIMEOUT_MS = 90_000;

export const MARKUP = `<img src=x onerror=window.ran=1>&amp;'$(x)" {a,b}`;
/** `a` and `b` each take 10,500 MiB of the pretend card, and are sure to need 10,160. */
export const LARGE_PAIR = "[*]\nmodel = large.gguf\nngl = 99\nc = 4096\nvram-mib = 10500\ngateway.share = off\n[a]\n[b]\n";
export const SMALL = "[*]\nmodel = small.gguf\nc = 4096\ngateway.share = off\n";

export const scenarios = [];

/** `options` are those of a Gateway, and `page` those of the browser's context. */
export function scenario(name, options, body) {
  scenarios.push({ name, run: (test, browser) => run(test, browser, options, body) });
}

/** A script error or a breach of the content security policy fails a scenario. */
async function run(test, browser, options, body) {
  const hub = new Hub();
  test.after(() => hub.remove());
  await hub.start();
  const gateway = new Gateway({ ...options, hub: hub.url });
  test.after(() => gateway.remove());
  await gateway.start();
  const context = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"], ...options.page });
  test.after(() => context.close());
  context.setDefaultTimeout(TIMEOUT_MS);
  const faults = [];
  context.on("weberror", (fault) => !fault.page()?.url().includes("/upstream/") && faults.push(fault.error().stack));
  context.on("console", (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()));
  const page = await context.newPage();
  await page.goto(gateway.url);
  try {
    await body(page, gateway, hub);
  } catch (error) {
    test.diagnostic(`faults: ${faults}\nthe page:\n${await page.innerText("body")}\nthe log:\n${gateway.log.slice(-3000)}`);
    throw error;
  }
  assert.deepEqual(faults, []);
}

export const shows = (page, selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
export const drops = (page, selector, text) => page.locator(selector, { hasText: text }).first().waitFor({ state: "detached" });
export const texts = (page, selector) => page.locator(selector).allTextContents();
export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const row = (id) => `[data-model=${JSON.stringify(id)}]`;
export const focused = (page) => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.dataset.model ?? document.activeElement.id);

/** Presses Tab until the control with this label has the focus. */
export async function tabTo(page, label) {
  for (let presses = 0; (await focused(page)) !== label; presses++) {
    assert.ok(presses < 40, `Tab does not reach ${label}`);
    await page.keyboard.press("Tab");
  }
}

/** Hides or shows the tab. A headless one is otherwise always visible. */
export function setHidden(page, isHidden) {
  return page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, isHidden);
}
