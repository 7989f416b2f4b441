//! The dashboard's files, inside the binary.

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};

/// The content security policy: nothing is loaded from elsewhere, no inline script runs, and no
/// other page may frame the dashboard.
const POLICY: &str = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'";

/// One of the dashboard's files.
pub struct Asset {
    name: &'static str,
    text: &'static str,
}

macro_rules! embedded {
    ($($name:literal),* $(,)?) => { &[$(Asset { name: $name, text: include_str!($name) }),*] };
}

/// Every file of the dashboard. A new one must be listed here to be served.
pub static FILES: &[Asset] = embedded![
    "adjuster.js",
    "api.js",
    "app.js",
    "chat.html",
    "chat.js",
    "colours.js",
    "connection.js",
    "controls.js",
    "dom.js",
    "downloads.js",
    "format.js",
    "hub.js",
    "index.html",
    "key.js",
    "log.js",
    "memory.js",
    "model_row.js",
    "models.css",
    "models.js",
    "orders.js",
    "outcome.js",
    "panels.css",
    "parts.js",
    "poll.js",
    "quants.js",
    "requests.js",
    "style.css",
    "timeline.js",
    "tuning.js",
    "types.js",
    "waiting.js",
    "warm.js",
];

impl Asset {
    /// The path at which it is served.
    pub fn path(&self) -> String {
        format!("/assets/{}", self.name)
    }

    pub fn response(&self) -> Response {
        let content_type = match self.name.rsplit_once('.') {
            Some((_, "html")) => "text/html; charset=utf-8",
            Some((_, "css")) => "text/css; charset=utf-8",
            _ => "text/javascript; charset=utf-8",
        };
        let headers = [
            (CONTENT_TYPE, content_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        (headers, self.text).into_response()
    }
}

/// `GET /`: the dashboard's page.
pub async fn index() -> Response {
    Asset { name: "index.html", text: include_str!("index.html") }.response()
}
