// What other settings come to, and the lines and commands that keep them.

import { h } from "./dom.js";
import { share, size, speed } from "./format.js";
import { copyable, limitOf, note, verdictOf } from "./parts.js";

/**
 * @typedef {import("./types.js").WhatIf} WhatIf
 * @typedef {import("./types.js").Pool} Pool
 */

const PARTS = /** @type {const} */ (["weights", "context", "compute", "reserve"]);

/**
 * @param {WhatIf} plan
 * @param {WhatIf} written The plan of the section as it is.
 */
export function outcome(plan, written) {
  const { verdict, reason, devices, host, ram, warnings, speed_error } = plan;
  return h(
    "div.outcome",
    {},
    h("div.spread", { role: "status" }, h("h4", {}, verdict && verdictOf(verdict)), verdict !== "refused" && speedChange(plan, written)),
    devices.map((device) => pool(device.description ?? device.name, device, device.available)),
    pool("RAM", host, ram?.available ?? host.available),
    reason && note("warning", "memory", reason),
    speed_error && note("note", "note", `no speed is forecast: ${speed_error}`),
    warnings.map((text) => note("note", "note", text)),
  );
}

/**
 * @param {WhatIf} plan
 * @param {WhatIf} written
 */
function speedChange({ generation_tps: now }, { generation_tps: before, verdict }) {
  if (!now) return false;
  const was = before && verdict !== "refused" && speed(before.expected) !== speed(now.expected) && ` (was ${speed(before.expected)})`;
  const basis = now.basis === "measured" ? "forecast from replies here" : `estimated at ${speed(now.low)} to ${speed(now.high)}`;
  return h(
    "span.new-speed",
    {},
    h("b", {}, `${speed(now.expected)} tokens/s`),
    was,
    h("small.quiet", {}, `${basis}, ${limitOf(now)}`),
  );
}

/**
 * One kind of memory as a bar. If it is overfull, a mark shows where the memory ends.
 *
 * @param {string} name
 * @param {Pool} usage
 * @param {number | null} available
 */
function pool(name, usage, available) {
  const whole = Math.max(usage.total, available ?? 0);
  const parts = PARTS.filter((part) => usage[part] > 0);
  const isOverfull = available !== null && usage.total > available;
  return h(
    "div.pool",
    { key: usage.name },
    h("div.spread", {}, h("span", {}, name), h("span", {}, h("b", {}, size(usage.total)), available !== null && h("span.quiet", {}, ` of ${size(available)}`))),
    h(
      "div.stack",
      { "aria-hidden": true },
      parts.map((part) => h(`i.part-${part}`, { key: part, css: { width: share(usage[part], whole) } })),
      isOverfull && h("span.excess", { css: { left: share(available, whole) } }),
    ),
    h("ul.legend", {}, parts.map((part) => h("li", { key: part }, h("span.named", {}, h(`i.swatch.part-${part}`), part), h("span.quiet", {}, size(usage[part]))))),
  );
}

/** @param {WhatIf} plan */
export function keeping(plan) {
  const { id, preset, lines, commands, overridden } = plan;
  if (lines.length === 0) return [h("p.quiet", {}, "Move a setting to get the lines for it. Nothing here changes the model.")];
  if (preset === null) return asFlags(plan);
  return [
    h("p.quiet", {}, `Put these under [${id}] in ${preset}`),
    copyable("the lines", lines.join("\n")),
    h("p.quiet", {}, "or run this on the gateway's machine."),
    copyable("the commands", commands.join("\n")),
    overridden.length > 0 && note("warning", "warning", `the gateway's own flags set ${overridden.join(" and ")}, and win over the preset`),
  ];
}

/**
 * Without a preset, settings are flags: of the gateway, or of a command in llama-swap's config.
 *
 * @param {WhatIf} plan
 */
function asFlags({ id, config, lines }) {
  const flags = lines.map((line) => `--${line.replace(" = ", " ")}`);
  const turnedOff = flags.filter((flag) => flag.endsWith(" false"));
  return [
    h("p.quiet", {}, config === null ? "The gateway has no preset, so start it with these flags." : `Put these into the cmd of ${id} in ${config}`),
    copyable("the flags", flags.filter((flag) => !turnedOff.includes(flag)).join(" ")),
    ...turnedOff.map((flag) => note("note", "note", `leave out \`${flag.split(" ")[0]}\``)),
  ];
}
