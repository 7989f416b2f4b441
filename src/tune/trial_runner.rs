//! Running one trial: a section's engine is started with changed options, timed and stopped.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::measurement::{Measurement, TrialFailure, describe_spill};
use super::release::{Release, wait_for_release};
use super::workload::{Session, Timed, Workload};
use crate::backend::Backend;
use crate::backend::launcher::{Child, Launcher};
use crate::backend::llama::invocation::Invocation;
use crate::backend::llama::server::LlamaServer;
use crate::backend::report::{Exit, Ready, Report};
use crate::backend::upstream::{CallError, Upstream};
use crate::base::devices::{Available, CardReading};
use crate::base::diagnostic::shorten;
use crate::base::error::Error;
use crate::base::ids::{InstanceId, ModelName};
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::HeaderCache;
use crate::catalog::loader::Loader;
use crate::estimate::load_history::{MeasuredLoad, MeasuredUsage, Tuned, buffers_on};
use crate::gateway::memory::Readings;
use crate::gateway::shared_memory::SpillIntoRam;
use crate::gateway::spill::{self, Observed, Purpose};
use crate::hardware;
use crate::hardware::cards::GpuProbe;
use crate::llama::buffer_sizes::Buffers;
use crate::llama::flags::Flag;
use crate::planner::expectation::Expectation;
use crate::planner::plan::launch_of;
use crate::planner::sizing::{MemoryPlanner, SizedModel};
use crate::planner::speed::learn_from_trial;

/// Keys with their values, as in a preset.
pub type Changes = Vec<(String, String)>;

/// How often the GPUs' load is read while a trial is timed.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// How long after a failed request the engine's exit, which says why, is waited for.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs trials one after another, with the cards to itself.
pub struct TrialRunner {
    loader: Loader,
    /// The preset as it was at the start.
    catalog: Catalog,
    pub planner: MemoryPlanner,
    pub workload: Workload,
    probe: GpuProbe,
    /// What the cards have free with no engine running.
    pub free: Available,
    headers: HeaderCache,
    launcher: Launcher,
    launches: u64,
    running: Option<(Child, mpsc::UnboundedReceiver<Report>)>,
}

/// A section with a trial's changes, checked and sized.
pub struct PreparedTrial {
    pub entry: Arc<Entry>,
    pub invocation: Invocation,
    pub sizing: SizedModel,
    /// The kinds of companion file that its repository has in the cache.
    pub sidecars: Vec<&'static str>,
}

/// A trial's engine, once it has finished its load.
struct LoadedEngine {
    instance: InstanceId,
    pid: u32,
    upstream: Upstream,
    ready: Box<Ready>,
    load_time: Duration,
}

