// Reads the gateway's status, and hands it to each panel.

import { explain, fetchStatus, Refusal } from "./api.js";
import { assignColours } from "./colours.js";
import { Commands } from "./commands.js";
import { element, h, render } from "./dom.js";
import { clock } from "./format.js";
import { askForKey } from "./key.js";
import { Log } from "./log.js";
import { showMemory } from "./memory.js";
import { listModels, showModels } from "./models.js";
import { poll } from "./poll.js";
import { showRequests } from "./requests.js";
import { showTimeline } from "./timeline.js";
import { showTuning } from "./tuning.js";
import { showWaiting } from "./waiting.js";

const MODELS_AT_FIRST = 12;
const MORE_MODELS = 50;

const main = element("main", HTMLElement);
const connection = element("connection", HTMLElement);
const filter = element("model-filter", HTMLInputElement);
const span = element("timeline-span", HTMLSelectElement);

/** @type {import("./api.js").Status | null} */
let status = null;
let limit = MODELS_AT_FIRST;

const refreshSoon = poll(refresh);
const log = new Log(refreshSoon);
const commands = new Commands(() => {
  show();
  refreshSoon();
});

filter.addEventListener("input", () => {
  limit = MODELS_AT_FIRST;
  show();
});
span.addEventListener("change", show);

async function refresh() {
  try {
    const latest = await fetchStatus();
    commands.forgetOutdated(status?.models ?? [], latest.models);
    status = latest;
  } catch (error) {
    // The gateway that comes back may be another, with other lines.
    log.rewind();
    if (error instanceof Refusal && error.status === 401) {
      showConnection("locked");
      await askForKey();
      refreshSoon();
    } else {
      showConnection("offline", explain(error));
    }
    return;
  }
  assignColours(status.models);
  showConnection("live");
  show();
  // Lines that are missed come with the next try, and the next status tells of an outage.
  await log.update(status).catch(console.warn);
}

/**
 * @param {"live" | "offline" | "locked"} state
 * @param {string} [cause]
 */
function showConnection(state, cause) {
  if (connection.dataset.state !== state) connection.textContent = connection.dataset.state = state;
  main.hidden = status === null || state === "locked";
  main.classList.toggle("outdated", state === "offline");
  const age = status ? ` The figures are from ${clock(status.now, status.now)}.` : "";
  const current = state === "live" ? status : null;
  render(
    "banners",
    cause && h("p.banner.error", {}, h("b", {}, "Not connected: "), `${cause}. Trying again every second.${age}`),
    current?.reserved &&
      h("p.banner.warning", {}, h("b", {}, "Reserved: "), "tune or bench has the card. Requests get 503 until it ends."),
    current?.stale && h("p.banner.warning", {}, h("b", {}, "The edited preset is not in use: "), current.stale),
  );
}

function showMore() {
  limit += MORE_MODELS;
  show();
}

function show() {
  if (!status) return;
  const entries = listModels(status, filter.value);
  render("version", status.version);
  showMemory(status);
  showWaiting(status);
  showModels(entries, { total: status.models.length, limit, showMore }, commands);
  showTimeline(status, Number(span.value));
  showRequests(status);
  showTuning(entries.map((entry) => entry.model), entries.length < status.models.length);
}
