//! The pass with which a browser opens an engine's chat page, so that the key is typed only once.
//!
//! A page that is navigated to cannot be sent a key, but it is sent cookies. The dashboard therefore
//! trades its key for a pass, and keeps that as a cookie. The pass opens only `/upstream/`, only
//! from the gateway's own pages, and only until the gateway ends.

use std::sync::LazyLock;

use axum::http::header::{CACHE_CONTROL, COOKIE};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::IntoResponse;
use serde_json::json;
use subtle::ConstantTimeEq;

use crate::api::access::is_from_own_page;
use crate::api::reply::json;
use crate::state::running_gateways::random_key;

/// How the cookie's name starts. The page adds its port, since a host's ports share their cookies.
const COOKIE_PREFIX: &[u8] = b"warmbunk-pass-";

/// `None` if the system has no random numbers. The browser then asks for the key.
static PASS: LazyLock<Option<String>> = LazyLock::new(|| random_key().ok());

/// `GET /api/chat-pass`.
pub async fn issue() -> impl IntoResponse {
    ([(CACHE_CONTROL, "no-store")], json(&json!({"pass": *PASS})))
}

/// Takes every pass out of a request's cookies, so that none goes upstream. Returns whether one of
/// them lets the request in.
pub fn redeem(headers: &mut HeaderMap) -> bool {
    let lines = headers.get_all(COOKIE).into_iter();
    let cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let (passes, others): (Vec<&[u8]>, Vec<&[u8]>) =
        cookies.map(<[u8]>::trim_ascii).partition(|cookie| cookie.starts_with(COOKIE_PREFIX));
    if passes.is_empty() {
        return false;
    }
    let is_ours = |cookie: &&[u8]| {
        let offered = cookie.rsplit(|byte| *byte == b'=').next().unwrap_or_default();
        PASS.as_ref().is_some_and(|pass| pass.as_bytes().ct_eq(offered).into())
    };
    let is_valid = passes.iter().any(is_ours) && is_from_own_page(headers);
    let rest = HeaderValue::from_bytes(&others.join(&b"; "[..]));
    headers.remove(COOKIE);
    if let Some(rest) = rest.ok().filter(|rest| !rest.is_empty()) {
        headers.insert(COOKIE, rest);
    }
    is_valid
}
