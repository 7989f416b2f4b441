//! The queue: where requests wait.
//!
//! Waiters are grouped by model, and the groups are in the order in which each model was first
//! asked for.

use std::time::Duration;

use super::messages::{Demand, ModelProfile};
use crate::base::error::Error;
use crate::base::ids::{ClientId, InstanceId, ProcessKey, RequestId};
use crate::base::units::Size;

/// One request that waits for its model.
#[derive(Debug)]
pub struct Waiter {
    pub request: RequestId,
    pub demand: Demand,
    pub client: Option<ClientId>,
    /// When it arrived.
    pub since: Duration,
    /// Whether a waiter that wants no lease has been told that its load will be tried.
    pub is_accepted: bool,
}

/// How far the check of a waiting model's files and size has come.
///
/// It is forgotten with the last waiter, so that every load looks at the files as they are then.
#[derive(Debug)]
pub enum Inspection {
    NotAsked,
    Asked {
        /// Until then, later models wait behind this one. `None` afterwards, since the inspection
        /// may be hanging.
        head_start_until: Option<Duration>,
    },
    Passed {
        profile: ModelProfile,
        at: Duration,
        /// Whether the model has had to wait since, during which its files may have changed.
        has_waited: bool,
    },
}

/// A load that ran out of memory.
#[derive(Debug)]
pub struct OomFailure {
    pub profile: ModelProfile,
    pub error: Error,
    /// Whether other models held memory that evicting them would free.
    pub had_evictable_neighbour: bool,
}

/// All requests that wait for one model, and the state of their common load.
#[derive(Debug)]
pub struct WaitGroup {
    pub model: ProcessKey,
    pub waiters: Vec<Waiter>,
    pub inspection: Inspection,
    /// Whether admission has let it wait. This outlasts a repeated inspection of the same section.
    pub is_admitted: bool,
    /// The last try of this load, if it ran out of memory. The next must improve on it.
    pub last_oom: Option<OomFailure>,
    /// When the turn of the instance that it waits for will end.
    pub deferred_until: Option<Duration>,
    /// That instance. It stays set, so that a deferral is reported only once.
    pub deferred_for: Option<InstanceId>,
}

/// The waiting models, oldest first.
#[derive(Debug, Default)]
pub struct Queue(Vec<WaitGroup>);

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The models that are waited for, oldest first.
    pub fn models(&self) -> impl Iterator<Item = ProcessKey> {
        self.0.iter().map(|group| group.model.clone())
    }

    pub fn groups(&self) -> impl Iterator<Item = &WaitGroup> {
        self.0.iter()
    }

    /// Whether anybody waits for the model.
    pub fn has(&self, model: &ProcessKey) -> bool {
        self.0.iter().any(|group| group.model == *model)
    }

    pub fn group(&mut self, model: &ProcessKey) -> Option<&mut WaitGroup> {
        self.0.iter_mut().find(|group| group.model == *model)
    }

    pub fn waiters(&self, model: &ProcessKey) -> &[Waiter] {
        self.0.iter().find(|group| group.model == *model).map_or(&[], |group| &group.waiters)
    }

    /// When the next head start or deferral ends.
    pub fn next_deadline(&self) -> Option<Duration> {
        let head_starts = self.0.iter().filter_map(|group| match group.inspection {
            Inspection::Asked { head_start_until } => head_start_until,
            _ => None,
        });
        self.0.iter().filter_map(|group| group.deferred_until).chain(head_starts).min()
    }

    /// Clears the deadlines that have passed. The pass that follows sets a deferral again if it
    /// still applies.
    pub fn forget_deadlines_up_to(&mut self, now: Duration) {
        for group in &mut self.0 {
            group.deferred_until.take_if(|until| *until <= now);
            if let Inspection::Asked { head_start_until } = &mut group.inspection {
                head_start_until.take_if(|until| *until <= now);
            }
        }
    }

    /// Adds a waiter to its model's group, or to a new group at the back.
    pub fn push(&mut self, model: ProcessKey, waiter: Waiter) {
        match self.group(&model) {
            Some(group) => group.waiters.push(waiter),
            None => self.0.push(WaitGroup {
                model,
                waiters: vec![waiter],
                inspection: Inspection::NotAsked,
                is_admitted: false,
                last_oom: None,
                deferred_until: None,
                deferred_for: None,
            }),
        }
    }

    /// Removes a request that has left, and its group if it was the last.
    pub fn cancel(&mut self, request: RequestId) {
        self.0.retain_mut(|group| {
            group.waiters.retain(|waiter| waiter.request != request);
            !group.waiters.is_empty()
        });
    }

    /// Removes a model's group, and returns its waiters.
    pub fn take(&mut self, model: &ProcessKey) -> Vec<Waiter> {
        let position = self.0.iter().position(|group| group.model == *model);
        position.map_or_else(Vec::new, |position| self.0.remove(position).waiters)
    }

    pub fn inspection(&self, model: &ProcessKey) -> Option<&Inspection> {
        self.0.iter().find(|group| group.model == *model).map(|group| &group.inspection)
    }

    pub fn awaits_inspection(&self, model: &ProcessKey) -> bool {
        matches!(self.inspection(model), Some(Inspection::Asked { .. }))
    }

    /// Has the next pass inspect the model again.
    pub fn forget_inspection(&mut self, model: &ProcessKey) {
        if let Some(group) = self.group(model) {
            group.inspection = Inspection::NotAsked;
            group.is_admitted = false;
        }
    }

    /// Stores the result of an inspection.
    ///
    /// After a load that ran out of memory, another try must differ. Either the model has become
    /// smaller, as under `n-cpu-moe = auto`, or it is tried once with its memory to itself. If
    /// neither is possible, this returns the error of that load.
    pub fn set_profile(
        &mut self,
        now: Duration,
        model: &ProcessKey,
        mut profile: ModelProfile,
    ) -> Result<(), Error> {
        let Some(group) = self.group(model) else {
            return Ok(());
        };
        if let Some(failure) = &group.last_oom
            && certain_part(&profile) >= certain_part(&failure.profile)
        {
            if !failure.had_evictable_neighbour || is_exclusive(&failure.profile) {
                return Err(failure.error.clone());
            }
            make_exclusive(&mut profile);
        }
        group.inspection = Inspection::Passed { profile, at: now, has_waited: false };
        Ok(())
    }

    /// Keeps the waiters of a load that ran out of memory, and has the model inspected again.
    pub fn retry(&mut self, model: &ProcessKey, failure: OomFailure) {
        if let Some(group) = self.group(model) {
            group.last_oom = Some(failure);
            group.inspection = Inspection::NotAsked;
            group.is_admitted = false;
        }
    }
}

/// Makes a profile claim all of its GPUs, or all of RAM if it has none, so that it runs alone.
fn make_exclusive(profile: &mut ModelProfile) {
    for need in profile.claim.values_mut() {
        need.estimate = Size::MAX;
    }
    if profile.claim.is_empty() {
        profile.ram.mapped = Size::MAX;
    }
}

/// Whether a profile claims its memory for itself.
fn is_exclusive(profile: &ModelProfile) -> bool {
    profile.ram.mapped == Size::MAX || profile.claim.values().any(|need| need.estimate == Size::MAX)
}

/// What a profile is certain to need of all GPUs together.
fn certain_part(profile: &ModelProfile) -> Size {
    profile.claim.values().map(|need| need.certain).sum()
}
