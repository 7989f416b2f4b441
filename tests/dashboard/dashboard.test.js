import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { launch, PHONE } from "./browser.js";
import { bareRequest, busyStatus, emptyStatus, model } from "./fixture.js";
import { startGateway } from "./gateway.js";

const MARKUP = `<img src=x onerror="window.ran=1"><script>window.ran=1</script>a/b?c&d#e'`;

let browser;
before(async () => (browser = await launch()));
after(() => browser?.close());

/** Runs `body` on a fresh page and gateway. A script error or a breach of the CSP fails it. */
function scenario(name, { gateway: fields, page: options }, body) {
  test(name, { timeout: 120_000 }, async (t) => {
    const gateway = await startGateway(fields);
    t.after(gateway.close);
    const page = await browser.newPage(options);
    t.after(() => page.close());
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()));
    await page.goto(gateway.url);
    await body(page, gateway);
    assert.deepEqual(faults, []);
  });
}

const shows = (page, selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
const texts = (page, selector) => page.locator(selector).allTextContents();
const button = (page, name) => page.getByRole("button", { name, exact: true });
const focused = (page) => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.id);
const names = (page) => texts(page, ".model h3 bdi");

/** A status with `text` in every field that a file, a client or an engine can fill. */
function everywhere(text) {
  const status = busyStatus();
  const [coder] = status.models;
  const diagnostics = [{ severity: "error", line: null, message: text, hint: text }];
  const problems = { error: text, degraded: text, warnings: [text], diagnostics, warm: { ...coder.warm, off: text } };
  Object.assign(coder, { id: text, process: text, aliases: [text], ...problems });
  Object.assign(status.devices[0], { name: text, models: [{ id: text, bytes: 2 ** 30 }] });
  Object.assign(status.waiting[0], { model: text, reason: text });
  Object.assign(status.timeline.at(-2), { model: text, reason: text });
  status.requests.push(bareRequest(1, text, text, 404));
  return { status: { ...status, stale: text }, lines: [{ model: text, text }] };
}

scenario("every panel shows its part of the status", {}, async (page) => {
  await shows(page, "#log", "task 2207");
  assert.deepEqual(await texts(page, ".card .legend li"), ["coder12.9 GiB", "embed1.1 GiB", "other programs717 MiB", "free1.3 GiB"]);
  const widths = await page.locator(".card .stack i").evaluateAll((parts) => parts.map((part) => Math.round(parseFloat(part.style.width))));
  assert.deepEqual(widths, [81, 7, 4]);
  await shows(page, "#waiting", /chat2 requests14 scoder is having its turn/);
  assert.deepEqual(await names(page), ["coder", "embed", "chat", "vision", "llama-70b"]);
  assert.deepEqual(await texts(page, ".pill"), ["loaded", "loaded", "waiting", "unloaded", "unloaded"]);
  await shows(page, "[data-model=llama-70b]", "does not fit: 42.4 GiB of 15.3 GiB");
  assert.deepEqual(await texts(page, ".forecast"), ["39.1 tokens/s, measured", "46.4 to 80.7 tokens/s, estimated"]);
  assert.equal(await page.locator("[data-model=coder] .forecast").getAttribute("title"), "limited by RAM");
  await shows(page, "[data-model=coder]", "prompts at 726 tokens/s");
  await shows(page, "[data-model=vision]", "line 31: ctx-size is set twice hint: remove one of them");
  await shows(page, "#timeline", "6 loads, 1 min 51 s spent loading");
  const newest = await texts(page, "#requests tbody tr:first-child .number");
  assert.deepEqual(newest, ["0 ms", "2.4 s", "15.8 s", "36,904", "35,262", "698", "463", "34.4"]);
  const sweep = await texts(page, ".sweep tbody tr > :first-child");
  assert.deepEqual(sweep, ["40", "32", "28", "24", "22 best", "21", "limit", "20 spill", "18 oom"]);
});

scenario("a sweep of n-gpu-layers has its limit at the high end", {}, async (page, gateway) => {
  const trials = [30, 10, 20].map((value) => ({ value, outcome: value < 30 ? "ok" : "oom", prompt_tps: null, generation_tps: null }));
  gateway.status.models[0].tuning = { option: "n-gpu-layers", best: 20, trials };
  await shows(page, "#tuning", "n-gpu-layers = 20");
  assert.deepEqual(await texts(page, ".sweep tbody tr > :first-child"), ["10", "20 best", "limit", "30 oom"]);
});

