//! How the gateway is reached, and who may use it: API keys, and no web page from elsewhere.

use std::net::IpAddr;
use std::path::PathBuf;

use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::backend::upstream::Upstream;
use crate::base::diagnostic::shorten;
use crate::base::error::{Error, ErrorKind};
use crate::base::secret::Secret;
use crate::gateway::handle::Handle;

/// The headers by which a reverse proxy shows that it speaks for somebody else.
const FORWARDING_HEADERS: [&str; 4] = ["forwarded", "via", "x-forwarded-for", "x-real-ip"];

/// Where a connection comes from. The server puts it into each request's extensions.
#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    /// A loopback address, or a Unix socket.
    ThisMachine,
    Elsewhere,
}

/// The settings of the listeners that clients use.
#[derive(Default)]
pub struct Access {
    /// `None` for plain HTTP.
    pub tls: Option<TlsAcceptor>,
    /// The value of `--api-prefix`: empty, or a path with a slash before it and none after it.
    pub api_prefix: String,
    /// The port of `--ollama-port`, which has no prefix.
    pub ollama_port: Option<u16>,
    /// The folder of static files, from `--path`.
    pub static_folder: Option<PathBuf>,
    /// The keys from the flags. With none here and none in the config, clients need none.
    pub keys: Vec<String>,
    /// The gateway, whose config may have keys that a reload changes.
    pub gateway: Option<Handle>,
    /// The key that warmbunk's own commands find in the state folder.
    pub control_key: Option<String>,
    /// The web pages that may use the gateway, from `--cors-origins`.
    pub origins: Vec<String>,
    pub cors_methods: Option<HeaderValue>,
    pub cors_headers: Option<HeaderValue>,
    pub cors_credentials: bool,
    /// The process behind `/tools` and `/cors-proxy`, or why it is down. `None` if they are off.
    pub tool_server: Option<watch::Receiver<Result<Upstream, Error>>>,
    /// Whether `/tools` is on.
    pub tools_enabled: bool,
    /// Whether `/cors-proxy` is on, which `/props` tells the chat page.
    pub cors_proxy_enabled: bool,
}

impl Access {
    /// Refuses a request without one of the keys. With `takes_password`, the key may also be the
    /// password of basic authentication.
    pub fn check_key(&self, headers: &HeaderMap, takes_password: bool) -> Result<(), Error> {
        let catalog = self.gateway.as_ref().map(Handle::catalog);
        let config_keys = catalog.as_ref().map_or(&[][..], |catalog| &catalog.config.api_keys);
        if self.keys.is_empty() && config_keys.is_empty() {
            return Ok(());
        }
        let mut offered = offered_keys(headers);
        // llama-swap takes a password on every route.
        if takes_password || (!config_keys.is_empty() && !may_be_from_other_page(headers)) {
            offered.extend(password(headers));
        }
        let own_keys = self.keys.iter().chain(&self.control_key).map(String::as_str);
        require_one_of(own_keys.chain(config_keys.iter().map(Secret::expose)), &offered)
    }

    /// Whether clients need a key.
    pub fn has_keys(&self) -> bool {
        let has_config_keys = |gateway: &Handle| !gateway.catalog().config.api_keys.is_empty();
        !self.keys.is_empty() || self.gateway.as_ref().is_some_and(has_config_keys)
    }

    /// Refuses a request without this run's own key.
    pub fn check_control_key(&self, headers: &HeaderMap) -> Result<(), Error> {
        require_one_of(self.control_key.as_deref().into_iter(), &offered_keys(headers))
    }

    /// Refuses a request to add or remove a download, unless it has a key or comes from this
    /// machine. No other page may send one there, whatever `--cors-origins` lets in.
    pub fn check_may_change_downloads(&self, request: &Request) -> Result<(), Error> {
        let headers = request.headers();
        if self.has_keys() {
            return self.check_key(headers, false);
        }
        let is_forwarded = FORWARDING_HEADERS.iter().any(|name| headers.contains_key(*name));
        let is_remote = request.extensions().get() != Some(&Peer::ThisMachine) || is_forwarded;
        let is_for_other_host =
            header_text(headers, HOST).is_some_and(|host| !self.allows_host(&host_of(host), true));
        let who = if is_remote {
            "another machine"
        } else if !is_from_own_page(headers) || is_for_other_host {
            "another web page"
        } else {
            return Ok(());
        };
        Err(Error::new(
            ErrorKind::Forbidden,
            format!("{who} may not add or remove downloads without a key"),
            "start warmbunk with --api-key and send that key, or use `warmbunk pull` on its machine",
        ))
    }

