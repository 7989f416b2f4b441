//! The waiters, grouped by model, in the order in which each model was first asked for.

use std::time::Duration;

use super::messages::{Demand, Profile};
use crate::base::error::Error;
use crate::base::ids::{ClientId, InstanceId, ProcessKey, RequestId};
use crate::base::units::Size;

#[derive(Debug)]
pub struct Waiter {
    pub request: RequestId,
    pub demand: Demand,
    pub client: Option<ClientId>,
    pub since: Duration,
    /// Whether a waiter that wants no lease has been told that its load will be tried.
    pub is_accepted: bool,
}

/// Forgotten with the last waiter, so that every load looks at the files as they are then.
#[derive(Debug)]
pub enum Inspection {
    NotAsked,
    Asked {
        /// Until then, later models keep their place behind this one. Afterwards it may be hanging.
        head_start_until: Option<Duration>,
    },
    Passed {
        profile: Profile,
        at: Duration,
        /// Whether the model has had to wait since, during which its files may have changed.
        has_waited: bool,
    },
}

/// A load that ran out of memory.
#[derive(Debug)]
pub struct RanOut {
    pub profile: Profile,
    pub error: Error,
    /// Whether other models held memory that evicting them would free.
    pub had_company: bool,
}

#[derive(Debug)]
pub struct Group {
    pub model: ProcessKey,
    pub waiters: Vec<Waiter>,
    pub inspection: Inspection,
    /// The last try of this load, which the next must improve on.
    pub ran_out: Option<RanOut>,
    /// When a hold or a model's patience, which it waits for, will end.
    pub deferred_until: Option<Duration>,
    pub deferred_for: Option<InstanceId>,
}

#[derive(Debug, Default)]
pub struct Queue(Vec<Group>);

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn models(&self) -> impl Iterator<Item = ProcessKey> {
        self.0.iter().map(|group| group.model.clone())
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.0.iter()
    }

    pub fn has(&self, model: &ProcessKey) -> bool {
        self.0.iter().any(|group| group.model == *model)
    }

    pub fn group(&mut self, model: &ProcessKey) -> Option<&mut Group> {
        self.0.iter_mut().find(|group| group.model == *model)
    }

    pub fn waiters(&self, model: &ProcessKey) -> &[Waiter] {
        self.0.iter().find(|group| group.model == *model).map_or(&[], |group| &group.waiters)
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let head_starts = self.0.iter().filter_map(|group| match group.inspection {
            Inspection::Asked { head_start_until } => head_start_until,
            _ => None,
        });
        self.0.iter().filter_map(|group| group.deferred_until).chain(head_starts).min()
    }

    /// The pass that follows sets them again.
    pub fn forget_deadlines_up_to(&mut self, now: Duration) {
        for group in &mut self.0 {
            group.deferred_until.take_if(|until| *until <= now);
            if let Inspection::Asked { head_start_until } = &mut group.inspection {
                head_start_until.take_if(|until| *until <= now);
            }
        }
    }

    pub fn push(&mut self, model: ProcessKey, waiter: Waiter) {
        match self.group(&model) {
            Some(group) => group.waiters.push(waiter),
            None => self.0.push(Group {
                model,
                waiters: vec![waiter],
                inspection: Inspection::NotAsked,
                ran_out: None,
                deferred_until: None,
                deferred_for: None,
            }),
        }
    }

    pub fn cancel(&mut self, request: RequestId) {
        self.0.retain_mut(|group| {
            group.waiters.retain(|waiter| waiter.request != request);
            !group.waiters.is_empty()
        });
    }

    pub fn take(&mut self, model: &ProcessKey) -> Vec<Waiter> {
        let place = self.0.iter().position(|group| group.model == *model);
        place.map_or_else(Vec::new, |place| self.0.remove(place).waiters)
    }

    pub fn inspection(&self, model: &ProcessKey) -> Option<&Inspection> {
        self.0.iter().find(|group| group.model == *model).map(|group| &group.inspection)
    }

    pub fn awaits_inspection(&self, model: &ProcessKey) -> bool {
        matches!(self.inspection(model), Some(Inspection::Asked { .. }))
    }

    pub fn forget_inspection(&mut self, model: &ProcessKey) {
        if let Some(group) = self.group(model) {
            group.inspection = Inspection::NotAsked;
        }
    }

    /// Fails with the last try, if that ran out of memory and this one would be the same.
    pub fn set_profile(
        &mut self,
        now: Duration,
        model: &ProcessKey,
        mut profile: Profile,
    ) -> Result<(), Error> {
        let Some(group) = self.group(model) else {
            return Ok(());
        };
        if let Some(failed) = &group.ran_out
            && certain_part(&profile) >= certain_part(&failed.profile)
        {
            if !failed.had_company || is_exclusive(&failed.profile) {
                return Err(failed.error.clone());
            }
            make_exclusive(&mut profile);
        }
        group.inspection = Inspection::Passed { profile, at: now, has_waited: false };
        Ok(())
    }

    /// Keeps the waiters of a load that ran out of memory, for another inspection. Says whether
    /// there are any.
    pub fn retry(&mut self, model: &ProcessKey, failed: RanOut) -> bool {
        let Some(group) = self.group(model) else {
            return false;
        };
        group.ran_out = Some(failed);
        group.inspection = Inspection::NotAsked;
        true
    }
}

/// Has it claim its cards, or else RAM, for itself.
fn make_exclusive(profile: &mut Profile) {
    profile.claim.values_mut().for_each(|need| need.estimate = Size::MAX);
    if profile.claim.is_empty() {
        profile.ram.mapped = Size::MAX;
    }
}

fn is_exclusive(profile: &Profile) -> bool {
    profile.ram.mapped == Size::MAX || profile.claim.values().any(|need| need.estimate == Size::MAX)
}

fn certain_part(profile: &Profile) -> Size {
    profile.claim.values().map(|need| need.certain).sum()
}
