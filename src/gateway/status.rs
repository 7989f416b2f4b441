//! The status of each process, published for the API to show.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Map, Value};
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;
use tracing::error;

use crate::backend::report::Exit;
use crate::backend::upstream::Upstream;
use crate::base::error::Error;
use crate::base::ids::{InstanceId, ProcessKey};
use crate::base::units::Size;
use crate::planner::speed::PlannedWork;
use crate::schedule::messages::Phase;

/// What one process is doing.
#[derive(Clone, Debug)]
pub enum Status {
    /// It does not run. This has its last failure, unless it has been started since.
    Unloaded(Option<LastFailure>),
    Downloading,
    Loading,
    Loaded(Arc<Loaded>),
}

impl Status {
    /// The word for it in the API.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Unloaded(_) => "unloaded",
            Self::Downloading => "downloading",
            Self::Loading => "loading",
            Self::Loaded(_) => "loaded",
        }
    }
}

/// Why a process last failed to load or to run.
#[derive(Clone, Debug, PartialEq)]
pub struct LastFailure {
    pub exit_code: i32,
    pub error: Error,
    /// Whether it was refused for memory that others held, and so never started.
    pub lacked_room: bool,
}

/// A process that is ready for requests.
#[derive(Debug)]
pub struct Loaded {
    pub upstream: Upstream,
    /// The fields that it adds to its entry in `/models`.
    pub info: Map<String, Value>,
    health: watch::Sender<Health>,
    is_sleeping: AtomicBool,
}

impl Loaded {
    /// Whether the process has given up its model after `sleep-idle-seconds`.
    pub fn is_sleeping(&self) -> bool {
        self.is_sleeping.load(Ordering::Relaxed)
    }

    /// How it compares with its plan now.
    pub fn health(&self) -> Health {
        self.health.borrow().clone()
    }
}

/// How a loaded model compares with its plan.
#[derive(Clone, Debug, Default)]
pub struct Health {
    /// What is wrong, its likely cause, and the next step.
    pub degraded: Option<String>,
    pub warnings: Vec<String>,
    pub devices: Vec<DeviceUsage>,
    /// What the speed of this very load is forecast from.
    pub work: Option<Arc<PlannedWork>>,
}

/// What a model takes of one GPU.
#[derive(Clone, Debug)]
pub struct DeviceUsage {
    pub name: String,
    pub planned: Size,
    pub actual: Option<Size>,
}

/// An event for those who follow the status.
#[derive(Clone, Debug)]
pub enum Change {
    Status(ProcessKey, Status),
    /// How far a load has come, in the engine's own fields.
    Progress(ProcessKey, Value),
    /// The preset has been reloaded.
    Reloaded,
}

type Statuses = BTreeMap<ProcessKey, Status>;

/// The gateway's end of the status. It turns the scheduler's phases into each [`Status`].
pub struct StatusPublisher {
    /// The phases that were last published.
    phases: BTreeMap<ProcessKey, Phase>,
    loaded: BTreeMap<InstanceId, Arc<Loaded>>,
    failures: BTreeMap<ProcessKey, LastFailure>,
    statuses: watch::Sender<Statuses>,
    changes: broadcast::Sender<Change>,
    shutdown: CancellationToken,
}

impl StatusPublisher {
    pub fn new() -> Self {
        Self {
            phases: BTreeMap::new(),
            loaded: BTreeMap::new(),
            failures: BTreeMap::new(),
            statuses: watch::Sender::default(),
            changes: broadcast::Sender::new(256),
            shutdown: CancellationToken::new(),
        }
    }

    pub fn reader(&self) -> StatusReader {
        StatusReader {
            statuses: self.statuses.subscribe(),
            changes: self.changes.downgrade(),
            shutdown: self.shutdown.clone(),
        }
    }

    /// Keeps what will be shown of an instance once its phase is `Loaded`.
    pub fn note_loaded(
        &mut self,
        instance: InstanceId,
        upstream: Upstream,
        info: Map<String, Value>,
    ) {
        let health = watch::Sender::default();
        let loaded = Loaded { upstream, info, health, is_sleeping: AtomicBool::new(false) };
        self.loaded.insert(instance, Arc::new(loaded));
    }

