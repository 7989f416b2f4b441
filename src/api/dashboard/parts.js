// The small pieces that several panels share: a verdict, a speed, a note, and text to copy.

import { h } from "./dom.js";
import { share, size, speed } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

const VERDICTS = { fits: "fits", tight: "may not fit", refused: "does not fit" };
/** @type {Record<string, string>} */
const LIMITS = { ram: "RAM", gpu: "the GPU", depth: "the depth of the context" };
const COPIED_FOR_MS = 2000;

/**
 * @param {import("./types.js").Verdict} verdict
 * @param {string} [words]
 */
export function verdictOf(verdict, words = VERDICTS[verdict]) {
  return h(`b.verdict.${verdict}`, {}, words);
}

/**
 * A verdict with the memory that decides it: VRAM, unless only RAM is used or is short.
 *
 * @param {Pick<import("./types.js").Fit, "verdict" | "vram" | "ram">} fit
 * @param {string} [words] In place of the verdict's own.
 */
export function fitOf({ verdict, vram, ram }, words) {
  const isByRam = !vram || (verdict !== "fits" && isShort(ram) && !isShort(vram));
  const balance = isByRam ? ram : vram;
  if (!balance) return h("span.fit", {}, verdictOf(verdict, words));
  const figures = ` ${size(balance.need)} of ${size(balance.available)}${isByRam ? " RAM" : ""}`;
  return h(`span.fit.${verdict}`, {}, meter(balance.need, balance.available), h("span", {}, verdictOf(verdict, words), h("span.quiet", {}, figures)));
}

/** @param {import("./types.js").Balance | null} balance */
export function isShort(balance) {
  return balance !== null && balance.need > balance.available;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function meter(part, whole) {
  return h("span.meter", {}, h("i", { css: { width: share(part, Math.max(whole, 1)) } }));
}

/** @param {import("./types.js").Speed | null} forecast */
export function speedOf(forecast) {
  if (!forecast) return false;
  const { expected, low, high, basis, notes = [] } = forecast;
  const text = basis === "measured" ? `${speed(expected)} tokens/s, measured` : `${speed(low)} to ${speed(high)} tokens/s, estimated`;
  return h("span.forecast", { title: [limitOf(forecast), ...notes].join("; ") }, text);
}

/** @param {import("./types.js").Speed} forecast */
export function limitOf({ limit }) {
  return `limited by ${LIMITS[limit] ?? limit}`;
}

/**
 * @param {string} tone `error`, `warning` or `note`.
 * @param {string} label
 * @param {...(Child | Child[])} content
 */
export function note(tone, label, ...content) {
  const parts = content.flat().flatMap((part) => (typeof part === "string" ? withCode(part) : [part]));
  return h(`p.note-line.${tone}`, { role: label === "refused" ? "alert" : null }, h("b", {}, label), h("span", {}, parts));
}

/**
 * The gateway's messages put keys and commands between backticks.
 *
 * @param {string} text
 * @returns {Child[]}
 */
export function withCode(text) {
  return text.split(/`([^`]+)`/).map((piece, index) => (index % 2 === 1 ? h("code", {}, piece) : piece));
}

/**
 * @param {string} what For example `the lines`.
 * @param {string} text
 */
export function copyable(what, text) {
  return h("div.copyable", { key: what }, h("pre", {}, text), h("button", { "aria-label": `Copy ${what}`, onclick: copy }, "Copy"));
}

/** @param {MouseEvent} event */
async function copy({ currentTarget: button }) {
  if (!(button instanceof HTMLElement) || !button.previousElementSibling) return;
  const block = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(block.textContent ?? "");
  } catch {
    // A page that comes by plain HTTP from another machine has no clipboard object.
    getSelection()?.selectAllChildren(block);
    if (!document.execCommand("copy")) return;
    getSelection()?.removeAllRanges();
  }
  button.dataset.copied = "";
  setTimeout(() => delete button.dataset.copied, COPIED_FOR_MS);
}
