//! Ollama's API: which paths are its, and its errors. [`crate::api::ollama`] serves it.

use std::fmt::Display;

use serde_json::{Value, json};

/// What follows `/api/` in the routes that the gateway serves.
const OFFERED: [&str; 9] =
    ["chat", "generate", "embed", "embeddings", "tags", "show", "ps", "version", "pull"];

const EDIT_PRESET: &str = "add a section to the preset, or run `warmbunk add FILE`";
const USE_OLLAMA: &str = "it belongs to ollama.com; use Ollama itself for that";

/// What follows `/api/` in Ollama's other routes, each with what to do in its place.
pub const NOT_OFFERED: [(&str, &str); 11] = [
    ("create", EDIT_PRESET),
    ("blobs", EDIT_PRESET),
    ("copy", "give the section another name with `alias` in the preset"),
    ("delete", "run `warmbunk remove NAME` on the gateway's machine"),
    ("push", "upload the GGUF file to Hugging Face"),
    ("me", USE_OLLAMA),
    ("signout", USE_OLLAMA),
    ("user", USE_OLLAMA),
    ("experimental", USE_OLLAMA),
    ("web_search", USE_OLLAMA),
    ("web_fetch", USE_OLLAMA),
];

/// Whether `path` is one of Ollama's routes, or lies under one.
pub fn is_route(path: &str) -> bool {
    let Some(name) = path.strip_prefix("/api/").and_then(|rest| rest.split('/').next()) else {
        return false;
    };
    OFFERED.contains(&name) || NOT_OFFERED.iter().any(|(known, _)| *known == name)
}

/// The body of an error, which is also the last line of a stream that fails.
pub fn error_body(message: &impl Display) -> Value {
    json!({"error": message.to_string()})
}
