// Which model had its place when: a lane for each, and the same as a table with the reasons.

import { named, tint } from "./colours.js";
import { h, render } from "./dom.js";
import { clock, duration, latency, plural, share } from "./format.js";

/** @typedef {import("./api.js").Stay} Stay */

const TICK_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400];
const MOST_TICKS = 4;

/**
 * @param {import("./api.js").Status} status
 * @param {number} longest The most seconds to show.
 */
export function showTimeline({ timeline, now }, longest) {
  const stays = timeline.filter((stay) => (stay.end ?? now) > now - longest);
  if (stays.length === 0) {
    render("timeline", h("p.empty", {}, timeline.length > 0 ? "No model has run in this time." : "No model has run yet."));
    return;
  }
  const age = now - Math.min(...stays.map((stay) => stay.start));
  const span = Math.max(60, Math.min(longest, age));
  const from = now - span;
  const step = TICK_STEPS.find((seconds) => span / seconds <= MOST_TICKS) ?? 86400 * Math.ceil(span / MOST_TICKS / 86400);
  // A label near the left edge would run out of the chart.
  const ticks = Array.from({ length: Math.floor((0.93 * span) / step) + 1 }, (_, index) => index * step);
  const loads = stays.filter((stay) => stay.start >= from);
  const loading = loads.reduce((sum, stay) => sum + (stay.ready ?? stay.end ?? now) - stay.start, 0);

  /** @type {(kind: string, stay: Stay, start: number, end: number) => import("./dom.js").Child} */
  const bar = (kind, stay, start, end) =>
    end >= from &&
    h(`i.${kind}`, {
      title: describe(stay, now),
      css: { right: share(now - end, span), width: share(end - Math.max(start, from), span) },
    });
  /** @param {string} model */
  const lane = (model) =>
    h(
      "div.lane",
      { key: model },
      named(model),
      h(
        "div.track",
        { css: { ...tint(model), "--step": share(step, span) } },
        stays
          .filter((stay) => stay.model === model)
          .flatMap((stay) => [
            bar("starting", stay, stay.start, stay.ready ?? stay.end ?? now),
            stay.ready !== null && bar("serving", stay, stay.ready, stay.end ?? now),
          ]),
      ),
    );
  const labels = ticks.map((ago) => h("span", { css: { right: share(ago, span) } }, ago ? `−${duration(ago)}` : "now"));

  render(
    "timeline",
    h(
      "div.lanes",
      { "aria-hidden": true },
      [...new Set(stays.map((stay) => stay.model))].sort().map(lane),
      h("div.lane", { key: "" }, h("span"), h("div.axis", {}, labels)),
    ),
    h(
      "details",
      {},
      h("summary", {}, `${plural(loads.length, "load")}, ${duration(loading)} spent loading (hatched)`),
      h("div.scroll", { tabindex: 0, role: "group", "aria-label": "Each load" }, table(stays, now)),
    ),
  );
}

/**
 * @param {Stay} stay
 * @param {number} now
 */
function describe({ model, start, ready, reason }, now) {
  const load = ready === null ? "" : `, ready after ${latency((ready - start) * 1000)}`;
  return `${model}: started ${clock(start, now)}${load}${reason ? `; ${reason}` : ""}`;
}

/**
 * @param {Stay[]} stays
 * @param {number} now
 */
function table(stays, now) {
  const rows = stays.map(({ model, start, ready, end, reason }) =>
    h(
      "tr",
      { key: `${model} ${Math.round(start)}` },
      h("td.quiet", {}, clock(start, now)),
      h("td", {}, named(model)),
      h("td.number", {}, latency(ready === null ? null : (ready - start) * 1000)),
      h("td.number", {}, ready === null ? latency(null) : duration((end ?? now) - ready)),
      h("td.prose", {}, reason ?? (end === null && h("span.quiet", {}, ready === null ? "loading" : "still loaded"))),
    ),
  );
  const titles = [h("th", {}, "Started"), h("th", {}, "Model"), h("th.number", {}, "Load"), h("th.number", {}, "Stay")];
  return h("table", {}, h("thead", {}, h("tr", {}, titles, h("th", {}, "Why it stopped"))), h("tbody", {}, rows.reverse()));
}