    pub fn set_sleeping(&self, instance: InstanceId, is_sleeping: bool) {
        let process = self.phases.iter().find(|(_, phase)| **phase == Phase::Loaded(instance));
        if let Some((process, _)) = process
            && let Some(loaded) = self.loaded.get(&instance)
        {
            loaded.is_sleeping.store(is_sleeping, Ordering::Relaxed);
            let _ =
                self.changes.send(Change::Status(process.clone(), Status::Loaded(loaded.clone())));
        }
    }

    pub fn announce_progress(&self, process: &ProcessKey, progress: Value) {
        let _ = self.changes.send(Change::Progress(process.clone(), progress));
    }

    /// Sets a loaded instance's health, and returns what it was before.
    pub fn set_health(&self, instance: InstanceId, health: Health) -> Option<Health> {
        Some(self.loaded.get(&instance)?.health.send_replace(health))
    }

    /// Records that an instance has ended, and logs its failure, if it had one.
    pub fn note_exit(&mut self, instance: InstanceId, process: &ProcessKey, exit: &Exit) {
        self.loaded.remove(&instance);
        if let Some(error) = &exit.error {
            error!("{error}");
            let failure =
                LastFailure { exit_code: exit.code, error: error.clone(), lacked_room: false };
            self.note_failure(process, failure);
        }
    }

    /// Records a process's failure, and returns whether it differs from its last.
    pub fn note_failure(&mut self, process: &ProcessKey, failure: LastFailure) -> bool {
        let is_new = self
            .failures
            .get(process)
            .is_none_or(|known| known.error.to_string() != failure.error.to_string());
        if is_new {
            self.failures.insert(process.clone(), failure);
        }
        is_new
    }

    pub fn forget_failure(&mut self, process: &ProcessKey) {
        self.failures.remove(process);
    }

    pub fn announce_shutdown(&self) {
        self.shutdown.cancel();
    }

    pub fn announce_reload(&self) {
        let _ = self.changes.send(Change::Reloaded);
    }

    /// Forgets the status of a process whose section has been edited, since it was another
    /// version's.
    pub fn clear(&mut self, process: &ProcessKey) {
        self.forget_failure(process);
        if !self.phases.contains_key(process) {
            self.statuses.send_modify(|all| {
                all.remove(process);
            });
        }
    }

    /// Publishes the status of each process whose phase has changed.
    pub fn publish(&mut self, phases: BTreeMap<ProcessKey, Phase>) {
        let processes: BTreeSet<&ProcessKey> = self.phases.keys().chain(phases.keys()).collect();
        for process in processes.into_iter().filter(|key| self.phases.get(*key) != phases.get(*key))
        {
            let status = match phases.get(process) {
                Some(Phase::Loaded(id)) => {
                    self.loaded.get(id).cloned().map_or(Status::Loading, Status::Loaded)
                }
                Some(Phase::Loading) => Status::Loading,
                Some(Phase::Downloading) => Status::Downloading,
                None => Status::Unloaded(self.failures.get(process).cloned()),
            };
            self.statuses.send_modify(|all| {
                all.insert(process.clone(), status.clone());
            });
            let _ = self.changes.send(Change::Status(process.clone(), status));
        }
        self.phases = phases;
    }
}

/// The readers' end of the status.
#[derive(Clone)]
pub struct StatusReader {
    statuses: watch::Receiver<Statuses>,
    changes: broadcast::WeakSender<Change>,
    /// Cancelled when the shutdown begins.
    pub shutdown: CancellationToken,
}

impl StatusReader {
    pub fn status(&self, process: &ProcessKey) -> Status {
        self.statuses.borrow().get(process).cloned().unwrap_or(Status::Unloaded(None))
    }

    /// Whether anybody has subscribed to the changes.
    pub fn has_subscribers(&self) -> bool {
        self.changes.upgrade().is_some_and(|changes| changes.receiver_count() > 0)
    }

    /// Subscribes to the changes. `None` once the gateway has ended.
    pub fn changes(&self) -> Option<broadcast::Receiver<Change>> {
        self.changes.upgrade().map(|changes| changes.subscribe())
    }
}
