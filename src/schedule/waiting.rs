//! Who waits, and what for. This is only for the status, and decides nothing.

use std::collections::HashMap;
use std::time::Duration;

use super::Scheduler;
use super::instance::{Instance, State};
use super::queue::{Inspection, WaitGroup};
use crate::base::ids::ProcessKey;

/// The requests that wait for one model.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub model: ProcessKey,
    pub requests: usize,
    /// When the first of them arrived.
    pub since: Duration,
    pub obstacle: Obstacle,
}

/// What a waiting model waits for.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// The check of its files and its size.
    Inspection,
    /// The download of its files.
    OwnDownload,
    /// Its own load.
    OwnLoad,
    /// The end of this model's hold or patience.
    TurnOf(ProcessKey),
    /// The end of the open answers of this model, which is draining.
    AnswersOf(ProcessKey),
    /// This model's exit, or the return of its memory.
    ExitOf(ProcessKey),
    /// This model's load, since a card takes one at a time.
    LoadOf(ProcessKey),
    /// Models that were asked for before it.
    EarlierWaiters,
}

impl Scheduler {
    /// Every waiting model, in the order of the queue.
    pub fn waiting(&self) -> Vec<Wait> {
        let wait = |group: &WaitGroup| Wait {
            model: group.model.clone(),
            requests: group.waiters.len(),
            since: group.waiters.iter().map(|waiter| waiter.since).min().unwrap_or(self.now),
            obstacle: self.obstacle(group),
        };
        self.queue.groups().map(wait).collect()
    }

    /// How many requests the model is answering.
    pub fn open_requests(&self, model: &ProcessKey) -> usize {
        self.alive(model).map_or(0, |(_, instance)| instance.leases)
    }

    /// For each instance that is loaded and not yet told to stop, how long it stays if no more
    /// requests come and the open ones end now. `None` for no limit.
    pub fn time_left(&self, now: Duration) -> HashMap<ProcessKey, Option<Duration>> {
        let left = |instance: &Instance| {
            if instance.is_draining() {
                return Some(Duration::ZERO);
            }
            let idle_since = if instance.leases > 0 { now } else { instance.last_used };
            instance.ttl().map(|ttl| (idle_since + ttl).saturating_sub(now))
        };
        let ready = self.instances.values().filter(|instance| instance.is_ready());
        ready.map(|instance| (instance.model.clone(), left(instance))).collect()
    }

    /// The most telling of the things that a group waits for.
    fn obstacle(&self, group: &WaitGroup) -> Obstacle {
        if let Some((_, own)) = self.alive(&group.model) {
            return match own.state {
                State::Starting if own.profile.only_downloads => Obstacle::OwnDownload,
                State::Starting => Obstacle::OwnLoad,
                State::Draining(_) => Obstacle::AnswersOf(own.model.clone()),
                _ => Obstacle::ExitOf(own.model.clone()),
            };
        }
        if !matches!(group.inspection, Inspection::Passed { .. }) {
            return Obstacle::Inspection;
        }
        if let Some(model) =
            self.find_model(|instance| instance.is_draining() && instance.leases > 0)
        {
            return Obstacle::AnswersOf(model);
        }
        if group.deferred_until.is_some()
            && let Some(instance) = group.deferred_for.and_then(|id| self.instances.get(&id))
        {
            return Obstacle::TurnOf(instance.model.clone());
        }
        if let Some(model) = self.find_model(Instance::is_starting) {
            return Obstacle::LoadOf(model);
        }
        match self.find_model(|instance| !instance.is_staying()) {
            Some(model) => Obstacle::ExitOf(model),
            None => Obstacle::EarlierWaiters,
        }
    }

    /// The model of the oldest instance that passes `test`.
    fn find_model(&self, test: impl Fn(&Instance) -> bool) -> Option<ProcessKey> {
        self.instances
            .values()
            .find(|instance| test(instance))
            .map(|instance| instance.model.clone())
    }
}
