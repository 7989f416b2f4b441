// Runs every scenario in one browser. They mostly wait for the page's next poll, so several run at once.

import { after, before, describe, it } from "node:test";

import "./scenarios/real_engine.js";
import "./scenarios/fit.js";
import "./scenarios/hub.js";
import "./scenarios/watching.js";
import "./scenarios/reach.js";
import { launch } from "./support/browser.js";
import { scenarios } from "./support/scenario.js";

describe("the dashboard", { concurrency: 3 }, () => {
  let browser;
  before(async () => (browser = await launch()));
  after(() => browser?.close());
  for (const { name, run } of scenarios) it(name, (test) => run(test, browser));
});
