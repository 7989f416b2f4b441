// What `warmbunk tune` measured, laid out as the command prints it.

import { named, tint } from "./colours.js";
import { h, render } from "./dom.js";
import { count, share, speed } from "./format.js";

const MOST_CHARTS = 12;
const SPEEDS = /** @type {const} */ (["prompt_tps", "generation_tps"]);

/**
 * @param {import("./api.js").Model[]} models Those that match the filter.
 * @param {boolean} isFiltered
 */
export function showTuning(models, isFiltered) {
  const tuned = models.flatMap(({ id, tuning }) => (tuning ? [{ id, tuning }] : []));
  const nothing = isFiltered ? "No model that matches is tuned. " : "No model is tuned. ";
  render(
    "tuning",
    tuned.length === 0 && h("p.empty", {}, nothing, h("code", {}, "warmbunk tune MODEL"), " finds its fastest setting."),
    tuned.slice(0, MOST_CHARTS).map(({ id, tuning }) => chart(id, tuning)),
    tuned.length > MOST_CHARTS && h("p.empty", {}, `Filter the models to see the other ${count(tuned.length - MOST_CHARTS)}.`),
  );
}

/**
 * @param {string} id
 * @param {import("./api.js").Tuning} tuning
 */
function chart(id, { option, best, trials }) {
  // Each row puts more on the card than the one above, whichever way the option counts.
  const direction = option === "n-gpu-layers" ? 1 : -1;
  const sorted = [...trials].sort((a, b) => direction * (a.value - b.value));
  const limit = sorted.map((trial) => trial.outcome).lastIndexOf("ok") + 1;

  const rows = sorted.flatMap((trial, index) => {
    const mark = trial.outcome === "ok" ? trial.value === best && "best" : trial.outcome;
    const bars = SPEEDS.map((name) => {
      const fastest = Math.max(...trials.map((other) => other[name] ?? 0));
      const bar = h("i", { css: { width: share(trial[name] ?? 0, fastest) } });
      return h("td", {}, h("div.speed", {}, h("span", {}, speed(trial[name])), h("span", {}, bar)));
    });
    return [
      index === limit && h("tr.limit", { key: "limit" }, h("td", { colspan: 3 }, h("div", {}, "limit"))),
      h(
        `tr.${mark || "ok"}`,
        { key: String(trial.value) },
        h("th", { scope: "row" }, String(trial.value), mark && h("span.mark", {}, ` ${mark}`)),
        trial.prompt_tps === null ? h("td.quiet", { colspan: 2 }, trial.outcome === "oom" ? "ran out of memory" : "failed") : bars,
      ),
    ];
  });
  const titles = [option, "Prompt t/s", "Generation t/s"].map((title) => h("th", {}, title));
  return h(
    "div.sweep",
    { key: id, css: tint(id) },
    h("div.spread", {}, h("h3", {}, named(id)), h("code", {}, `${option} = ${best}`)),
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows)),
  );
}
