// Reads the gateway's status, and hands it to each panel.

import { explain, fetchStatus, needsKey } from "./api.js";
import { assignColours } from "./colours.js";
import { Connection } from "./connection.js";
import { element, render } from "./dom.js";
import { Downloads } from "./downloads.js";
import { Hub } from "./hub.js";
import { askForKey } from "./key.js";
import { Log } from "./log.js";
import { showMemory } from "./memory.js";
import { Models } from "./models.js";
import { poll } from "./poll.js";
import { showRequests } from "./requests.js";
import { showTimeline } from "./timeline.js";
import { showWaiting } from "./waiting.js";
import { Warm } from "./warm.js";

const span = element("timeline-span", HTMLSelectElement);

/** @type {import("./types.js").Status | null} */
let status = null;

const refreshSoon = poll(refresh);
const connection = new Connection(refreshSoon);
const log = new Log(refreshSoon);
const warm = new Warm();
const models = new Models(show, afterOrder);
const downloads = new Downloads(afterOrder);
const hub = new Hub(downloads, show);

span.addEventListener("change", show);

function afterOrder() {
  show();
  refreshSoon();
}

async function refresh() {
  const askedAt = performance.now();
  try {
    status = await fetchStatus();
  } catch (error) {
    if (needsKey(error)) {
      connection.showLocked();
      await askForKey();
      refreshSoon();
    } else {
      connection.showOutage(explain(error), status);
    }
    return;
  }
  assignColours(status.models);
  connection.showLive(status);
  models.update(status, askedAt);
  downloads.update(status, askedAt);
  warm.update(status);
  show();
  // Lines that are missed come with the next try, and the next status tells of an outage.
  await log.update(status).catch(console.warn);
}

function show() {
  if (!status) return;
  document.body.classList.toggle("no-models", status.models.length === 0);
  render("version", status.version);
  showMemory(status);
  showWaiting(status);
  models.show(status);
  downloads.show(status);
  hub.show(status);
  showTimeline(status, Number(span.value));
  showRequests(status);
}
