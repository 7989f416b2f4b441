// From no model at all to one that is loaded.

import assert from "node:assert/strict";

import { REPO } from "../support/hub.js";
import { button, drops, focused, MARKUP, row, scenario, shows, tabTo, texts } from "../support/scenario.js";

const SMALLEST = `${REPO}:Q2_K`;

async function search(page, words) {
  await page.getByRole("searchbox", { name: "Search Hugging Face" }).fill(words);
  await page.keyboard.press("Enter");
}

scenario("a first-time user finds a model, downloads it and loads it, by keyboard", { preset: "", card: {} }, async (page, _, hub) => {
  await shows(page, ".welcome", "There are no models yet");
  assert.deepEqual(await texts(page, "main h2:visible"), ["Memory", "Get a model"]);
  await tabTo(page, "Search Hugging Face");
  await page.keyboard.type("toy\n");
  await shows(page, "#hub", `${REPO}123,456 downloads`);
  for (const key of ["Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await shows(page, ".quants", `warmbunk pull ${REPO}:Q4_K_M`);
  assert.deepEqual(await texts(page, ".quant h3"), ["Q2_K", "Q4_K_Mrecommended", "Q8_0"]);
  assert.deepEqual(await texts(page, ".quant .verdict"), ["fits", "fits", "too large"]);
  await shows(page, `[data-quant="${REPO}:Q4_K_M"]`, /9\.8 GiB.*tokens\/s, estimated32,768 context/);

  hub.stallsAt = 6 * 2 ** 20;
  await tabTo(page, `Download ${SMALLEST}`);
  await page.keyboard.press("Enter");
  await shows(page, "#downloads", /downloading, [1-6]\d%\d MiB of 10 MiB/);
  assert.ok(await page.locator(`[data-quant="${SMALLEST}"]:focus`).isVisible());
  hub.flow();
  await shows(page, `[data-quant="${SMALLEST}"]`, "downloaded");
  await button(page, `Load ${SMALLEST}`).press("Enter");
  await shows(page, `${row(SMALLEST)} .pill`, /^loaded/);
  assert.equal(await focused(page), `Unload ${SMALLEST}`);
  assert.equal(await page.isVisible(".welcome"), false);
});

scenario("a download that another client has started is paused, resumed and cancelled", { preset: "" }, async (page, gateway, hub) => {
  hub.stallsAt = 6 * 2 ** 20;
  assert.equal((await gateway.post("models", { model: SMALLEST })).status, 200);
  await button(page, `Pause the download of ${SMALLEST}`).click();
  await shows(page, "#downloads", "paused");
  hub.isGated = true;
  await button(page, `Resume the download of ${SMALLEST}`).click();
  await shows(page, "#downloads .error", /the repository is gated.*HF_TOKEN/);
  await button(page, `Cancel the download of ${SMALLEST}`).click();
  await drops(page, ".download");
  assert.equal((await gateway.shell("find hub -type f -size +0")).stdout, "");
});

scenario("a section's own download shows too", { preset: `[toy]\nhf-repo = ${SMALLEST}\nc = 512\n` }, async (page, _, hub) => {
  hub.stallsAt = 6 * 2 ** 20;
  await button(page, "Load toy").click();
  await shows(page, "[data-download=toy]", /downloading, \d+%/);
  assert.deepEqual(await texts(page, ".download button"), ["Pause"]);
  hub.flow();
  await shows(page, `${row("toy")} .pill`, /^loaded/);
});

scenario("the hub's failures are explained, and its text stays text", { preset: "" }, async (page, _, hub) => {
  await search(page, "nothing");
  await shows(page, "#hub", "No repository with GGUF files matches");
  await search(page, "https://huggingface.co/other/Toy-Gone-GGUF");
  await shows(page, "#hub [role=alert]", /cannot list other\/Toy-Gone-GGUF.*check the name/);
  hub.junk = [`${MARKUP}.gguf`];
  await search(page, REPO);
  await shows(page, ".quant", /<img src=x onerror=window\.ran=1>.*cannot be used/i);
  assert.equal(await page.locator("body img").count(), 0);
});