    /// Refuses a request that a web page from elsewhere has made the user's browser send.
    pub fn check_origin(&self, request: &Request, is_loopback: bool) -> Result<(), Error> {
        let has_key = self.has_keys();
        let key_is_enough = has_key && self.origins.is_empty() && !self.is_strict();
        if key_is_enough || self.origins.iter().any(|origin| origin == "*") {
            return Ok(());
        }
        let headers = request.headers();
        let host = header_text(headers, HOST);
        if let Some(host) = host
            && !has_key
            && !self.allows_host(&host_of(host), is_loopback)
        {
            let what = format!("a request for the host {}", shorten(host));
            return Err(forbidden(&what, &format!("http://{host}")));
        }
        match header_text(headers, ORIGIN) {
            Some(origin) if !self.allows_origin(origin, host) => {
                Err(forbidden(&format!("the web page {}", shorten(origin)), origin))
            }
            // An image or a script tag sends no origin.
            None if self.is_strict()
                && !is_from_own_page(headers)
                && !follows_link_to_home(request) =>
            {
                Err(forbidden("another web page", "ITS-ORIGIN"))
            }
            _ => Ok(()),
        }
    }

    /// Whether only the gateway's own pages and the listed ones get in. Tools can run commands, so
    /// with them not even another program's page on this machine is trusted.
    fn is_strict(&self) -> bool {
        self.tool_server.is_some() || self.origins == ["localhost"]
    }

    /// Whether `host` is a name that the gateway may be called by. This stops DNS rebinding: a page
    /// can make its own name resolve to this machine, and then needs no CORS.
    fn allows_host(&self, host: &str, is_loopback: bool) -> bool {
        let mut listed = self.origins.iter().filter_map(|origin| origin.split_once("://"));
        if is_local(host)
            || host.parse::<IpAddr>().is_ok()
            || listed.any(|(_, known)| host_of(known) == host)
        {
            return true;
        }
        if self.is_strict() {
            return !is_loopback && is_private(host);
        }
        !is_loopback || is_container_name(host)
    }

    /// Whether the page `origin` may use the gateway, which it calls `host`.
    fn allows_origin(&self, origin: &str, host: Option<&str>) -> bool {
        if self.origins.iter().any(|listed| listed.eq_ignore_ascii_case(origin)) {
            return true;
        }
        match origin.split_once("://") {
            Some(("http" | "https", page)) => {
                let name = host_of(page);
                let has_safe_name = self.has_keys() || is_private(&name) || is_local(&name);
                let is_own = Some(page) == host && has_safe_name;
                is_own || (is_local(&name) && !self.is_strict())
            }
            // An editor or a desktop app, such as `vscode-webview://`, and not a web page.
            Some(_) => !self.is_strict(),
            None => false,
        }
    }
}

/// Whether the request comes from one of the gateway's pages, or from no page at all: the address
/// bar, or a program.
pub fn is_from_own_page(headers: &HeaderMap) -> bool {
    let page =
        header_text(headers, ORIGIN).map(|origin| origin.split_once("://").map(|(_, page)| page));
    matches!(header_text(headers, "sec-fetch-site"), None | Some("same-origin" | "none"))
        && page.is_none_or(|page| page == header_text(headers, HOST))
}

/// Whether another site's page may have made a browser send this. For an image over plain HTTP, a
/// browser names no origin unless the host is local, so then any browser counts.
pub fn may_be_from_other_page(headers: &HeaderMap) -> bool {
    if !is_from_own_page(headers) {
        return true;
    }
    // PowerShell calls itself Mozilla too, but asks for no language.
    let is_browser = headers.contains_key(header::ACCEPT_LANGUAGE)
        && header_text(headers, header::USER_AGENT)
            .is_some_and(|agent| agent.starts_with("Mozilla/"));
    let names_its_site = headers.contains_key("sec-fetch-site") || headers.contains_key(ORIGIN);
    !names_its_site && (is_browser || headers.contains_key(header::REFERER))
}

