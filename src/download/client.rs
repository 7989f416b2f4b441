//! An HTTP client for one service, whose token goes to that service's own address and nowhere else.

use std::ops::Range;
use std::time::Duration;

use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Response, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;
use tokio_rustls::rustls::crypto::ring;

use super::error::FetchError;
use crate::base::diagnostic::shorten;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server may be silent.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// How long the body of a JSON reply may take in all.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const LARGEST_JSON: usize = 16 << 20;
const MOST_REDIRECTS: usize = 8;
/// A rate limit that ends within this time is waited out.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const MOST_WAITS: usize = 4;

/// A client of the service at `base`. It obeys the proxy variables. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    authorization: Option<HeaderValue>,
}

impl Client {
    /// Makes a client. It reads the system's certificates, and so may block.
    pub fn new(base: Url, authorization: Option<HeaderValue>) -> Result<Self, FetchError> {
        // This fails only if the provider is installed already.
        #[allow(deprecated, reason = "rustls marks ring for having no post-quantum key exchange")]
        let _ = ring::default_provider().install_default();
        let http = reqwest::Client::builder()
            .user_agent(concat!("warmbunk/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .build()
            .map_err(|error| FetchError::network(&host_of(&base), error))?;
        Ok(Self { http, base, authorization })
    }

    pub fn has_token(&self) -> bool {
        self.authorization.is_some()
    }

    /// The service's host, for messages.
    pub fn host(&self) -> String {
        host_of(&self.base)
    }

    /// The URL of a path below the base. Each segment is percent-encoded.
    pub fn url<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    /// Asks for `url`, or for a `range` of it. It follows redirects, and waits out a short rate
    /// limit. Any status but a success is an error.
    pub async fn get(&self, url: &Url, range: Option<&Range<u64>>) -> Result<Response, FetchError> {
        for _ in 0..MOST_WAITS {
            match self.follow(url.clone(), range).await {
                Err(FetchError::RateLimited { wait, .. }) if wait <= LONGEST_WAIT => {
                    tokio::time::sleep(wait).await;
                }
                outcome => return outcome,
            }
        }
        self.follow(url.clone(), range).await
    }

    /// Reads the JSON at `url`, and returns it with the reply's headers.
    pub async fn json<T: DeserializeOwned>(&self, url: &Url) -> Result<(T, HeaderMap), FetchError> {
        let response = self.get(url, None).await?;
        let host = host_of(response.url());
        let headers = response.headers().clone();
        let body = tokio::time::timeout(BODY_TIMEOUT, read_body(response))
            .await
            .map_err(|_| FetchError::bad_reply(&host, "it does not end"))??;
        let value = serde_json::from_slice(&body)
            .map_err(|error| FetchError::bad_reply(&host, printable(&error.to_string())))?;
        Ok((value, headers))
    }

    /// Follows redirects by hand, so that each hop gets the token only if it is the service's own.
    async fn follow(
        &self,
        mut url: Url,
        range: Option<&Range<u64>>,
    ) -> Result<Response, FetchError> {
        for _ in 0..MOST_REDIRECTS {
            let host = host_of(&url);
            let mut request = self.http.get(url.clone());
            if let Some(Range { start, end }) = range {
                let last = end.saturating_sub(1);
                request = request.header(header::RANGE, format!("bytes={start}-{last}"));
            }
            if let Some(authorization) = &self.authorization
                && url.origin() == self.base.origin()
            {
                request = request.header(header::AUTHORIZATION, authorization);
            }
            let response =
                request.send().await.map_err(|error| FetchError::network(&host, error))?;
            if response.status().is_success() {
                return Ok(response);
            }
            if !response.status().is_redirection() {
                return Err(refusal(host, response.status(), response.headers()));
            }
            url = url
                .join(text_of(response.headers(), "location"))
                .map_err(|error| FetchError::bad_reply(&host, error))?;
        }
        Err(FetchError::bad_reply(&host_of(&url), "it redirects in a circle"))
    }
}

/// The value of `Authorization` for a token. `None` if a header cannot hold it.
pub fn bearer(token: &str) -> Option<HeaderValue> {
    let is_plain = token.bytes().all(|byte| byte.is_ascii_graphic());
    let mut value = HeaderValue::from_str(&format!("Bearer {token}")).ok().filter(|_| is_plain)?;
    value.set_sensitive(true);
    Some(value)
}

/// Parses the address of a service. `None` unless it is an HTTP or HTTPS URL.
pub fn web_address(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// A URL's host and port, without any password that it holds.
pub fn host_of(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}

/// A header's value. Empty if it is missing, or is not text.
pub fn text_of<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// A server's text, made short and safe for a terminal.
pub fn printable(text: &str) -> String {
    shorten(&text.replace(char::is_control, " "))
}

async fn read_body(mut response: Response) -> Result<Vec<u8>, FetchError> {
    let host = host_of(response.url());
    let mut body = Vec::new();
    while let Some(chunk) =
        response.chunk().await.map_err(|error| FetchError::network(&host, error))?
    {
        if body.len() + chunk.len() > LARGEST_JSON {
            return Err(FetchError::bad_reply(&host, "it is longer than 16 MiB"));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn refusal(host: String, status: StatusCode, headers: &HeaderMap) -> FetchError {
    if status == StatusCode::TOO_MANY_REQUESTS {
        return FetchError::RateLimited { host, wait: time_to_wait(headers) };
    }
    let code = text_of(headers, "x-error-code").to_owned();
    FetchError::Refused {
        host,
        status,
        code,
        message: printable(text_of(headers, "x-error-message")),
    }
}

/// How long a rate limit lasts, by `RateLimit: "api";r=0;t=55` or else by `Retry-After: 55`.
fn time_to_wait(headers: &HeaderMap) -> Duration {
    let mut fields = text_of(headers, "ratelimit").split([';', ',']);
    let stated = fields.find_map(|field| field.trim().strip_prefix("t="));
    let seconds = stated.unwrap_or(text_of(headers, "retry-after")).trim().parse::<u32>();
    Duration::from_secs(seconds.unwrap_or(2).max(1).into())
}

#[test]
fn a_rate_limit_lasts_as_long_as_its_headers_say() {
    for (name, value, seconds) in [
        ("ratelimit", "\"resolvers\";r=0;t=55", 55),
        ("retry-after", "7", 7),
        ("retry-after", "0", 1),
        ("retry-after", "soon", 2),
    ] {
        let mut headers = HeaderMap::new();
        headers.insert(name, HeaderValue::from_static(value));
        assert_eq!(time_to_wait(&headers), Duration::from_secs(seconds), "{value}");
    }
}
