//! A stream in the Responses dialect: it is created once, keeps its id, and fails as Codex expects.

use std::time::SystemTime;

use bytes::Bytes;
use serde_json::{Value, json};

use super::sse;
use crate::api::proxy::rename::Rename;
use crate::api::proxy::reply_summary::last_value;

#[derive(Default)]
pub struct ResponseStream {
    /// The id that the client has been given.
    id: Option<String>,
    /// Set if the client was given an id before the engine chose one.
    to_our_id: Option<Rename>,
}

impl ResponseStream {
    /// A heartbeat. Codex ignores comments, and OpenAI's SDK wants `response.created` first.
    pub fn beat(&mut self) -> Bytes {
        let kind = if self.id.is_none() { "response.created" } else { "response.in_progress" };
        event(kind, self.response("in_progress")).into()
    }

    /// Passes on a chunk of whole events.
    pub fn pass(&mut self, chunk: Bytes) -> Bytes {
        let mut passed = Vec::with_capacity(chunk.len());
        for event in sse::split(&chunk) {
            if sse::name(event) == b"response.created" && self.is_created_twice(event) {
                continue;
            }
            passed.extend_from_slice(event);
            if let Some(failed) = self.failure_after(event) {
                passed.extend_from_slice(failed.as_bytes());
            }
        }
        match &self.to_our_id {
            Some(rename) => rename.apply(passed.into()),
            None => passed.into(),
        }
    }

    /// Notes the engine's id, and says whether a heartbeat has created the response already.
    fn is_created_twice(&mut self, created: &[u8]) -> bool {
        let Some(theirs) = last_value::<String>(created, "id") else {
            return false;
        };
        match &self.id {
            Some(ours) => self.to_our_id = Some(Rename::new("id", &theirs, ours)),
            None => self.id = Some(theirs),
        }
        self.to_our_id.is_some()
    }

    /// The `response.failed` that must follow an error event, the engine's or the gateway's.
    /// OpenAI's SDK raises only on the error event, and Codex acts only on this one.
    fn failure_after(&mut self, passed: &[u8]) -> Option<String> {
        if !matches!(sse::name(passed), b"error" | b"") {
            return None;
        }
        let data: Value = serde_json::from_slice(sse::data(passed)).ok()?;
        let error = data.get("error")?;
        let is_clients_fault = error["code"].as_u64().is_some_and(|it| (400..500).contains(&it));
        // Codex compacts its context after the first, gives up after the second, and else retries.
        let code = if error["type"] == "exceed_context_size_error" {
            "context_length_exceeded"
        } else if is_clients_fault {
            "invalid_prompt"
        } else {
            "server_error"
        };
        let mut response = self.response("failed");
        response["error"] = json!({"code": code, "message": error["message"]});
        Some(event("response.failed", response))
    }

    fn response(&mut self, status: &str) -> Value {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let id = self.id.get_or_insert_with(|| format!("resp_{:x}", now.as_nanos()));
        json!({"id": id, "object": "response", "status": status, "output": []})
    }
}

fn event(kind: &str, response: Value) -> String {
    format!("event: {kind}\ndata: {}\n\n", json!({"type": kind, "response": response}))
}
