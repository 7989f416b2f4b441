// What the page says of a model's fit, and trying other settings.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { STAND_IN_ENGINE } from "../support/gateway.js";
import { writeModel } from "../support/models.js";
import { button, drops, LARGE_PAIR, row, scenario, shows, tabTo, texts } from "../support/scenario.js";

scenario("the fit follows another program, agrees with Load, and its error goes with its cause", { preset: LARGE_PAIR, card: {} }, async (page, gateway) => {
  await shows(page, row("a"), /fits 10\.\d GiB of 15\.6 GiB/);
  gateway.setCard({ other_mib: 8000 });
  await shows(page, row("a"), /does not fit 10\.\d GiB of 7\.8 GiB.*fits withn-cpu-moe = 4/);
  await button(page, "Load a").click();
  await shows(page, `${row("a")} .error`, "needs at least 9.9 GiB of VRAM");
  await shows(page, "#requests", /amodels\/load.*503 model 'a' needs at least/);
  gateway.setCard({ other_mib: 5400 });
  await shows(page, row("a"), "may not fit");
  await drops(page, `${row("a")} .error`);
  gateway.setCard({ other_mib: 1000 });
  await button(page, "Load a").click();
  await shows(page, row("a"), "holds 10.3 GiB");
  assert.deepEqual(await texts(page, ".card .legend li"), ["a10.3 GiB", "other programs1.0 GiB", "free4.4 GiB"]);
  await shows(page, row("b"), /fits 10\.\d GiB of 14\.6 GiB/);

  gateway.write("models-preset.ini", LARGE_PAIR.replace("[a]", "[a]\ngateway.pin = on"));
  await shows(page, row("b"), /does not fit.*the pinned a leave 4\.4 GiB/);
});

const OTHERS = `[fitted]\nmodel = large.gguf\n[late]\nmodel = late.gguf\n[in-ram]\nmodel = small.gguf\nngl = 99\nc = 100000000\nkv-offload = off\nub = 1\n`;

scenario("--fit, RAM and a missing file are each told as they are", { preset: OTHERS, card: { other_mib: 8000 } }, async (page, gateway) => {
  await shows(page, row("fitted"), /fits \d\.\d GiB of 7\.8 GiB.*4,096 context.*--fit will shrink its context to 4096/);
  await shows(page, row("late"), /cannot load.*late\.gguf cannot be read/);
  for (const model of ["late", "in-ram"]) assert.equal((await gateway.ask(model)).status, 400);
  await shows(page, `${row("late")} .pill`, "failed");
  writeModel(gateway.path("late.gguf"), 1);
  await shows(page, `${row("late")} .pill`, "unloaded");
  assert.deepEqual(await texts(page, `${row("late")} .error`), []);
  await shows(page, row("in-ram"), /does not fit \d+\.\d GiB of [\d.]+ GiB RAM/);
});

const ODD_NAME = `-it's "$(x)" {a,b}`;
const ONE_LARGE = `[${ODD_NAME}]\nmodel = large.gguf\nngl = 99\nc = 4096\n`;

scenario("the keyboard moves settings, and the copied command makes the model fit", { preset: ONE_LARGE, card: { total_mib: 8000 } }, async (page, gateway) => {
  const speed = async () => parseFloat(await page.textContent(".new-speed b"));
  await button(page, "n-cpu-moe = 4").press("Enter");
  await shows(page, ".outcome", /^fits.*weights5\.9 GiBcontext160 MiB/);
  const fast = await speed();
  await tabTo(page, "Context");
  await page.keyboard.press("ArrowRight");
  await page.keyboard.press("ArrowRight");
  await shows(page, ".outcome", "context320 MiB");
  await page.keyboard.press("Tab");
  await page.keyboard.press("ArrowRight");
  await shows(page, ".outcome", "context170 MiB");
  await tabTo(page, "Experts in RAM");
  await page.keyboard.press("End");
  await shows(page, ".outcome", /RAM.*weights9\.8 GiB/);
  assert.ok((await speed()) < fast);
  await page.keyboard.press("Tab");
  await page.keyboard.press("Space");
  await shows(page, ".keeping", "n-cpu-moe = auto");
  assert.equal(readFileSync(gateway.path("models-preset.ini"), "utf8"), ONE_LARGE);

  const lines = await page.locator(".keeping pre").first().textContent();
  assert.equal(lines, "n-cpu-moe = auto\nctx-size = 8192\ncache-type-k = q8_0\ncache-type-v = q8_0");
  await tabTo(page, "Copy the commands");
  await page.keyboard.press("Enter");
  await page.locator("[data-copied]").waitFor();
  await gateway.shell(await page.evaluate(() => navigator.clipboard.readText()));
  await shows(page, ".model > .facts", "8,192 context");
  await shows(page, ".model > .fit", /^fits/);
  assert.match(readFileSync(gateway.path("models-preset.ini"), "utf8"), /\nc = 8192\n/);
});

const LLAMA_SWAP = `models:\n  a:\n    cmd: llama-server --port \${PORT} -m large.gguf -ngl 99 -c 4096 --cpu-moe\n`;
const AS_CONFIG = ["--config", "models-preset.ini", "--host", "127.0.0.1"];

scenario("for llama-swap's config, settings are kept as flags of the cmd", { preset: LLAMA_SWAP, args: AS_CONFIG, card: {} }, async (page) => {
  await button(page, "Adjust a").click();
  await page.getByLabel("Experts in RAM", { exact: true }).press("ArrowLeft");
  await shows(page, ".keeping", /into the cmd of a in .*leave out --cpu-moe/);
  assert.deepEqual(await texts(page, ".keeping pre"), ["--n-cpu-moe 9"]);
  await shows(page, ".outcome", "weights1.0 GiB");
});

const OTHER_SERVERS = `[speech]\ngateway.command = ${STAND_IN_ENGINE} --host 127.0.0.1 --port \${PORT} --vram-mib 3000\ngateway.vram = 3GiB\ngateway.description = speech to text
[far]\ngateway.url = http://127.0.0.1:1/v1\ngateway.api-key = far-secret\n`;

scenario("a command has a fit and loads, and a peer has neither", { preset: OTHER_SERVERS, card: { other_mib: 14000 } }, async (page, gateway) => {
  await shows(page, row("speech"), /does not fit 3\.0 GiB of 2\.0 GiB.*speech to text/);
  gateway.setCard({});
  await button(page, "Load speech").click();
  await shows(page, row("speech"), /loaded.*holds 2\.9 GiB/);
  assert.deepEqual(await texts(page, `${row("speech")} .actions > *`), ["Open", "Unload"]);
  await shows(page, row("far"), "peertakes no memory herehttp://127.0.0.1:1/v1");
  assert.deepEqual(await texts(page, `${row("far")} .actions > *`), []);
  assert.doesNotMatch(await page.content(), /far-secret/);
});

const TO_TUNE = "[a]\nmodel = large.gguf\nngl = 99\nc = 4096\nn-cpu-moe = auto\nvram-mib = 12500\nexpert-mib = 1000\n";

scenario("what tune has measured is beside the settings", { preset: TO_TUNE, card: { total_mib: 8000 } }, async (page, gateway) => {
  await gateway.shell("warmbunk tune a");
  await shows(page, row("a"), "tuned");
  await button(page, "Adjust a").click();
  await shows(page, ".sweep", "n-cpu-moe = 5");
  assert.deepEqual((await texts(page, ".sweep tbody tr > :first-child")).slice(-3), ["5 best", "limit", "4 oom"]);
});