scenario("a model has one colour everywhere, which a swap does not change", {}, async (page, gateway) => {
  const colours = async (name) => {
    const swatches = page.locator(`.named[title=${name}] .swatch`);
    return [...new Set(await swatches.evaluateAll((all) => all.map((one) => getComputedStyle(one).backgroundColor)))];
  };
  await shows(page, "#log", "task 2207");
  const first = await colours("coder");
  assert.equal(first.length, 1);
  assert.notDeepEqual(await colours("embed"), first);
  gateway.status.models[0].state = "unloaded";
  await button(page, "Load coder").waitFor();
  assert.deepEqual(await colours("coder"), first);
});

scenario("markup in names, messages and log lines stays text", { gateway: everywhere(MARKUP) }, async (page, gateway) => {
  for (const id of ["banners", "memory", "waiting", "models", "timeline", "requests", "tuning", "log"]) {
    await shows(page, `#${id}`, MARKUP);
  }
  assert.equal(await page.locator("body img, body script").count(), 0);
  assert.equal(await page.evaluate(() => window.ran), undefined);
  const link = page.getByRole("link", { name: `Chat with ${MARKUP}` });
  assert.equal(await link.getAttribute("href"), `upstream/${encodeURIComponent(MARKUP)}/`);
  const filtered = page.waitForRequest((request) => new URL(request.url()).searchParams.get("model") === MARKUP);
  await page.selectOption("#log-filter", MARKUP);
  await filtered;
  await button(page, `Unload ${MARKUP}`).click();
  await button(page, `Load ${MARKUP}`).waitFor();
  assert.deepEqual(gateway.commands, [["POST models/unload", MARKUP]]);
});

scenario("the keyboard loads and unloads, and keeps its place as the row moves", {}, async (page, gateway) => {
  await button(page, "Load vision").waitFor();
  const stops = [];
  while (stops.at(-1) !== "Load vision" && stops.length < 12) {
    await page.keyboard.press("Tab");
    stops.push(await focused(page));
  }
  const ahead = ["waiting", "Filter models", "Chat with coder", "Unload coder", "Chat with embed", "Unload embed"];
  assert.deepEqual(stops, [...ahead, "Chat with chat", "Unload chat", "Chat with vision", "Load vision"]);
  await page.keyboard.press("Enter");
  await button(page, "Unload vision").waitFor();
  assert.deepEqual(await names(page), ["coder", "embed", "vision", "chat", "llama-70b"]);
  assert.equal(await focused(page), "Unload vision");
  await page.keyboard.press("Space");
  await button(page, "Load vision").waitFor();
  assert.deepEqual(await names(page), ["coder", "embed", "chat", "vision", "llama-70b"]);
  assert.equal(await focused(page), "Load vision");
  assert.deepEqual(gateway.commands, [["POST models/load", "vision"], ["POST models/unload", "vision"]]);
});

scenario("a double click sends one command", {}, async (page, gateway) => {
  await button(page, "Unload embed").dblclick({ delay: 300 });
  await button(page, "Load embed").waitFor();
  await sleep(300);
  assert.deepEqual(gateway.commands, [["POST models/unload", "embed"]]);
});

scenario("a refused load shows the gateway's message until the model changes", {}, async (page, gateway) => {
  gateway.refusal = "it needs 42.4 GiB; lower n-gpu-layers";
  await button(page, "Load llama-70b").click();
  await shows(page, "[data-model=llama-70b] [role=alert]", gateway.refusal);
  gateway.status.models.at(-1).state = "loading";
  await page.getByText(gateway.refusal).waitFor({ state: "detached" });
});

scenario("selected text stays selected while everything around it changes", {}, async (page, gateway) => {
  for (const selector of ["#requests tbody tr", "#waiting b", "#log .line", "[data-model=vision] .notes"]) {
    const target = page.locator(selector).first();
    await (selector === "#waiting b" ? target.dblclick({ position: { x: 4, y: 8 } }) : target.selectText());
    const selection = () => page.evaluate(() => String(getSelection()));
    const selected = await selection();
    assert.ok(selected);
    gateway.status.now += 1;
    gateway.status.models.reverse();
    gateway.status.requests.push(bareRequest(0, "coder", `/${selector}`, 200));
    gateway.lines.push({ model: "coder", text: selector });
    await shows(page, "#requests", selector);
    await shows(page, "#log", selector);
    assert.equal(await selection(), selected);
  }
});

