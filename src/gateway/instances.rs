//! The running servers and sections' downloads: starting and stopping them, and what is known of each.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use tracing::{info, warn};

use super::downloads::removal::FilesInUse;
use super::downloads::runner::Runner;
use super::downloads::section::RunningDownload;
use super::errors;
use super::load_monitor::LoadMonitor;
use super::memory::Readings;
use super::memory_learner::MemoryLearner;
use super::status::{StatusPublisher, StatusReader};
use super::timeline::Timeline;
use crate::backend::launcher::{Child, Launcher};
use crate::backend::llama::warm::slot_manager::SlotManager;
use crate::backend::llama::warm::stats::WarmStatsByProcess;
use crate::backend::report::{Exit, Ready, Report};
use crate::backend::upstream::Upstream;
use crate::base::devices::{Available, MemorySource};
use crate::base::error::Error;
use crate::base::ids::{InstanceId, ProcessKey, RequestId};
use crate::base::usage::TokenUsage;
use crate::catalog::Catalog;
use crate::config::policy::Policy;
use crate::planner::plan::{Plan, Work};
use crate::planner::preflight::Preflight;
use crate::schedule::messages::StopReason;

/// What a request needs to use an instance.
pub struct Grant {
    pub instance: InstanceId,
    pub upstream: Upstream,
    /// `None` if the instance keeps no conversations warm.
    pub slot_manager: Option<Arc<SlotManager>>,
}

/// One instance, from its launch to its exit.
pub struct RunningInstance {
    pub process: ProcessKey,
    pub is_ready: bool,
    pub monitor: LoadMonitor,
    /// `None` for llama-server, whose monitor learns.
    learner: Option<MemoryLearner>,
    child: Child,
    /// Its process id, which is also that of its group. `None` until the program has started.
    pid: Option<u32>,
    only_downloads: bool,
    /// The GGUF files that it has opened.
    files: Vec<PathBuf>,
    started: Instant,
    /// `None` if it keeps no conversations warm.
    pub slot_manager: Option<Arc<SlotManager>>,
}

/// The owner of all running instances. The scheduler decides when each starts and stops.
pub struct Instances {
    preflight: Arc<Preflight>,
    launcher: Launcher,
    /// The plan from each process's latest preflight, until it is started.
    plans: HashMap<ProcessKey, Box<Plan>>,
    running: BTreeMap<InstanceId, RunningInstance>,
    /// The instances that fetch from the hub, and so have no process.
    downloads: BTreeMap<InstanceId, RunningDownload>,
    runner: Arc<Runner>,
    timeline: Timeline,
    warm_stats: WarmStatsByProcess,
    /// The keys of the plans whose warnings have been logged, so that swaps do not repeat them.
    warned: HashSet<Option<u64>>,
    /// The request that has had the machine to itself since its grant.
    sole_request: Option<RequestId>,
}

impl Instances {
    /// Loads report their progress while `status` has subscribers.
    pub fn new(
        preflight: Arc<Preflight>,
        status: StatusReader,
        runner: Arc<Runner>,
    ) -> Result<Self, Error> {
        let wants_progress = Arc::new(move || status.has_subscribers());
        Ok(Self {
            preflight,
            launcher: Launcher { wants_progress, ..Launcher::new()? },
            plans: HashMap::new(),
            running: BTreeMap::new(),
            downloads: BTreeMap::new(),
            runner,
            timeline: Timeline::default(),
            warm_stats: WarmStatsByProcess::default(),
            warned: HashSet::new(),
            sole_request: None,
        })
    }

