// The latest requests, newest first.

import { named } from "./colours.js";
import { h, render } from "./dom.js";
import { clock, count, latency, share, speed } from "./format.js";

/** @typedef {import("./api.js").Served} Served */

const CLIENT_LEFT = 499;

/** @type {[title: string, meaning: string, cell: (request: Served) => import("./dom.js").Child][]} */
const FIGURES = [
  ["Wait", "Time until its model was ready", (request) => latency(request.wait_ms)],
  ["1st token", "Time to the first token", (request) => latency(request.first_token_ms)],
  ["Total", "Time to the end of the answer", (request) => latency(request.total_ms)],
  ["Prompt", "Tokens in the prompt, reused ones included", (request) => count(request.prompt_tokens)],
  ["Reused", "Prompt tokens that were not read again", reused],
  ["Read t/s", "Prompt tokens a second", (request) => speed(request.prompt_tps)],
  ["Output", "Tokens generated", (request) => count(request.generated_tokens)],
  ["Write t/s", "Generated tokens a second", (request) => speed(request.generation_tps)],
];

/** @param {import("./api.js").Status} status */
export function showRequests({ requests, now }) {
  if (requests.length === 0) {
    render("requests", h("p.empty", {}, "No requests yet."));
    return;
  }
  const titles = h(
    "tr",
    {},
    ["Time", "Model", "Route"].map((title) => h("th", {}, title)),
    FIGURES.map(([title, meaning]) => h("th.number", { title: meaning }, title)),
  );
  const rows = requests.map((request) => row(request, now)).reverse();
  render("requests", h("table", {}, h("thead", {}, titles), h("tbody", {}, rows)));
}

/**
 * @param {Served} request
 * @param {number} now
 */
function row(request, now) {
  const { at, model, path, status } = request;
  const outcome =
    status === CLIENT_LEFT
      ? h("b.warning", { title: "The client left before the end" }, "left ")
      : status >= 400 && h("b.error", {}, `${status} `);
  return h(
    "tr",
    { key: `${Math.round(at)} ${model} ${request.total_ms}` },
    h("td.quiet", {}, clock(at, now)),
    h("td", {}, named(model)),
    h("td.route.quiet", { title: `${path}: ${status}` }, outcome, path.replace(/^\/(v1\/)?/, "")),
    FIGURES.map(([title, , cell]) => h("td.number", { "data-title": title }, cell(request))),
  );
}

/** @param {Served} request */
function reused({ reused_tokens, prompt_tokens }) {
  if (!reused_tokens || !prompt_tokens) return count(reused_tokens);
  return h("span.reused", { css: { "--share": share(reused_tokens, prompt_tokens) } }, count(reused_tokens));
}
