// Whether the gateway answers, and the banners for what concerns all of it.

import { openDraining } from "./api.js";
import { element, h, render } from "./dom.js";
import { clock } from "./format.js";

/** @typedef {import("./types.js").Status} Status */

export class Connection {
  #main = element("main", HTMLElement);
  #indicator = element("connection", HTMLElement);
  /** @type {AbortController | null} */
  #watcher = null;
  /**
   * How far a shutdown has come.
   *
   * @type {"draining" | "stopped" | null}
   */
  #shutdown = null;
  #onChange;

  /** @param {() => void} onChange Called when a shutdown begins or ends. */
  constructor(onChange) {
    this.#onChange = onChange;
    // A browser has only six connections to a host, and hidden tabs must not use them up.
    document.addEventListener("visibilitychange", () => document.hidden && this.#watcher?.abort());
  }

  /** @param {Status} status */
  showLive(status) {
    if (!this.#watcher) this.#shutdown = null;
    // With no model to wait for, a shutdown is over at once.
    const mayDrain = status.models.some((model) => model.state !== "unloaded" || model.kind === "peer");
    if (mayDrain && !this.#watcher && !document.hidden) this.#watchForShutdown();
    this.#show(
      "live",
      true,
      status.reserved && banner("warning", "Reserved", "tune or bench has the card. Requests get 503 until it ends."),
      status.stale && banner("warning", "The edited preset is not in use", status.stale),
    );
  }

  showLocked() {
    this.#show("locked", false);
  }

  /**
   * @param {string} cause
   * @param {Status | null} last
   */
  showOutage(cause, last) {
    const age = last ? ` The figures are from ${clock(last.now, last.now)}.` : "";
    if (this.#shutdown === "draining") {
      this.#show("draining", true, banner("warning", "Shutting down", `the gateway finishes its open answers, and takes no new requests.${age}`));
    } else if (this.#shutdown === "stopped") {
      this.#show("stopped", true, banner("warning", "Stopped", `the gateway has shut down. This page goes on when it is back.${age}`));
    } else {
      this.#show("offline", last !== null, banner("error", "Not connected", `${cause}. Trying again every second.${age}`));
    }
  }

  /**
   * @param {string} state
   * @param {boolean} hasFigures
   * @param {...import("./dom.js").Child} banners
   */
  #show(state, hasFigures, ...banners) {
    if (this.#indicator.dataset.state !== state) this.#indicator.textContent = this.#indicator.dataset.state = state;
    this.#main.hidden = !hasFigures;
    this.#main.classList.toggle("outdated", state !== "live");
    render("banners", banners);
  }

  /** A gateway that drains takes no new connection, so only one that is open can hear of that. */
  async #watchForShutdown() {
    this.#watcher = new AbortController();
    try {
      const reader = (await openDraining(this.#watcher.signal)).body?.getReader();
      while (reader && !(await reader.read()).done) {
        this.#shutdown = "draining";
        this.#onChange();
      }
    } catch {
      // The next status tells of an outage, or has this try again.
    }
    if (this.#shutdown) this.#shutdown = this.#watcher.signal.aborted ? null : "stopped";
    this.#watcher = null;
  }
}

/**
 * @param {"warning" | "error"} tone
 * @param {string} label
 * @param {string} text
 */
function banner(tone, label, text) {
  return h(`p.banner.${tone}`, { key: label }, h("b", {}, `${label}: `), text);
}
