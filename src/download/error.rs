//! The ways in which a request or a download fails.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::StatusCode;

use crate::base::error::Error;

/// Why something could not be fetched.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("{host} cannot be reached: {cause}")]
    Network { host: String, cause: String },
    #[error("{host} answers {status}{}", if message.is_empty() { "" } else { ": " }.to_owned() + message)]
    Refused {
        host: String,
        status: StatusCode,
        /// The hub's `X-Error-Code`, such as `GatedRepo`. Empty if there is none.
        code: String,
        message: String,
    },
    #[error("{host} limits the rate of requests, for {} more", humantime::format_duration(*wait))]
    RateLimited { host: String, wait: Duration },
    #[error("{host} gives an answer that cannot be used: {cause}")]
    BadReply { host: String, cause: String },
    #[error("what arrived does not have the published digest, and has been deleted")]
    Damaged,
    #[error("cannot write {}: {error}", path.display())]
    Disk { path: PathBuf, error: io::Error },
}

impl FetchError {
    /// A failure of the connection. It names the innermost cause, since reqwest's own message has
    /// only the URL, which may be a signed one.
    pub fn network(host: &str, error: reqwest::Error) -> Self {
        let error = error.without_url();
        let mut cause: &dyn std::error::Error = &error;
        while let Some(source) = cause.source() {
            cause = source;
        }
        Self::Network { host: host.to_owned(), cause: cause.to_string() }
    }

    pub fn bad_reply(host: &str, cause: impl ToString) -> Self {
        Self::BadReply { host: host.to_owned(), cause: cause.to_string() }
    }

    pub fn disk(path: &Path, error: io::Error) -> Self {
        Self::Disk { path: path.to_owned(), error }
    }

    /// Whether the same request may well succeed in a few seconds.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Network { .. } => true,
            Self::Refused { status, .. } => status.is_server_error(),
            _ => false,
        }
    }

    /// The error for people. `action` is what failed, such as `cannot download x.gguf`.
    pub fn explain(&self, action: &str) -> Error {
        let cause = format!("{action}: {self}");
        match self {
            Self::Network { .. } => Error::retryable(
                cause,
                "check the network and the proxy variables, and try again; what has arrived is kept",
            ),
            Self::RateLimited { .. } => Error::retryable(cause, "try again after that time"),
            Self::Refused { .. } if self.is_passing() => Error::retryable(cause, "try again later"),
            Self::Refused { .. } | Self::BadReply { .. } => {
                Error::permanent(cause, "check the address, and any mirror or proxy on the way")
            }
            Self::Damaged => {
                Error::permanent(cause, "try again, and if it recurs suspect a mirror or proxy")
            }
            Self::Disk { .. } => Error::permanent(
                cause,
                "check that folder's permissions and free space; what has arrived is kept",
            ),
        }
    }
}
