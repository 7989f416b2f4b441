//! The parameters in a request's address.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::Uri;
use axum::http::request::Parts;

use crate::base::error::Error;
use crate::llama::options::is_true;

/// An extractor for the parameters that the gateway reads. Unlike axum's own, it refuses nothing,
/// as llama-server does not: an empty value counts as none, and of two the last counts.
#[derive(Default)]
pub struct Query {
    pub model: Option<String>,
    /// Whether the path has named the model, so that a name in the body does not count.
    pub is_model_fixed: bool,
    /// Whether the request may load its model. `None` leaves that to the gateway's setting.
    pub autoload: Option<bool>,
    /// Whether to read the preset again before the models are listed.
    pub reload: bool,
    /// How many lines of the engines' output the client has seen.
    pub after: u64,
    /// A resumable stream's id.
    pub conversation: Option<String>,
    /// The offset at which to resume that stream.
    pub from: Option<String>,
}

impl Query {
    /// Reads the parameters of `uri`.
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

    /// The model's name, for a request that has no body to name it in.
    pub fn required_model(&self) -> Result<&str, Error> {
        self.model.as_deref().ok_or_else(|| Error {
            next_step: "add ?model=NAME to the address".to_owned(),
            ..missing_model()
        })
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _state: &S) -> Result<Self, Infallible> {
        Ok(Self::of(&parts.uri))
    }
}

/// The error for a request that names no model.
pub fn missing_model() -> Error {
    Error::permanent(
        "model name is missing from the request",
        "set `model` to a name from GET /v1/models",
    )
}
