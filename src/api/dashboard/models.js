// The list of models: what each is doing, what is wrong with it, and its buttons.

import { named, tint } from "./colours.js";
import { h, render } from "./dom.js";
import { count, plural, share, size, speed } from "./format.js";

/**
 * @typedef {import("./api.js").Model} Model
 * @typedef {import("./commands.js").Commands} Commands
 * @typedef {{model: Model, state: string}} Entry
 */

const ORDER = ["loaded", "loading", "waiting", "downloading", "failed", "unloaded"];
/** @type {Record<string, string>} */
const LIMITS = { ram: "RAM", gpu: "the GPU", depth: "the depth of the context" };

/**
 * The models that match, busiest first, and otherwise in the preset's order.
 *
 * @param {import("./api.js").Status} status
 * @param {string} filter
 * @returns {Entry[]}
 */
export function listModels({ models, waiting, timeline }, filter) {
  const waiters = new Set(waiting.map((waiter) => waiter.model));
  const running = new Set(timeline.filter((stay) => stay.end === null).map((stay) => stay.model));
  /** @param {Model} model */
  const stateOf = ({ state, process, error }) => {
    if (state === "loaded" || state === "downloading") return state;
    // The API calls a model `loading` before its turn has come.
    if (waiters.has(process) && !running.has(process)) return "waiting";
    return state === "unloaded" && error ? "failed" : state;
  };
  const words = filter.toLowerCase().split(/\s+/);
  return models
    .filter(({ id, aliases }) => {
      const names = [id, ...aliases].join(" ").toLowerCase();
      return words.every((word) => names.includes(word));
    })
    .map((model) => ({ model, state: stateOf(model) }))
    .sort((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
}

/**
 * @param {Entry[]} entries
 * @param {{total: number, limit: number, showMore: () => void}} paging
 * @param {Commands} commands
 */
export function showModels(entries, { total, limit, showMore }, commands) {
  // An unload sends a row down the list, and it must not take the keyboard's place away with it.
  const focused = document.activeElement?.closest("[data-model]")?.getAttribute("data-model");
  const shown = entries.filter(({ model }, index) => index < limit || model.id === focused);
  const hidden = entries.length - shown.length;
  const nothing = total === 0 ? "There are no models. Add a section to the preset." : "No model matches.";
  render("model-count", entries.length === total ? count(total) : `${count(entries.length)} of ${count(total)}`);
  render(
    "models",
    shown.length === 0 && h("p.empty", {}, nothing),
    h("ul", {}, shown.map((entry) => row(entry, commands))),
    hidden > 0 && h("button.more", { onclick: showMore }, `Show more (${count(hidden)} left)`),
  );
}

/**
 * @param {Entry} entry
 * @param {Commands} commands
 */
function row({ model, state }, commands) {
  const { id } = model;
  const action = model.state === "unloaded" ? "load" : "unload";
  const label = action === "load" ? "Load" : "Unload";
  /** @param {MouseEvent} event */
  const onclick = (event) => {
    // The second half of a double click would undo the first, or hit the row that has moved here.
    if (event.detail < 2) commands.send(action, id);
  };
  const problems = notes(model, commands.failure(id));
  return h(
    "li.model",
    { key: id, "data-model": id, "data-state": state, css: tint(id) },
    h("h3", {}, named(id), model.aliases.length > 0 && h("span.quiet", {}, model.aliases.join(", "))),
    h("span.state", {}, h("span.pill", {}, state), model.open_requests > 0 && h("span.quiet", {}, `${model.open_requests} open`)),
    fit(model.fit),
    h("span.facts.quiet", {}, forecast(model.generation_tps), facts(model).map((fact) => h("span", {}, fact))),
    h(
      "span.actions",
      {},
      h("a", { href: `upstream/${encodeURIComponent(id)}/`, target: "_blank", "aria-label": `Chat with ${id}` }, "Chat"),
      // `disabled` would drop the focus.
      h("button", { "aria-label": `${label} ${id}`, "aria-disabled": commands.isPending(id), onclick }, label),
    ),
    problems.length > 0 && h("div.notes", {}, problems),
  );
}

/** @param {Model["fit"]} figures */
function fit(figures) {
  if (!figures) return h("span.fit.quiet", {}, "not sized");
  const { fits, need, available } = figures;
  return h(
    fits ? "span.fit" : "span.fit.over",
    {},
    h("span.meter", {}, h("i", { css: { width: share(need, available) } })),
    h("span", {}, `${fits ? "fits" : "does not fit"}: ${size(need)}`, h("span.quiet", {}, ` of ${size(available)}`)),
  );
}

/** @param {Model["generation_tps"]} figures */
function forecast(figures) {
  if (!figures) return false;
  const { expected, low, high, basis, limit, notes = [] } = figures;
  const title = [`limited by ${LIMITS[limit] ?? limit}`, ...notes].join("; ");
  const text = basis === "measured" ? `${speed(expected)} tokens/s, measured` : `${speed(low)} to ${speed(high)} tokens/s, estimated`;
  return h("span.forecast", { title }, text);
}

/** @param {Model} model */
function facts({ id, process, context_length, prompt_tps, devices = [], warm }) {
  return [
    prompt_tps && `prompts at ${speed(prompt_tps)} tokens/s`,
    context_length !== null && `${count(context_length)} context`,
    process !== id && `runs as ${process}`,
    ...devices.map(({ name, planned, actual }) => {
      const held = actual === null ? `${size(planned)} planned` : `holds ${size(actual)}, planned ${size(planned)}`;
      return devices.length > 1 ? `${name}: ${held}` : held;
    }),
    warm &&
      warm.saves + warm.restores > 0 &&
      `${plural(warm.saves, "save")}, ${plural(warm.restores, "restore")}, ${plural(warm.tokens_reused, "token")} reused`,
  ].filter((fact) => typeof fact === "string");
}

/**
 * @param {Model} model
 * @param {string | undefined} failure Why the last press of its button failed.
 */
function notes({ error, degraded, warnings = [], warm, diagnostics }, failure) {
  /** @type {(severity: string, label: string, text: string, hint?: string | null, role?: string) => import("./dom.js").View} */
  const note = (severity, label, text, hint, role) =>
    h(
      `p.note-line.${severity}`,
      { key: `${label} ${text}`, role },
      h("b", {}, label),
      h("span", {}, text, hint && h("span.quiet", {}, ` hint: ${hint}`)),
    );
  return [
    failure && note("error", "refused", failure, null, "alert"),
    error && error !== failure && note("error", "error", error),
    degraded && note("warning", "degraded", degraded),
    ...warnings.map((text) => note("warning", "warning", text)),
    warm?.off && note("note", "note", `conversations are not saved: ${warm.off}`),
    ...diagnostics.map(({ severity, line, message, hint }) =>
      note(severity, severity, line === null ? message : `line ${line}: ${message}`, hint),
    ),
  ].filter((view) => typeof view === "object");
}
