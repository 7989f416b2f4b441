//! The waiters, grouped by model, in the order in which each model was first asked for.

use super::{Demand, Profile};
use crate::units::{ModelId, RequestId};

#[derive(Debug)]
pub struct Waiter {
    pub request: RequestId,
    pub demand: Demand,
    /// Whether a waiter that wants no lease has been told that its load will be tried.
    pub is_accepted: bool,
}

impl Waiter {
    pub fn new(request: RequestId, demand: Demand) -> Self {
        Self { request, demand, is_accepted: false }
    }
}

/// Forgotten with the last waiter, so that every load looks at the files as they are then.
#[derive(Debug)]
pub enum Inspection {
    NotAsked,
    Asked,
    Passed(Profile),
}

#[derive(Debug)]
pub struct Group {
    pub model: ModelId,
    pub waiters: Vec<Waiter>,
    pub inspection: Inspection,
}

#[derive(Debug, Default)]
pub struct Queue(Vec<Group>);

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn models(&self) -> impl Iterator<Item = ModelId> {
        self.0.iter().map(|group| group.model.clone())
    }

    pub fn has(&self, model: &ModelId) -> bool {
        self.0.iter().any(|group| group.model == *model)
    }

    pub fn group(&mut self, model: &ModelId) -> Option<&mut Group> {
        self.0.iter_mut().find(|group| group.model == *model)
    }

    pub fn push(&mut self, model: ModelId, waiter: Waiter) {
        match self.group(&model) {
            Some(group) => group.waiters.push(waiter),
            None => self.0.push(Group {
                model,
                waiters: vec![waiter],
                inspection: Inspection::NotAsked,
            }),
        }
    }

    pub fn cancel(&mut self, request: RequestId) {
        self.0.retain_mut(|group| {
            group.waiters.retain(|waiter| waiter.request != request);
            !group.waiters.is_empty()
        });
    }

    pub fn take(&mut self, model: &ModelId) -> Vec<Waiter> {
        let place = self.0.iter().position(|group| group.model == *model);
        place.map_or_else(Vec::new, |place| self.0.remove(place).waiters)
    }

    pub fn awaits_inspection(&self, model: &ModelId) -> bool {
        self.0
            .iter()
            .any(|group| group.model == *model && matches!(group.inspection, Inspection::Asked))
    }

    pub fn forget_inspection(&mut self, model: &ModelId) {
        if let Some(group) = self.group(model) {
            group.inspection = Inspection::NotAsked;
        }
    }

    pub fn set_profile(&mut self, model: &ModelId, profile: Profile) {
        if let Some(group) = self.group(model) {
            group.inspection = Inspection::Passed(profile);
        }
    }
}
