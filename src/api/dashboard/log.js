// The engines' output, which follows the newest line unless the reader has scrolled up.

import { fetchLog } from "./api.js";
import { named } from "./colours.js";
import { element, h, render } from "./dom.js";

const MOST_LINES = 1000;

export class Log {
  #box = element("log", HTMLElement);
  #filter = element("log-filter", HTMLSelectElement);
  /** @type {import("./dom.js").View[]} */
  #lines = [];
  #serial = 0;
  /** @type {number | null} */
  #cursor = null;

  /** @param {() => void} onFilter */
  constructor(onFilter) {
    this.#filter.addEventListener("change", () => {
      this.rewind();
      onFilter();
    });
  }

  /** Has the next update replace all lines. */
  rewind() {
    this.#cursor = null;
  }

  /** @param {import("./api.js").Status} status */
  async update({ timeline, models }) {
    const model = this.#filter.value;
    // Only a model that has run has a log, which keeps this list short.
    const active = models.filter(({ state, error }) => state !== "unloaded" || error).map(({ process }) => process);
    const names = new Set([model, ...timeline.map((stay) => stay.model), ...active].filter(Boolean));
    render(
      "log-filter",
      h("option", { value: "" }, "All models"),
      [...names].sort().map((name) => h("option", { key: name, value: name }, name)),
    );

    const after = this.#cursor;
    const { next, lines } = await fetchLog(after, model);
    if (model !== this.#filter.value || after !== this.#cursor) return;
    // A gateway that has restarted counts from the beginning.
    if (after !== null && next < after) return this.rewind();
    this.#cursor = next;
    if (after === null || lines.length > 0) this.#show(lines, after === null);
  }

  /**
   * @param {import("./api.js").Line[]} lines
   * @param {boolean} replaces
   */
  #show(lines, replaces) {
    const box = this.#box;
    const selection = getSelection();
    const isSelecting = selection?.type === "Range" && box.contains(selection.anchorNode);
    const follows = replaces || (!isSelecting && box.scrollHeight - box.scrollTop - box.clientHeight < 24);
    const added = lines.map(({ model, text }) => h("div.line", { key: String(this.#serial++) }, named(model), h("span", {}, text)));
    // A reader who has stopped at a line gets longer before it is dropped.
    this.#lines = [...(replaces ? [] : this.#lines), ...added].slice(follows ? -MOST_LINES : -3 * MOST_LINES);
    render("log", this.#lines.length > 0 ? this.#lines : h("p.empty", {}, "No engine has written anything yet."));
    if (follows) box.scrollTop = box.scrollHeight;
  }
}
