//! What kind of work a proxied request is.

use std::borrow::Cow;

use axum::http::HeaderMap;
use percent_encoding::percent_decode_str;

use crate::base::ids::ClientId;
use crate::state::stamp::fingerprint;

/// The headers in which OpenCode, Claude Code and Codex name their session. A subagent has its own.
const SESSION_HEADERS: [&str; 6] = [
    "x-session-id",
    "x-session-affinity",
    "x-opencode-session-id",
    "x-claude-code-session-id",
    "session-id",
    "session_id",
];

/// The kind of work that a proxied request asks for. Each dialect's file maps its paths to these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// A turn of a conversation, in any dialect.
    Chat,
    /// Continues a plain text.
    Completion,
    /// Fills a gap in code.
    Infill,
    /// Renders a prompt, and runs no model.
    Template,
    /// Turns text into tokens or back. It runs no model, and needs no setting.
    Tokens,
    /// Acts on a generation that is running.
    Control,
    /// Changes the engine's properties.
    Props,
    /// Saves, restores or erases a slot.
    Slots,
    /// Changes the LoRA adapters.
    Adapters,
    Embeddings,
    Reranking,
    Transcription,
    Speech,
    /// The WebSocket.
    Realtime,
    /// Asks a decision model.
    Decision,
    /// A mistake, or a route of a fork, of a later build or of another kind of server.
    Other,
}

impl Route {
    /// Whether it generates text from a prompt in its body.
    pub fn generates(self) -> bool {
        matches!(self, Self::Chat | Self::Completion | Self::Infill)
    }

    /// Whether it may change the state of one of the engine's slots.
    pub fn uses_slot(self) -> bool {
        !matches!(
            self,
            Self::Template | Self::Tokens | Self::Control | Self::Props | Self::Adapters
        )
    }

    /// Whether it manages the server, and gives the model no work.
    pub fn manages_server(self) -> bool {
        matches!(self, Self::Control | Self::Props | Self::Slots | Self::Adapters)
    }

    /// Whether the engine refuses it without a body.
    pub fn needs_body(self) -> bool {
        !matches!(self, Self::Props | Self::Slots | Self::Other)
    }
}

/// Whether `path` is a well-known route that only servers of other kinds have.
pub fn is_for_other_servers(path: &str) -> bool {
    let path = path.strip_prefix("/v1").unwrap_or(path);
    let folders = ["/audio/", "/audioapi/", "/images/", "/sdapi/"];
    path == "/inference" || folders.iter().any(|folder| path.starts_with(folder))
}

/// What follows `/v` in a path such as `/v/chat/completions`. That is llama-swap's way to ask for
/// a route of a server which has no `/v1`.
pub fn without_version(path: &str) -> Option<&str> {
    path.strip_prefix("/v").filter(|rest| rest.starts_with('/'))
}

/// A path as the engine reads it, with its percent escapes decoded.
pub fn decode_path(path: &str) -> Cow<'_, str> {
    percent_decode_str(path).decode_utf8_lossy()
}

/// The client's session, by which the scheduler tells the turns of one agent from another's.
pub fn client_of(headers: &HeaderMap) -> Option<ClientId> {
    let mut values = SESSION_HEADERS.iter().filter_map(|name| headers.get(*name));
    let session = values.find(|value| !value.is_empty())?;
    Some(ClientId(fingerprint(&session.as_bytes())))
}
