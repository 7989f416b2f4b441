// Trying other settings on one model. The gateway only plans with them: keeping them is up to the user.

import { explain, fetchWhatIf } from "./api.js";
import { controls } from "./controls.js";
import { h } from "./dom.js";
import { keeping, outcome } from "./outcome.js";
import { note } from "./parts.js";
import { tuningChart } from "./tuning.js";

/** @typedef {import("./types.js").Settings} Settings */

// The plan follows the memory and the preset, though less closely than the status does.
const MAX_AGE_MS = 3000;

/**
 * @typedef {object} Trial
 * @property {string} id
 * @property {Settings} changes
 * @property {import("./types.js").WhatIf} [written] The plan of the section as it is.
 * @property {import("./types.js").WhatIf} [changed] The plan with `changes`, or with slightly older ones.
 * @property {number} writtenAt
 * @property {string} [error]
 * @property {boolean} isAsking
 */

export class Adjuster {
  /** @type {Trial | null} */
  #trial = null;
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** @param {string} id */
  isOpen(id) {
    return this.#trial?.id === id;
  }

  /** @param {string} id */
  toggle(id) {
    if (!this.isOpen(id)) return this.open(id, {});
    this.#trial = null;
    this.#onChange();
  }

  /**
   * @param {string} id
   * @param {Settings} changes
   */
  open(id, changes) {
    if (this.#trial?.id !== id) this.#trial = { id, changes, writtenAt: -Infinity, isAsking: false };
    this.#change(this.#trial, changes);
  }

  /** @param {import("./types.js").Status} status */
  update({ models }) {
    const trial = this.#trial;
    if (!trial) return;
    if (!models.some(({ id }) => id === trial.id)) this.#trial = null;
    else if (isOld(trial)) this.#ask(trial);
  }

  /** @param {import("./types.js").Model} model */
  view({ id, tuning }) {
    const trial = this.#trial;
    if (!trial) return false;
    const { written, changed, changes, error } = trial;
    const reset = Object.keys(changes).length > 0 && h("button.plain", { onclick: () => this.#change(trial, {}) }, "Reset");
    /** @param {Settings} more */
    const onInput = (more) => this.#change(trial, { ...trial.changes, ...more });
    return h(
      "div.adjuster",
      { role: "group", "aria-label": `Settings of ${id}`, "aria-busy": trial.isAsking, "data-keeps-focus": "" },
      error && note("error", "error", error),
      !error && !changed && h("p.empty", {}, "Sizing…"),
      written && changed && h("div.controls", {}, heading("Try other settings", reset), controls(written.controls, changed.controls, changes, onInput)),
      written && changed && outcome(changed, written),
      changed && h("div.keeping", {}, heading("Keep them"), keeping(changed)),
      tuning && tuningChart(tuning),
    );
  }

  /**
   * @param {Trial} trial
   * @param {Settings} changes
   */
  #change(trial, changes) {
    trial.changes = changes;
    this.#ask(trial);
    this.#onChange();
  }

  /**
   * Asks one question at a time, until the answer is for the latest changes.
   *
   * @param {Trial} trial
   */
  async #ask(trial) {
    if (trial.isAsking) return;
    trial.isAsking = true;
    while (trial.isAsking) {
      const { changes } = trial;
      try {
        if (isOld(trial) || !trial.written) {
          trial.writtenAt = performance.now();
          trial.written = await fetchWhatIf(trial.id, {});
        }
        trial.changed = Object.keys(changes).length > 0 ? await fetchWhatIf(trial.id, changes) : trial.written;
        delete trial.error;
      } catch (error) {
        trial.error = explain(error);
      }
      trial.isAsking = changes !== trial.changes;
      this.#onChange();
    }
  }
}

/** @param {Trial} trial */
function isOld(trial) {
  return performance.now() - trial.writtenAt > MAX_AGE_MS;
}

/**
 * @param {string} title
 * @param {import("./dom.js").Child} [button]
 */
function heading(title, button) {
  return h("div.spread", {}, h("h4", {}, title), button);
}
