//! The value of `gateway.url`, and where a request's path goes below it.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use crate::base::redact;

/// How the paths start that clients send with `/v1` or without, and servers have below their version.
const VERSIONED: [&str; 9] = [
    "audio",
    "chat",
    "completions",
    "embeddings",
    "images",
    "messages",
    "rerank",
    "reranking",
    "responses",
];

/// A server's URL. It prints without its password, path and query, any of which may hold a key.
#[derive(Clone)]
pub struct BaseUrl(Url);

impl BaseUrl {
    pub fn new(url: Url) -> Self {
        Self(url)
    }

    pub fn is_tls(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// The host's name or address, without the brackets of IPv6.
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        }
    }

    /// The host and the port, as the header `Host` has them.
    pub fn authority(&self) -> &str {
        &self.0[Position::BeforeHost..Position::AfterPort]
    }

    /// The header `Authorization` for a name and a password in the URL.
    pub fn basic_authorization(&self) -> Option<HeaderValue> {
        if self.0.username().is_empty() && self.0.password().is_none() {
            return None;
        }
        let pair = format!("{}:{}", self.0.username(), self.0.password().unwrap_or_default());
        let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&pair)));
        let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    /// The password and the keys in it, in each form in which the server gets them.
    pub fn secrets(&self) -> Vec<String> {
        let written = redact::secrets_in(self.0.as_str()).map(|secret| secret.as_str().to_owned());
        let header = self.basic_authorization();
        let encoded = header.as_ref().and_then(|value| value.to_str().ok()?.strip_prefix("Basic "));
        written.chain(encoded.map(str::to_owned)).collect()
    }

    /// The path below which the server's own routes are: the URL's, without a last `/v1`.
    pub fn root(&self) -> &str {
        let base = self.0.path().trim_end_matches('/');
        base.strip_suffix("/v1").unwrap_or(base)
    }

    /// The path and the query that the server gets for a client's `target`.
    pub fn join(&self, target: &Uri) -> Uri {
        let base = self.0.path().trim_end_matches('/');
        let path = target.path();
        let first_segment = path.split('/').nth(1).unwrap_or_default();
        // Services publish their URL with its version, as in `/api/v1` or `/v1beta/openai`.
        let mut joined = if first_segment == "v1" && base.split('/').any(is_version) {
            format!("{base}{}", &path["/v1".len()..])
        } else if VERSIONED.contains(&first_segment) {
            format!("{base}{path}")
        } else {
            format!("{}{path}", self.root())
        };
        let queries: Vec<&str> = [self.0.query(), target.query()].into_iter().flatten().collect();
        if !queries.is_empty() {
            joined = format!("{joined}?{}", queries.join("&"));
        }
        joined.parse().unwrap_or_default()
    }
}

/// Whether a segment of a path is a version, such as `v1` or `v1beta`.
fn is_version(segment: &str) -> bool {
    segment.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}://{}", self.0.scheme(), self.authority())
    }
}

impl fmt::Debug for BaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn base(text: &str) -> BaseUrl {
        BaseUrl::new(text.parse().unwrap())
    }

    #[test]
    fn a_path_gets_the_version_once() {
        for (path, target, joined) in [
            ("", "/v1/chat/completions", "/v1/chat/completions"),
            ("/llm/", "/v1/messages?beta=true", "/llm/v1/messages?beta=true"),
            ("/v1", "/v1/chat/completions", "/v1/chat/completions"),
            ("/v1/", "/infill", "/infill"),
            ("/v1", "/", "/"),
            ("/api/v1", "/v1/embeddings", "/api/v1/embeddings"),
            ("/api/v1", "/chat/completions", "/api/v1/chat/completions"),
            ("/api/paas/v4", "/v1/chat/completions", "/api/paas/v4/chat/completions"),
            ("/v1beta/openai/", "/v1/embeddings", "/v1beta/openai/embeddings"),
            ("/vllm", "/v1/models", "/vllm/v1/models"),
            ("/v1", "/v1x", "/v1x"),
            ("/v1?api-version=2", "/v1/responses?a=1", "/v1/responses?api-version=2&a=1"),
        ] {
            let url = base(&format!("http://host{path}"));
            assert_eq!(url.join(&target.parse().unwrap()).to_string(), joined, "{path} {target}");
        }
    }

    #[test]
    fn a_password_is_sent_and_never_shown() {
        let url = base("https://me:p%40ss@[::1]:8443/secret?key=secret");
        assert_eq!(format!("{url} {url:?}"), "https://[::1]:8443 https://[::1]:8443");
        assert_eq!(url.basic_authorization().unwrap(), "Basic bWU6cEBzcw==");
        assert_eq!(url.host(), "::1");
        assert_eq!(url.secrets(), ["p%40ss", "secret", "bWU6cEBzcw=="]);
    }
}
