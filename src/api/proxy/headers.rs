//! Which headers pass between a client and an engine.

use axum::extract::Request;
use axum::http::header::CONNECTION;
use axum::http::request::Parts;
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use axum::response::Response;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::api::request::route::decode_path;
use crate::backend::exchange::UpstreamBody;

/// The headers that concern one connection, and that no proxy passes on.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// The header that makes a stream resumable.
pub const CONVERSATION_ID: &str = "x-conversation-id";

/// The other headers that an engine does not get. `expect` has been answered already, and the keys
/// are the gateway's. A conversation's id is added again only where the gateway follows the
/// generation after its client has left.
const NOT_FORWARDED: [&str; 5] =
    ["expect", "authorization", "x-api-key", "origin", CONVERSATION_ID];

/// The characters that are escaped in a path.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The request that an engine gets for a client's.
pub fn upstream_request<B>(parts: &Parts, body: B) -> Request<B> {
    let mut headers = parts.headers.clone();
    remove_hop_by_hop(&mut headers);
    for name in NOT_FORWARDED {
        headers.remove(name);
    }
    let mut request = Request::new(body);
    *request.method_mut() = parts.method.clone();
    *request.uri_mut() = upstream_uri(&parts.uri);
    *request.headers_mut() = headers;
    request
}

/// The path and query that an engine gets. The engine knows more escapes than the gateway, such as
/// `%u0073`. So a path that has any is encoded anew, and both then read the same route.
fn upstream_uri(uri: &Uri) -> Uri {
    if !uri.path().contains('%') {
        return uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    }
    let mut target = encode_path(&decode_path(uri.path()));
    if let Some(query) = uri.query() {
        target = format!("{target}?{query}");
    }
    target.parse().unwrap_or_default()
}

/// `text` with percent escapes for all that a path cannot hold. Its slashes stay.
pub fn encode_path(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Gives a request another path. Its query stays.
pub fn set_path(uri: &mut Uri, path: &str) {
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    *uri = PathAndQuery::try_from(format!("{path}{query}")).map(Uri::from).unwrap_or_default();
}

/// The response that a client gets for an engine's. The gateway sets its own CORS headers.
pub fn client_response(mut response: Response<UpstreamBody>) -> Response<UpstreamBody> {
    *response.version_mut() = axum::http::Version::default();
    let headers = response.headers_mut();
    remove_hop_by_hop(headers);
    // As the router does, so that nginx passes each token on at once.
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    let is_cors = |name: &&HeaderName| name.as_str().starts_with("access-control-");
    for name in headers.keys().filter(is_cors).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    response
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get(CONNECTION).and_then(|value| value.to_str().ok());
    let listed = listed.unwrap_or_default().to_owned();
    for name in listed.split(',').map(str::trim).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
