//! Getting one request to an engine: choosing the process, waiting for it, and retrying once.
//!
//! # The retry rule
//!
//! An engine can die between two requests, and the gateway learns of that a moment later. A request
//! that is given a lease in that moment finds nobody there. It should cost its client only the time
//! of a new load, so it is sent again. But that happens only if all of these hold:
//!
//! 1. **The engine has not read the request.** Otherwise the request may be what killed it, and
//!    would kill the next one too. It may also have had an effect, which would then happen twice.
//! 2. **The engine is gone:** it has exited, or nothing listens at its address. Only then does the
//!    scheduler start another, so that a second attempt can go differently.
//! 3. **It was the first attempt.** An engine that dies after every load must end in an error.
//!
//! Once the engine has begun to answer, nothing is retried. Nor is a request to a peer.

use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{Method, Request};
use axum::response::Response;
use bytes::Bytes;
use parking_lot::Mutex;

use super::headers::{CONVERSATION_ID, client_response, upstream_request};
use super::other::peer::Peer;
use super::other::server::OtherServer;
use super::relay::{self, RelaySettings, RequestGuards, SharedLease};
use super::resumable::session::{Session, StreamHost};
use super::variant::{Defaults, NeedsOwnProcess};
use crate::api::dialect::Dialect;
use crate::api::json_bytes::Rename;
use crate::api::request::body::scan;
use crate::api::request::budget::Account;
use crate::api::request::route::{Route, client_of};
use crate::api::request_log::RequestLog;
use crate::backend::exchange::UpstreamBody;
use crate::backend::llama::warm::signature::Prompt;
use crate::backend::llama::warm::slot_manager::SlotGuard;
use crate::backend::upstream::{SendError, Upstream};
use crate::base::error::{Error, Subject};
use crate::base::ids::{ModelName, ProcessKey};
use crate::catalog::Catalog;
use crate::config::server::ServerKind;
use crate::gateway::handle::{Handle, Lease};
use crate::gateway::message::Caller;

/// A request whose section is known, with all that is needed to send it.
pub struct Delivery {
    pub gateway: Handle,
    pub section: ModelName,
    pub kind: ServerKind,
    /// `None` for llama-server.
    pub other: Option<Arc<OtherServer>>,
    /// Whether it may cause a load. If not, it fails unless the model is loaded.
    pub may_load: bool,
    /// Whether it would rather lose a variant's default than cause a swap, as `current` would.
    pub avoids_swap: bool,
    pub route: Route,
    pub dialect: Dialect,
    pub parts: Parts,
    pub prompt: Arc<Prompt>,
    pub body: Bytes,
    pub account: Account,
    pub request_log: RequestLog,
    /// Set for a resumable stream.
    pub session: Option<Arc<Session>>,
}

/// The processes that can answer a request.
struct Candidates {
    /// The shared process comes first, and the section's own one last.
    processes: Vec<ProcessKey>,
    /// The body for the shared process, in pieces.
    body_with_defaults: Option<Vec<Bytes>>,
}

/// A process that serves, and what to send it.
pub struct Target {
    pub lease: Lease,
    body: Vec<Bytes>,
    /// From the name that the engine reports to the section's, if they differ.
    rename: Option<Rename>,
}

/// Why one attempt to deliver a request has failed.
struct FailedAttempt {
    error: Error,
    /// Whether points 1 and 2 of the retry rule hold.
    is_retryable: bool,
}

impl From<Error> for FailedAttempt {
    fn from(error: Error) -> Self {
        Self { error, is_retryable: false }
    }
}

impl Delivery {
    /// Waits for the model, sends the request, and returns the response as soon as it begins.
    pub async fn run(self) -> Result<Response, Error> {
        let mut outcome = match self.peer() {
            // Boxed, so that a request to an engine does not carry room for it.
            Some(peer) => Box::pin(self.ask_peer(peer)).await.map_err(FailedAttempt::from),
            None => self.attempt().await,
        };
        if outcome.as_ref().is_err_and(|failed| failed.is_retryable) {
            outcome = self.attempt().await;
        }
        outcome.map_err(|failed| {
            // Logged here, because after a heartbeat the error becomes an event and no layer sees it.
            self.request_log.set_error(&failed.error);
            failed.error
        })
    }

