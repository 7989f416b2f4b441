//! Starting and stopping engines, and what they report.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{error, info, warn};

use super::load_monitor::LoadMonitor;
use super::{Gateway, Message, errors};
use crate::backend::launcher::Child;
use crate::backend::llama::warm::WarmSetup;
use crate::backend::llama::warm::slot_manager::SlotManager;
use crate::backend::supervisor::{Exit, Ready, Report};
use crate::base::error::Error;
use crate::base::ids::{InstanceId, ProcessKey};
use crate::config::policy::Policy;
use crate::llama::log_parser::OomKind;
use crate::schedule::messages::{Event, Reason};

pub struct Running {
    pub model: ProcessKey,
    pub child: Child,
    /// Its process id, which is also that of its group. `None` until the program has started.
    pub pid: Option<u32>,
    only_downloads: bool,
    started: Instant,
    pub is_ready: bool,
    pub monitor: LoadMonitor,
    pub slot_manager: Option<Arc<SlotManager>>,
}

impl Gateway {
    pub(super) fn start(&mut self, instance: InstanceId, model: &ProcessKey) {
        if let Err(error) = self.spawn(instance, model) {
            let exit = Exit { code: 1, error: Some(error), oom: None };
            self.note_exit(instance, model, &exit);
            let _ = self.outbox.send(Message::Child(instance, Report::Exited(exit)));
        }
    }

    fn spawn(&mut self, instance: InstanceId, model: &ProcessKey) -> Result<(), Error> {
        let plan =
            self.plans.remove(model).ok_or_else(|| self.catalog.borrow().not_found(model))?;
        let outbox = self.outbox.clone();
        let report = move |report| drop(outbox.send(Message::Child(instance, report)));
        let child = self.launcher.launch(instance, plan.launch, report)?;
        let records = self.preflight.planner().records.clone();
        let monitor = LoadMonitor::new(plan.expectation, records, &self.readings);
        let slot_manager = self.keeper_for(model, &child, plan.warm_setup);
        let running = Running {
            model: model.clone(),
            child,
            pid: None,
            only_downloads: plan.profile.only_downloads,
            started: Instant::now(),
            is_ready: false,
            slot_manager,
            monitor,
        };
        self.sole_request = None;
        self.running.insert(instance, running);
        self.timeline.started(instance, model);
        self.board.forget_failure(model);
        Ok(())
    }

    fn keeper_for(
        &self,
        model: &ProcessKey,
        child: &Child,
        warm_setup: Result<Option<WarmSetup>, String>,
    ) -> Option<Arc<SlotManager>> {
        let setup = warm_setup.unwrap_or_else(|reason| {
            let mut earlier = None;
            self.handle
                .tallies
                .open(model, 0)
                .send_modify(|tally| earlier = tally.off.replace(reason.clone()));
            if earlier.is_none() {
                warn!("model '{model}' keeps no conversations warm: {reason}");
            }
            None
        })?;
        let (archive, tally) =
            (self.preflight.archive.clone(), self.handle.tallies.open(model, setup.key));
        Some(SlotManager::start(model.clone(), child.upstream.clone(), setup, archive, tally))
    }

    fn note_exit(&mut self, instance: InstanceId, model: &ProcessKey, exit: &Exit) {
        self.board.exited(instance);
        self.timeline.ended(instance, exit.error.as_ref().map(Error::summary).as_deref());
        if let Some(error) = &exit.error {
            error!("{error}");
            self.board.failed(model, exit.code, error);
        }
    }

    pub(super) fn hear(&mut self, instance: InstanceId, report: Report) {
        match report {
            Report::Started(pid) => self.started(instance, pid),
            Report::Progress(progress) => {
                if let Some(running) = self.running.get(&instance).filter(|it| !it.only_downloads) {
                    self.board.announce_progress(&running.model, progress);
                }
            }
            Report::Ready(ready) => self.ready(instance, *ready),
            Report::Sleeping(is_sleeping) => self.board.set_sleeping(instance, is_sleeping),
            Report::Exited(exit) => self.exited(instance, exit),
        }
    }

    fn started(&mut self, instance: InstanceId, pid: u32) {
        let Some(running) = self.running.get_mut(&instance) else {
            return;
        };
        running.pid = Some(pid);
        let Running { model, monitor: LoadMonitor { expected, .. }, .. } = &*running;
        let verb = if running.only_downloads { "downloading" } else { "loading" };
        info!("{verb} {model} (pid {pid}){}", errors::expectation(expected, &self.readings));
        if !expected.warnings.is_empty() && self.warned.insert(expected.key) {
            for warning in &expected.warnings {
                warn!("model '{model}': {warning}");
            }
        }
    }

    /// Each engine's instance, by the id of its process group.
    pub(super) fn instances_by_group(&self) -> HashMap<u32, InstanceId> {
        self.running.iter().filter_map(|(id, running)| Some((running.pid?, *id))).collect()
    }

    fn ready(&mut self, instance: InstanceId, ready: Ready) {
        if let Some(running) = self.running.get_mut(&instance) {
            info!("{} is ready after {:.1?}", running.model, running.started.elapsed());
            running.is_ready = true;
            self.timeline.ready(instance);
            if let Some((slot_manager, tokens)) =
                running.slot_manager.as_ref().zip(ready.context_length)
            {
                slot_manager.note_context(tokens);
            }
            running.monitor.ready(&ready);
            self.board.loaded(instance, running.child.upstream.clone(), ready.info);
            self.publish_condition(instance);
        }
        self.apply(Event::Ready(instance));
    }

    fn exited(&mut self, instance: InstanceId, exit: Exit) {
        if let Some(running) = self.running.remove(&instance) {
            self.note_exit(instance, &running.model, &exit);
            if exit.oom == Some(OomKind::Vram) {
                running.monitor.ran_out_of_memory();
            }
        }
        self.apply(Event::Exited {
            instance,
            error: exit.error,
            is_out_of_memory: exit.oom.is_some(),
        });
    }

    /// Its conversations are saved first.
    pub(super) fn stop(&mut self, instance: InstanceId, reason: &Reason) {
        let Some(running) = self.running.get_mut(&instance) else {
            return;
        };
        let why = errors::reason(reason);
        info!("stopping {} {why}", running.model);
        self.timeline.stopping(
            instance,
            format!("stopped {why}"),
            matches!(reason, Reason::RoomFor(_)),
        );
        match reason {
            Reason::Downloaded => self.preflight.note_download(&running.model),
            // An engine that gets SIGTERM during a stream stays until its client leaves.
            Reason::OutOfTime => return running.child.stop(Duration::ZERO),
            _ => {}
        }
        let slot_manager = running
            .slot_manager
            .as_ref()
            .filter(|_| running.is_ready && *reason != Reason::Unreachable);
        match slot_manager.and_then(|slot_manager| slot_manager.save_before_stop()) {
            Some(saving) => self.in_background(async move {
                saving.await;
                Message::Saved(instance)
            }),
            None => self.signal(instance),
        }
    }

    pub(super) fn signal(&mut self, instance: InstanceId) {
        if let Some(running) = self.running.get_mut(&instance) {
            let own = self
                .catalog
                .borrow()
                .process(&running.model)
                .map(|it| it.section.policy.stop_timeout);
            running.child.stop(own.unwrap_or(Policy::default().stop_timeout));
        }
    }
}
