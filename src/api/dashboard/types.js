// The shapes of the gateway's answers. Sizes are bytes, and times are Unix seconds.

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
 * @property {Download[]} downloads
 * @property {Run[]} timeline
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
 * @property {"llama-server" | "command" | "peer"} kind
 * @property {string | null} server Its command or URL.
 * @property {string | null} description
 * @property {boolean} unlisted
 * @property {boolean} pinned
 * @property {boolean} chats
 * @property {boolean} unloading
 * @property {boolean} [sleeping]
 * @property {"unloaded" | "downloading" | "loading" | "loaded"} state
 * @property {string} process Its name in `devices`, `waiting`, `timeline` and the log.
 * @property {number} open_requests
 * @property {number | null} context_length
 * @property {Fit | null} fit
 * @property {Speed | null} generation_tps
 * @property {number | null} prompt_tps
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
 * @typedef {object} Run One engine process, from its start to its end.
 * @property {string} model
 * @property {number} start
 * @property {number | null} ready
 * @property {number | null} end
 * @property {string | null} reason
 *
 * @typedef {object} Served
 * @property {number} at
 * @property {string} model
 * @property {string} [named]
 * @property {string} [error]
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

/**
 * @typedef {"fits" | "tight" | "refused"} Verdict
 * @typedef {{need: number, available: number}} Balance
 * @typedef {Record<string, string>} Settings Keys of a section, with their values.
 * @typedef {{expected: number, low: number, high: number, basis: string, limit: string, notes?: string[]}} Speed
 *
 * @typedef {object} Fit
 * @property {Verdict} verdict
 * @property {string | null} reason
 * @property {Settings[]} remedies
 * @property {Balance | null} vram
 * @property {Balance | null} ram
 * @property {number | null} context_length
 * @property {string | null} cut What `--fit` would change.
 *
 * @typedef {object} Download
 * @property {string} model
 * @property {boolean} active
 * @property {boolean} can_cancel
 * @property {string[]} sidecars
 * @property {number | null} done
 * @property {number | null} total
 * @property {string | null} error
 *
 * @typedef {object} WarmModel
 * @property {string} model
 * @property {Conversation[]} conversations
 * @property {number} restores
 * @property {number} spared_tokens
 * @property {number | null} spared_seconds
 * @property {number} spent_seconds
 *
 * @typedef {{tokens: number, in_engine: boolean, bytes: number | null, used: number | null, shared_start: boolean}} Conversation
 */

/**
 * @typedef {object} Plan One model in `plan --json`.
 * @property {string} id
 * @property {Verdict | null} verdict
 * @property {string} [reason]
 * @property {string} [error]
 * @property {number} file_size
 * @property {number} download_size
 * @property {Pool[]} devices
 * @property {Pool} host
 * @property {number | null} n_cpu_moe
 * @property {number | null} context_length
 * @property {Speed | null} generation_tps
 * @property {string[]} warnings
 *
 * @typedef {"weights" | "context" | "compute" | "reserve"} Part
 * @typedef {Record<Part, number> & {name: string, description?: string, total: number, available: number | null}} Pool
 *
 * @typedef {Plan & {chosen: Settings, can_download: boolean, command: string}} Quant
 * @typedef {{models: Quant[], recommended: string | null, reason: string}} Comparison
 * @typedef {{id: string, downloads?: number | null}} Repository
 *
 * @typedef {Plan & Keeping & {ram: Balance | null, speed_error: string | null, controls: Controls}} WhatIf
 * @typedef {{preset: string | null, config: string | null, lines: string[], commands: string[], overridden: string[]}} Keeping
 *
 * @typedef {object} Controls
 * @property {number} ctx_size
 * @property {number} most_ctx_size
 * @property {string} cache_type_k
 * @property {string} cache_type_v
 * @property {string[]} cache_types
 * @property {number | null} n_gpu_layers
 * @property {number} most_n_gpu_layers
 * @property {number | null} n_cpu_moe
 * @property {number} most_n_cpu_moe
 * @property {boolean} is_auto
 */

export {};
