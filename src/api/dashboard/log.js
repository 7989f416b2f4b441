// The engines' output, which follows the newest line unless the reader has scrolled up.

import { fetchLog } from "./api.js";
import { named, tint } from "./colours.js";
import { element, h, render } from "./dom.js";

const MOST_LINES = 1000;

export class Log {
  #box = element("log", HTMLElement);
  #filter = element("log-filter", HTMLSelectElement);
  /** @type {{model: string, view: import("./dom.js").View}[]} */
  #lines = [];
  #serial = 0;
  /**
   * How many lines of which run of the gateway have been seen. `null` for none.
   *
   * @type {{next: number, run: number} | null}
   */
  #cursor = null;

  /** @param {() => void} onFilter */
  constructor(onFilter) {
    this.#filter.addEventListener("change", () => {
      this.#cursor = null;
      this.#lines = [];
      render("log");
      onFilter();
    });
  }

  /** @param {import("./types.js").Status} status */
  async update({ timeline, models }) {
    const process = this.#filter.value;
    // Only a model that has run has a log, which keeps this list short.
    const active = models.filter(({ state, error }) => state !== "unloaded" || error).map((model) => model.process);
    const names = new Set([process, ...timeline.map((run) => run.model), ...active].filter(Boolean));
    render(
      "log-filter",
      h("option", { value: "" }, "All models"),
      [...names].sort().map((name) => h("option", { key: name, value: name }, name)),
    );

    const cursor = this.#cursor;
    let answer = await fetchLog(cursor?.next ?? 0, process);
    const continues = answer.run === cursor?.run;
    // A gateway that has restarted counts from the beginning.
    if (cursor && !continues) answer = await fetchLog(0, process);
    if (process !== this.#filter.value || cursor !== this.#cursor) return;
    this.#cursor = { next: answer.next, run: answer.run };
    if (!continues || answer.lines.length > 0) this.#show(answer.lines, !continues);
  }

  /**
   * @param {import("./types.js").Line[]} lines
   * @param {boolean} replaces
   */
  #show(lines, replaces) {
    const box = this.#box;
    const selection = getSelection();
    const isSelecting = selection?.type === "Range" && box.contains(selection.anchorNode);
    const follows = replaces || (!isSelecting && box.scrollHeight - box.scrollTop - box.clientHeight < 24);
    const added = lines.map(({ model, text }) => ({ model, view: h("div.line", { key: String(this.#serial++), css: tint(model) }, text) }));
    // A reader who has stopped at a line gets longer before it is dropped.
    const kept = [...(replaces ? [] : this.#lines), ...added].slice(follows ? -MOST_LINES : -3 * MOST_LINES);
    this.#lines = kept;
    const views = kept.flatMap(({ model, view }, index) => {
      const startsBlock = model !== kept[index - 1]?.model;
      return startsBlock ? [h("div.source", { key: `before ${view.props.key}` }, named(model)), view] : [view];
    });
    render("log", views.length > 0 ? views : h("p.empty", {}, "Nothing has been written yet."));
    if (follows) box.scrollTop = box.scrollHeight;
  }
}
