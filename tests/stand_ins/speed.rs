//! The speeds that the stand-in reports, which follow from its options.
//!
//! With `STAND_IN_CRASH=VALUES:MESSAGE`, a measurement dies at those offloads, which commas separate.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::{fail, has, note, number, value};

/// Whether it has loaded without room on the card.
pub static HAS_SPILLED: AtomicBool = AtomicBool::new(false);

/// How many of its ten blocks and its output are not wholly on the card.
pub fn offload() -> u64 {
    number("--n-cpu-moe").unwrap_or(0)
        + 11_u64.saturating_sub(number("--n-gpu-layers").unwrap_or(11))
}

fn drafts_with(kind: &str) -> bool {
    value("--spec-type").is_some_and(|types| types.contains(kind))
}

/// The size of its expert cache, if `--cache-percent` gives that an effect.
fn cache_mib() -> u64 {
    number("--cache-percent").and(number("--moe-cache-mib")).unwrap_or(0)
}

/// What MTP and the expert cache take of the card, if they have an effect.
pub fn extra_mib() -> u64 {
    cache_mib() + if has("--mtp-percent") && drafts_with("mtp") { 1024 } else { 0 }
}

/// How many times as fast MTP and the expert cache make generation.
fn boost() -> f64 {
    let factor = |flag| number(flag).unwrap_or(100) as f64 / 100.0;
    let mtp = if drafts_with("mtp") { factor("--mtp-percent") } else { 1.0 };
    mtp * factor("--cache-percent").powf(cache_mib() as f64 / 4000.0)
}

/// Answers the two routes that a measurement uses, and gives `None` for any other request.
pub fn answer(path: &str, request: &Value) -> Option<Value> {
    if path == "/tokenize" {
        let count = request["content"].as_str()?.len() / 4;
        return Some(json!({"tokens": (0..count).collect::<Vec<_>>()}));
    }
    let prompt = request["prompt"].as_array()?.len();
    let generated = request["n_predict"].as_u64()?;
    let mut entry = json!({"prompt": prompt, "cache_prompt": request["cache_prompt"]});
    entry["temperature"] = request["temperature"].clone();
    note("completion", entry);
    if let Ok(crash) = std::env::var("STAND_IN_CRASH")
        && let Some((values, message)) = crash.split_once(':')
        && values.split(',').any(|value| value.parse() == Ok(offload()))
    {
        fail(message);
    }
    let experts_are_in_ram = value("--override-tensor").is_some_and(|rule| rule == "exps=CPU");
    let slowness = if experts_are_in_ram { 2.0 } else { 1.0 + offload() as f64 / 10.0 };
    let crawl = if has("--no-kv-offload") { 100.0 } else { 1.0 };
    let batching = (number("--ubatch-size").unwrap_or(512) as f64 / 512.0).sqrt().min(1.4);
    let cliff = if HAS_SPILLED.load(Ordering::Relaxed) { 0.3 } else { 1.0 };
    let kernel = if value("--cache-type-k").is_some_and(|kind| kind == "f32") { 0.5 } else { 1.0 };
    let drafted = if has("--spec-type") { 100 } else { 0 };
    // With `STAND_IN_LOOPS` it repeats itself, and looked-up drafts guess that.
    let loops = std::env::var_os("STAND_IN_LOOPS").is_some();
    let copying = if loops && drafts_with("ngram") { 2.0 } else { 1.0 };
    let content = "and so on, ".repeat(if loops { 40 } else { 1 });
    Some(json!({"content": content, "timings": {
        "prompt_n": prompt,
        "prompt_ms": prompt as f64 * 2.0 * slowness / batching / kernel / cliff,
        "predicted_n": generated,
        "predicted_ms": generated as f64 * 20.0 * slowness * crawl / boost() / copying,
        "draft_n": drafted,
        "draft_n_accepted": drafted * 3 / 4,
    }}))
}
