// Which model had its place when: a lane for each, and the same as a table with the reasons.

import { named, tint } from "./colours.js";
import { h, render } from "./dom.js";
import { clock, duration, latency, plural, share } from "./format.js";

/** @typedef {import("./types.js").Run} Run */

const TICK_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400];
const MOST_TICKS = 4;

/**
 * @param {import("./types.js").Status} status
 * @param {number} longest The most seconds to show.
 */
export function showTimeline({ timeline, now }, longest) {
  const runs = timeline.filter((run) => (run.end ?? now) > now - longest);
  if (runs.length === 0) {
    render("timeline", h("p.empty", {}, timeline.length > 0 ? "No model has run in this time." : "No model has run yet."));
    return;
  }
  const age = now - Math.min(...runs.map((run) => run.start));
  const span = Math.max(60, Math.min(longest, age));
  const from = now - span;
  const step = TICK_STEPS.find((seconds) => span / seconds <= MOST_TICKS) ?? 86400 * Math.ceil(span / MOST_TICKS / 86400);
  // A label near the left edge would run out of the chart.
  const ticks = Array.from({ length: Math.floor((0.93 * span) / step) + 1 }, (_, index) => index * step);
  const loads = runs.filter((run) => run.start >= from);
  const loading = loads.reduce((sum, run) => sum + (run.ready ?? run.end ?? now) - run.start, 0);

  /** @type {(kind: string, run: Run, start: number, end: number) => import("./dom.js").Child} */
  const bar = (kind, run, start, end) =>
    end >= from &&
    h(`i.${kind}`, {
      title: describe(run, now),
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
        runs
          .filter((run) => run.model === model)
          .flatMap((run) => [
            bar("starting", run, run.start, run.ready ?? run.end ?? now),
            run.ready !== null && bar("serving", run, run.ready, run.end ?? now),
          ]),
      ),
    );
  const labels = ticks.map((ago) => h("span", { css: { right: share(ago, span) } }, ago ? `−${duration(ago)}` : "now"));

  render(
    "timeline",
    h(
      "div.lanes",
      { "aria-hidden": true },
      [...new Set(runs.map((run) => run.model))].sort().map(lane),
      h("div.lane", { key: "" }, h("span"), h("div.axis", {}, labels)),
    ),
    h(
      "details",
      {},
      h("summary", {}, `${plural(loads.length, "load")}, ${duration(loading)} spent loading (hatched)`),
      h("div.scroll", { tabindex: 0, role: "group", "aria-label": "Each load" }, table(runs, now)),
    ),
  );
}

/**
 * @param {Run} run
 * @param {number} now
 */
function describe({ model, start, ready, reason }, now) {
  const load = ready === null ? "" : `, ready after ${latency((ready - start) * 1000)}`;
  return `${model}: started ${clock(start, now)}${load}${reason ? `; ${reason}` : ""}`;
}

/**
 * @param {Run[]} runs
 * @param {number} now
 */
function table(runs, now) {
  const rows = runs.map(({ model, start, ready, end, reason }) =>
    h(
      "tr",
      { key: `${model} ${Math.round(start)}` },
      h("td.quiet", {}, clock(start, now)),
      h("td.name", {}, named(model)),
      h("td.number", { "data-title": "Load" }, latency(ready === null ? null : (ready - start) * 1000)),
      h("td.number", { "data-title": "Served for" }, ready === null ? latency(null) : duration((end ?? now) - ready)),
      h("td.prose", { "data-title": "Why it stopped" }, reason ?? (end === null && h("span.quiet", {}, ready === null ? "loading" : "still loaded"))),
    ),
  );
  const titles = [h("th", {}, "Started"), h("th", {}, "Model"), h("th.number", {}, "Load"), h("th.number", {}, "Served for")];
  return h("table.stacks", {}, h("thead", {}, h("tr", {}, titles, h("th", {}, "Why it stopped"))), h("tbody", {}, rows.reverse()));
}
