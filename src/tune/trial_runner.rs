//! One section's engine, started with changed options, timed and stopped.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::measurement::{Failure, Measurement, sign_of_spill};
use super::workload::{Session, Workload};
use crate::backend::launcher::{Child, Launch, Launcher};
use crate::backend::llama::binary::Engine;
use crate::backend::llama::invocation::Invocation;
use crate::backend::supervisor::{Exit, Ready, Report};
use crate::base::devices::{Available, CardReading, NOISE};
use crate::base::diagnostic::shorten;
use crate::base::error::Error;
use crate::base::ids::{InstanceId, PoolId};
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::Headers;
use crate::catalog::loader::Loader;
use crate::estimate::load_history::{Load, MeasuredUsage, buffers_on};
use crate::hardware::cards::GpuProbe;
use crate::llama::buffer_sizes::Buffers;
use crate::planner::expectation::Expectation;
use crate::planner::sizing::{MemoryPlanner, SizedModel};
use crate::platform::process_stats;

/// Keys with their values, as in a preset.
pub type Changes = Vec<(String, String)>;

const RELEASE_PATIENCE: Duration = Duration::from_secs(15);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

pub struct TrialRunner {
    loader: Loader,
    engine: Arc<Engine>,
    /// The preset as it was at the start.
    file: Vec<u8>,
    pub planner: MemoryPlanner,
    pub workload: Workload,
    probe: GpuProbe,
    /// With no engine running.
    pub free: Available,
    headers: Headers,
    launcher: Launcher,
    launches: u64,
    running: Option<(Child, mpsc::UnboundedReceiver<Report>)>,
}

pub struct Prepared {
    pub entry: Arc<Entry>,
    pub invocation: Invocation,
    pub sizing: SizedModel,
}

fn free_of(cards: &[CardReading]) -> Available {
    cards.iter().map(|reading| (reading.card.id.clone(), reading.free)).collect()
}

impl TrialRunner {
    pub fn new(
        loader: Loader,
        catalog: &Catalog,
        planner: MemoryPlanner,
        probe: GpuProbe,
        workload: Workload,
    ) -> Result<Self, Error> {
        Ok(Self {
            file: loader.preset().map_or(Ok(Vec::new()), crate::catalog::source::read_preset)?,
            engine: catalog.engine.clone(),
            loader,
            planner,
            workload,
            probe,
            free: Available::new(),
            headers: Headers::default(),
            launcher: Launcher::new()?,
            launches: 0,
            running: None,
        })
    }

    /// For once the cards are ours.
    pub async fn look_at_cards(&mut self) {
        self.free = free_of(&self.probe.read().await);
    }

    pub fn loader(&self) -> &Loader {
        &self.loader
    }

    /// Fails for what the section's own load would fail for, except for its size.
    pub async fn prepare(&mut self, model: &str, changes: &Changes) -> Result<Prepared, Error> {
        let own = self.loader.command_line.clone();
        self.loader.command_line.set_all(changes);
        let catalog = self.loader.load_from(&self.file, self.engine.clone()).await;
        self.loader.command_line = own;
        let entry = catalog?.find(model)?.clone();
        let mut invocation = entry.invocation();
        let files = self.headers.open(&invocation);
        entry.check(&files)?;
        if files.model.is_none() || files.awaits_download {
            return Err(Error::permanent(
                format!("the weights of '{model}' are not on this machine"),
                "load it once through the gateway, which downloads them",
            ));
        }
        if !invocation.options.is_for_chat() {
            return Err(Error::permanent(
                format!("'{model}' generates no text, so it cannot be timed"),
                "name a chat model",
            ));
        }
        let sizing = self.planner.size(&mut invocation, &files, &self.free).await?;
        Ok(Prepared { entry, invocation, sizing })
    }

    pub async fn measure(&mut self, prepared: &Prepared) -> Result<Measurement, Failure> {
        let outcome = self.load_and_time(prepared).await;
        // An engine that has died says why a moment after it has dropped the request.
        let patience = if outcome.is_err() { Duration::from_secs(1) } else { Duration::ZERO };
        let exit = timeout(patience, self.exit()).await.ok().flatten();
        self.stop().await;
        match exit {
            Some(Exit { error: Some(error), oom, .. }) => {
                Err(Failure { error, is_out_of_memory: oom.is_some() })
            }
            _ => outcome,
        }
    }

    async fn exit(&mut self) -> Option<Exit> {
        let (_, reports) = self.running.as_mut()?;
        loop {
            if let Report::Exited(exit) = reports.recv().await? {
                return Some(exit);
            }
        }
    }

    /// Returns when its memory is back, or is not coming back.
    pub async fn stop(&mut self) {
        let Some((child, _)) = &mut self.running else {
            return;
        };
        child.stop(Duration::ZERO);
        self.exit().await;
        self.running = None;
        let deadline = Instant::now() + RELEASE_PATIENCE;
        self.free = loop {
            let now = free_of(&self.probe.read().await);
            let missing = now.iter().filter_map(|(pool, now)| Some(*self.free.get(pool)? - *now));
            match missing.max().filter(|missing| *missing > NOISE) {
                None => break now,
                Some(missing) if Instant::now() > deadline => {
                    warn!(
                        "the card has {missing} less free than before this load, so later loads have less room; see what holds it, and measure again"
                    );
                    break now;
                }
                Some(_) => sleep(Duration::from_millis(20)).await,
            }
        };
    }

