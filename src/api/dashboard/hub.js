// Searching Hugging Face, and the quants of the repository that is open.

import { explain, fetchQuants, searchHub } from "./api.js";
import { element, h, render } from "./dom.js";
import { plural } from "./format.js";
import { note } from "./parts.js";
import { quantList } from "./quants.js";

/**
 * A question to the hub. It has neither an answer nor an error while it is under way.
 *
 * @template T
 * @typedef {{subject: string, answer?: T, error?: string, stop: AbortController}} Lookup
 */

export class Hub {
  /** @type {Lookup<{repositories: import("./types.js").Repository[]}> | null} */
  #search = null;
  /** @type {Lookup<import("./types.js").Comparison> | null} */
  #quants = null;
  #downloads;
  #onChange;

  /**
   * @param {import("./downloads.js").Downloads} downloads
   * @param {() => void} onChange
   */
  constructor(downloads, onChange) {
    this.#downloads = downloads;
    this.#onChange = onChange;
    const input = element("hub-words", HTMLInputElement);
    element("hub-form", HTMLFormElement).addEventListener("submit", (event) => {
      event.preventDefault();
      this.#find(input.value.trim());
    });
    input.addEventListener("input", () => input.value === "" && this.#find(""));
  }

  /** @param {string} words Empty to clear the results. */
  #find(words) {
    this.#search?.stop.abort();
    this.#search = null;
    if (words) {
      this.#search = this.#lookUp(words, searchHub, ({ repositories }) => repositories.length === 1 && this.#open(repositories[0].id));
    }
    this.#open(null);
  }

  /** @param {string | null} repo */
  #open(repo) {
    this.#quants?.stop.abort();
    this.#quants = repo === null ? null : this.#lookUp(repo, fetchQuants);
    this.#onChange();
  }

  /**
   * @template T
   * @param {string} subject
   * @param {(subject: string, signal: AbortSignal) => Promise<T>} ask
   * @param {(answer: T) => void} [onAnswer]
   */
  #lookUp(subject, ask, onAnswer) {
    /** @type {Lookup<T>} */
    const lookup = { subject, stop: new AbortController() };
    ask(subject, lookup.stop.signal)
      .then((answer) => {
        lookup.answer = answer;
        onAnswer?.(answer);
      })
      .catch((error) => (lookup.error = explain(error)))
      .finally(this.#onChange);
    return lookup;
  }

  /** @param {import("./types.js").Status} status */
  show(status) {
    const search = this.#search;
    const repositories = search?.answer?.repositories ?? [];
    let summary = "";
    if (search?.answer) summary = repositories.length > 0 ? "" : "No repository with GGUF files matches. Try fewer or shorter words.";
    else if (search && !search.error) summary = "Searching…";
    render(
      "hub",
      search?.error && note("error", "refused", search.error),
      summary && h("p.empty", { role: "status" }, summary),
      repositories.length > 0 && h("ul", {}, repositories.map((repository) => this.#row(repository, status))),
    );
  }

  /**
   * @param {import("./types.js").Repository} repository
   * @param {import("./types.js").Status} status
   */
  #row({ id, downloads }, status) {
    const quants = this.#quants?.subject === id ? this.#quants : null;
    const toggle = { "aria-expanded": quants !== null, onclick: () => this.#open(quants ? null : id) };
    return h(
      "li.repository",
      { key: id },
      h("button.disclosure", toggle, h("b", {}, id), typeof downloads === "number" && h("span.quiet", {}, plural(downloads, "download"))),
      quants?.error && note("error", "refused", quants.error),
      quants && !quants.error && !quants.answer && h("p.empty", { role: "status" }, "Reading the header of each quant…"),
      quants?.answer && quantList(quants.answer, status, this.#downloads),
    );
  }
}
