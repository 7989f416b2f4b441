// Loads and unloads that are under way, and those that failed.

import { command, explain } from "./api.js";

export class Commands {
  /** @type {Set<string>} */
  #pending = new Set();
  /** @type {Map<string, string>} */
  #failures = new Map();
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** @param {string} id */
  isPending(id) {
    return this.#pending.has(id);
  }

  /** @param {string} id */
  failure(id) {
    return this.#failures.get(id);
  }

  /**
   * @param {"load" | "unload"} action
   * @param {string} id
   */
  async send(action, id) {
    if (this.#pending.has(id)) return;
    this.#pending.add(id);
    this.#failures.delete(id);
    this.#onChange();
    try {
      await command(action, id);
    } catch (error) {
      this.#failures.set(id, explain(error));
    }
    this.#pending.delete(id);
    this.#onChange();
  }

  /**
   * A failure is old news once its model has changed state.
   *
   * @param {import("./api.js").Model[]} before
   * @param {import("./api.js").Model[]} after
   */
  forgetOutdated(before, after) {
    for (const id of this.#failures.keys()) {
      const [was, is] = [before, after].map((models) => models.find((model) => model.id === id)?.state);
      if (was !== is) this.#failures.delete(id);
    }
  }
}
