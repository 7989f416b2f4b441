//! Keeping the scheduler's view of each section current: inspections, and switches of catalog.

use std::sync::Arc;
use std::time::Duration;

use super::{Gateway, Message};
use crate::base::devices::{Available, MemorySource};
use crate::base::error::Error;
use crate::base::ids::{ModelName, ProcessKey};
use crate::base::units::Size;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::config::policy::Policy;
use crate::planner::preflight::Plan;
use crate::schedule::Scheduler;
use crate::schedule::messages::{Event, Turns};

/// A new catalog, and the processes that it changes or removes.
pub struct Switch {
    catalog: Arc<Catalog>,
    changes: Vec<ProcessChange>,
}

struct ProcessChange {
    model: ProcessKey,
    is_removed: bool,
    needs_restart: bool,
    pin: bool,
    ttl: Option<Duration>,
    turns: Turns,
}

impl Switch {
    /// Compares every section, so it belongs on another thread.
    pub fn between(old: &Catalog, new: Catalog) -> Self {
        let mut changes = Vec::new();
        for before in old.processes() {
            let after = new.process(&before.process_key());
            if after.is_some_and(|after| after.is_like(before)) {
                continue;
            }
            let Policy { pin, ttl, hold, patience, .. } = after.unwrap_or(before).section.policy;
            changes.push(ProcessChange {
                model: before.process_key(),
                is_removed: after.is_none(),
                needs_restart: after.is_none_or(|after| !after.runs_like(before)),
                pin,
                ttl,
                turns: Turns { hold, patience },
            });
        }
        Self { catalog: Arc::new(new), changes }
    }
}

impl Gateway {
    /// Only the sections that differ are touched, and a model that ran comes back by itself.
    pub(super) fn switch_to(&mut self, Switch { catalog, changes }: Switch) {
        self.catalog.send_replace(catalog.clone());
        self.preflight.archive.set_whole_budget(catalog.largest_warm_disk());
        self.chats.retain(|section| catalog.get(section).is_some());
        let active = self.scheduler.phases();
        for ProcessChange { model, is_removed, needs_restart, pin, ttl, turns } in changes {
            self.board.clear(&model);
            if !active.contains_key(&model) {
                continue;
            }
            if needs_restart && !is_removed && self.scheduler.is_serving(&model) {
                self.handle.preload_process(&model);
            }
            self.apply(Event::Changed { model, needs_restart, pin, ttl, turns });
        }
        self.board.announce_reload();
    }

    /// The chat model last used. If that is not serving, then one that is, or that is about to.
    pub(super) fn current(&self) -> Option<ModelName> {
        let catalog = self.handle.catalog();
        let for_chat = catalog.entries().iter().filter(|entry| entry.section.options.is_for_chat());
        let mut by_recency = self.chats.iter().rev().chain(for_chat.map(|entry| &entry.section.id));
        let is = |section: &ModelName, test: fn(&Scheduler, &ProcessKey) -> bool| {
            catalog.processes_of(section).iter().any(|process| test(&self.scheduler, process))
        };
        (by_recency.clone().find(|section| is(section, Scheduler::is_serving)))
            .or_else(|| by_recency.find(|section| is(section, Scheduler::is_next)))
            .or(self.chats.last())
            .cloned()
    }

    /// The result for a section that has changed meanwhile is dropped: another is on its way.
    pub(super) fn inspected(&mut self, entry: &Entry, outcome: Result<Box<Plan>, Error>) {
        let model = entry.process_key();
        if !self.catalog.borrow().process(&model).is_some_and(|current| current.is_like(entry)) {
            return;
        }
        let profile = outcome.as_ref().map(|plan| plan.profile.clone()).map_err(Error::clone);
        if self.scheduler.awaits_inspection(&model) {
            self.plans.extend(outcome.map(|plan| (model.clone(), plan)));
        }
        self.apply(Event::Inspected { model, outcome: profile });
    }

    pub(super) fn inspect(&self, model: ProcessKey, available: Available, ram: Option<Size>) {
        let (catalog, preflight) = (self.handle.catalog(), self.preflight.clone());
        let gpus = self.running.values().flat_map(|running| &running.monitor.expected.gpus);
        let workers = gpus.filter(|(device, _)| device.memory_source == MemorySource::Worker);
        let addresses = workers.map(|(device, _)| device.description.clone()).collect();
        preflight.planner().machine.busy_workers.send_replace(addresses);
        let sockets = self.launcher.sockets.clone();
        self.in_background(async move {
            sockets.repair().await;
            let Some(entry) = catalog.process(&model) else {
                return Message::Event(Event::Inspected {
                    outcome: Err(catalog.not_found(&model)),
                    model,
                });
            };
            Message::Inspected(
                entry.clone(),
                preflight.inspect(entry, &available, ram).await.map(Box::new),
            )
        });
    }
}
