// Orders to the gateway that are under way, and those that it has refused.

import { explain, Refusal } from "./api.js";

// Of some causes, such as a full disk, the status cannot tell when they have gone.
const SHOWN_FOR_MS = 30_000;

/**
 * @typedef {object} Failure
 * @property {string} message
 * @property {number} at
 * @property {boolean} wasAnswered Whether the gateway has refused it. If not, it was out of reach.
 * @property {string} [circumstances] How things stood in the first status after it.
 */

export class Orders {
  /** @type {Set<string>} */
  #pending = new Set();
  /** @type {Map<string, Failure>} */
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
    return this.#failures.get(id)?.message;
  }

  /**
   * The attributes of a button that sends an order about the model `id`.
   *
   * @param {string} id
   * @param {() => Promise<void>} order
   * @returns {import("./dom.js").Attributes}
   */
  button(id, order) {
    return {
      // `disabled` would drop the focus.
      "aria-disabled": this.isPending(id),
      // The second half of a double click would undo the first, or hit the row that has moved here.
      onclick: (event) => event.detail < 2 && this.#send(id, order),
    };
  }

  /**
   * @param {string} id
   * @param {() => Promise<void>} order
   */
  async #send(id, order) {
    if (this.#pending.has(id)) return;
    this.#pending.add(id);
    this.#failures.delete(id);
    this.#onChange();
    try {
      await order();
    } catch (error) {
      this.#failures.set(id, { message: explain(error), at: performance.now(), wasAnswered: error instanceof Refusal });
    }
    this.#pending.delete(id);
    this.#onChange();
  }

  /**
   * Forgets each failure whose cause may have gone: the gateway answers again, the status has taken
   * the message over, the circumstances have changed, or it is old.
   *
   * @param {number} askedAt When the status was asked for. An earlier one knows nothing of a failure.
   * @param {(id: string) => {error?: string | null, circumstances: unknown[]}} look
   */
  forgetOutdated(askedAt, look) {
    for (const [id, failure] of this.#failures) {
      if (askedAt < failure.at) continue;
      const { error, circumstances } = look(id);
      const now = JSON.stringify([error, circumstances]);
      failure.circumstances ??= now;
      const isOld = askedAt - failure.at > SHOWN_FOR_MS;
      if (isOld || !failure.wasAnswered || error === failure.message || failure.circumstances !== now) this.#failures.delete(id);
    }
  }
}
