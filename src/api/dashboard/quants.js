// The quants of one repository: the size, fit and speed of each, and the one to take.

import { h } from "./dom.js";
import { count, keysAndValues, size } from "./format.js";
import { copyable, fitOf, note, speedOf } from "./parts.js";

/**
 * @typedef {import("./types.js").Quant} Quant
 * @typedef {import("./types.js").Pool} Pool
 * @typedef {import("./downloads.js").Downloads} Downloads
 */

/**
 * @param {import("./types.js").Comparison} comparison
 * @param {import("./types.js").Status} status
 * @param {Downloads} downloads
 */
export function quantList({ models, recommended, reason }, status, downloads) {
  const best = models.find(({ id }) => id === recommended);
  return h(
    "div.quants",
    {},
    h("ul", {}, models.map((quant) => row(quant, quant === best, status, downloads))),
    h("p", {}, reason),
    h(
      "p.quiet",
      {},
      "Each is planned for the memory that is usually free, with settings for a coding agent. ",
      best && `Download fetches only the files, and this command also writes those settings (${keysAndValues(best.chosen)}):`,
    ),
    best && copyable("the command", best.command),
  );
}

/**
 * @param {Quant} quant
 * @param {boolean} isRecommended
 * @param {import("./types.js").Status} status
 * @param {Downloads} downloads
 */
function row(quant, isRecommended, status, downloads) {
  const { id, verdict, error, context_length } = quant;
  const failure = downloads.failure(id, status);
  const runs = !error && verdict === "fits";
  const fit = verdict && !error && { verdict, vram: balance(quant.devices), ram: balance([quant.host]) };
  const cache = quant.chosen["cache-type-k"];
  const facts = [context_length !== null && `${count(context_length)} context`, cache && `${cache} cache`, offload(quant)].filter(
    (fact) => typeof fact === "string",
  );
  return h(
    "li.quant",
    { key: id, "data-quant": id, "data-keeps-focus": "" },
    h("h3", {}, id.slice(id.indexOf(":") + 1), isRecommended && h("span.pill", {}, "recommended")),
    h("span.state", {}, size(quant.file_size)),
    fit ? fitOf(fit, runs ? "fits" : "too large") : h("span.fit.quiet", {}, "cannot be used"),
    h("span.facts.quiet", {}, runs && [speedOf(quant.generation_tps), ...facts.map((fact) => h("span", {}, fact))]),
    h("span.actions", {}, !error && downloads.action(quant, isRecommended, status)),
    error && h("div.notes", {}, note("error", "error", error)),
    failure && h("div.notes", {}, note("error", "refused", failure)),
    !error && !quant.can_download && h("div.notes", {}, copyable(`the command for ${id}`, quant.command)),
  );
}

/** @param {Quant} quant */
function offload({ devices, n_cpu_moe, host }) {
  if (devices.length === 0 || host.weights < devices[0].weights / 10) return false;
  // The embeddings stay in RAM even if every layer is on the GPU.
  return `${size(host.weights)} of ${n_cpu_moe ? "experts" : "weights"} in RAM`;
}

/** @param {Pool[]} pools */
function balance(pools) {
  if (pools.length === 0 || pools.some((pool) => pool.available === null)) return null;
  return {
    need: pools.reduce((sum, pool) => sum + pool.total, 0),
    available: pools.reduce((sum, pool) => sum + (pool.available ?? 0), 0),
  };
}
