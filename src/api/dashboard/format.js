// Figures as text. A missing one is a dash.

const MISSING = "–";
const MIB = 2 ** 20;
const GIB = 2 ** 30;

const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const timeOfDay = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const dayAndTime = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});

/** @param {number} bytes */
export function size(bytes) {
  if (bytes > 0 && bytes < MIB) return `${Math.ceil(bytes / 1024)} KiB`;
  return bytes < 1000 * MIB ? `${Math.round(bytes / MIB)} MiB` : `${(bytes / GIB).toFixed(1)} GiB`;
}

/** @param {import("./types.js").Settings} settings */
export function keysAndValues(settings) {
  return Object.entries(settings)
    .map(([key, value]) => `${key} = ${value}`)
    .join(", ");
}

/** @param {number | null} value */
export function count(value) {
  return value === null ? MISSING : grouped.format(value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function plural(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number | null} tokensPerSecond */
export function speed(tokensPerSecond) {
  return tokensPerSecond !== null && tokensPerSecond < 100 ? tokensPerSecond.toFixed(1) : count(tokensPerSecond);
}

/** @param {number} seconds */
export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 60) return `${whole} s`;
  const [large, unit, small, smallUnit] =
    whole < 3600 ? [60, "min", 1, "s"] : whole < 86400 ? [3600, "h", 60, "min"] : [86400, "d", 3600, "h"];
  const rest = Math.floor((whole % large) / small);
  return `${Math.floor(whole / large)} ${unit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
}

/** @param {number | null} ms */
export function latency(ms) {
  if (ms === null) return MISSING;
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  return ms < 60000 ? `${(ms / 1000).toFixed(1)} s` : duration(ms / 1000);
}

/**
 * @param {number} time
 * @param {number} now
 */
export function clock(time, now) {
  return (now - time < 86400 ? timeOfDay : dayAndTime).format(time * 1000);
}

/**
 * A CSS percentage from 0 to 100.
 *
 * @param {number} part
 * @param {number} whole
 */
export function share(part, whole) {
  return `${(whole > 0 ? 100 * Math.min(1, Math.max(0, part / whole)) : 0).toFixed(2)}%`;
}
