// The sliders and switches for context, cache type and offload.

import { h } from "./dom.js";
import { count } from "./format.js";

/**
 * @typedef {import("./types.js").Controls} Controls
 * @typedef {import("./types.js").Settings} Settings
 */

const SHORTEST_CONTEXT = 512;

/**
 * @param {Controls} written Where they stand in the preset.
 * @param {Controls} planned Where they stand with the changes, once `auto` and `--fit` have decided.
 * @param {Settings} changes
 * @param {(changes: Settings) => void} onInput
 */
export function controls(written, planned, changes, onInput) {
  /** @type {(key: string, label: string, values: number[], otherwise: number, words: (value: number) => string) => import("./dom.js").View} */
  const slider = (key, label, values, otherwise, words) => {
    const value = /^\d+$/.test(changes[key] ?? "") ? Number(changes[key]) : otherwise;
    const place = values.findIndex((each) => each >= value);
    const input = h("input", {
      type: "range",
      min: 0,
      max: values.length - 1,
      "aria-label": label,
      "aria-valuetext": words(value),
      state: { value: String(place < 0 ? values.length - 1 : place) },
      oninput: ({ target }) => target instanceof HTMLInputElement && onInput({ [key]: String(values[target.valueAsNumber]) }),
    });
    return h("label.control", { key }, caption(label, key, words(value)), input);
  };
  const { n_gpu_layers, most_n_gpu_layers, n_cpu_moe, most_n_cpu_moe } = planned;
  const isAuto = "n-cpu-moe" in changes ? changes["n-cpu-moe"] === "auto" : written.is_auto;
  const auto = h("input", {
    type: "checkbox",
    state: { checked: isAuto },
    oninput: () => onInput({ "n-cpu-moe": isAuto ? String(n_cpu_moe) : "auto" }),
  });
  return [
    slider("ctx-size", "Context", contexts(written), planned.ctx_size, (tokens) => `${count(tokens)} tokens`),
    cacheTypes(planned, changes, onInput),
    n_gpu_layers !== null &&
      slider("n-gpu-layers", "Layers on the GPU", upTo(most_n_gpu_layers), n_gpu_layers, (layers) => `${layers} of ${most_n_gpu_layers}`),
    n_cpu_moe !== null &&
      slider("n-cpu-moe", "Experts in RAM", upTo(most_n_cpu_moe), n_cpu_moe, (layers) => `${layers} of ${most_n_cpu_moe} layers`),
    n_cpu_moe !== null && h("label.choice", {}, auto, "auto: as few as free VRAM allows"),
  ];
}

/**
 * @param {string} label
 * @param {string} key
 * @param {string} [value]
 */
function caption(label, key, value) {
  return h("span.spread", {}, h("span", {}, label, h("code.quiet", {}, ` ${key}`)), value && h("b", {}, value));
}

/**
 * @param {Controls} planned
 * @param {Settings} changes
 * @param {(changes: Settings) => void} onInput
 */
function cacheTypes({ cache_types, cache_type_k, cache_type_v }, changes, onInput) {
  const chosen = changes["cache-type-k"] ?? (cache_type_k === cache_type_v && cache_type_k);
  const choices = cache_types.map((type) => {
    const oninput = () => onInput({ "cache-type-k": type, "cache-type-v": type });
    return h("label.choice", { key: type }, h("input", { type: "radio", name: "cache-type", state: { checked: type === chosen }, oninput }), type);
  });
  return h("div.control", { role: "radiogroup", "aria-label": "Cache type" }, caption("Cache", "cache-type-k, -v"), h("div.choices", {}, choices));
}

/**
 * The contexts to choose from: the usual sizes, the largest, and the section's own.
 *
 * @param {Controls} written
 */
function contexts({ ctx_size, most_ctx_size }) {
  const most = Math.max(ctx_size, most_ctx_size, SHORTEST_CONTEXT);
  const sizes = new Set([ctx_size, most]);
  for (let tokens = SHORTEST_CONTEXT; tokens < most; tokens *= 2) sizes.add(tokens).add(Math.min(most, 1.5 * tokens));
  return [...sizes].filter((tokens) => tokens > 0).sort((a, b) => a - b);
}

/** @param {number} most */
function upTo(most) {
  return Array.from({ length: most + 1 }, (_, value) => value);
}
