//! Clients of Ollama's dialect, whose streams are lines of JSON.

use fastrand::Rng;
use serde_json::{Value, json};

pub const PATH: &str = "/api/chat";

/// A request whose answer, from a stand-in, has `tokens` tokens. The stand-in finds its orders in
/// `stop`, since the translation passes on no field that Ollama lacks.
pub fn request(model: &str, dice: &mut Rng) -> Value {
    let tokens = dice.u8(1..40);
    let is_stream = dice.bool();
    let message = json!({"role": "assistant", "content": " token".repeat(tokens.into())});
    let reply = json!({"choices": [{"message": message, "finish_reason": "stop"}]});
    let orders = if is_stream { json!({"chunks": tokens}) } else { json!({"reply": reply}) };
    json!({
        "model": format!("{model}:latest"),
        "messages": [{"role": "user", "content": "Go on."}],
        "stream": is_stream,
        "options": {"num_predict": tokens, "stop": [orders.to_string()]},
    })
}

/// Checks that an answer is this request's, and is whole or ends in an error. Returns how it ended.
pub fn check(text: &str, request: &Value, is_real: bool) -> &'static str {
    let mut lines: Vec<Value> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    if let Some(error) = lines.pop_if(|last| last["error"].is_string()) {
        assert!(error["error"].as_str().unwrap().contains("; "), "no next step in {error}");
        assert!(lines.iter().all(|line| line["done"] == false), "an error after the end: {text}");
        return "ended in an error event";
    }
    assert!(lines.iter().all(|line| line["model"] == request["model"]), "{text} for {request}");
    let ends = lines.iter().position(|line| line["done"] == true);
    assert_eq!(ends, Some(lines.len() - 1), "{text}");
    if !is_real {
        let content: String =
            lines.iter().filter_map(|line| line["message"]["content"].as_str()).collect();
        assert_eq!(request["options"]["num_predict"], content.matches(" token").count(), "{text}");
    }
    "answered"
}
