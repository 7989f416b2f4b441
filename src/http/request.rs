//! Reading a request far enough to know which model it is for.

use std::convert::Infallible;

use axum::body::{Body, HttpBody};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Uri};
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::fault::{Fault, FaultKind};
use crate::preset::is_true;

const LARGEST_BODY: usize = 100 << 20;
/// Scanning more than this would hold up the streams that share the thread.
const LARGEST_INLINE_SCAN: usize = 1 << 20;

#[derive(Default)]
pub struct Query {
    pub model: Option<String>,
    pub autoload: Option<bool>,
    pub reload: bool,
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
                _ => {}
            }
        }
        query
    }
}

pub fn missing_model() -> Fault {
    Fault::lasting(
        "model name is missing from the request",
        "set `model` to a name from GET /v1/models",
    )
}

pub async fn read_body(body: Body) -> Result<Bytes, Fault> {
    let too_large =
        || Fault::new(FaultKind::TooLarge, "the request is over 100 MiB", "send less at a time");
    if body.size_hint().lower() > LARGEST_BODY as u64 {
        return Err(too_large());
    }
    match Limited::new(body, LARGEST_BODY).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(error) => {
            Err(Fault::lasting(format!("the request broke off: {error}"), "send it again"))
        }
    }
}

/// The `model` of a JSON or multipart body; `None` if the body is sound but names none.
pub async fn model_of(headers: &HeaderMap, body: &Bytes) -> Result<Option<String>, Fault> {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let model =
        if let Some(boundary) = content_type.and_then(|value| multer::parse_boundary(value).ok()) {
            model_of_form(body.clone(), boundary).await.map_err(|error| {
                Fault::lasting(
                    format!("the multipart body is malformed: {error}"),
                    "check its boundary and fields",
                )
            })?
        } else if body.len() > LARGEST_INLINE_SCAN {
            let body = body.clone();
            tokio::task::spawn_blocking(move || model_of_json(&body)).await.unwrap_or(Ok(None))?
        } else {
            model_of_json(body)?
        };
    Ok(model.filter(|name| !name.is_empty()))
}

/// Checks the whole body, but builds nothing from it.
fn model_of_json(body: &[u8]) -> Result<Option<String>, Fault> {
    #[derive(Deserialize)]
    struct Routing<'a> {
        #[serde(borrow)]
        model: Option<&'a RawValue>,
    }
    let invalid = |error: &dyn std::fmt::Display| {
        // Without the position: OpenCode retries an error that has a number such as 500 in it.
        let error = error.to_string();
        let cause = error.split(" at line ").next().unwrap_or_default();
        Fault::lasting(
            format!("the request body is not valid JSON: {cause}"),
            "send a JSON object with a `model`",
        )
    };
    let text = str::from_utf8(body).map_err(|_| invalid(&"it is not UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}');
    if !text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map(|IgnoredAny| None).map_err(|error| invalid(&error));
    }
    let routing: Routing = serde_json::from_str(text).map_err(|error| invalid(&error))?;
    Ok(routing.model.and_then(|raw| serde_json::from_str(raw.get()).ok()))
}

async fn model_of_form(body: Bytes, boundary: String) -> multer::Result<Option<String>> {
    let whole = futures_util::stream::iter([Ok::<_, Infallible>(body)]);
    let mut form = multer::Multipart::new(whole, boundary);
    while let Some(field) = form.next_field().await? {
        if field.name() == Some("model") {
            return field.text().await.map(Some);
        }
    }
    Ok(None)
}
