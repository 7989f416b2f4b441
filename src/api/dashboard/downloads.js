// The gateway's downloads, whoever has started them.

import { cancelDownload, download, order } from "./api.js";
import { h, render } from "./dom.js";
import { duration, size } from "./format.js";
import { Orders } from "./orders.js";
import { note } from "./parts.js";

/**
 * @typedef {import("./types.js").Status} Status
 * @typedef {import("./types.js").Download} Download
 */

// A download's speed is averaged over so many readings, which come about once a second.
const READINGS = 10;

export class Downloads {
  #orders;
  /**
   * The latest readings of each download that runs.
   *
   * @type {Map<string, {at: number, done: number}[]>}
   */
  #readings = new Map();

  /** @param {() => void} onOrder */
  constructor(onOrder) {
    this.#orders = new Orders(onOrder);
  }

  /**
   * @param {Status} status
   * @param {number} askedAt
   */
  update({ downloads, now }, askedAt) {
    this.#orders.forgetOutdated(askedAt, (id) => {
      const found = downloads.find(({ model }) => model === id);
      return { error: found?.error, circumstances: [found?.active] };
    });
    const earlier = this.#readings;
    this.#readings = new Map();
    for (const { model, active, done } of downloads) {
      if (active && done !== null) this.#readings.set(model, [...(earlier.get(model) ?? []), { at: now, done }].slice(-READINGS));
    }
  }

  /**
   * Why a download was not even started. One that has a row of its own tells there.
   *
   * @param {string} id
   * @param {Status} status
   */
  failure(id, { downloads }) {
    return downloads.some(({ model }) => model === id) ? undefined : this.#orders.failure(id);
  }

  /**
   * A quant's button, or how far its download has come.
   *
   * @param {import("./types.js").Quant} quant
   * @param {boolean} isRecommended
   * @param {Status} status
   */
  action({ id, download_size, can_download }, isRecommended, { downloads, models }) {
    const unfinished = downloads.find(({ model }) => model === id);
    if (unfinished) return h("span.quiet", {}, stateOf(unfinished));
    // The cache lists a quant without the words before it, such as `UD-`.
    const names = [id, id.replace(/:.*[-.]/, ":")];
    if (download_size === 0 || models.some((model) => names.includes(model.id))) return h("b.verdict.fits", {}, "downloaded");
    const button = { "aria-label": `Download ${id}`, ...this.#orders.button(id, () => download(id)) };
    return can_download && h(isRecommended ? "button.primary" : "button", button, "Download");
  }

  /** @param {Status} status */
  show({ downloads }) {
    render("downloads", downloads.length > 0 && h("ul", { "aria-label": "Downloads" }, downloads.map((each) => this.#row(each))));
  }

  /** @param {Download} each */
  #row(each) {
    const { model, active, can_cancel, sidecars, done, total } = each;
    /** @type {(label: string, send: () => Promise<void>) => import("./dom.js").View} */
    const button = (label, send) => h("button", { "aria-label": `${label} the download of ${model}`, ...this.#orders.button(model, send) }, label);
    const error = this.#orders.failure(model) ?? each.error;
    const facts = [stateOf(each), done !== null && total !== null && `${size(done)} of ${size(total)}`, ...this.#pace(each)];
    return h(
      "li.download",
      { key: model, "data-download": model, "data-keeps-focus": "" },
      h("h3", {}, model),
      h("progress", { "aria-label": `Download of ${model}`, max: total || 1, value: done ?? 0, "data-active": active }),
      h("span.facts.quiet", {}, facts.filter(Boolean).map((fact) => h("span", {}, fact))),
      h(
        "span.actions",
        {},
        active ? button("Pause", () => order("unload", model)) : button("Resume", () => download(model, sidecars)),
        can_cancel && button("Cancel", () => cancelDownload(model)),
      ),
      error && h("div.notes", {}, note("error", "failed", error)),
    );
  }

  /**
   * Its speed and the time that is left, once there are two readings.
   *
   * @param {Download} each
   */
  #pace({ model, total }) {
    const [first, ...rest] = this.#readings.get(model) ?? [];
    const last = rest.at(-1);
    if (!last || total === null || last.done <= first.done) return [];
    const rate = (last.done - first.done) / (last.at - first.at);
    return [`${(rate / 2 ** 20).toFixed(1)} MiB/s`, `${duration((total - last.done) / rate)} left`];
  }
}

/** @param {Download} each */
function stateOf({ active, error, done, total }) {
  if (!active) return error ? "failed" : "paused";
  return done === null || !total ? "queued" : `downloading, ${Math.floor((100 * done) / total)}%`;
}
