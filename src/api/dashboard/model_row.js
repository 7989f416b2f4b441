// One model: what it is doing, whether it fits, what is wrong with it, and its buttons.

import { order } from "./api.js";
import { named, tint } from "./colours.js";
import { h } from "./dom.js";
import { count, keysAndValues, plural, size, speed } from "./format.js";
import { fitOf, isShort, meter, note, speedOf, withCode } from "./parts.js";

/**
 * @typedef {import("./types.js").Model} Model
 * @typedef {import("./orders.js").Orders} Orders
 * @typedef {import("./adjuster.js").Adjuster} Adjuster
 */

/**
 * @param {Model} model
 * @param {string} state
 * @param {Orders} orders
 * @param {Adjuster} adjuster
 */
export function modelRow(model, state, orders, adjuster) {
  const { id, aliases, open_requests } = model;
  const shown = [...fitNotes(model, adjuster), ...problems(model, orders.failure(id))].filter(Boolean);
  return h(
    "li.model",
    { key: id, "data-model": id, "data-state": state, "data-keeps-focus": "", css: tint(id) },
    h("h3", {}, named(id), aliases.length > 0 && h("span.quiet", {}, aliases.join(", "))),
    h("span.state", {}, h("span.pill", {}, state), open_requests > 0 && h("span.quiet", {}, `${open_requests} open`)),
    memory(model),
    h("span.facts.quiet", {}, model.fit?.verdict !== "refused" && speedOf(model.generation_tps), facts(model).map((fact) => h("span", {}, fact))),
    h("span.actions", {}, model.kind !== "peer" && actions(model, orders, adjuster)),
    shown.length > 0 && h("div.notes", {}, shown),
    adjuster.isOpen(id) && adjuster.view(model),
  );
}

/**
 * @param {Model} model
 * @param {Orders} orders
 * @param {Adjuster} adjuster
 */
function actions(model, orders, adjuster) {
  const { id, kind, chats, state, fit, unloading } = model;
  const isEngine = kind === "llama-server";
  const action = state === "unloaded" || unloading ? "load" : "unload";
  const label = action === "load" ? "Load" : "Unload";
  const toggle = { "aria-label": `Adjust ${id}`, "aria-expanded": adjuster.isOpen(id), onclick: () => adjuster.toggle(id) };
  // With an opener, the new tab inherits the key.
  const link = { href: `assets/chat.html?${new URLSearchParams({ model: id })}`, target: "_blank", rel: "opener" };
  return [
    isEngine && chats && !hasError(model) && h("a", { ...link, "aria-label": `Chat with ${id}` }, "Chat"),
    !isEngine && h("a", { ...link, "aria-label": `Open ${id}` }, "Open"),
    isEngine && (fit !== null || adjuster.isOpen(id)) && h("button.plain", toggle, "Adjust"),
    h("button.order", { "aria-label": `${label} ${id}`, ...orders.button(id, () => order(action, id)) }, label),
  ];
}

/**
 * What a loaded model holds, and what would become of the load of any other.
 *
 * @param {Model} model
 */
function memory(model) {
  const { kind, state, fit, devices = [] } = model;
  if (kind === "peer") return h("span.fit.quiet", {}, "takes no memory here");
  if (state === "loaded" && devices.length > 0) {
    const held = devices.reduce((sum, device) => sum + (device.actual ?? device.planned), 0);
    const verb = devices.every((device) => device.actual !== null) ? "holds" : "takes about";
    return h("span.fit", {}, meter(held, fit?.vram?.available ?? held), `${verb} ${size(held)}`);
  }
  if (state === "loaded") {
    if (!fit?.ram?.need) return h("span.fit");
    return h("span.fit", {}, meter(fit.ram.need, fit.ram.available), `takes about ${size(fit.ram.need)} of RAM`);
  }
  if (hasError(model)) return h("span.fit", {}, h("b.verdict.refused", {}, "cannot load"));
  if (fit) return fitOf(fit);
  return h("span.fit.quiet", {}, kind === "command" ? "memory not known yet" : "not sized");
}

/**
 * Whether its section or its files keep it from loading.
 *
 * @param {Model} model
 */
function hasError({ state, diagnostics }) {
  return state !== "loaded" && diagnostics.some(({ severity }) => severity === "error");
}

/** @param {Model} model */
function facts(model) {
  const { id, process, state, fit, prompt_tps, tuning, devices = [] } = model;
  // `--fit` gives a load the context that the memory allows now.
  const context = state === "loaded" ? model.context_length : (fit?.context_length ?? model.context_length);
  return [
    prompt_tps && `prompts at ${speed(prompt_tps)} tokens/s`,
    context !== null && `${count(context)} context`,
    ...devices.map(({ name, planned, actual }) => {
      if (devices.length > 1) return `${name}: ${size(actual ?? planned)}`;
      return actual !== null && planned > 0 && `planned ${size(planned)}`;
    }),
    process !== id && `runs as ${process}`,
    model.pinned && "pinned",
    model.unlisted && "unlisted",
    tuning && "tuned",
    model.description,
    model.server,
  ].filter((fact) => typeof fact === "string");
}

/**
 * Why it would not fit, and the settings with which it would.
 *
 * @param {Model} model
 * @param {Adjuster} adjuster
 */
function fitNotes({ id, state, fit, error }, adjuster) {
  if (!fit || state === "loaded") return [];
  if (fit.verdict === "fits") return [fit.cut && note("note", "note", fit.cut)];
  const remedies = fit.remedies.flatMap((settings, index) => [
    index > 0 && " or ",
    h("button.setting", { title: "See what this changes", onclick: () => adjuster.open(id, settings) }, keysAndValues(settings)),
  ]);
  // The error of a refused load says the same, and names who holds the memory.
  const isToldByError = fit.verdict === "refused" && error !== undefined;
  const otherwise = (isShort(fit.vram) || isShort(fit.ram)) && note("note", "fits with", "smaller weights, or more free memory");
  return [!isToldByError && note("warning", "memory", fit.reason), remedies.length > 0 ? note("note", "fits with", remedies) : otherwise];
}

/**
 * @param {Model} model
 * @param {string | undefined} failure Why the last press of its button failed.
 */
function problems({ error, degraded, warnings = [], warm, diagnostics, unloading, open_requests }, failure) {
  const isDiagnosed = diagnostics.some(({ message }) => error?.includes(message));
  return [
    unloading && open_requests > 0 && note("note", "unloading", `it stops once it has finished ${plural(open_requests, "open answer")}`),
    failure && note("error", "refused", failure),
    error && error !== failure && !isDiagnosed && note("error", "error", error),
    degraded && note("warning", "degraded", degraded),
    ...warnings.map((text) => note("warning", "warning", text)),
    warm?.off && note("note", "note", `conversations are not saved: ${warm.off}`),
    ...diagnostics.map(({ severity, line, message, hint }) =>
      note(severity, severity, line === null ? message : `line ${line}: ${message}`, hint && h("span.quiet", {}, withCode(` hint: ${hint}`))),
    ),
  ];
}
