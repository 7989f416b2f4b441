// The page on llama-server and SmolLM2. `run` names both.

import assert from "node:assert/strict";

import { button, focused, row, scenario, shows, texts } from "../support/scenario.js";

const { WARMBUNK_PAGE_ENGINE: engine, WARMBUNK_PAGE_MODEL: model } = process.env;
assert.ok(engine && model, "start this with tests/dashboard/run");

const preset = `[*]\nmodel = ${model}\ndevice = none\nparallel = 1\nthreads = 1\ngateway.patience = 0\n[first]\nc = 2048\n[second]\nc = 512\ncache-type-k = q8_0\n`;

scenario("a conversation comes back warm, and the time that it saved is the engine's", { preset, engine, args: ["--models-max", "1"] }, async (page, gateway) => {
  const messages = [{ role: "user", content: `My diary: ${"one two three four five ".repeat(215)}` }];
  const ask = async (name, messages) => JSON.parse((await gateway.ask(name, { messages, max_tokens: 2, temperature: 0 })).text);
  const cold = await ask("first", messages);
  await shows(page, "#warm", /first1,\d{3} tokensin the engine/);
  await ask("second", [{ role: "user", content: "Hello" }]);
  await shows(page, "#warm", /first1,\d{3} tokens\d+ MiB on disk/);
  assert.deepEqual(await texts(page, ".saving"), []);
  const warm = await ask("first", [...messages, cold.choices[0].message, { role: "user", content: "Go on." }]);

  const reused = warm.timings.cache_n;
  assert.ok(reused > 1024);
  await shows(page, ".saving", `1 restore spared ${reused.toLocaleString("en")} tokens`);
  const [, figure, unit] = /: ([\d.]+) (m?s) at the measured speed/.exec(await page.textContent(".saving")) ?? [];
  const expected = (reused * cold.timings.prompt_ms) / cold.timings.prompt_n;
  // From a minute on, the page counts in minutes.
  if (expected < 59_000) assert.ok(Math.abs(figure * (unit === "s" ? 1000 : 1) - expected) <= 51, `${figure} ${unit} for ${expected} ms`);
  await shows(page, "#requests .reused", reused.toLocaleString("en"));
  await shows(page, row("first"), /loaded.*takes about \d+ MiB of RAM.*2,048 context/);
  assert.doesNotMatch(await page.content(), /diary|three four/);
});

const KEY = "sésame";

scenario("Chat loads without autoload, and the key is typed once", { preset, engine, args: ["--api-key", KEY, "--no-models-autoload", "--api-prefix", "/llm"] }, async (page) => {
  for (const [prompt, key] of [["needs its key", "wrong"], ["refused that key", KEY]]) {
    await shows(page, "#key-form", prompt);
    assert.equal(await focused(page), "key");
    await page.keyboard.type(`${key}\n`);
  }
  await button(page, "Load second").waitFor();
  await page.reload();
  const opened = page.context().waitForEvent("page");
  await page.getByRole("link", { name: "Chat with second" }).click();
  const chat = await opened;
  await chat.waitForURL(/\/llm\/upstream\/second\//);
  await chat.locator("textarea").waitFor();
  assert.equal(await chat.evaluate(async () => (await fetch("props")).status), 200);
  const cookies = await page.context().cookies();
  assert.deepEqual(cookies.filter(({ name }) => name.startsWith("warmbunk")).map(({ path }) => path), ["/llm/upstream/"]);
  assert.ok(cookies.every(({ value }) => !decodeURIComponent(value).includes(KEY)));
});
