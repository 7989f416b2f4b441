//! Who waits, and what for. Only to be shown.

use std::time::Duration;

use super::Scheduler;
use super::instance::{Instance, State};
use super::queue::{Group, Inspection};
use crate::base::ids::ProcessKey;

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub model: ProcessKey,
    pub requests: usize,
    pub since: Duration,
    pub obstacle: Obstacle,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Inspection,
    OwnDownload,
    OwnLoad,
    TurnOf(ProcessKey),
    AnswersOf(ProcessKey),
    ExitOf(ProcessKey),
    LoadOf(ProcessKey),
    EarlierWaiters,
}

impl Scheduler {
    /// In the order of the queue.
    pub fn waiting(&self) -> Vec<Wait> {
        let wait = |group: &Group| Wait {
            model: group.model.clone(),
            requests: group.waiters.len(),
            since: group.waiters.iter().map(|waiter| waiter.since).min().unwrap_or(self.now),
            obstacle: self.obstacle(group),
        };
        self.queue.groups().map(wait).collect()
    }

    pub fn open_requests(&self, model: &ProcessKey) -> usize {
        self.alive(model).map_or(0, |(_, instance)| instance.leases)
    }

    fn obstacle(&self, group: &Group) -> Obstacle {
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
        let one_that = |test: fn(&Instance) -> bool| {
            self.instances.values().find(|it| test(it)).map(|it| it.model.clone())
        };
        let slot_manager = group.deferred_for.filter(|_| group.deferred_until.is_some());
        (one_that(|it| it.is_draining() && it.leases > 0).map(Obstacle::AnswersOf))
            .or_else(|| Some(Obstacle::TurnOf(self.instances.get(&slot_manager?)?.model.clone())))
            .or_else(|| one_that(|it| it.state == State::Starting).map(Obstacle::LoadOf))
            .or_else(|| one_that(|it| !it.stays()).map(Obstacle::ExitOf))
            .unwrap_or(Obstacle::EarlierWaiters)
    }
}
