//! What differs for one request when its server is a command or a peer.

use axum::http::header::{ACCEPT_ENCODING, LOCATION};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use bytes::Bytes;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::peer::Peer;
use super::reply::{ReplyName, hide_key};
use super::{credentials, via};
use crate::api::dialect::Dialect;
use crate::api::json_bytes::last_value;
use crate::api::proxy::headers::{encode_path, upstream_request};
use crate::api::proxy::refusal::Refusal;
use crate::api::request::query::Query;
use crate::api::request::route::{Route, decode_path};
use crate::backend::upstream::Address;
use crate::base::diagnostic::shorten;
use crate::base::error::{Error, ErrorKind};
use crate::base::ids::ModelName;
use crate::base::secret::Secret;
use crate::catalog::entry::Entry;
use crate::config::server::ServerKind;

/// A command or a peer, as one request sees it.
pub struct OtherServer {
    /// `None` for a command.
    pub peer: Option<Peer>,
    pub route: Route,
    section: ModelName,
    key: Option<Secret>,
    /// `None` if the server gets the section's own name.
    reply_name: Option<ReplyName>,
    /// Whether the request came under `/upstream/NAME`, where the server's pages are.
    is_under_prefix: bool,
}

impl OtherServer {
    /// Describes the server of `entry`, which gets the model's name as `sent_name`.
    pub fn new(
        entry: &Entry,
        sent_name: &str,
        route: Route,
        query: &Query,
        out_of_time: &CancellationToken,
    ) -> Result<Self, Error> {
        let section = entry.section.id.clone();
        let is_peer = entry.kind() == ServerKind::Peer;
        Ok(Self {
            peer: is_peer.then(|| Peer::of(entry, out_of_time)).transpose()?,
            route,
            key: entry.section.policy.server.api_key.clone(),
            reply_name: (*sent_name != *section).then(|| ReplyName::new(sent_name, &section)),
            section,
            is_under_prefix: query.is_model_fixed,
        })
    }

    /// Takes the client's credentials out of a request, and marks it as having passed here.
    /// Refuses one that is in a loop, or whose path would lead out of the server's.
    pub fn admit(&self, parts: &mut Parts) -> Result<(), Refusal> {
        if decode_path(parts.uri.path()).split(['/', '\\']).any(|segment| segment == "..") {
            return Err(Error::permanent("the path has `..` in it", "write it without").into());
        }
        credentials::remove_from_request(&mut parts.headers);
        if parts.method == Method::POST {
            // The gateway reads the answer's events and token counts.
            parts.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        via::mark(&mut parts.headers, &self.section)
            .map_err(|error| Refusal { status: StatusCode::LOOP_DETECTED, error })
    }

    /// The request that the server gets. Its path keeps the client's own escapes, such as `%2F`.
    pub fn request<B>(&self, parts: &Parts, body: B) -> Request<B> {
        let mut request = upstream_request(parts, body);
        *request.uri_mut() = parts.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        if Dialect::of(parts.uri.path()) == Dialect::Anthropic
            && let Some(key) = &self.key
            && let Ok(mut value) = HeaderValue::from_bytes(key.expose().as_bytes())
        {
            value.set_sensitive(true);
            request.headers_mut().insert("x-api-key", value);
        }
        request
    }

    /// Checks the head of a response from `address`. Two kinds would mislead the client, and become
    /// errors: a refusal of the gateway's key, and a redirect of a call to the API.
    pub fn check<B>(&self, response: &mut Response<B>, address: &Address) -> Result<(), Refusal> {
        let status = response.status();
        let headers = response.headers_mut();
        credentials::remove_from_reply(headers);
        if status == StatusCode::UNAUTHORIZED {
            return Err(self.key_refused().into());
        }
        let Some(location) = headers.get(LOCATION).filter(|_| status.is_redirection()) else {
            return Ok(());
        };
        let location = String::from_utf8_lossy(location.as_bytes()).into_owned();
        if !self.is_under_prefix {
            // Without the query, which may be signed.
            let place = shorten(location.split('?').next().unwrap_or_default());
            let error = Error::permanent(
                format!("has a server that redirects to {place}"),
                "set `gateway.url` to the new address if you trust it; no key follows a redirect",
            );
            let error = error.about_model(&self.section);
            return Err(Refusal { status: StatusCode::BAD_GATEWAY, error });
        }
        if let Some(target) = own_target(&location, address)
            && let Ok(inside) = format!("/upstream/{}{target}", encode_path(&self.section)).parse()
        {
            headers.insert(LOCATION, inside);
        }
        Ok(())
    }

    /// A chunk of a reply from `address`, as the client gets it.
    pub fn edit_reply(
        &self,
        mut chunk: Bytes,
        status: StatusCode,
        is_stream: bool,
        address: &Address,
    ) -> Bytes {
        // An error may also come with the status 200, as it must in a stream.
        let has_error =
            || last_value::<Value>(&chunk, "error").is_some_and(|error| !error.is_null());
        if status.as_u16() >= 400 || has_error() {
            for secret in self.secrets(address) {
                chunk = hide_key(chunk, &secret);
            }
        }
        match &self.reply_name {
            Some(name) => name.apply(chunk, is_stream),
            None => chunk,
        }
    }

    /// What the server is sent that no client may see. An error may quote any of it.
    fn secrets(&self, address: &Address) -> Vec<String> {
        let mut secrets = Vec::from_iter(self.key.iter().map(|key| key.expose().to_owned()));
        if let Address::Url(url) = address {
            secrets.extend(url.secrets());
        }
        secrets
    }

    /// The error for an answer that has ended before it was complete.
    pub fn broke_off(&self) -> Error {
        self.peer.as_ref().map(Peer::broke_off).unwrap_or_else(|| {
            Error::retryable("broke off its answer", "see its log, and try again")
                .about_model(&self.section)
        })
    }

    fn key_refused(&self) -> Error {
        let server = if self.peer.is_some() { "peer" } else { "command" };
        let problem =
            if self.key.is_some() { "refuses the key in `gateway.api-key`" } else { "wants a key" };
        let error = Error::new(
            ErrorKind::Unauthorized,
            format!("is served by a {server} that {problem}"),
            "set `gateway.api-key` in its section to that server's key; a client's is never passed on",
        );
        error.about_model(&self.section)
    }
}

/// The path and query of a redirect's `location` below the server's root. `None` if it leads to
/// another site, or is relative and so needs no change.
fn own_target(location: &str, address: &Address) -> Option<String> {
    let (authority, root) = match address {
        Address::Url(url) => (url.authority().to_owned(), url.root()),
        Address::Loopback(port) => (format!("127.0.0.1:{port}"), ""),
        Address::Socket(_) => (String::new(), ""),
    };
    let uri: Uri = location.parse().ok().filter(|_| !location.starts_with("//"))?;
    // A command without a URL is told that its host is `localhost`.
    if uri.authority().is_some_and(|named| *named != *authority && named != "localhost") {
        return None;
    }
    let target = uri.path_and_query()?.as_str().strip_prefix(root)?;
    target.starts_with('/').then(|| target.to_owned())
}
