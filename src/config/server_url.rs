//! The address of a command's server or of a peer.

use std::fmt;

use url::Url;

use super::command::PORT;
use crate::base::diagnostic::Diagnostic;

/// What stands in for `${PORT}` while a URL is parsed.
const ANY_PORT: &str = "1";

/// An `http` or `https` URL. It prints without its credentials and its query.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ServerUrl {
    url: Url,
    /// Whether its port is written as `${PORT}`.
    pub has_open_port: bool,
}

impl ServerUrl {
    /// An error never quotes `text`, since a password in a broken URL cannot be found and hidden.
    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        let refuse = |reason: &str| {
            let hint = "write it like `http://host:8080` or `https://host/base`";
            Err(Diagnostic::error(format!("`gateway.url` {reason}"), hint))
        };
        let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        if !matches!(scheme.as_deref(), Some("http" | "https")) {
            return refuse("starts with neither `http://` nor `https://`");
        }
        let filled = text.replacen(&format!(":{PORT}"), &format!(":{ANY_PORT}"), 1);
        if filled.contains("${") {
            return refuse("has a placeholder other than `:${PORT}`");
        }
        if filled.contains(char::is_whitespace) {
            return refuse("has a space in it");
        }
        match Url::parse(&filled) {
            Err(error) => refuse(&format!("is not a URL: {error}")),
            Ok(url) if url.fragment().is_some() => refuse("has a `#`, which is written `%23`"),
            Ok(url) if url.port() == Some(0) => refuse("has the port 0"),
            Ok(url) => Ok(Self { url, has_open_port: filled != text }),
        }
    }

    /// The URL, unless its port is `${PORT}`.
    pub fn fixed(&self) -> Option<&Url> {
        (!self.has_open_port).then_some(&self.url)
    }

    /// The URL with `port` in the place of any `${PORT}`.
    pub fn with_port(&self, port: u16) -> Url {
        let mut url = self.url.clone();
        if self.has_open_port {
            // Only a URL without a host refuses a port.
            let _ = url.set_port(Some(port));
        }
        url
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = &self.url;
        write!(formatter, "{}://{}", url.scheme(), url.host_str().unwrap_or_default())?;
        match url.port() {
            _ if self.has_open_port => write!(formatter, ":{PORT}")?,
            Some(port) => write!(formatter, ":{port}")?,
            None => {}
        }
        formatter.write_str(url.path().trim_end_matches('/'))
    }
}

impl fmt::Debug for ServerUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