impl LoadedEngine {
    /// The readings of `cards`, with this engine as the only instance.
    fn readings(&self, expected: &Expectation, cards: Vec<CardReading>) -> Readings {
        let mut understated = HashSet::new();
        if expected.may_overflow {
            understated.insert(self.instance);
        }
        let instances_by_group = HashMap::from([(self.pid, self.instance)]);
        Readings { cards, instances_by_group, understated, ..Readings::default() }
    }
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
            loader,
            catalog: catalog.clone(),
            planner,
            workload,
            probe,
            free: Available::new(),
            headers: HeaderCache::default(),
            launcher: Launcher::new()?,
            launches: 0,
            running: None,
        })
    }

    /// Reads what the cards have free. Call it once they are reserved.
    pub async fn read_free_memory(&mut self) {
        self.free = read_free(&self.probe).await;
    }

    pub fn loader(&self) -> &Loader {
        &self.loader
    }

    /// Lays `changes` over a section, and sizes it. Fails for what the section's own load would
    /// fail for, except for its size.
    pub async fn prepare(
        &mut self,
        model: &str,
        changes: &Changes,
    ) -> Result<PreparedTrial, Error> {
        self.prepare_keeping(model, changes, |_| true).await
    }

    /// As [`Self::prepare`], with only the options that it `keeps`.
    pub async fn prepare_keeping(
        &mut self,
        model: &str,
        changes: &Changes,
        keeps: impl Fn(&Flag) -> bool,
    ) -> Result<PreparedTrial, Error> {
        let entry = self.loader.entry_with(&self.catalog, model, changes).await?;
        entry.require_llama("measured")?;
        let mut invocation = entry.invocation();
        invocation.options.retain(keeps);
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
        Ok(PreparedTrial {
            entry,
            invocation,
            sizing,
            sidecars: files.sidecars.unwrap_or_default(),
        })
    }

    /// Writes a sound trial into the load history. If it `is_tuned`, `n-cpu-moe = auto` takes its
    /// value from now on.
    pub fn remember(&self, trial: &PreparedTrial, load: &MeasuredLoad, is_tuned: bool) {
        let cpu_moe = trial.sizing.settings.main.cpu_moe;
        let mut free = self.free.clone();
        free.retain(|pool, _| load.devices.contains_key(pool));
        self.planner.records.update(trial.sizing.key, |history| {
            history.loaded(cpu_moe, load.clone(), &free);
            if is_tuned {
                history.tuned = Some(Tuned { cpu_moe, free });
            }
        });
    }

    /// Refines this machine's forecasts by a trial that has not spilled.
    pub fn learn_speeds(&self, trial: &PreparedTrial, timed: &Timed) {
        learn_from_trial(&self.planner, &trial.sizing, timed.timing());
    }

    /// Loads, times and stops one trial, and learns its speeds. Those on a full card are left to the
    /// caller, since only other trials can show whether it has spilled.
    pub async fn measure(&mut self, trial: &PreparedTrial) -> Result<Measurement, TrialFailure> {
        let outcome = self.load_and_time(trial).await;
        let exit_timeout = if outcome.is_err() { EXIT_TIMEOUT } else { Duration::ZERO };
        let exit = timeout(exit_timeout, self.exit()).await.ok().flatten();
        self.stop().await;
        if let Some(failure) = exit.and_then(TrialFailure::of_exit) {
            return Err(failure);
        }
        let measured = outcome?;
        if measured.spill.is_none() && !measured.fills_card() {
            self.learn_speeds(trial, &measured.timed);
        }
        Ok(measured)
    }

    /// Kills the engine, if one runs. Returns when its memory is back, or is not coming back.
    pub async fn stop(&mut self) {
        let Some((child, _)) = &mut self.running else {
            return;
        };
        child.stop(Duration::ZERO);
        self.exit().await;
        self.running = None;
        let Release { free, missing } =
            wait_for_release(&self.free, || read_free(&self.probe)).await;
        if let Some(missing) = missing {
            warn!(
                "the card has {missing} less free than before this load, so later loads have less room; see what holds it, and measure again"
            );
        }
        self.free = free;
    }

    /// Waits for the engine to end. `None` if none runs, or if its exit has been seen already.
    async fn exit(&mut self) -> Option<Exit> {
        let (_, reports) = self.running.as_mut()?;
        loop {
            if let Report::Exited(exit) = reports.recv().await? {
                return Some(exit);
            }
        }
    }

    /// Starts a trial's engine, and waits until it is ready.
    async fn load(&mut self, trial: &PreparedTrial) -> Result<LoadedEngine, TrialFailure> {
        let mut invocation = trial.invocation.clone();
        invocation.ask_for_buffer_sizes();
        invocation.keep_off_the_hub();
        let launch = launch_of(&trial.entry, Backend::Llama(LlamaServer::new(invocation)));
        let start = Instant::now();
        self.launcher.sockets.repair().await;
        self.launches += 1;
        let instance = InstanceId(self.launches);
        let (sender, reports) = mpsc::unbounded_channel();
        let child = self.launcher.launch(instance, launch, move |report| {
            let _ = sender.send(report);
        })?;
        let upstream = child.upstream.clone();
        let (_, reports) = self.running.insert((child, reports));

        let stopped = || cannot_time(&trial.entry.section.id, "it has stopped").into();
        let mut pid = 0;
        loop {
            match reports.recv().await.ok_or_else(stopped)? {
                Report::Started(id) => pid = id,
                Report::Progress(_) | Report::Sleeping(_) => {}
                Report::Ready(ready) => {
                    let load_time = start.elapsed();
                    return Ok(LoadedEngine { instance, pid, upstream, ready, load_time });
                }
                Report::Exited(exit) => {
                    return Err(TrialFailure::of_exit(exit).unwrap_or_else(stopped));
                }
            }
        }
    }

    async fn load_and_time(&mut self, trial: &PreparedTrial) -> Result<Measurement, TrialFailure> {
        let engine = self.load(trial).await?;
        let section = &trial.entry.section;
        let expected = Expectation::of(&trial.sizing, &self.planner.machine, Vec::new());
        let context = engine.ready.context_length.or(expected.context_length).unwrap_or(u64::MAX);
        let draft_options = ["spec-type", "model-draft", "hf-repo-draft"];
        let drafts = section.options.iter().any(|setting| setting.flag.is_any(&draft_options));
        let batch = trial.sizing.settings.ubatch;
        let session =
            Session::warm_up(&engine.upstream, &mut self.workload, context, batch, drafts);
        let session = session.await.map_err(|error| cannot_time(&section.id, error))?;

        let cpu_before = hardware::activity(engine.pid).await.cpu_time;
        let start = Instant::now();
        let mut gpu_loads = Vec::new();
        let timed = self.time(&session, &expected, &mut gpu_loads).await;
        let timed = timed.map_err(|error| cannot_time(&section.id, error))?;
        let cpu_after = hardware::activity(engine.pid).await.cpu_time;
        let cpu_time =
            cpu_after.zip(cpu_before).map(|(after, before)| after.saturating_sub(before));
        let cpu_percent = cpu_time.map(|used| 100.0 * used.div_duration_f64(start.elapsed()));

        let cards = self.probe.read().await;
        gpu_loads.extend(used_cards(&cards, &expected).filter_map(|reading| reading.busy_percent));
        let vram_left = used_cards(&cards, &expected).map(|reading| reading.free).min();
        let readings = engine.readings(&expected, cards);
        let held = self.held_by(engine.instance, &readings);
        let Ready { context_length, buffers, .. } = &*engine.ready;
        let observed = Observed { context_length: *context_length, buffers, held: &held };
        let load = load_record(&expected, &observed);
        // On Windows no trial runs out of memory, so this is what ends a search there.
        let into_ram = expected.gpus.iter().find_map(|(device, _)| {
            Some(SpillIntoRam::find(engine.instance, device, buffers, &readings)?.to_string())
        });
        let takes = |usage: &MeasuredUsage| usage.process.or(usage.buffers.map(Buffers::total));
        Ok(Measurement {
            timed,
            load_time: engine.load_time,
            vram: load.devices.values().filter_map(takes).reduce(|sum, size| sum + size),
            vram_left,
            gpu_percent: mean(&gpu_loads),
            cpu_percent,
            spill: into_ram.or(describe_spill(&spill::detect(
                &expected,
                &observed,
                Purpose::Trial,
            ))),
            load,
        })
    }

    /// Times the workload, and meanwhile adds how busy its GPUs are, in percent, to `gpu_loads`.
    async fn time(
        &self,
        session: &Session<'_>,
        expected: &Expectation,
        gpu_loads: &mut Vec<u32>,
    ) -> Result<Timed, CallError> {
        let sample_gpus = async {
            loop {
                let cards = self.probe.read().await;
                gpu_loads.extend(used_cards(&cards, expected).filter_map(|card| card.busy_percent));
                sleep(SAMPLE_INTERVAL).await;
            }
        };
        tokio::select! {
            timed = session.measure() => timed,
            never = sample_gpus => never,
        }
    }

    /// What the engine holds of each card: the driver's figure, or else what has gone since it
    /// was started.
    fn held_by(&self, instance: InstanceId, readings: &Readings) -> Available {
        let held = readings.cards.iter().filter_map(|CardReading { card, free, .. }| {
            let gone = self.free.get(&card.id).map(|before| *before - *free);
            Some((card.id.clone(), readings.held_by(instance, &card.id).or(gone)?))
        });
        held.collect()
    }
}

