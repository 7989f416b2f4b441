//! Reading a request far enough to know which model it is for, and what conversation.

pub mod body;
pub mod budget;
pub mod form;
pub mod media;
pub mod object;
pub mod route;

use std::fmt::Display;
use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Uri};
use bytes::Bytes;
use serde::de::IgnoredAny;

use crate::backend::llama::warm::signature::Prompt;
use crate::base::error::Error;
use crate::base::json_outline::Outline;
use crate::base::units::Size;
use crate::llama::values::is_true;
use body::{out_of_memory, scan};
use budget::{Account, Budget, guarded};
use media::Media;
use object::Object;
use route::Route;

/// No model or file has a name as long. Of a longer one, only the start is kept, for the error.
const LONGEST_NAME: usize = 2 << 10;
/// In the order in which a template renders them.
const PROMPT_KEYS: [&str; 6] = ["tools", "system", "instructions", "messages", "input", "prompt"];
const OTHER_KEYS: [&str; 6] = ["model", "stream", "filename", "cache_prompt", "id_slot", "lora"];

#[derive(Default)]
pub struct Query {
    pub model: Option<String>,
    /// By the path, whatever the body says.
    pub is_model_fixed: bool,
    pub autoload: Option<bool>,
    pub reload: bool,
    pub after: u64,
    /// A resumable stream's id.
    pub conversation: Option<String>,
    /// The offset at which to resume it.
    pub from: Option<String>,
}

impl Query {
    pub fn of(uri: &Uri) -> Self {
        let mut query = Self::default();
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        for (key, value) in pairs.filter(|(_, value)| !value.is_empty()) {
            match &*key {
                "model" => query.model = Some(value.into_owned()),
                "autoload" => query.autoload = Some(is_true(&value) == Some(true)),
                "reload" => query.reload = true,
                "after" => query.after = value.parse().unwrap_or(0),
                "conv_id" => query.conversation = Some(value.into_owned()),
                "from" => query.from = Some(value.into_owned()),
                _ => {}
            }
        }
        query
    }
}

pub fn missing_model() -> Error {
    Error::permanent(
        "model name is missing from the request",
        "set `model` to a name from GET /v1/models",
    )
}

pub fn missing_model_in_query() -> Error {
    Error { next_step: "add ?model=NAME to the address".to_owned(), ..missing_model() }
}

pub fn invalid_json(error: impl Display) -> Error {
    // Without the position: OpenCode retries an error that has a number such as 500 in it.
    let error = error.to_string();
    let cause = error.split(" at line ").next().unwrap_or_default();
    Error::permanent(
        format!("the request body is not valid JSON: {cause}"),
        "send a JSON object with a `model`",
    )
}

/// A body as text, without a byte order mark. `None` if it is not UTF-8.
pub fn json_text(body: &[u8]) -> Option<&str> {
    Some(str::from_utf8(body).ok()?.trim_start_matches('\u{feff}'))
}

/// What the gateway needs to know of a body.
#[derive(Default)]
pub struct BodyFields {
    /// `None` if the body is empty, or sound but names none.
    pub model: Option<String>,
    pub is_stream: bool,
    /// Empty unless it is a turn of a conversation that can be kept.
    pub prompt: Arc<Prompt>,
    pub media: Media,
    pub filename: Option<String>,
}

impl BodyFields {
    /// For a route of the gateway's own, which keeps nothing of the body.
    pub async fn of(headers: &HeaderMap, body: &Bytes, route: Route) -> Result<Self, Error> {
        Self::read(headers, body, route, &Budget::new(Size::ZERO).account()).await
    }

    /// Charges `account` with the memory that reading takes, and with the prompt's text.
    pub async fn read(
        headers: &HeaderMap,
        body: &Bytes,
        route: Route,
        account: &Account,
    ) -> Result<Self, Error> {
        if body.is_empty() {
            return Ok(Self::default());
        }
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let boundary = content_type.and_then(|value| multer::parse_boundary(value).ok());
        let account = account.clone();
        let reading = scan(body, move |body| match boundary {
            Some(boundary) => head_of_form(body, &boundary),
            None => head_of_json(body, route, &account),
        });
        let mut head = reading.await??;
        head.model.take_if(|name| name.is_empty());
        Ok(head)
    }
}

/// Checks the whole body, but builds no tree from it.
fn head_of_json(body: &[u8], route: Route, account: &Account) -> Result<BodyFields, Error> {
    let text = json_text(body).ok_or_else(|| invalid_json("it is not UTF-8"))?;
    let _outline_memory = account.reserve(Outline::most_memory(text))?;
    let outline = Outline::of(text).map_err(invalid_json)?;
    if !text.trim_start().starts_with('{') {
        serde_json::from_str::<IgnoredAny>(&outline.text).map_err(invalid_json)?;
        return Ok(BodyFields::default());
    }
    let keys = [PROMPT_KEYS, OTHER_KEYS].concat();
    let request = Object::read(&outline.text, &keys).map_err(invalid_json)?;
    let mut head = BodyFields {
        model: name(&request, "model", &outline),
        is_stream: request.get("stream") == Some("true"),
        prompt: Arc::default(),
        media: Media::default(),
        filename: name(&request, "filename", &outline),
    };
    if route == Route::Chat
        && let Some(messages) = request.get("messages").or(request.get("input"))
    {
        head.media = Media::in_messages(messages);
    }
    if route.generates() && !manages_its_slot(&request) {
        head.prompt = Arc::new(prompt(&request, &outline, account)?);
    }
    Ok(head)
}

fn name(request: &Object, key: &str, outline: &Outline) -> Option<String> {
    let inner = outline.original(request.get(key)?.strip_prefix('"')?.strip_suffix('"')?);
    if inner.len() > LONGEST_NAME {
        return Some(shortened_name(inner.as_bytes()));
    }
    serde_json::from_str(&format!("\"{inner}\"")).ok()
}

fn shortened_name(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]).into_owned()
}

/// Whether the client manages the slot itself, or changes what its state means.
fn manages_its_slot(request: &Object) -> bool {
    request.get("cache_prompt") == Some("false")
        || request.scalar::<u64>("id_slot").is_some()
        || request.get("lora").is_some_and(|adapters| adapters != "[]")
}

fn prompt(request: &Object, outline: &Outline, account: &Account) -> Result<Prompt, Error> {
    let parts: Vec<&str> = PROMPT_KEYS.iter().filter_map(|key| request.get(key)).collect();
    let mut length = 0;
    Prompt::find_text(&parts, outline, |piece| length += piece.len());
    let reservation = account.reserve(Prompt::memory_for(length))?;
    let mut text = Vec::new();
    text.try_reserve_exact(length).map_err(|_| out_of_memory())?;
    Prompt::find_text(&parts, outline, |piece| text.extend_from_slice(piece.as_bytes()));
    Ok(Prompt::new(guarded(text, reservation)))
}

fn head_of_form(body: &[u8], boundary: &str) -> Result<BodyFields, Error> {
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
