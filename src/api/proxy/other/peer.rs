//! A peer: a server that runs elsewhere, and that the gateway neither starts nor stops.
//!
//! A request is sent once, on a connection of its own, and never again.

use std::future::pending;
use std::time::Duration;

use axum::http::{Request, Response, Uri};
use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::backend::exchange::UpstreamBody;
use crate::backend::upstream::{Address, SendError, Upstream};
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::base::secret::Secret;
use crate::catalog::entry::Entry;

/// The longest that a silent peer has to show that it still answers.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// The way to a peer, for one request. It keeps the settings that the request began with.
pub struct Peer {
    pub upstream: Upstream,
    section: ModelName,
    /// The scheme, host and port, for messages.
    origin: String,
    /// The section's `gateway.stall-timeout`.
    stall_timeout: Option<Duration>,
    /// Cancelled when the gateway shuts down, and the time to drain is up.
    out_of_time: CancellationToken,
}

impl Peer {
    /// The peer of `entry`. It fails with any error in that section.
    pub fn of(entry: &Entry, out_of_time: &CancellationToken) -> Result<Self, Error> {
        let section = &entry.section;
        if let Some(problem) = &section.error {
            return Err(entry.error(problem));
        }
        let settings = &section.policy.server;
        let Some(url) = settings.url.as_ref().and_then(|url| url.fixed()) else {
            let error = Error::permanent("has no address", "set `gateway.url` in its section");
            return Err(error.about_model(&section.id));
        };
        // With no process to watch, the sender is dropped at once.
        let (_, ending) = watch::channel(None);
        let key = settings.api_key.as_ref().map(Secret::expose);
        Ok(Self {
            upstream: Upstream::new(Address::url(url.clone()), key, ending),
            section: section.id.clone(),
            origin: url.origin().ascii_serialization(),
            stall_timeout: section.policy.stall_timeout,
            out_of_time: out_of_time.clone(),
        })
    }

    /// Sends a request, and returns once the head of the response has come.
    pub async fn send(
        &self,
        request: Request<Vec<Bytes>>,
    ) -> Result<Response<UpstreamBody>, Error> {
        self.watch(self.upstream.send(request)).await?.map_err(|error| match error {
            SendError::ConnectToUrl(failure) => {
                let Error { cause, next_step, .. } = failure.error;
                self.error(&format!("cannot be reached: {cause}"), &next_step)
            }
            _ => self.error(
                "closed the connection without an answer",
                "see its log, and whether it wants https:// in `gateway.url`; \
                    the request may have been read, so it was not sent again",
            ),
        })
    }

    /// Waits for something from the peer, unless that hangs or the gateway has to stop.
    pub async fn watch<T>(&self, wait: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            biased;
            () = self.out_of_time.cancelled() => {
                let cause = "was cut off in mid-answer, because warmbunk is shutting down";
                Err(Error::retryable(cause, "try again once it is back").about_model(&self.section))
            }
            outcome = wait => Ok(outcome),
            () = self.until_hung() => Err(self.error(
                "has gone silent, and answers no other request either",
                "check on it, or raise `gateway.stall-timeout` if it is only busy",
            )),
        }
    }

    /// The error for an answer that has ended before it was complete.
    pub fn broke_off(&self) -> Error {
        self.error("broke off its answer", "see its log, and try again")
    }

    /// Returns if the peer leaves a probe unanswered after a long silence. Silence alone is no
    /// fault: the peer may be loading the model, or writing a reply that is not streamed.
    async fn until_hung(&self) {
        let Some(silence) = self.stall_timeout else {
            return pending().await;
        };
        loop {
            sleep(silence).await;
            let mut probe = Request::new(Vec::new());
            *probe.uri_mut() = Uri::from_static("/health");
            match timeout(silence.min(PROBE_TIMEOUT), self.upstream.send(probe)).await {
                // Any status will do. One that refuses connections may be finishing its answers.
                Ok(Ok(_) | Err(SendError::Exchange(_))) => {}
                Ok(Err(error)) if error.is_refused() => {}
                Ok(Err(_)) | Err(_) => return,
            }
        }
    }

    fn error(&self, what: &str, next_step: &str) -> Error {
        let cause = format!("is served by the peer {}, which {what}", self.origin);
        Error::retryable(cause, next_step).about_model(&self.section)
    }
}
