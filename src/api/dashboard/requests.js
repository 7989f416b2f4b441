// The latest requests, newest first.

import { named } from "./colours.js";
import { h, render } from "./dom.js";
import { clock, count, latency, share, speed } from "./format.js";
import { withCode } from "./parts.js";

/** @typedef {import("./types.js").Served} Served */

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

/** @param {import("./types.js").Status} status */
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
  // The gateway lists them by their ends, and the table shows their starts.
  const rows = [...requests].sort((a, b) => b.at - a.at).flatMap((request) => rowsOf(request, now));
  render("requests", h("table.stacks", {}, h("thead", {}, titles), h("tbody", {}, rows)));
}

/**
 * A request's row, and one more for the cause of its failure.
 *
 * @param {Served} request
 * @param {number} now
 */
function rowsOf(request, now) {
  const { at, path, status, error } = request;
  const model = request.model || request.named;
  const key = `${at} ${request.total_ms}`;
  const row = h(
    "tr.request",
    { key },
    h("td.quiet", {}, clock(at, now)),
    h("td.name", {}, model ? named(model) : h("span.quiet", {}, "none named")),
    h("td.route.quiet", { title: path }, path.replace(/^\/(v1\/)?/, "")),
    FIGURES.map(([title, , cell]) => h(hasFigures(request) ? "td.number" : "td.number.idle", { "data-title": title }, cell(request))),
  );
  if (status < 400) return [row];
  const hasLeft = status === CLIENT_LEFT;
  const cause = error ?? (hasLeft ? "the client hung up before the end" : "the server refused it; its log may say why");
  const label = hasLeft ? h("b.warning", {}, "left ") : h("b.error", {}, `${status} `);
  return [row, h("tr.cause", { key: `${key} cause` }, h("td"), h("td.prose", { colspan: FIGURES.length + 2 }, label, withCode(cause)))];
}

/**
 * Whether it reached a server. On a phone, the others have no block of dashes.
 *
 * @param {Served} request
 */
function hasFigures(request) {
  return request.wait_ms !== null;
}

/** @param {Served} request */
function reused({ reused_tokens, prompt_tokens }) {
  if (!reused_tokens || !prompt_tokens) return count(reused_tokens);
  return h("span.reused", { css: { "--share": share(reused_tokens, prompt_tokens) } }, count(reused_tokens));
}
