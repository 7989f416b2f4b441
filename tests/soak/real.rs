//! The requests for a real engine, which takes no orders and echoes nothing.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::clients::{assert_explains, events_of};
use crate::support::dialect::{Answer, Conversation, Dialect, Form, Turn};
use crate::support::{CHAT, tiny};

/// A request for `path`. With a `system` prompt it is long enough to be kept warm. In OpenAI's chat,
/// a grammar has the model say the request's tag.
pub fn request(path: &str, model: &str, system: Option<&str>, dice: &mut Rng) -> Value {
    let dialect = match path {
        CHAT => Dialect::Chat,
        "/v1/messages" => Dialect::Anthropic,
        _ => Dialect::Responses,
    };
    let conversation = Conversation {
        system: system.unwrap_or("Answer.").to_owned(),
        has_tool: false,
        turns: vec![Turn::User(tiny::text(dice, 8))],
    };
    let mut body = Form { dialect, stream: dice.bool() }.request(model, &conversation, 12).body;
    if path == CHAT {
        let tag = dice.u32(..).to_string();
        body["grammar"] = json!(format!("root ::= \"{tag}\""));
        body["tag"] = json!(tag);
    }
    body
}

/// Checks that a reply is this request's, and is whole or ends in an error. Returns how it ended.
pub fn check(text: &str, request: &Value) -> &'static str {
    let is_stream = request["stream"] == true;
    let data = if is_stream { events_of(text) } else { vec![text] };
    let events: Vec<Value> =
        data.iter().filter_map(|event| serde_json::from_str(event).ok()).collect();
    let last = events.last().unwrap_or_else(|| panic!("no event in {text:?}"));
    let outcome = if last["type"] == "response.failed" { &last["response"] } else { last };
    if !outcome["error"].is_null() {
        assert_explains(outcome);
        return "ended in an error event";
    }
    let has_end = data.last() == Some(&"[DONE]")
        || ["message_stop", "response.completed", "response.incomplete"]
            .iter()
            .any(|end| last["type"] == *end);
    assert!(has_end || !is_stream, "no end to {text}");
    let mut answer = Answer::default();
    let mut names = Vec::new();
    for event in &events {
        answer.add(event);
        let places = ["/model", "/message/model", "/response/model"];
        names.extend(places.iter().filter_map(|place| event.pointer(place)));
    }
    assert!(names.last() == Some(&&request["model"]), "{text} for {request}");
    if let Some(tag) = request["tag"].as_str() {
        assert_eq!(answer.text, tag, "{text}");
    }
    "answered"
}
