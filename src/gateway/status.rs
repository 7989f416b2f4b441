//! What each model is doing, published for those who only look.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use serde_json::{Map, Value};
use tokio::sync::{broadcast, watch};

use crate::backend::upstream::Upstream;
use crate::base::error::Error;
use crate::base::ids::{InstanceId, ProcessKey};
use crate::base::units::Size;
use crate::schedule::messages::Phase;

#[derive(Clone, Debug)]
pub enum Status {
    /// With its last failure, unless it has been started since.
    Unloaded(Option<Failure>),
    Downloading,
    Loading,
    Loaded(Arc<Loaded>),
}

impl Status {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Unloaded(_) => "unloaded",
            Self::Downloading => "downloading",
            Self::Loading => "loading",
            Self::Loaded(_) => "loaded",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub exit_code: i32,
    pub message: String,
}

#[derive(Debug)]
pub struct Loaded {
    pub upstream: Upstream,
    pub info: Map<String, Value>,
    condition: watch::Sender<Health>,
    is_sleeping: AtomicBool,
}

impl Loaded {
    /// Whether the process has given up its model after `sleep-idle-seconds`.
    pub fn is_sleeping(&self) -> bool {
        self.is_sleeping.load(Ordering::Relaxed)
    }

    pub fn condition(&self) -> Health {
        self.condition.borrow().clone()
    }
}

/// How a loaded model compares with its plan.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Health {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub degraded: Option<String>,
    pub warnings: Vec<String>,
    pub devices: Vec<DeviceUsage>,
}

/// What a model takes of one GPU.
#[derive(Clone, Debug, Serialize)]
pub struct DeviceUsage {
    pub name: String,
    pub planned: Size,
    pub actual: Option<Size>,
}

#[derive(Clone, Debug)]
pub enum Change {
    Status(ProcessKey, Status),
    /// How far a load has come, in the engine's own fields.
    Progress(ProcessKey, Value),
    Reloaded,
}

type Statuses = BTreeMap<ProcessKey, Status>;

pub struct StatusPublisher {
    phases: BTreeMap<ProcessKey, Phase>,
    loaded: BTreeMap<InstanceId, Arc<Loaded>>,
    failures: BTreeMap<ProcessKey, Failure>,
    statuses: watch::Sender<Statuses>,
    changes: broadcast::Sender<Change>,
}

impl StatusPublisher {
    pub fn new() -> Self {
        Self {
            phases: BTreeMap::new(),
            loaded: BTreeMap::new(),
            failures: BTreeMap::new(),
            statuses: watch::Sender::default(),
            changes: broadcast::Sender::new(256),
        }
    }

    pub fn view(&self) -> StatusReader {
        StatusReader { statuses: self.statuses.subscribe(), changes: self.changes.downgrade() }
    }

    pub fn loaded(&mut self, instance: InstanceId, upstream: Upstream, info: Map<String, Value>) {
        let condition = watch::Sender::default();
        let loaded = Loaded { upstream, info, condition, is_sleeping: AtomicBool::new(false) };
        self.loaded.insert(instance, Arc::new(loaded));
    }

    pub fn set_sleeping(&self, instance: InstanceId, is_sleeping: bool) {
        let model = self.phases.iter().find(|(_, phase)| **phase == Phase::Loaded(instance));
        if let (Some((model, _)), Some(loaded)) = (model, self.loaded.get(&instance)) {
            loaded.is_sleeping.store(is_sleeping, Ordering::Relaxed);
            let _ =
                self.changes.send(Change::Status(model.clone(), Status::Loaded(loaded.clone())));
        }
    }

    pub fn announce_progress(&self, model: &ProcessKey, progress: Value) {
        let _ = self.changes.send(Change::Progress(model.clone(), progress));
    }

    /// Returns what it was before.
    pub fn set_condition(&self, instance: InstanceId, condition: Health) -> Option<Health> {
        Some(self.loaded.get(&instance)?.condition.send_replace(condition))
    }

    pub fn exited(&mut self, instance: InstanceId) {
        self.loaded.remove(&instance);
    }

    /// Returns whether this is news.
    pub fn failed(&mut self, model: &ProcessKey, exit_code: i32, error: &Error) -> bool {
        let message = error.to_string();
        let is_news = self.failures.get(model).is_none_or(|known| known.message != message);
        if is_news {
            self.failures.insert(model.clone(), Failure { exit_code, message });
        }
        is_news
    }

    pub fn forget_failure(&mut self, model: &ProcessKey) {
        self.failures.remove(model);
    }

    pub fn announce_reload(&self) {
        let _ = self.changes.send(Change::Reloaded);
    }

    /// For a section that has been edited: its last failure was another version's.
    pub fn clear(&mut self, model: &ProcessKey) {
        self.forget_failure(model);
        if !self.phases.contains_key(model) {
            self.statuses.send_modify(|all| drop(all.remove(model)));
        }
    }

    pub fn publish(&mut self, phases: BTreeMap<ProcessKey, Phase>) {
        let models: BTreeSet<&ProcessKey> = self.phases.keys().chain(phases.keys()).collect();
        for model in models.into_iter().filter(|m| self.phases.get(*m) != phases.get(*m)) {
            let status = match phases.get(model) {
                Some(Phase::Loaded(id)) => {
                    self.loaded.get(id).cloned().map_or(Status::Loading, Status::Loaded)
                }
                Some(Phase::Loading) => Status::Loading,
                Some(Phase::Downloading) => Status::Downloading,
                None => Status::Unloaded(self.failures.get(model).cloned()),
            };
            self.statuses.send_modify(|all| drop(all.insert(model.clone(), status.clone())));
            let _ = self.changes.send(Change::Status(model.clone(), status));
        }
        self.phases = phases;
    }
}

#[derive(Clone)]
pub struct StatusReader {
    statuses: watch::Receiver<Statuses>,
    changes: broadcast::WeakSender<Change>,
}

impl StatusReader {
    pub fn status(&self, model: &ProcessKey) -> Status {
        self.statuses.borrow().get(model).cloned().unwrap_or(Status::Unloaded(None))
    }

    pub fn changes(&self) -> Option<broadcast::Receiver<Change>> {
        self.changes.upgrade().map(|changes| changes.subscribe())
    }
}