async fn read_free(probe: &GpuProbe) -> Available {
    probe.read().await.into_iter().map(|reading| (reading.card.id, reading.free)).collect()
}

/// The readings of the cards that the load is planned on.
fn used_cards<'a>(
    cards: &'a [CardReading],
    expected: &Expectation,
) -> impl Iterator<Item = &'a CardReading> {
    cards.iter().filter(|reading| expected.gpus.iter().any(|(gpu, _)| gpu.pool == reading.card.id))
}

/// What has been observed, in the form of the load history.
fn load_record(expected: &Expectation, observed: &Observed) -> MeasuredLoad {
    let mut load =
        MeasuredLoad { context_length: observed.context_length, ..MeasuredLoad::default() };
    for (device, _) in &expected.gpus {
        let usage = MeasuredUsage {
            buffers: buffers_on(device, observed.buffers),
            process: observed.held.get(&device.pool).copied(),
        };
        load.devices.insert(device.pool.clone(), usage);
    }
    load
}

fn mean(values: &[u32]) -> Option<f64> {
    let sum: f64 = values.iter().copied().map(f64::from).sum();
    (!values.is_empty()).then(|| sum / values.len() as f64)
}

fn cannot_time(model: &ModelName, reason: impl Display) -> Error {
    let reason = reason.to_string().replace(char::is_control, " ");
    Error::permanent(
        format!("model '{model}' cannot be timed: {}", shorten(&reason)),
        "see whether it answers through the gateway",
    )
}
