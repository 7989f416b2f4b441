//! The request parser: it checks a body, and picks out the few fields that the gateway needs.

use std::fmt::Display;
use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use bytes::Bytes;
use serde::de::IgnoredAny;

use super::body::{out_of_memory, scan};
use super::budget::{Account, Budget, guarded};
use super::form;
use super::media::Media;
use super::object::{Object, json_text};
use super::outline::{Outline, each_string};
use super::prompt_text::{Ending, find_ending, find_text};
use super::route::Route;
use crate::api::dialect::{MESSAGE_KEYS, PROMPT_KEYS, llama_server};
use crate::backend::llama::warm::signature::Prompt;
use crate::base::error::Error;
use crate::base::units::Size;

/// No model or file has a name as long. Of a longer one, only the start is kept, for the error.
const LONGEST_NAME: usize = 2 << 10;

/// The members of a JSON body that are read.
const KEYS: [&[&str]; 3] =
    [&["model", "stream", llama_server::SLOT_FILE], &PROMPT_KEYS, &llama_server::SLOT_KEYS];

/// What the gateway needs to know of a body.
#[derive(Default)]
pub struct BodyFields {
    /// `None` if the body is empty, or is valid but names no model.
    pub model: Option<String>,
    /// Whether the client asks for a stream of events.
    pub is_stream: bool,
    /// Empty unless the request is a turn of a conversation that warm return can keep.
    pub prompt: Arc<Prompt>,
    pub media: Media,
    /// The file to which a slot is to be saved, or from which it is to be restored.
    pub filename: Option<String>,
    /// Whether the body is neither JSON nor a form, such as plain audio for another server.
    pub is_opaque: bool,
}

impl BodyFields {
    /// Reads a JSON body or a multipart form. It charges `account` with the memory that reading
    /// takes, and with the prompt's text.
    pub async fn read(
        headers: &HeaderMap,
        body: &Bytes,
        route: Route,
        account: &Account,
    ) -> Result<Self, Error> {
        if body.is_empty() {
            return Ok(Self::default());
        }
        let boundary = boundary_of(headers);
        let account = account.clone();
        let reading = scan(body, move |body| match boundary {
            Some(boundary) => read_form(body, &boundary),
            None => read_json(body, route, &account),
        });
        let mut fields = reading.await?;
        fields.model = fields.model.filter(|name| !name.is_empty());
        Ok(fields)
    }

    /// Whether what is read of a JSON body may change with its member `key`.
    pub fn depend_on(key: &str) -> bool {
        KEYS.iter().any(|keys| keys.contains(&key))
    }
}

/// The boundary of a multipart body. `None` for any other.
pub fn boundary_of(headers: &HeaderMap) -> Option<String> {
    multer::parse_boundary(headers.get(CONTENT_TYPE)?.to_str().ok()?).ok()
}

/// The model that a body names, for a route of the gateway's own. That keeps nothing of the body,
/// so the reading is not charged to `--max-buffered`.
pub async fn model_in(headers: &HeaderMap, body: &Bytes) -> Result<Option<String>, Error> {
    let account = Budget::new(Size::ZERO).account();
    Ok(BodyFields::read(headers, body, Route::Other, &account).await?.model)
}

/// Calls `found` with each string in the member `key` of a JSON body, unless the string is longer
/// than `longest`. A body that is malformed has none.
pub fn for_each_string_in(body: &[u8], key: &str, longest: usize, mut found: impl FnMut(String)) {
    // The outline refuses what nests too deeply to be read in bounded memory.
    let text = json_text(body).filter(|text| Outline::of(text).is_ok());
    let Some(member) = text.and_then(|text| Object::read(text, &[key]).ok()?.get(key)) else {
        return;
    };
    each_string(member.as_bytes(), |start, end| {
        if end - start <= longest
            && let Ok(string) = serde_json::from_str(&member[start - 1..=end])
        {
            found(string);
        }
    });
}

