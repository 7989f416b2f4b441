// Each card, and RAM, as a stacked bar.

import { named, tint } from "./colours.js";
import { h, render } from "./dom.js";
import { share, size } from "./format.js";

/** @typedef {{kind: "engine" | "other" | "free", name: string, bytes: number}} Part */

/** @param {import("./types.js").Status} status */
export function showMemory({ devices, ram }) {
  render(
    "memory",
    devices.length === 0 && h("p.empty", {}, "No GPU was found, so models run in RAM."),
    h("div", {}, devices.map(card)),
    ram &&
      pool("ram", "RAM", ram.total, null, [
        { kind: "other", name: "in use", bytes: Math.max(0, ram.total - ram.available) },
        { kind: "free", name: "available", bytes: ram.available },
      ]),
  );
}

/** @param {import("./types.js").Device} device */
function card(device) {
  return pool("card", device.name, device.total, device.busy_percent, [
    ...device.models.map(({ id, bytes }) => /** @type {Part} */ ({ kind: "engine", name: id, bytes })),
    { kind: "other", name: "other programs", bytes: device.other },
    { kind: "free", name: "free", bytes: device.free },
  ]);
}

/**
 * @param {string} kind
 * @param {string} name
 * @param {number} total
 * @param {number | null} busy
 * @param {Part[]} parts
 */
function pool(kind, name, total, busy, parts) {
  const used = parts.filter((part) => part.kind !== "free" && part.bytes > 0);
  const usedBytes = used.reduce((sum, part) => sum + part.bytes, 0);
  return h(
    `div.pool.${kind}`,
    {},
    h(
      "div.spread",
      {},
      h("h3", {}, name, busy !== null && h("span.quiet", {}, `${Math.round(busy)}% busy`)),
      h("span", {}, h("b", {}, size(usedBytes)), h("span.quiet", {}, ` of ${size(total)}`)),
    ),
    h(
      "div.stack",
      { "aria-hidden": true },
      used.map((part) =>
        h(`i.${part.kind}`, {
          key: `${part.kind} ${part.name}`,
          title: `${part.name}: ${size(part.bytes)}`,
          css: { width: share(part.bytes, total), ...(part.kind === "engine" && tint(part.name)) },
        }),
      ),
    ),
    h("ul.legend", {}, parts.map(legend)),
  );
}

/** @param {Part} part */
function legend({ kind, name, bytes }) {
  return h(
    "li",
    { key: `${kind} ${name}` },
    kind === "engine" ? named(name) : h("span.named", {}, h(`i.swatch.${kind}`), name),
    h("span.quiet", {}, size(bytes)),
  );
}
