// The gateway's routes, and the shapes of their answers. Sizes are bytes; times are Unix seconds.

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {number} now
 * @property {boolean} reserved
 * @property {string | null} stale
 * @property {Device[]} devices
 * @property {{total: number, available: number} | null} ram
 * @property {Model[]} models
 * @property {{model: string, requests: number, since: number, reason: string}[]} waiting
 * @property {Stay[]} timeline
 * @property {Served[]} requests
 *
 * @typedef {object} Device
 * @property {string} name
 * @property {number} total
 * @property {number} free
 * @property {number} other
 * @property {number | null} busy_percent
 * @property {{id: string, bytes: number}[]} models
 *
 * @typedef {object} Model
 * @property {string} id
 * @property {string[]} aliases
 * @property {"unloaded" | "downloading" | "loading" | "loaded"} state
 * @property {string} process Its name in `devices`, `waiting`, `timeline` and the log.
 * @property {number} open_requests
 * @property {number | null} context_length
 * @property {{fits: boolean, need: number, available: number} | null} fit
 * @property {{expected: number, low: number, high: number, basis: string, limit: string, notes?: string[]} | null} [generation_tps]
 * @property {number | null} [prompt_tps]
 * @property {{severity: string, line: number | null, message: string, hint: string | null}[]} diagnostics
 * @property {Tuning | null} tuning
 * @property {string} [error]
 * @property {string} [degraded]
 * @property {string[]} [warnings]
 * @property {{name: string, planned: number, actual: number | null}[]} [devices]
 * @property {{saves: number, restores: number, tokens_reused: number, off?: string}} [warm]
 *
 * @typedef {{option: string, best: number, trials: Trial[]}} Tuning
 *
 * @typedef {object} Trial
 * @property {number} value
 * @property {"ok" | "oom" | "spill" | "error"} outcome
 * @property {number | null} prompt_tps
 * @property {number | null} generation_tps
 *
 * @typedef {object} Stay One engine process, from its start to its end.
 * @property {string} model
 * @property {number} start
 * @property {number | null} ready
 * @property {number | null} end
 * @property {string | null} reason
 *
 * @typedef {object} Served
 * @property {number} at
 * @property {string} model
 * @property {string} path
 * @property {number} status
 * @property {number | null} wait_ms
 * @property {number | null} first_token_ms
 * @property {number | null} total_ms
 * @property {number | null} prompt_tokens Includes the reused ones.
 * @property {number | null} reused_tokens
 * @property {number | null} generated_tokens
 * @property {number | null} prompt_tps
 * @property {number | null} generation_tps
 *
 * @typedef {{model: string, text: string}} Line
 */

import { authorization } from "./key.js";

// A connection that hangs must not pass for a live page.
const READ_TIMEOUT_MS = 5000;

/** An answer that is not a success. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {object} [body]
 */
async function call(path, body) {
  const headers = authorization();
  const response = await fetch(
    path,
    body
      ? { method: "POST", headers: { ...headers, "Content-Type": "application/json" }, body: JSON.stringify(body) }
      : { headers, cache: "no-store", signal: AbortSignal.timeout(READ_TIMEOUT_MS) },
  );
  if (response.ok) return response.json();
  // A reverse proxy's errors are not JSON.
  const answer = await response.json().catch(() => null);
  throw new Refusal(response.status, answer?.error?.message ?? `the gateway answered with status ${response.status}`);
}

/** @returns {Promise<Status>} */
export function fetchStatus() {
  return call("api/status");
}

/**
 * @param {number | null} after
 * @param {string} model Empty for all.
 * @returns {Promise<{next: number, lines: Line[]}>}
 */
export function fetchLog(after, model) {
  const query = [after !== null && `after=${after}`, model && `model=${encodeURIComponent(model)}`];
  return call(`api/logs?${query.filter(Boolean).join("&")}`);
}

/**
 * @param {"load" | "unload"} action
 * @param {string} model
 */
export async function command(action, model) {
  await call(`models/${action}`, { model });
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : "the gateway does not answer";
}
