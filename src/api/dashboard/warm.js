// The conversations that are warm, by their lengths alone, and the time that this has saved.

import { explain, fetchConversations } from "./api.js";
import { named } from "./colours.js";
import { h, render } from "./dom.js";
import { count, duration, latency, plural, size } from "./format.js";
import { note } from "./parts.js";

/** @typedef {import("./types.js").WarmModel} WarmModel */

// Listing reads the state folder, so it is repeated only after news, or after this long.
const MAX_AGE_MS = 10_000;

export class Warm {
  #news = "";
  #askedAt = -Infinity;
  #isAsking = false;

  /** @param {import("./types.js").Status} status */
  async update({ models, requests, now }) {
    const news = JSON.stringify([requests.at(-1)?.at, models.map(({ state, warm }) => warm && [state, warm])]);
    if (this.#isAsking || (news === this.#news && performance.now() - this.#askedAt < MAX_AGE_MS)) return;
    this.#news = news;
    this.#askedAt = performance.now();
    this.#isAsking = true;
    try {
      show((await fetchConversations()).models, now);
    } catch (error) {
      render("warm", note("error", "error", explain(error)));
      this.#news = "";
    }
    this.#isAsking = false;
  }
}

/**
 * @param {WarmModel[]} models
 * @param {number} now
 */
function show(models, now) {
  const rows = models.flatMap(({ model, conversations }) =>
    conversations.map((conversation) =>
      h(
        "li.conversation",
        {},
        h("div.spread", {}, named(model), h("span", {}, plural(conversation.tokens, "token"))),
        h("p.quiet", {}, whereabouts(conversation, now)),
      ),
    ),
  );
  const nothing = "None yet. A long conversation is kept when its model makes room, and is not read again when it goes on.";
  render("warm", saving(models), rows.length > 0 ? h("ul", {}, rows) : h("p.empty", {}, nothing));
}

/**
 * @param {import("./types.js").Conversation} conversation
 * @param {number} now
 */
function whereabouts({ in_engine, bytes, used, shared_start }, now) {
  return [
    shared_start && "the start of new sessions",
    in_engine && "in the engine",
    bytes !== null && `${size(bytes)} on disk`,
    !in_engine && used !== null && `${duration(now - used)} ago`,
  ]
    .filter(Boolean)
    .join(", ");
}

/**
 * The time that restores have saved, less all that saving and restoring have cost.
 *
 * @param {WarmModel[]} models
 */
function saving(models) {
  /** @param {(model: WarmModel) => number} figure */
  const sum = (figure) => models.reduce((total, model) => total + figure(model), 0);
  const restores = sum((model) => model.restores);
  if (restores === 0) return false;
  const tokens = `${plural(restores, "restore")} spared ${plural(sum((model) => model.spared_tokens), "token")}`;
  const untimed = sum((model) => (model.spared_seconds === null ? model.spared_tokens : 0));
  const spared = 1000 * sum((model) => model.spared_seconds ?? 0);
  const spent = 1000 * sum((model) => model.spent_seconds);
  if (spared === 0 && untimed > 0) {
    return h("div.saving", {}, h("p", {}, `${tokens}.`), h("p.quiet", {}, "The time is shown once the model has read a long prompt from its start."));
  }
  const rest = untimed > 0 ? `, without ${count(untimed)} whose speed is not known` : "";
  return h(
    "div.saving",
    {},
    h("p", {}, h("b.figure", {}, latency(Math.abs(spared - spent))), spared >= spent ? " saved" : " lost", " since the start"),
    h("p.quiet", {}, `${tokens}: ${latency(spared)} at the measured speed of reading${rest}. Saving and restoring took ${latency(spent)}.`),
  );
}
