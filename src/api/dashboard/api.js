// The gateway's routes.

import { authorization } from "./key.js";

/** Where the gateway is, with any prefix. */
export const ROOT = new URL("../", import.meta.url);

// A connection that hangs must not pass for a live page.
const POLL_TIMEOUT_MS = 8000;

/** An answer that is not a success. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{message?: string, already_done?: boolean}} details
   */
  constructor(status, details) {
    super(details.message ?? `the gateway answered with status ${status}`);
    this.status = status;
    this.isAlreadyDone = details.already_done === true;
  }
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function send(path, options = {}) {
  const headers = { ...authorization(), ...options.headers };
  const response = await fetch(new URL(path, ROOT), { cache: "no-store", ...options, headers });
  if (response.ok) return response;
  // A reverse proxy's errors are not JSON.
  const answer = await response.json().catch(() => null);
  throw new Refusal(response.status, answer?.error ?? {});
}

/**
 * @param {string} path
 * @param {Record<string, string>} [query]
 * @param {AbortSignal} [signal]
 */
async function get(path, query, signal) {
  return (await send(query ? `${path}?${new URLSearchParams(query)}` : path, { signal })).json();
}

/**
 * @param {string} path
 * @param {object} body
 */
async function post(path, body) {
  await send(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}

/** @returns {Promise<import("./types.js").Status>} */
export function fetchStatus() {
  return get("api/status", undefined, AbortSignal.timeout(POLL_TIMEOUT_MS));
}

/**
 * @param {number} after
 * @param {string} process Empty for all.
 * @returns {Promise<{next: number, run: number, lines: import("./types.js").Line[]}>}
 */
export function fetchLog(after, process) {
  return get("api/logs", { after: String(after), ...(process && { process }) }, AbortSignal.timeout(POLL_TIMEOUT_MS));
}

/** @returns {Promise<{models: import("./types.js").WarmModel[]}>} */
export function fetchConversations() {
  return get("api/conversations");
}

/**
 * @param {string} model
 * @param {import("./types.js").Settings} settings
 * @returns {Promise<import("./types.js").WhatIf>}
 */
export function fetchWhatIf(model, settings) {
  return get("api/plan", { model, ...settings });
}

/**
 * @param {string} words
 * @param {AbortSignal} signal
 * @returns {Promise<{repositories: import("./types.js").Repository[]}>}
 */
export function searchHub(words, signal) {
  return get("api/hub/search", { q: words }, signal);
}

/**
 * @param {string} repo
 * @param {AbortSignal} signal
 * @returns {Promise<import("./types.js").Comparison>}
 */
export function fetchQuants(repo, signal) {
  return get("api/hub/quants", { repo }, signal);
}

/** @returns {Promise<{pass: string | null}>} */
export function fetchChatPass() {
  return get("api/chat-pass");
}

/**
 * The stream that tells of a shutdown.
 *
 * @param {AbortSignal} signal
 */
export function openDraining(signal) {
  return send("api/draining", { signal });
}

/**
 * An unload also pauses a download.
 *
 * @param {"load" | "unload"} action
 * @param {string} model
 */
export async function order(action, model) {
  try {
    await post(`models/${action}`, { model });
  } catch (error) {
    if (!(error instanceof Refusal && error.isAlreadyDone)) throw error;
  }
}

/**
 * Starts or resumes a download.
 *
 * @param {string} model
 * @param {string[]} [sidecars]
 */
export function download(model, sidecars) {
  return post("models", { model, sidecars });
}

/** @param {string} model */
export async function cancelDownload(model) {
  await send(`models?${new URLSearchParams({ model })}`, { method: "DELETE" });
}

/** @param {unknown} error */
export function needsKey(error) {
  return error instanceof Refusal && error.status === 401;
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : "the gateway does not answer";
}
