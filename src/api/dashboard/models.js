// The list of models: its order, its filter, and how much of it is shown.

import { Adjuster } from "./adjuster.js";
import { element, focus, h, render } from "./dom.js";
import { count } from "./format.js";
import { modelRow } from "./model_row.js";
import { Orders } from "./orders.js";

/** @typedef {import("./types.js").Status} Status */

const ORDER = ["loaded", "sleeping", "unloading", "loading", "waiting", "downloading", "failed", "unloaded", "peer"];
const SHOWN_AT_FIRST = 12;
const SHOWN_MORE = 50;

export class Models {
  #filter = element("model-filter", HTMLInputElement);
  #limit = SHOWN_AT_FIRST;
  #orders;
  #adjuster;
  #onChange;

  /**
   * @param {() => void} onChange Shows the page again.
   * @param {() => void} onOrder The same, and asks for a new status.
   */
  constructor(onChange, onOrder) {
    this.#orders = new Orders(onOrder);
    this.#adjuster = new Adjuster(onChange);
    this.#onChange = onChange;
    this.#filter.addEventListener("input", () => {
      this.#limit = SHOWN_AT_FIRST;
      onChange();
    });
  }

  /**
   * @param {Status} status
   * @param {number} askedAt
   */
  update(status, askedAt) {
    this.#orders.forgetOutdated(askedAt, (id) => {
      const model = status.models.find((each) => each.id === id);
      return { error: model?.error, circumstances: [status.reserved, model?.state, model?.fit?.verdict, model?.diagnostics] };
    });
    this.#adjuster.update(status);
  }

  /** @param {Status} status */
  show(status) {
    const entries = listModels(status, this.#filter.value);
    // An unload sends a row down the list, and it must not take the keyboard's place away with it.
    const focused = document.activeElement?.closest("[data-model]")?.getAttribute("data-model");
    const shown = entries.filter(({ model }, index) => index < this.#limit || model.id === focused || this.#adjuster.isOpen(model.id));
    const hidden = entries.length - shown.length;
    const total = status.models.length;
    render("model-count", entries.length === total ? count(total) : `${count(entries.length)} of ${count(total)}`);
    render(
      "models",
      shown.length === 0 && h("p.empty", {}, "No model matches."),
      h("ul", {}, shown.map(({ model, state }) => modelRow(model, state, this.#orders, this.#adjuster))),
      hidden > 0 && h("button.more", { onclick: () => this.#showMore() }, `Show more (${count(hidden)} left)`),
    );
  }

  /** The keyboard goes on at the first new row. */
  #showMore() {
    const first = this.#limit;
    this.#limit += SHOWN_MORE;
    this.#onChange();
    const row = document.querySelectorAll(".model")[first];
    if (row instanceof HTMLElement) focus(row);
  }
}

/**
 * The models that match, busiest first, and otherwise in the preset's order.
 *
 * @param {Status} status
 * @param {string} filter
 */
function listModels({ models, waiting, timeline }, filter) {
  const waiters = new Set(waiting.map((waiter) => waiter.model));
  const running = new Set(timeline.filter((run) => run.end === null).map((run) => run.model));
  /** @param {import("./types.js").Model} model */
  const stateOf = ({ kind, state, process, error, unloading, sleeping }) => {
    if (kind === "peer") return "peer";
    if (unloading) return "unloading";
    if (sleeping) return "sleeping";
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
