// Draws docs/dashboard.png from a real run: two or more models take turns at a conversation each.
//
//     tests/dashboard/run    # once, to install and build what this needs
//     node tests/dashboard/picture.js LLAMA-SERVER FIRST.gguf SECOND.gguf...

import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";

import { launch } from "./support/browser.js";
import { Gateway } from "./support/gateway.js";
import { button, shows } from "./support/scenario.js";

const DOCS = join(import.meta.dirname, "../../docs");
const QUESTIONS = ["What is this about?", "Which part starts a model?"];

const [engine, ...files] = process.argv.slice(2).map((path) => resolve(path));
if (files.length < 2) throw new Error("usage: node picture.js LLAMA-SERVER FIRST.gguf SECOND.gguf...");

// With one place, small models swap as large ones do on a full card.
const gateway = new Gateway({ preset: "", engine, args: ["--models-max", "1"] });
const browser = await launch();
try {
  for (const file of files) await gateway.shell(`warmbunk add "$1" --engine "$2"`, file, engine);
  await gateway.start();
  const listed = await fetch(`${gateway.url}models`);
  const names = (await listed.json()).data.map(({ id }) => id);

  const text = readFileSync(join(DOCS, "architecture.md"), "utf8").slice(0, 4800);
  const conversations = names.map(() => [{ role: "system", content: text }]);
  for (const question of QUESTIONS) {
    for (const [index, messages] of conversations.entries()) {
      messages.push({ role: "user", content: question });
      const reply = await gateway.ask(names[index], { messages, max_tokens: 64, temperature: 0 });
      if (reply.status !== 200) throw new Error(reply.text);
      messages.push(JSON.parse(reply.text).choices[0].message);
    }
  }

  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, deviceScaleFactor: 1.5 });
  await page.goto(gateway.url);
  await button(page, `Adjust ${names[0]}`).click();
  await page.getByRole("radio", { name: "q8_0" }).check();
  await shows(page, ".keeping", "warmbunk set");
  await shows(page, "#warm", "restore");
  const { y, height } = await page.locator("#requests").locator("..").boundingBox();
  const clip = { x: 0, y: 0, width: 1280, height: y + height + 11 };
  await page.screenshot({ path: join(DOCS, "dashboard.png"), fullPage: true, clip, animations: "disabled" });
} finally {
  await browser.close();
  await gateway.stop();
  await gateway.remove();
}
