// What `warmbunk tune` measured, laid out as the command prints it.

import { h } from "./dom.js";
import { share, speed } from "./format.js";

const SPEEDS = /** @type {const} */ (["prompt_tps", "generation_tps"]);

/** @param {import("./types.js").Tuning} tuning */
export function tuningChart({ option, best, trials }) {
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
    {},
    h("div.spread", {}, h("h4", {}, "Measured by warmbunk tune"), h("code", {}, `${option} = ${best}`)),
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows)),
  );
}
