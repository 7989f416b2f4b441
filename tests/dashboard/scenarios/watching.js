// Swaps, requests and logs as they happen, and a gateway that goes and comes back.

import assert from "node:assert/strict";

import { button, drops, LARGE_PAIR, MARKUP, row, scenario, setHidden, shows, SMALL, texts } from "../support/scenario.js";

scenario("a swap shows who waits, an unload waits for its answer, and requests go by their start", { preset: LARGE_PAIR, card: {} }, async (page, gateway) => {
  const finish = await gateway.holdAnswer("a");
  const waiter = gateway.ask("b");
  await shows(page, "#waiting", /b1 request.*a is/);
  assert.deepEqual(await texts(page, ".model .pill"), ["loaded", "waiting"]);
  await button(page, "Unload a").dblclick();
  await shows(page, row("a"), /unloading.*it stops once it has finished 1 open answer/);
  assert.equal((await gateway.ask("nobody")).status, 400);
  await finish();
  assert.equal((await waiter).status, 200);
  await gateway.ask("b", { stream: true, status: 400 });
  await shows(page, "#requests .cause", "400 the prompt exceeds the context");
  await shows(page, "#requests .cause", "400 model 'nobody' not found");
  assert.deepEqual(await texts(page, "#requests .name"), ["b", "nobody", "a", "b", "a"]);
  await page.getByText(/^2 loads/).click();
  assert.deepEqual(await texts(page, "#timeline .prose"), ["still loaded", "stopped on request"]);
  const colours = await page.locator(".named[title=b] .swatch").evaluateAll((all) => all.map((one) => getComputedStyle(one).backgroundColor));
  assert.equal(new Set(colours).size, 1);
});

const VARIANTS = "[*]\nmodel = small.gguf\nc = 512\n[cold]\ntemp = 0.1\n[hot]\ntemp = 0.9\n[other]\nc = 1024\n";

scenario("the log filters by a shared process, and never mixes two runs", { preset: VARIANTS }, async (page, gateway) => {
  await gateway.ask("hot", { say: "I from hot" });
  await gateway.ask("other", { say: "I from other" });
  await shows(page, "#log", "from other");
  await page.selectOption("#log-filter", "cold+");
  await shows(page, "#log", "from hot");
  assert.deepEqual(await texts(page, ".line"), ["I from hot"]);
  await page.selectOption("#log-filter", "");
  await shows(page, "#log", "from other");

  await setHidden(page, true);
  await gateway.stop();
  await gateway.start();
  await gateway.ask("other", { say: "I one\nI two\nI three" });
  await setHidden(page, false);
  await shows(page, "#log", "three");
  assert.deepEqual(await texts(page, ".line"), ["I one", "I two", "I three"]);
});

scenario("the log follows, is bounded, and keeps a reader's place and selection", { preset: `${SMALL}[a]\n` }, async (page, gateway) => {
  await gateway.ask("a", { say: `${"I flood\n".repeat(1200)}I last` });
  await shows(page, "#log", "last");
  assert.equal(await page.locator(".line").count(), 1000);
  assert.ok((await page.locator("#log").evaluate((box) => box.scrollHeight - box.scrollTop - box.clientHeight)) < 2);
  await page.locator(".line").last().selectText();
  await page.locator("#log").evaluate((box) => (box.scrollTop = 100));
  await gateway.ask("a", { say: "I later" });
  await shows(page, "#log", "later");
  assert.equal(await page.locator("#log").evaluate((box) => box.scrollTop), 100);
  assert.equal(await page.evaluate(() => String(getSelection())), "I last");
});

scenario("a gateway that drains, has stopped or has crashed is called so", { preset: `${SMALL}[a]\n` }, async (page, gateway) => {
  const watching = page.waitForResponse(/api\/draining/);
  const finish = await gateway.holdAnswer("a");
  await watching;
  const stopped = gateway.stop();
  await shows(page, "#banners", /^Shutting down: the gateway finishes its open answers/);
  await finish();
  await stopped;
  await shows(page, "#banners", /^Stopped/);
  await gateway.start();
  await shows(page, "#connection", "live");
  await gateway.stop("SIGKILL");
  await shows(page, "#banners", /^Not connected.*The figures are from/);
  await button(page, "Load a").click();
  await shows(page, `${row("a")} [role=alert]`, "does not answer");
  await gateway.start();
  await drops(page, `${row("a")} [role=alert]`);
});

scenario("a reservation is shown, and its refusal goes when it ends", { preset: `${SMALL}[a]\n` }, async (page, gateway) => {
  const reservation = await gateway.post("api/reservation", {});
  await shows(page, "#banners", /^Reserved/);
  await button(page, "Load a").click();
  await shows(page, `${row("a")} [role=alert]`, "reserved for");
  await page.waitForResponse(/api\/logs/);
  await reservation.body.cancel();
  await drops(page, `${row("a")} [role=alert]`);
});

scenario("markup in names, messages and log lines stays text", { preset: `${SMALL}[${MARKUP}]\n`, card: {} }, async (page, gateway) => {
  await gateway.ask(MARKUP, { say: `I ${MARKUP}` });
  await button(page, `Adjust ${MARKUP}`).click();
  await page.getByRole("radio", { name: "q8_0" }).check();
  for (const selector of [".model h3", ".keeping", "#timeline", "#requests", ".line"]) await shows(page, selector, MARKUP);
  await button(page, `Unload ${MARKUP}`).click();
  await button(page, `Load ${MARKUP}`).waitFor();
  assert.equal(await page.locator("body img, body script").count(), 0);
  assert.equal(await page.evaluate(() => window.ran), undefined);
});
