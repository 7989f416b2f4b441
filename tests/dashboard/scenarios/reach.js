// Reaching all of the page: on a phone, by keyboard, among many models, and behind a key.

import assert from "node:assert/strict";

import { PHONE } from "../support/browser.js";
import { REPO } from "../support/hub.js";
import { button, focused, row, scenario, shows, SMALL, texts } from "../support/scenario.js";

const LONG_NAMES = ["a-long-publisher/Some-Coder-30B-A3B-Instruct-GGUF:Q4_K_M", "W".repeat(120)];
const LONG_PRESET = `[*]\nmodel = large.gguf\nngl = 99\nc = 4096\nvram-mib = 10500\ngateway.share = off\n${LONG_NAMES.map((name) => `[${name}]\n`).join("")}`;

scenario("on a phone nothing is cut or off screen", { preset: LONG_PRESET, card: {}, page: PHONE }, async (page, gateway, hub) => {
  for (const name of LONG_NAMES) await gateway.ask(name, { say: `I ${name}` });
  await button(page, `Adjust ${LONG_NAMES[0]}`).tap();
  await page.getByRole("radio", { name: "q8_0" }).tap();
  await page.getByRole("searchbox", { name: "Search Hugging Face" }).fill(REPO);
  await button(page, "Search").tap();
  await shows(page, ".quant", "recommended");
  hub.stallsAt = 2 ** 20;
  await button(page, `Download ${REPO}:Q2_K`).tap();
  await page.getByText(/^2 loads/).tap();
  await shows(page, "#timeline .prose", "stopped to make room");
  await shows(page, "#downloads", "downloading");
  await shows(page, "#requests .name", "Some-Coder-30B-A3B-Instruct-GGUF:Q4_K_M");

  const hiddenParts = () =>
    [...document.querySelectorAll("main *")]
      .filter((node) => node.checkVisibility() && !node.closest("select, input, [aria-hidden] .track, .axis, .stack, .meter"))
      .filter((node) => node.getBoundingClientRect().right > innerWidth || (node.matches(".scroll, bdi") && node.scrollWidth > node.clientWidth + 1))
      .map((node) => `${node.tagName}.${node.className}: ${node.textContent.slice(0, 30)}`);
  for (const width of [320, PHONE.viewport.width, 700, 1030, 1280]) {
    await page.setViewportSize({ width, height: 740 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
    assert.deepEqual(await page.evaluate(hiddenParts), [], `at ${width}`);
  }
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
});

const MANY = SMALL + Array.from({ length: 20 }, (_, index) => `[m${index}]\nalias = other-${index}\n`).join("");

scenario("the keyboard keeps its place as rows move and appear", { preset: MANY }, async (page) => {
  await button(page, "Show more (8 left)").press("Enter");
  assert.equal(await focused(page), "m12");
  for (let presses = 0; presses < 3; presses++) await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await shows(page, ".model:first-child", /^m12.*loaded/);
  assert.equal(await focused(page), "Unload m12");
  await page.keyboard.press("Space");
  await shows(page, ".model:first-child", /^m0/);
  assert.equal(await focused(page), "Load m12");
  await page.fill("#model-filter", "OTHER 17");
  assert.deepEqual(await texts(page, ".model bdi"), ["m17"]);
});

scenario("Chat explains a failed load, and no other site can make it load", { preset: `${SMALL}[bad]\nfail-load = no luck\n[plain]\n` }, async (page, gateway) => {
  const opened = page.context().waitForEvent("page");
  await page.getByRole("link", { name: "Chat with bad" }).click();
  const chat = await opened;
  await shows(chat, "[role=alert]", "no luck");
  await chat.goto(`${gateway.url}assets/chat.html?model=plain`, { referer: "https://site.example/" });
  await button(chat, "Load and open").waitFor();
  assert.doesNotMatch(gateway.log, /loading plain/);
  await button(chat, "Load and open").click();
  await shows(chat, "[role=status]", "has no page of its own");
  await shows(page, `${row("plain")} .pill`, /^loaded/);
});
