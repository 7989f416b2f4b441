//! What kind of work a proxied request is.

use std::borrow::Cow;

use axum::http::HeaderMap;
use percent_encoding::percent_decode_str;

use crate::base::ids::ClientId;
use crate::state::store::fingerprint;

/// OpenCode's, Claude Code's and Codex's. A subagent has a value of its own.
const SESSION_HEADERS: [&str; 6] = [
    "x-session-id",
    "x-session-affinity",
    "x-opencode-session-id",
    "x-claude-code-session-id",
    "session-id",
    "session_id",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// A turn of a conversation, in any dialect.
    Chat,
    Completion,
    Infill,
    /// Renders a prompt, and runs no model.
    Template,
    /// Runs no model, and needs no setting.
    Tokens,
    /// Acts on a generation that is running.
    Control,
    Props,
    Slots,
    Adapters,
    Embeddings,
    Reranking,
    Transcription,
    Speech,
    /// The WebSocket.
    Realtime,
    Decision,
    /// A mistake, or a route of a fork or a later build.
    Other,
}

impl Route {
    /// The route of a POST, spelt exactly as the engine registers it.
    pub fn of(path: &str) -> Self {
        match &*decode_path(path) {
            "/chat/completions"
            | "/v1/chat/completions"
            | "/responses"
            | "/v1/responses"
            | "/v1/messages" => Self::Chat,
            "/completion" | "/completions" | "/v1/completions" => Self::Completion,
            "/infill" => Self::Infill,
            "/apply-template"
            | "/v1/messages/count_tokens"
            | "/chat/completions/input_tokens"
            | "/v1/chat/completions/input_tokens"
            | "/responses/input_tokens"
            | "/v1/responses/input_tokens" => Self::Template,
            "/tokenize" | "/detokenize" => Self::Tokens,
            "/v1/chat/completions/control" => Self::Control,
            "/props" => Self::Props,
            "/lora-adapters" => Self::Adapters,
            "/embedding" | "/embeddings" | "/v1/embeddings" => Self::Embeddings,
            "/rerank" | "/reranking" | "/v1/rerank" | "/v1/reranking" => Self::Reranking,
            "/audio/transcriptions" | "/v1/audio/transcriptions" => Self::Transcription,
            "/tts" | "/audio/speech" | "/v1/audio/speech" => Self::Speech,
            "/v1/systemone" => Self::Decision,
            route if route.starts_with("/slots/") => Self::Slots,
            _ => Self::Other,
        }
    }

    /// Whether it generates text from a prompt in its body.
    pub fn generates(self) -> bool {
        matches!(self, Self::Chat | Self::Completion | Self::Infill)
    }

    pub fn uses_slot(self) -> bool {
        !matches!(
            self,
            Self::Template | Self::Tokens | Self::Control | Self::Props | Self::Adapters
        )
    }

    /// Whether the engine refuses it without a body.
    pub fn needs_body(self) -> bool {
        !matches!(self, Self::Props | Self::Slots | Self::Other)
    }
}

/// A path as the engine reads it.
pub fn decode_path(path: &str) -> Cow<'_, str> {
    percent_decode_str(path).decode_utf8_lossy()
}

pub fn client_of(headers: &HeaderMap) -> Option<ClientId> {
    let session =
        SESSION_HEADERS.iter().find_map(|name| headers.get(*name).filter(|it| !it.is_empty()))?;
    Some(ClientId(fingerprint(&session.as_bytes())))
}
