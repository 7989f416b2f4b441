//! Which model was loaded when, and why it went.

use std::collections::{BTreeMap, VecDeque};

use crate::base::ids::{InstanceId, ProcessKey};
use crate::platform::clock::unix_seconds;

/// With this many runs, each new one replaces the oldest that has ended.
const KEPT_RUNS: usize = 100;

/// One run of a process. Its times are Unix times.
#[derive(Clone, Debug)]
pub struct ProcessRun {
    instance: InstanceId,
    pub model: ProcessKey,
    pub start: f64,
    pub ready: Option<f64>,
    pub end: Option<f64>,
    /// Why it has ended, or is being stopped.
    pub reason: Option<String>,
}

/// The counts of one process since the gateway's start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub loads: u64,
    pub load_seconds: f64,
    pub evictions: u64,
    pub failures: u64,
}

/// The latest runs, oldest first, and the totals of all.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    pub runs: VecDeque<ProcessRun>,
    pub totals: BTreeMap<ProcessKey, Totals>,
}

impl Timeline {
    pub fn started(&mut self, instance: InstanceId, process: &ProcessKey) {
        let oldest_ended = self.runs.iter().position(|run| run.end.is_some());
        if self.runs.len() >= KEPT_RUNS
            && let Some(index) = oldest_ended
        {
            self.runs.remove(index);
        }
        self.runs.push_back(ProcessRun {
            instance,
            model: process.clone(),
            start: unix_seconds(),
            ready: None,
            end: None,
            reason: None,
        });
    }

    pub fn ready(&mut self, instance: InstanceId) {
        self.update(instance, |run, totals| {
            let now = unix_seconds();
            run.ready = Some(now);
            totals.loads += 1;
            totals.load_seconds += (now - run.start).max(0.0);
        });
    }

    pub fn stopping(&mut self, instance: InstanceId, reason: String, is_eviction: bool) {
        self.update(instance, |run, totals| {
            run.reason = Some(reason);
            totals.evictions += u64::from(is_eviction);
        });
    }

    pub fn ended(&mut self, instance: InstanceId, failure: Option<&str>) {
        self.update(instance, |run, totals| {
            run.end = Some(unix_seconds());
            if let Some(failure) = failure {
                run.reason = Some(failure.to_owned());
                totals.failures += 1;
            }
        });
    }

    fn update(&mut self, instance: InstanceId, change: impl FnOnce(&mut ProcessRun, &mut Totals)) {
        if let Some(run) = self.runs.iter_mut().rfind(|run| run.instance == instance) {
            let totals = self.totals.entry(run.model.clone()).or_default();
            change(run, totals);
        }
    }
}