scenario("a 401 asks for the key, which lasts as long as the tab", { gateway: { key: "sésame-鍵" } }, async (page, gateway) => {
  const enter = async (prompt, key) => {
    await shows(page, "#key-form", prompt);
    assert.equal(await focused(page), "key");
    assert.equal(await page.isVisible("main"), false);
    await page.keyboard.type(key);
    await page.keyboard.press("Enter");
  };
  await enter("needs its key", "wrong");
  await enter("refused that key", gateway.key);
  await shows(page, "#log", "task 2207");
  await page.reload();
  await button(page, "Load vision").click();
  await button(page, "Unload vision").waitFor();
  assert.equal(page.url(), gateway.url);
  assert.deepEqual(await page.evaluate(() => [Object.values(sessionStorage), localStorage.length]), [[gateway.key], 0]);
});

scenario("the log filters, follows, stays where it is put, and is bounded", {}, async (page, gateway) => {
  const write = (count, text) => gateway.lines.push(...Array.from({ length: count }, () => ({ model: "embed", text })));
  const below = () => page.locator("#log").evaluate((box) => box.scrollHeight - box.scrollTop - box.clientHeight);
  await shows(page, "#log", "task 2207");
  await page.selectOption("#log-filter", "embed");
  await page.getByText("task 2207").waitFor({ state: "detached" });
  assert.equal(await page.locator(".line").count(), 2);
  write(1200, "flood");
  await shows(page, "#log", "flood");
  assert.equal(await page.locator(".line").count(), 1000);
  assert.ok((await below()) < 2);
  await page.locator("#log").evaluate((box) => (box.scrollTop = 100));
  write(1, "later");
  await shows(page, "#log", "later");
  assert.equal(await page.locator("#log").evaluate((box) => box.scrollTop), 100);
  gateway.lines = [{ model: "embed", text: "restarted" }];
  await shows(page, "#log", "restarted");
  assert.equal(await page.locator(".line").count(), 1);
});

scenario("among 1,000 models the busy ones come first, and the filter finds the rest", {}, async (page, gateway) => {
  gateway.status.models.unshift(...Array.from({ length: 995 }, (_, index) => model(`model-${index}`)));
  await shows(page, "#model-count", "1,000");
  assert.deepEqual((await names(page)).slice(0, 4), ["coder", "embed", "chat", "model-0"]);
  await button(page, "Unload embed").press("Enter");
  await button(page, "Load embed").waitFor();
  assert.equal(await focused(page), "Load embed");
  await page.getByRole("button", { name: "Show more" }).click();
  assert.equal((await names(page)).length, 62);
  await page.fill("#model-filter", "MODEL 994");
  assert.deepEqual(await names(page), ["model-994"]);
  await page.fill("#model-filter", "gpt-oss");
  assert.deepEqual(await names(page), ["chat"]);
});

scenario("a gateway with nothing says so in each panel", { gateway: { status: emptyStatus(), lines: [] } }, async (page) => {
  await shows(page, "#log", "No engine has written");
  assert.equal(await page.locator(".empty").count(), await page.locator("main .panel").count());
});

scenario("an outage is shown, and the page recovers by itself", { gateway: { isDown: true } }, async (page, gateway) => {
  await shows(page, "#banners", "the gateway does not answer");
  gateway.isDown = false;
  await shows(page, "#log", "task 2207");
  gateway.isDown = true;
  await shows(page, "#banners", "The figures are from");
  assert.ok(await page.isVisible("[data-model=coder]"));
  gateway.isDown = false;
  gateway.status.reserved = true;
  await shows(page, "#banners", /^Reserved/);
  assert.equal(await page.textContent("#connection"), "live");
});

scenario("a hidden tab does not poll", {}, async (page, gateway) => {
  // A headless tab is always visible.
  const hide = (value) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  await shows(page, "#log", "task 2207");
  await hide(true);
  await sleep(1000);
  const { polls } = gateway;
  gateway.status.version = "9.9.9";
  await sleep(2200);
  assert.equal(gateway.polls, polls);
  await hide(false);
  await shows(page, "#version", "9.9.9");
});

for (const [name, gateway] of [["usual names", {}], ["very long names", everywhere("W".repeat(200))]]) {
  scenario(`a phone does not scroll sideways with ${name}`, { gateway, page: PHONE }, async (page) => {
    await page.locator(".line").first().waitFor();
    for (const width of [320, PHONE.viewport.width, 600, 1030]) {
      await page.setViewportSize({ width, height: 740 });
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
    }
    await page.setViewportSize(PHONE.viewport);
    const overflowing = (boxes) => boxes.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.id);
    assert.deepEqual(await page.locator(".scroll[id]").evaluateAll(overflowing), []);
  });
}

scenario("the colours follow the system's scheme", {}, async (page) => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
});