    async fn load_and_time(
        &mut self,
        Prepared { entry, invocation, sizing }: &Prepared,
    ) -> Result<Measurement, Failure> {
        let (model, mut invocation) = (entry.section.id.clone(), invocation.clone());
        invocation.ask_for_buffer_sizes();
        let launch = Launch {
            model: model.own_process(),
            invocation,
            load_timeout: entry.section.policy.load_timeout,
            stall_timeout: entry.section.policy.stall_timeout,
            download: None,
        };
        let ((sender, reports), start) = (mpsc::unbounded_channel(), Instant::now());
        self.launcher.sockets.repair().await;
        self.launches += 1;
        let child = self
            .launcher
            .launch(InstanceId(self.launches), launch, move |it| drop(sender.send(it)))?;
        let engine = child.upstream.clone();
        let silent = |reason: &dyn std::fmt::Display| {
            Error::permanent(
                format!(
                    "model '{model}' cannot be timed: {}",
                    shorten(&reason.to_string().replace(char::is_control, " "))
                ),
                "see whether it answers through the gateway",
            )
        };
        let (_, reports) = self.running.insert((child, reports));
        let mut pid = 0;
        let ready = loop {
            match reports.recv().await {
                Some(Report::Started(id)) => pid = id,
                Some(Report::Progress(_) | Report::Sleeping(_)) => {}
                Some(Report::Ready(ready)) => break ready,
                Some(Report::Exited(Exit { error: Some(problem), oom, .. })) => {
                    return Err(Failure { error: problem, is_out_of_memory: oom.is_some() });
                }
                Some(Report::Exited(_)) | None => return Err(silent(&"it has stopped").into()),
            }
        };
        let load_time = start.elapsed();

        let (expected, settings) =
            (Expectation::of(sizing, &self.planner.machine, Vec::new()), &sizing.settings);
        let context = ready.context_length.or(expected.context_length).unwrap_or(u64::MAX);
        let drafts = entry
            .section
            .options
            .iter()
            .any(|it| it.flag.is_any(&["spec-type", "model-draft", "hf-repo-draft"]));
        let session =
            Session::warm_up(&engine, &mut self.workload, context, settings.ubatch, drafts).await;
        let session = session.map_err(|error| silent(&error))?;
        let (start, cpu_before, mut busy) =
            (Instant::now(), process_stats::cpu_time(pid), Vec::new());
        let is_used =
            |reading: &&CardReading| expected.gpus.iter().any(|(it, _)| it.pool == reading.card.id);
        let watch = async {
            loop {
                busy.extend(
                    self.probe.read().await.iter().filter(is_used).filter_map(|it| it.busy_percent),
                );
                sleep(SAMPLE_INTERVAL).await;
            }
        };
        let timed = tokio::select! {
            timed = session.measure() => timed.map_err(|error| silent(&error))?,
            never = watch => never,
        };
        let cpu_percent = 100.0
            * process_stats::cpu_time(pid)
                .saturating_sub(cpu_before)
                .div_duration_f64(start.elapsed());
        let cards = self.probe.read().await;
        busy.extend(cards.iter().filter(is_used).filter_map(|it| it.busy_percent));
        let load = self.observe(pid, &expected, &ready, &cards);
        let takes = |seen: &MeasuredUsage| seen.process.or(seen.buffers.map(Buffers::total));
        Ok(Measurement {
            timed,
            load_time,
            vram: load.devices.values().filter_map(takes).reduce(|a, b| a + b),
            vram_left: cards.iter().filter(is_used).map(|reading| reading.free).min(),
            gpu_percent: (!busy.is_empty())
                .then(|| busy.iter().copied().map(f64::from).sum::<f64>() / busy.len() as f64),
            cpu_percent,
            spill: sign_of_spill(&expected, &load),
            load,
        })
    }

    fn observe(
        &self,
        pid: u32,
        expected: &Expectation,
        ready: &Ready,
        cards: &[CardReading],
    ) -> Load {
        let held = |pool: &PoolId| {
            let card = cards.iter().find(|reading| reading.card.id == *pool)?;
            let own =
                card.processes.iter().filter(|it| it.group == Some(pid) && !expected.may_overflow);
            own.map(|process| process.held)
                .reduce(|a, b| a + b)
                .or(Some(*self.free.get(pool)? - card.free))
        };
        let seen = expected.gpus.iter().map(|(device, _)| {
            (
                device.pool.clone(),
                MeasuredUsage {
                    buffers: buffers_on(device, &ready.buffers),
                    process: held(&device.pool),
                },
            )
        });
        Load { devices: seen.collect(), context_length: ready.context_length, ..Load::default() }
    }
}
