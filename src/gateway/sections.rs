//! What the gateway keeps of the sections: the changes that a reload brings, and the latest chats.

use std::sync::Arc;
use std::time::Duration;

use crate::base::ids::{ModelName, ProcessKey};
use crate::catalog::Catalog;
use crate::config::policy::Policy;
use crate::config::server::ServerKind;
use crate::schedule::Scheduler;
use crate::schedule::messages::TurnPolicy;

/// A new catalog, and the processes that it changes or removes.
pub struct CatalogSwitch {
    pub catalog: Arc<Catalog>,
    pub changes: Vec<ProcessChange>,
}

/// How a reload changes one process, with its new policy.
pub struct ProcessChange {
    pub process: ProcessKey,
    pub is_removed: bool,
    pub needs_restart: bool,
    pub pin: bool,
    pub ttl: Option<Duration>,
    pub turns: TurnPolicy,
}

impl CatalogSwitch {
    /// Compares two catalogs. That takes a while with many sections, so call it on another thread.
    pub fn between(old: &Catalog, new: Catalog) -> Self {
        let mut changes = Vec::new();
        for before in old.processes() {
            let after = new.process(&before.process_key());
            if after.is_some_and(|after| after.is_like(before)) {
                continue;
            }
            let Policy { pin, ttl, hold, patience, .. } = after.unwrap_or(before).section.policy;
            changes.push(ProcessChange {
                process: before.process_key(),
                is_removed: after.is_none(),
                needs_restart: after.is_none_or(|after| !after.runs_like(before)),
                pin,
                ttl,
                turns: TurnPolicy { hold, patience },
            });
        }
        Self { catalog: Arc::new(new), changes }
    }
}

/// The sections that have had chat requests, the latest last.
#[derive(Default)]
pub struct RecentChats(Vec<ModelName>);

impl RecentChats {
    /// Makes `section` the latest.
    pub fn note(&mut self, section: ModelName) {
        self.0.retain(|earlier| *earlier != section);
        self.0.push(section);
    }

    /// Forgets the sections that `catalog` no longer has.
    pub fn forget_removed(&mut self, catalog: &Catalog) {
        self.0.retain(|section| catalog.get(section).is_some());
    }

    /// The section that the name `current` stands for: the chat model last used. If that is not
    /// serving, then one that is, or that is about to.
    pub fn current(&self, catalog: &Catalog, scheduler: &Scheduler) -> Option<ModelName> {
        let for_chat = catalog.entries().iter().filter(|entry| {
            // Another server may only transcribe or draw, until a chat request shows otherwise.
            entry.kind() == ServerKind::Llama && entry.section.options.is_for_chat()
        });
        let by_recency = self.0.iter().rev().chain(for_chat.map(|entry| &entry.section.id));
        let first_that = |test: fn(&Scheduler, &ProcessKey) -> bool| {
            by_recency.clone().find(|section| {
                catalog.processes_of(section).iter().any(|process| test(scheduler, process))
            })
        };
        let active = first_that(Scheduler::is_serving).or_else(|| first_that(Scheduler::is_next));
        active.or(self.0.last()).cloned()
    }
}
