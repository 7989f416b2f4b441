// One colour for each engine process, the same in every panel.

import { h } from "./dom.js";

// Far apart, and clear of the red that means a fault. A hash of the name would give near twins.
const FIRST_HUES = [255, 65, 175, 305, 125, 350, 215, 95];
const GOLDEN_ANGLE = 137.5;

/** @type {Map<string, number>} */
const hues = new Map();

/** @type {Map<string, string>} */
let processes = new Map();

/** @param {string} process */
function hue(process) {
  const value = hues.get(process) ?? FIRST_HUES[hues.size] ?? (hues.size * GOLDEN_ANGLE) % 360;
  hues.set(process, value);
  return value;
}

/**
 * Goes by the preset's order, so that a reload of the page gives the same colours.
 *
 * @param {import("./types.js").Model[]} models
 */
export function assignColours(models) {
  processes = new Map(models.map((model) => [model.id, model.process]));
  for (const model of models) hue(model.process);
}

/** @param {string} name Of a model or a process. */
export function tint(name) {
  return { "--tint": `oklch(var(--tint-tone) ${hue(processes.get(name) ?? name)})` };
}

/**
 * A name with its colour. It wraps and is never cut, since both its ends tell models apart. Tables
 * leave out the publisher.
 *
 * @param {string} name
 */
export function named(name) {
  const [, publisher, rest] = /^([\w.-]+\/)(.+)$/.exec(name) ?? [name, "", name];
  const text = h("bdi", {}, publisher && h("span.publisher", {}, publisher), rest);
  return h("span.named", { css: tint(name), title: name }, h("i.swatch"), text);
}
