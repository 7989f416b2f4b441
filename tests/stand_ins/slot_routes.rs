//! `/slots`: listing the stand-in's slots, and saving, restoring or erasing one.
//!
//! With `STAND_IN_LISTS_TOKENS`, the list says how many tokens each holds, as later builds do.

use std::path::PathBuf;

use axum::Json;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::slot::{self, SLOTS, Slot, Slots, State};
use crate::{card, fail, has, note, number, pause, value};

/// The words of a slot's file before its tokens. The last of them is their count.
const HEADER_WORDS: usize = 3;

/// Answers a request to one of these routes, and gives `None` for any other.
pub async fn answer(uri: &Uri, request: &Value) -> Option<Response> {
    if uri == "/slots" {
        return Some(list());
    }
    let id: usize = uri.path().strip_prefix("/slots/")?.parse().ok()?;
    let action = uri.query()?.split('&').find_map(|pair| pair.strip_prefix("action="))?;
    if id >= SLOTS.lock().slots.len() {
        return Some(error(StatusCode::BAD_REQUEST, "Invalid slot ID"));
    }
    while card::folder().join(format!("{action}s-are-slow")).exists() {
        note(&format!("slow {action}"), json!({}));
        pause().await;
    }
    let act = |all: &mut Slots| match action {
        "save" => save(&all.slots[id].state, id, request),
        "restore" => restore(all, id, request),
        "erase" => Some(erase(&mut all.slots[id])),
        _ => None,
    };
    slot::defer_until(action, |all| (!all.slots[id].is_busy).then(|| act(all))).await
}

fn error(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"error": {"code": status.as_u16(), "message": message}}))).into_response()
}

fn list() -> Response {
    if has("--no-slots") {
        return error(StatusCode::NOT_IMPLEMENTED, "This server does not support slots endpoint.");
    }
    let describe = |(id, slot): (usize, &Slot)| {
        let mut entry = json!({"id": id, "is_processing": slot.is_busy, "id_task": slot.task});
        if slot.task.is_some() && std::env::var_os("STAND_IN_LISTS_TOKENS").is_some() {
            entry["n_prompt_tokens"] = json!(slot.state.tokens.len());
        }
        entry
    };
    Json(Value::from_iter(SLOTS.lock().slots.iter().enumerate().map(describe))).into_response()
}

fn file_of(request: &Value) -> Option<PathBuf> {
    Some(PathBuf::from(value("--slot-save-path")?).join(request["filename"].as_str()?))
}

fn save(state: &State, id: usize, request: &Value) -> Option<Response> {
    let count = state.tokens.len();
    let words = [0, 2, count as i32].into_iter().chain(state.tokens.clone());
    let bytes: Vec<u8> = words.flat_map(i32::to_le_bytes).collect();
    note("save", json!({"slot": id, "tokens": count, "topic": state.topic()}));
    let is_disk_full = has("--disk-is-full") || card::folder().join("disk-is-full").exists();
    let written = if is_disk_full { &bytes[..bytes.len().min(100)] } else { &bytes };
    std::fs::write(file_of(request)?, written).ok()?;
    Some(Json(json!({"n_saved": count, "n_written": bytes.len()})).into_response())
}

fn restore(all: &mut Slots, id: usize, request: &Value) -> Option<Response> {
    let bytes = std::fs::read(file_of(request)?).ok()?;
    let words: Vec<i32> =
        bytes.as_chunks().0.iter().map(|word| i32::from_le_bytes(*word)).collect();
    let count = words.len().saturating_sub(HEADER_WORDS);
    if words.get(HEADER_WORDS - 1) != Some(&(count as i32)) {
        fail("unexpectedly reached end of file");
    }
    all.slots[id].state = State::default();
    let taken: usize = all.slots.iter().map(|slot| slot.state.tokens.len()).sum();
    let cells = number("--ctx-size").unwrap_or(u64::MAX);
    if slot::is_unified() && (taken + count) as u64 > cells {
        note("no room", json!({}));
        return Some(error(StatusCode::BAD_REQUEST, "No available space in KV cache"));
    }
    let state = State { tokens: words[HEADER_WORDS..].to_vec(), has_checkpoint: false };
    note("restore", json!({"slot": id, "topic": state.topic()}));
    all.slots[id].state = state;
    Some(Json(json!({"n_restored": count})).into_response())
}

fn erase(slot: &mut Slot) -> Response {
    let erased = std::mem::take(&mut slot.state);
    Json(json!({"n_erased": erased.tokens.len()})).into_response()
}