    /// The peer that the request goes to. `None` for a process of the gateway's own.
    pub fn peer(&self) -> Option<&Peer> {
        self.other.as_ref()?.peer.as_ref()
    }

    /// The request that the server gets.
    pub fn upstream_request(&self, body: Vec<Bytes>) -> Request<Vec<Bytes>> {
        match &self.other {
            Some(other) => other.request(&self.parts, body),
            None => upstream_request(&self.parts, body),
        }
    }

    async fn ask_peer(&self, peer: &Peer) -> Result<Response, Error> {
        if self.route == Route::Chat {
            self.gateway.note_chat(&self.section);
        }
        self.request_log.mark_sent_to_engine();
        let response = peer.send(self.upstream_request(vec![self.body.clone()])).await?;
        let request_log = Some(self.request_log.clone());
        let guards = RequestGuards { slot: None, lease: None, request_log };
        self.pass_on(response, peer.upstream.clone(), None, guards).await
    }

    /// Sends the request once. A failed attempt has given up its lease and its slot when it returns.
    async fn attempt(&self) -> Result<Response, FailedAttempt> {
        let Target { lease, body, rename } = self.wait_for_target().await?;
        if self.route == Route::Chat {
            self.gateway.note_chat(&self.section);
        }
        let slot = self.prepare_slot(&lease).await;
        let upstream = lease.upstream.clone();
        let lease = Arc::new(Mutex::new(lease));
        let mut request = self.upstream_request(body);
        if let Some(session) = &self.session {
            request.headers_mut().insert(CONVERSATION_ID, session.id.clone());
            session.set_host(StreamHost {
                upstream: upstream.clone(),
                lease: Arc::downgrade(&lease),
                rename: rename.clone(),
            });
        }
        let guards =
            RequestGuards { slot, lease: Some(lease), request_log: Some(self.request_log.clone()) };
        self.request_log.mark_sent_to_engine();
        // A page's GET may follow events for hours, and a server that has none to tell is not hung.
        let sent = if self.parts.method == Method::POST {
            upstream.ask_in_pieces(request).await
        } else {
            upstream.send(request).await
        };
        match sent {
            Ok(response) => Ok(self.pass_on(response, upstream, rename, guards).await?),
            Err(error) => Err(self.diagnose(&error, &upstream, guards.lease.as_ref()).await),
        }
    }

    /// Passes a server's response on to the client.
    async fn pass_on(
        &self,
        mut response: Response<UpstreamBody>,
        upstream: Upstream,
        rename: Option<Rename>,
        guards: RequestGuards,
    ) -> Result<Response, Error> {
        let other = self.other.clone();
        if let Some(other) = &other
            && let Err(refusal) = other.check(&mut response, &upstream.address)
        {
            return Ok(refusal.respond(self.dialect, &self.request_log));
        }
        let account = self.account.clone();
        let settings = RelaySettings { upstream, dialect: self.dialect, rename, other, account };
        let relayed = relay::relay(client_response(response), settings, guards).await;
        relayed.map_err(|error| self.about_section(error))
    }

    /// Finds out why the engine gave no response, and applies the retry rule.
    async fn diagnose(
        &self,
        error: &SendError,
        upstream: &Upstream,
        lease: Option<&SharedLease>,
    ) -> FailedAttempt {
        // This waits a moment, since a dying process closes its connections before its exit is seen.
        let exit = upstream.ending().await;
        let has_exited = exit.is_some();
        let has_stopped_listening = !has_exited && error.is_refused();
        if has_stopped_listening && let Some(lease) = lease {
            // No exit will tell the scheduler, which would otherwise offer the same process again.
            lease.lock().report_unreachable();
        }
        let is_gone = has_exited || has_stopped_listening;
        let reported = exit.unwrap_or_else(|| self.no_answer(error));
        FailedAttempt {
            error: self.about_section(reported),
            is_retryable: error.is_unread() && is_gone,
        }
    }

