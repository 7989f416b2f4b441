// Made-up answers of a gateway on a 16 GB card, where a coding agent and a chat take turns.

const NOW = Date.UTC(2026, 0, 15, 14, 32, 10) / 1000;
const CARD = "NVIDIA GeForce RTX 4060 Ti";
const ESTIMATE = { expected: 61.2, low: 46.4, high: 80.7, basis: "estimated", limit: "gpu" };

const gib = (count) => Math.round(count * 2 ** 30);
const fit = (need) => ({ fits: need <= 15.3, need: gib(need), available: gib(15.3) });

export function model(id, fields = {}) {
  const usual = { aliases: [], state: "unloaded", process: id, open_requests: 0, context_length: 32768 };
  return { id, ...usual, fit: fit(6.2), diagnostics: [], tuning: null, ...fields };
}

function trial(value, outcome, prompt_tps = null, generation_tps = null) {
  return { value, outcome, prompt_tps, generation_tps };
}

function stay(model, startedAgo, load, endedAgo = null, reason = null) {
  const start = NOW - startedAgo;
  return { model, start, ready: start + load, end: endedAgo === null ? null : NOW - endedAgo, reason };
}

function request(ago, model, path, wait_ms, prompt, reused, prompt_tps, generated, generation_tps, status = 200) {
  const first_token_ms = wait_ms + (1000 * (prompt - reused)) / prompt_tps;
  const total_ms = first_token_ms + (generated ? (1000 * generated) / generation_tps : 0);
  const tokens = { prompt_tokens: prompt, reused_tokens: reused, generated_tokens: generated };
  return { at: NOW - ago, model, path, status, wait_ms, first_token_ms, total_ms, ...tokens, prompt_tps, generation_tps };
}

export function bareRequest(ago, model, path, status, fields = {}) {
  const times = { wait_ms: null, first_token_ms: null, total_ms: null, prompt_tps: null, generation_tps: null };
  const tokens = { prompt_tokens: null, reused_tokens: null, generated_tokens: null };
  return { at: NOW - ago, model, path, status, ...times, ...tokens, ...fields };
}

export function emptyStatus() {
  const lists = { devices: [], models: [], waiting: [], timeline: [], requests: [] };
  return { version: "0.1.0", now: NOW, reserved: false, stale: null, ram: null, ...lists };
}

export function busyStatus() {
  const chat = "/v1/chat/completions";
  return {
    ...emptyStatus(),
    devices: [
      {
        name: CARD,
        total: gib(16),
        free: gib(1.3),
        other: gib(0.7),
        busy_percent: 87,
        models: [
          { id: "coder", bytes: gib(12.9) },
          { id: "embed", bytes: gib(1.1) },
        ],
      },
    ],
    ram: { total: gib(62.7), available: gib(41.2) },
    models: [
      model("coder", {
        aliases: ["qwen3-coder-30b"],
        state: "loaded",
        open_requests: 1,
        context_length: 65536,
        fit: fit(13.1),
        generation_tps: { expected: 39.1, low: 35.7, high: 42.8, basis: "measured", limit: "ram" },
        prompt_tps: 726,
        devices: [{ name: CARD, planned: gib(13.1), actual: gib(12.9) }],
        warm: { saves: 5, restores: 3, tokens_reused: 84213 },
        tuning: {
          option: "n-cpu-moe",
          best: 22,
          trials: [
            trial(24, "ok", 684, 36.2),
            trial(18, "oom"),
            trial(21, "ok", 731, 39.4),
            trial(20, "spill", 262, 37.8),
            trial(22, "ok", 726, 39.1),
            trial(28, "ok", 603, 32.5),
            trial(32, "ok", 541, 29.3),
            trial(40, "ok", 448, 24.6),
          ],
        },
      }),
      model("chat", { aliases: ["gpt-oss-20b"], state: "loading", fit: fit(12.8), generation_tps: ESTIMATE }),
      model("embed", {
        state: "loaded",
        context_length: 8192,
        fit: fit(1.2),
        devices: [{ name: CARD, planned: gib(1.2), actual: gib(1.1) }],
      }),
      model("vision", {
        context_length: 16384,
        fit: fit(9.6),
        diagnostics: [{ severity: "warning", line: 31, message: "ctx-size is set twice", hint: "remove one of them" }],
      }),
      model("llama-70b", { context_length: 8192, fit: fit(42.4) }),
    ],
    waiting: [{ model: "chat", requests: 2, since: NOW - 14, reason: "coder is having its turn" }],
    timeline: [
      stay("embed", 3900, 2),
      stay("coder", 3800, 24, 2710, "evicted for chat"),
      stay("chat", 2708, 17, 2340, "evicted for coder"),
      stay("coder", 2338, 22, 1620, "evicted for vision"),
      stay("vision", 1618, 14, 1390, "evicted for coder"),
      stay("coder", 1388, 21, 640, "evicted for chat"),
      stay("chat", 638, 16, 262, "evicted for coder"),
      stay("coder", 260, 21),
    ],
    requests: [
      request(700, "coder", chat, 0, 29870, 28911, 702, 344, 35.9),
      request(610, "chat", chat, 18400, 1893, 0, 1840, 612, 71.3),
      request(455, "chat", "/v1/messages", 0, 2688, 2505, 1610, 845, 70.2),
      bareRequest(390, "llama-70b", chat, 400, { total_ms: 3 }),
      request(301, "chat", chat, 0, 3702, 3533, 1580, 96, 69.8, 499),
      request(226, "coder", chat, 23100, 31045, 30214, 694, 388, 35.6),
      bareRequest(171, "embed", "/v1/embeddings", 200, { wait_ms: 0, total_ms: 84, prompt_tokens: 1536 }),
      request(148, "coder", chat, 0, 33561, 31433, 711, 207, 35.1),
      request(97, "coder", chat, 0, 34120, 33768, 655, 1142, 34.7),
      request(41, "coder", chat, 0, 36904, 35262, 698, 463, 34.4),
    ],
  };
}

export function logLines() {
  return [
    ["embed", "slot launch_slot_: id  0 | task 212 | processing task"],
    ["embed", "slot      release: id  0 | task 212 | stop processing: n_tokens = 1536, truncated = 0"],
    ["coder", "slot update_slots: id  0 | task 1742 | new prompt, n_ctx_slot = 65536, task.n_tokens = 36904"],
    ["coder", "prompt eval time =    2352.44 ms /  1642 tokens (    1.43 ms per token,   698.00 tokens per second)"],
    ["coder", "       eval time =   13459.30 ms /   463 tokens (   29.07 ms per token,    34.40 tokens per second)"],
    ["coder", "slot      release: id  0 | task 1742 | stop processing: n_tokens = 37367, truncated = 0"],
    ["coder", "slot launch_slot_: id  0 | task 2207 | processing task"],
  ].map(([model, text]) => ({ model, text }));
}