/// The error for a body that is not JSON.
pub fn invalid_json(error: impl Display) -> Error {
    // Without the position: OpenCode retries an error that has a number such as 500 in it.
    let error = error.to_string();
    let cause = error.split(" at line ").next().unwrap_or_default();
    Error::permanent(
        format!("the request body is not valid JSON: {cause}"),
        "send a JSON object with a `model`",
    )
}

/// Checks the whole body, but builds no tree from it.
fn read_json(body: &[u8], route: Route, account: &Account) -> Result<BodyFields, Error> {
    let text = json_text(body).ok_or_else(|| invalid_json("it is not UTF-8"))?;
    let _outline_memory = account.reserve(Outline::most_memory(text))?;
    let outline = Outline::of(text).map_err(invalid_json)?;
    if !text.trim_start().starts_with('{') {
        serde_json::from_str::<IgnoredAny>(&outline.text).map_err(invalid_json)?;
        return Ok(BodyFields::default());
    }
    let request = Object::read(&outline.text, &KEYS.concat()).map_err(invalid_json)?;
    let mut fields = BodyFields {
        model: read_name(&request, "model", &outline),
        is_stream: request.get("stream") == Some("true"),
        prompt: Arc::default(),
        media: Media::default(),
        filename: read_name(&request, llama_server::SLOT_FILE, &outline),
        is_opaque: false,
    };
    if route == Route::Chat
        && let Some(messages) = MESSAGE_KEYS.iter().find_map(|key| request.get(key))
    {
        fields.media = Media::in_messages(messages);
    }
    if route.generates() && !llama_server::manages_its_slot(&request) {
        fields.prompt = Arc::new(read_prompt(&request, &outline, account)?);
    }
    Ok(fields)
}

/// The member `key` of `request`, if it is a string.
fn read_name(request: &Object, key: &str, outline: &Outline) -> Option<String> {
    let escaped = outline.original(request.get(key)?.strip_prefix('"')?.strip_suffix('"')?);
    if escaped.len() > LONGEST_NAME {
        return Some(shortened_name(escaped.as_bytes()));
    }
    serde_json::from_str(&format!("\"{escaped}\"")).ok()
}

fn shortened_name(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]).into_owned()
}

/// Copies the prompt's text. It is measured first, so that its memory can be refused before it is taken.
fn read_prompt(request: &Object, outline: &Outline, account: &Account) -> Result<Prompt, Error> {
    let parts: Vec<&str> = PROMPT_KEYS.iter().filter_map(|key| request.get(key)).collect();
    let mut length = 0;
    find_text(&parts, outline, |piece| length += piece.len());
    let charge = account.reserve(Prompt::memory_for(length))?;
    let mut text = Vec::new();
    text.try_reserve_exact(length).map_err(|_| out_of_memory())?;
    let ending =
        if Prompt::is_long_at(length) { find_ending(&parts, outline) } else { Ending::default() };
    let mut question = None;
    find_text(&parts, outline, |piece| {
        if !ending.is_tool_result && std::ptr::eq(piece, ending.last_text) {
            question = Some(text.len()..text.len() + piece.len());
        }
        text.extend_from_slice(piece.as_bytes());
    });
    let mut prompt = Prompt::new(guarded(text, charge));
    prompt.is_tool_step = ending.is_tool_result;
    prompt.has_reply = ending.has_reply;
    prompt.question = question;
    Ok(prompt)
}

fn read_form(body: &[u8], boundary: &str) -> Result<BodyFields, Error> {
    let model = form::field(body, boundary, "model").map_err(|problem| {
        Error::permanent(
            format!("the multipart body is malformed: {problem}"),
            "check its boundary and fields",
        )
    })?;
    Ok(BodyFields {
        model: model.map(shortened_name),
        is_stream: form::field(body, boundary, "stream") == Ok(Some(b"true")),
        ..BodyFields::default()
    })
}
