//! One request's way to an engine: the choice of process, the lease, warm return, and one retry.

use std::sync::{Arc, Mutex};

use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;

use super::headers::{CONVERSATION_ID, for_the_client, for_the_engine};
use super::relay::{self, RequestGuards, Source};
use super::rename::Rename;
use super::resumable::{Placement, Session};
use super::variant::{Defaults, NeedsOwnProcess};
use crate::api::admin::history::RequestLog;
use crate::api::dialect::Dialect;
use crate::api::request::body::scan;
use crate::api::request::budget::Account;
use crate::api::request::route::{Route, client_of};
use crate::backend::llama::warm::signature::Prompt;
use crate::backend::llama::warm::slot_manager::SlotGuard;
use crate::base::error::{Error, Subject};
use crate::base::ids::{ModelName, ProcessKey};
use crate::catalog::Catalog;
use crate::gateway::handle::{Handle, Lease};

pub struct Delivery {
    pub gateway: Handle,
    pub section: ModelName,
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
    /// The shared one first.
    processes: Vec<ProcessKey>,
    /// The body for the shared one, in pieces.
    with_defaults: Option<Vec<Bytes>>,
}

/// A process that serves, and what to send it.
pub struct Target {
    pub lease: Lease,
    body: Vec<Bytes>,
    /// From the name that the engine reports to the section's, if they differ.
    rename: Option<Rename>,
}

impl Delivery {
    /// A stream that has begun with a heartbeat has no other place to note its fault.
    pub async fn run(self) -> Result<Response, Error> {
        self.deliver().await.inspect_err(|error| self.request_log.failed(error))
    }

    async fn deliver(&self) -> Result<Response, Error> {
        let mut is_retry = false;
        loop {
            let Target { lease, body, rename } = self.target().await?;
            if self.route == Route::Chat {
                self.gateway.note_chat(&self.section);
            }
            let visit = self.visit(&lease).await;
            let upstream = lease.upstream.clone();
            let lease = Arc::new(Mutex::new(lease));
            let mut request = for_the_engine(&self.parts, body);
            if let Some(session) = &self.session {
                request.headers_mut().insert(CONVERSATION_ID, session.id.clone());
                session.place(Placement {
                    upstream: upstream.clone(),
                    lease: Arc::downgrade(&lease),
                    rename: rename.clone(),
                });
            }
            let guard = RequestGuards {
                visit,
                lease: Some(lease),
                request_log: Some(self.request_log.clone()),
            };
            self.request_log.sent_to_engine();
            let error = match upstream.ask_in_pieces(request).await {
                Ok(response) => {
                    let account = self.account.clone();
                    let source = Source { upstream, dialect: self.dialect, rename, account };
                    let relayed = relay::relay(for_the_client(response), source, guard).await;
                    return relayed.map_err(|problem| self.about_section(problem));
                }
                Err(error) => error,
            };
            let ending = upstream.ending().await;
            let is_gone = ending.is_some() || error.is_refused();
            if ending.is_none()
                && error.is_refused()
                && let Some(lease) = &guard.lease
            {
                relay::lock(lease).report_unreachable();
            }
            // An engine that died between two requests costs the second one only a load.
            if is_retry || !is_gone || !error.is_unread() {
                let cause = format!("model '{}' gave no answer: {error}", self.section);
                let problem = ending.unwrap_or_else(|| Error::retryable(cause, "try again"));
                return Err(self.about_section(problem));
            }
            is_retry = true;
        }
    }

    /// Has the engine's keeper save what the request would displace, and restore what it continues.
    pub async fn visit(&self, lease: &Lease) -> Option<SlotGuard> {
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

    /// Waits for a process. An edit meanwhile may have moved the section to another.
    pub async fn target(&self) -> Result<Target, Error> {
        let mut catalog = self.gateway.catalog();
        let mut candidates = self.candidates(&catalog).await?;
        loop {
            let process = self.gateway.prefer_running(candidates.processes.clone());
            let client = client_of(&self.parts.headers);
            let outcome = self.gateway.lease(&process, self.may_load, client).await;
            if !Arc::ptr_eq(&catalog, &self.gateway.catalog()) {
                catalog = self.gateway.catalog();
                candidates = self.candidates(&catalog).await?;
            }
            if !candidates.processes.contains(&process) {
                continue;
            }
            let lease = outcome.map_err(|error| self.about_section(error))?;
            let body = match candidates.with_defaults {
                Some(pieces) if process != self.section.own_process() => pieces,
                _ => vec![self.body.clone()],
            };
            let alias = catalog.process(&process).map(|entry| entry.engine_alias());
            let rename = alias
                .filter(|alias| **alias != *self.section)
                .map(|alias| Rename::new("model", &alias, &self.section));
            return Ok(Target { lease, body, rename });
        }
    }

    /// Only the section's own process, if it shares none or this request cannot carry its values.
    async fn candidates(&self, catalog: &Catalog) -> Result<Candidates, Error> {
        let own = Candidates { processes: vec![self.section.own_process()], with_defaults: None };
        let Some(variant) = catalog.variant(&self.section) else {
            return Ok(own);
        };
        let defaults = Defaults {
            fields: variant.defaults.clone(),
            has_strict_fields: variant.has_strict_fields,
            route: self.route,
            dialect: self.dialect,
        };
        let with_defaults = match scan(&self.body, |body| defaults.apply(body)).await? {
            Ok(pieces) => Some(pieces),
            Err(NeedsOwnProcess) if self.avoids_swap => None,
            Err(NeedsOwnProcess) => return Ok(own),
        };
        Ok(Candidates { processes: catalog.processes_of(&self.section), with_defaults })
    }

    /// Makes an error of the process one of the section, which is what the client asked for.
    fn about_section(&self, error: Error) -> Error {
        error.with_other_subject(Subject::Model(self.section.to_string()))
    }
}