    /// The error for an engine that still runs, but has not answered.
    pub fn no_answer(&self, error: &SendError) -> Error {
        Error::retryable(format!("model '{}' gave no answer: {error}", self.section), "try again")
    }

    /// Has warm return save the conversation that the request would displace, and restore the one
    /// that it continues. `None` if warm return has no part in this request.
    pub async fn prepare_slot(&self, lease: &Lease) -> Option<SlotGuard> {
        let slot_manager = lease.slot_manager.as_ref()?;
        if self.route == Route::Adapters {
            slot_manager.switch_off(
                "a client has changed its adapters, which a slot's file does not record",
            );
        }
        if !self.route.uses_slot() {
            return None;
        }
        slot_manager.admit(self.prompt.clone()).await
    }

    /// Waits until a process serves the section. This is where a request waits for a load or a swap.
    pub async fn wait_for_target(&self) -> Result<Target, Error> {
        let mut catalog = self.gateway.catalog();
        let mut candidates = self.candidates(&catalog).await?;
        loop {
            let process = self.gateway.prefer_running(candidates.processes.clone());
            let client = client_of(&self.parts.headers);
            let caller = Caller { client, prompt: Arc::downgrade(&self.prompt) };
            let outcome = self.gateway.lease(&process, self.may_load, Some(caller)).await;
            // An edit of the preset during the wait may have moved the section to another process.
            if !Arc::ptr_eq(&catalog, &self.gateway.catalog()) {
                catalog = self.gateway.catalog();
                self.check_kind(&catalog)?;
                candidates = self.candidates(&catalog).await?;
            }
            if !candidates.processes.contains(&process) {
                continue;
            }
            let lease = outcome.map_err(|error| self.about_section(error))?;
            let body = match candidates.body_with_defaults {
                Some(pieces) if process != self.section.own_process() => pieces,
                _ => vec![self.body.clone()],
            };
            let alias = catalog.process(&process).map(|entry| entry.engine_alias());
            let rename = alias
                .filter(|alias| **alias != *self.section && self.other.is_none())
                .map(|alias| Rename::new("model", &alias, &self.section));
            return Ok(Target { lease, body, rename });
        }
    }

    /// Fails if the section has become another kind of server, for which the request is not fit.
    fn check_kind(&self, catalog: &Catalog) -> Result<(), Error> {
        if catalog.get(&self.section).is_none_or(|entry| entry.kind() == self.kind) {
            return Ok(());
        }
        let cause = "was changed to another kind of server while the request waited";
        Err(Error::retryable(cause, "send it again").about_model(&self.section))
    }

    /// Finds the processes that can answer. That is only the section's own if it shares none, or
    /// if its defaults cannot be put into this request.
    async fn candidates(&self, catalog: &Catalog) -> Result<Candidates, Error> {
        let own_only =
            Candidates { processes: vec![self.section.own_process()], body_with_defaults: None };
        let Some(variant) = catalog.variant(&self.section) else {
            return Ok(own_only);
        };
        let defaults = Defaults {
            fields: variant.defaults.clone(),
            has_strict_fields: variant.has_strict_fields,
            route: self.route,
            dialect: self.dialect,
        };
        let body_with_defaults = match scan(&self.body, |body| defaults.apply(body)).await {
            Ok(pieces) => Some(pieces),
            Err(NeedsOwnProcess) if self.avoids_swap => None,
            Err(NeedsOwnProcess) => return Ok(own_only),
        };
        Ok(Candidates { processes: catalog.processes_of(&self.section), body_with_defaults })
    }

    /// Makes an error of the process one of the section, which is what the client asked for.
    fn about_section(&self, error: Error) -> Error {
        error.with_other_subject(Subject::Model(self.section.to_string()))
    }
}
