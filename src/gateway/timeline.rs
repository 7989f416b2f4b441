//! Which model was loaded when, and why it went.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use crate::base::ids::{InstanceId, ProcessKey};
use crate::state::store::unix_seconds;

const KEPT_SPELLS: usize = 100;

/// One process's life, in Unix time.
#[derive(Clone, Debug, Serialize)]
pub struct ProcessRun {
    #[serde(skip)]
    instance: InstanceId,
    model: ProcessKey,
    start: f64,
    ready: Option<f64>,
    end: Option<f64>,
    reason: Option<String>,
}

/// Since the gateway's start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub loads: u64,
    pub load_seconds: f64,
    pub evictions: u64,
    pub failures: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    pub spells: VecDeque<ProcessRun>,
    pub totals: BTreeMap<ProcessKey, Totals>,
}

impl Timeline {
    pub fn started(&mut self, instance: InstanceId, model: &ProcessKey) {
        let oldest_ended = self.spells.iter().position(|spell| spell.end.is_some());
        if let Some(place) = oldest_ended.filter(|_| self.spells.len() >= KEPT_SPELLS) {
            self.spells.remove(place);
        }
        let (model, start) = (model.clone(), unix_seconds());
        self.spells.push_back(ProcessRun {
            instance,
            model,
            start,
            ready: None,
            end: None,
            reason: None,
        });
    }

    pub fn ready(&mut self, instance: InstanceId) {
        self.update(instance, |spell, totals| {
            let now = *spell.ready.insert(unix_seconds());
            totals.loads += 1;
            totals.load_seconds += (now - spell.start).max(0.0);
        });
    }

    pub fn stopping(&mut self, instance: InstanceId, reason: String, is_eviction: bool) {
        self.update(instance, |spell, totals| {
            spell.reason = Some(reason);
            totals.evictions += u64::from(is_eviction);
        });
    }

    pub fn ended(&mut self, instance: InstanceId, failure: Option<&str>) {
        self.update(instance, |spell, totals| {
            spell.end = Some(unix_seconds());
            spell.reason = failure.map(str::to_owned).or(spell.reason.take());
            totals.failures += u64::from(failure.is_some());
        });
    }

    fn update(&mut self, instance: InstanceId, change: impl FnOnce(&mut ProcessRun, &mut Totals)) {
        if let Some(spell) = self.spells.iter_mut().rfind(|spell| spell.instance == instance) {
            let totals = self.totals.entry(spell.model.clone()).or_default();
            change(spell, totals);
        }
    }
}
