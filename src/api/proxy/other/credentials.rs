//! Keeping a client's credentials from another server, and that server's from the client.

use axum::http::header::SEC_WEBSOCKET_PROTOCOL;
use axum::http::{HeaderMap, HeaderValue};

/// The words that mark a header as a credential, as in `X-Goog-Api-Key` or `Cf-Access-Jwt-Assertion`.
const SECRET_WORDS: [&str; 12] = [
    "apikey",
    "auth",
    "authentication",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "jwt",
    "key",
    "password",
    "secret",
    "token",
];
/// The headers that have such a word, and are no credentials.
const HARMLESS: [&str; 2] = ["idempotency-key", "sec-websocket-key"];
/// The other headers that stay with the gateway. The account is that of the client's own key, and
/// a page's address may hold one.
const PRIVATE: [&str; 3] = ["openai-organization", "openai-project", "referer"];

/// The headers of a reply that a browser would apply to the gateway's whole site.
const FOR_THE_SITE: [&str; 5] =
    ["alt-svc", "clear-site-data", "set-cookie", "strict-transport-security", "www-authenticate"];

/// Removes whatever could identify the client to the gateway, or to a proxy in front of it.
pub fn remove_from_request(headers: &mut HeaderMap) {
    let is_private =
        |name: &str| PRIVATE.contains(&name) || (is_secret(name) && !HARMLESS.contains(&name));
    let private = headers.keys().filter(|name| is_private(name.as_str()));
    for name in private.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    // A browser cannot give a WebSocket a header, so it offers its key as a protocol.
    let offers = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter();
    let protocols = offers.flat_map(|offer| offer.to_str().unwrap_or_default().split(','));
    let kept: Vec<&str> = protocols.map(str::trim).filter(|name| !is_secret(name)).collect();
    let kept = HeaderValue::try_from(kept.join(", ")).ok().filter(|value| !value.is_empty());
    headers.remove(SEC_WEBSOCKET_PROTOCOL);
    headers.extend(kept.map(|value| (SEC_WEBSOCKET_PROTOCOL, value)));
}

/// Removes the cookies of a reply, and what else concerns the server's site and not its answer.
pub fn remove_from_reply(headers: &mut HeaderMap) {
    for name in FOR_THE_SITE {
        headers.remove(name);
    }
}

fn is_secret(name: &str) -> bool {
    let mut words = name.split(['-', '_', '.']);
    words.any(|word| SECRET_WORDS.iter().any(|secret| secret.eq_ignore_ascii_case(word)))
}