    pub fn launcher(&self) -> &Launcher {
        &self.launcher
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    pub fn warm_stats(&self) -> &WarmStatsByProcess {
        &self.warm_stats
    }

    pub fn iter(&self) -> impl Iterator<Item = (InstanceId, &RunningInstance)> {
        self.running.iter().map(|(instance, running)| (*instance, running))
    }

    pub fn process_of(&self, instance: InstanceId) -> Option<&ProcessKey> {
        self.running.get(&instance).map(|running| &running.process)
    }

    /// Each instance that has started, by the id of its process group.
    pub fn by_group(&self) -> HashMap<u32, InstanceId> {
        self.iter().filter_map(|(instance, running)| Some((running.pid?, instance))).collect()
    }

    /// The addresses of the `rpc` workers that serve an instance.
    pub fn busy_workers(&self) -> Vec<String> {
        let gpus = self.running.values().flat_map(|running| &running.monitor.expected.gpus);
        let workers = gpus.filter(|(device, _)| device.memory_source == MemorySource::Worker);
        workers.map(|(device, _)| device.description.clone()).collect()
    }

    /// The ports that running commands listen on.
    pub fn command_ports(&self) -> Vec<u16> {
        let commands =
            self.running.values().filter_map(|running| running.child.backend.as_command());
        commands.map(|server| server.port).collect()
    }

    /// What the download for `process` is doing, if it has one.
    pub fn describe_download(&self, process: &ProcessKey) -> Option<String> {
        let download = self.downloads.values().find(|download| download.process == *process)?;
        Some(download.job.describe())
    }

    /// The files of the running instances, and of the planned ones for which `is_awaited` holds.
    pub fn files_in_use(&self, is_awaited: impl Fn(&ProcessKey) -> bool) -> FilesInUse {
        let running = self.running.values().map(|running| (&running.process, &running.files));
        let planned = self.plans.iter().map(|(process, plan)| (process, &plan.files));
        let mut in_use = Vec::new();
        for (process, files) in running.chain(planned.filter(|(process, _)| is_awaited(process))) {
            in_use.extend(files.iter().map(|file| (process.clone(), file.clone())));
        }
        in_use
    }

    /// Keeps `plan` for the next start of `process`.
    pub fn keep_plan(&mut self, process: ProcessKey, plan: Box<Plan>) {
        self.plans.insert(process, plan);
    }

    /// The plan that the next start of `process` will use.
    pub fn plan_of(&self, process: &ProcessKey) -> Option<&Plan> {
        self.plans.get(process).map(Box::as_ref)
    }

    /// Launches `process` by its plan. All that follows comes through `report`.
    pub fn start(
        &mut self,
        instance: InstanceId,
        process: &ProcessKey,
        catalog: &Catalog,
        readings: &Readings,
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let plan = self.plans.remove(process).ok_or_else(|| catalog.not_found(process))?;
        let child = match plan.work {
            Work::Server(launch) => self.launcher.launch(instance, *launch, report)?,
            Work::Download(download) => {
                let runner = self.runner.clone();
                let running = RunningDownload::start(process, *download, runner, report);
                self.downloads.insert(instance, running);
                self.timeline.started(instance, process);
                return Ok(());
            }
        };
        let records = self.preflight.planner().records.clone();
        let archive = &self.preflight.archive;
        let slot_manager =
            child.backend.start_warm_return(process, &child.upstream, archive, &self.warm_stats);
        let running = RunningInstance {
            process: process.clone(),
            is_ready: false,
            learner: plan
                .command_memory
                .map(|known| MemoryLearner::new(known, records.commands.clone())),
            monitor: LoadMonitor::new(plan.expectation, records, readings),
            child,
            pid: None,
            only_downloads: plan.profile.only_downloads,
            files: plan.files,
            started: Instant::now(),
            slot_manager,
        };
        self.sole_request = None;
        self.running.insert(instance, running);
        self.timeline.started(instance, process);
        Ok(())
    }

    /// Records that an instance's program runs, and logs what it is expected to take.
    pub fn started(&mut self, instance: InstanceId, pid: u32, readings: &Readings) {
        let Some(running) = self.running.get_mut(&instance) else {
            return;
        };
        running.pid = Some(pid);
        let process = &running.process;
        let expected = &running.monitor.expected;
        let verb = if running.only_downloads { "downloading" } else { "loading" };
        let memory = match &running.learner {
            Some(learner) => format!("; it {}", learner.planned.summary()),
            None => errors::expectation(expected, readings),
        };
        info!("{verb} {process} (pid {pid}){memory}");
        if expected.warnings.is_empty() || self.warned.contains(&expected.key) {
            return;
        }
        self.warned.insert(expected.key);
        for warning in &expected.warnings {
            warn!("model '{process}': {warning}");
        }
    }

    /// Announces the progress of a load. That of a download is not announced.
    pub fn progressed(&self, instance: InstanceId, progress: Value, status: &StatusPublisher) {
        if let Some(running) = self.running.get(&instance)
            && !running.only_downloads
        {
            status.announce_progress(&running.process, progress);
        }
    }

    /// Records that an instance has finished its load.
    pub fn ready(&mut self, instance: InstanceId, ready: Ready, status: &mut StatusPublisher) {
        let Some(running) = self.running.get_mut(&instance) else {
            return;
        };
        info!("{} is ready after {:.1?}", running.process, running.started.elapsed());
        running.is_ready = true;
        self.timeline.ready(instance);
        if let Some(slot_manager) = &running.slot_manager
            && let Some(tokens) = ready.context_length
        {
            slot_manager.note_context(tokens);
        }
        running.monitor.ready(&ready);
        status.note_loaded(instance, running.child.upstream.clone(), ready.info);
        self.publish_health(instance, status);
    }

    /// Forgets an instance that has ended.
    pub fn exited(&mut self, instance: InstanceId, exit: &Exit, status: &mut StatusPublisher) {
        self.timeline.ended(instance, exit.error.as_ref().map(Error::summary).as_deref());
        if let Some(download) = self.downloads.remove(&instance) {
            status.note_exit(instance, &download.process, exit);
        }
        let Some(running) = self.running.remove(&instance) else {
            return;
        };
        status.note_exit(instance, &running.process, exit);
        if exit.ran_out_of_vram() {
            running.monitor.ran_out_of_memory();
            if let Some(learner) = &running.learner {
                learner.ran_out_of_memory();
            }
        }
    }

    /// Stops an instance. If it has conversations to save first, this returns that work instead,
    /// and the caller calls [`Self::terminate`] after it.
    pub fn stop(
        &mut self,
        instance: InstanceId,
        reason: &StopReason,
        catalog: &Catalog,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let why = errors::reason(reason);
        if let Some(download) = self.downloads.get(&instance) {
            info!("the download for {} stops {why}", download.process);
            self.timeline.stopping(instance, format!("stopped {why}"), false);
            download.pause();
        }
        let running = self.running.get_mut(&instance)?;
        info!("stopping {} {why}", running.process);
        let is_eviction = matches!(reason, StopReason::RoomFor(_));
        self.timeline.stopping(instance, format!("stopped {why}"), is_eviction);
        if *reason == StopReason::Downloaded {
            self.preflight.note_download(&running.process);
        }
        if *reason == StopReason::OutOfTime {
            // A server that is asked to end during a stream stays until its client leaves.
            running.child.stop(Duration::ZERO);
            return None;
        }
        if running.is_ready
            && *reason != StopReason::Unreachable
            && let Some(slot_manager) = &running.slot_manager
            && let Some(saving) = slot_manager.save_before_stop(is_eviction)
        {
            return Some(saving);
        }
        self.terminate(instance, catalog);
        None
    }

    /// Tells an instance to end, within its section's `gateway.stop-timeout`.
    pub fn terminate(&mut self, instance: InstanceId, catalog: &Catalog) {
        if let Some(running) = self.running.get_mut(&instance) {
            let entry = catalog.process(&running.process);
            let stop_timeout = entry.map(|entry| entry.section.policy.stop_timeout);
            running.child.stop(stop_timeout.unwrap_or(Policy::default().stop_timeout));
        }
    }

    /// Lets a request use an instance. `is_sole_lease` says that no other request has a lease.
    pub fn grant(
        &mut self,
        request: RequestId,
        instance: InstanceId,
        is_sole_lease: bool,
    ) -> Option<Grant> {
        self.sole_request = is_sole_lease.then_some(request);
        let running = self.running.get(&instance)?;
        let upstream = running.child.upstream.clone();
        Some(Grant { instance, upstream, slot_manager: running.slot_manager.clone() })
    }

    /// Records the speed of an answer, if its request had the machine to itself.
    pub fn note_answer(
        &mut self,
        request: RequestId,
        instance: InstanceId,
        usage: &TokenUsage,
        readings: &Readings,
    ) {
        if self.sole_request == Some(request)
            && let Some(running) = self.running.get_mut(&instance)
        {
            running.monitor.answered(usage, readings);
        }
    }

    /// Records what an instance holds of each pool, and logs its first measurement.
    pub fn note_held(&mut self, instance: InstanceId, held: &Available, readings: &Readings) {
        let Some(RunningInstance { process, monitor, learner, .. }) =
            self.running.get_mut(&instance)
        else {
            return;
        };
        if let Some(learner) = learner {
            learner.sampled(held);
        }
        let was_measured = monitor.is_measured();
        monitor.sampled(instance, held, readings);
        if was_measured {
            return;
        }
        for (device, usage) in &monitor.expected.gpus {
            if let Some(takes) = monitor.takes(device) {
                let planned = format!(", for a planned {}", usage.total().estimate);
                let planned = if learner.is_none() { &planned } else { "" };
                info!("{process} takes {takes} of {}{planned}", device.name);
            }
        }
    }

    /// Publishes how an instance compares with its plan, and logs any change in that.
    pub fn publish_health(&self, instance: InstanceId, status: &StatusPublisher) {
        let Some(RunningInstance { process, monitor, .. }) = self.running.get(&instance) else {
            return;
        };
        let health = monitor.health();
        let degraded = health.degraded.clone();
        let degraded_before = status.set_health(instance, health).and_then(|old| old.degraded);
        if degraded == degraded_before {
            return;
        }
        if let Some(reason) = degraded {
            warn!("model '{process}' is degraded: {reason}");
        } else {
            info!("{process} runs at its usual speed again");
        }
    }
}