/// Whether the user follows a link to the gateway's first page.
fn follows_link_to_home(request: &Request) -> bool {
    request.method() == Method::GET
        && request.uri().path() == "/"
        && header_text(request.headers(), "sec-fetch-mode") == Some("navigate")
}

/// The error for `what`, which `--cors-origins` would let in as `origin`.
fn forbidden(what: &str, origin: &str) -> Error {
    let next_step = if origin == "null" {
        "serve the page from localhost; --cors-origins null would let in any sandboxed page".into()
    } else {
        format!("allow it with --cors-origins {}", shorten(origin))
    };
    Error::new(ErrorKind::Forbidden, format!("{what} may not use this gateway"), next_step)
}

/// Fails unless one of the `offered` keys is among `keys`. They are compared in constant time.
fn require_one_of<'a>(
    mut keys: impl Iterator<Item = &'a str>,
    offered: &[String],
) -> Result<(), Error> {
    let is_offered =
        |key: &str| offered.iter().any(|offer| key.as_bytes().ct_eq(offer.as_bytes()).into());
    if keys.any(is_offered) {
        return Ok(());
    }
    let next_step = "send the gateway's key as `Authorization: Bearer KEY` or `x-api-key: KEY`";
    Err(Error::new(ErrorKind::Unauthorized, "Invalid API Key", next_step))
}

/// The keys in the headers `Authorization` and `x-api-key`.
fn offered_keys(headers: &HeaderMap) -> Vec<String> {
    let mut keys = Vec::new();
    if let Some(value) = headers.get(AUTHORIZATION) {
        let value = decode(value.as_bytes());
        keys.push(match value.split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim().into(),
            _ => value,
        });
    }
    keys.extend(headers.get("x-api-key").map(|value| decode(value.as_bytes())));
    keys
}

/// The password of basic authentication, which is the only way for a browser that opens an
/// engine's page to offer a key. The browser adds it to other sites' requests too, so there it does
/// not count.
fn password(headers: &HeaderMap) -> Option<String> {
    if !is_from_own_page(headers) {
        return None;
    }
    let encoded = header_text(headers, AUTHORIZATION)?.strip_prefix("Basic ")?;
    let pair = decode(&BASE64_STANDARD.decode(encoded.trim()).ok()?);
    pair.split_once(':').map(|(_, password)| password.to_owned())
}

/// A key as text. curl sends it as UTF-8, while Python's `http.client` and `fetch` use Latin-1.
fn decode(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => bytes.iter().copied().map(char::from).collect(),
    }
}

/// A header's value, which is empty if it is not ASCII.
fn header_text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// The host of `host:port`, in lower case. It is empty if `authority` is malformed.
fn host_of(authority: &str) -> String {
    let host = authority.parse::<Authority>().map(|parsed| parsed.host().to_ascii_lowercase());
    host.unwrap_or_default().trim_matches(['[', ']']).to_owned()
}

/// Whether `host` is a name that no site on the internet can have, and so make resolve to this machine.
fn is_private(host: &str) -> bool {
    let endings = [".local", ".lan", ".home", ".home.arpa"];
    is_container_name(host)
        || host.parse::<IpAddr>().is_ok()
        || endings.iter().any(|ending| host.ends_with(ending))
}

/// Whether `host` is a name that containers use, such as `host.docker.internal` or a service's name.
fn is_container_name(host: &str) -> bool {
    host.ends_with(".internal") || !(host.is_empty() || host.contains('.'))
}

/// Whether `host` always means this machine.
fn is_local(host: &str) -> bool {
    host == "localhost"
        || host.ends_with(".localhost")
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

#[test]
fn another_machine_may_change_downloads_only_with_a_key() {
    let check = |access: &Access, peer: Peer| {
        let request = Request::builder().header("x-api-key", "secret").extension(peer);
        access.check_may_change_downloads(&request.body(axum::body::Body::empty()).unwrap())
    };
    let open = Access::default();
    assert_eq!(check(&open, Peer::ThisMachine), Ok(()));
    assert_eq!(check(&open, Peer::Elsewhere).unwrap_err().kind, ErrorKind::Forbidden);
    let with_key = Access { keys: vec!["secret".to_owned()], ..Access::default() };
    assert_eq!(check(&with_key, Peer::Elsewhere), Ok(()));
}
