//! One load, compared with its plan: what can be learnt from it, and whether it runs badly.

use super::memory::Readings;
use super::shared_memory::SpillIntoRam;
use super::speed_check::{SlowStart, SpeedCheck};
use super::spill::{self, ALL_WEIGHTS, NOTICEABLE, Observed, Purpose, Shortfall, Spill};
use super::status::{DeviceUsage, Health};
use crate::backend::report::Ready;
use crate::base::devices::{Available, Device, MemorySource, NEARLY_FULL};
use crate::base::ids::InstanceId;
use crate::base::units::Size;
use crate::base::usage::TokenUsage;
use crate::estimate::footprint::MemoryUsage;
use crate::estimate::load_history::{MeasuredLoad, MeasuredUsage, OomRecord, buffers_on};
use crate::estimate::slowdown::{Slowdown, SpeedMonitor};
use crate::estimate::speed::record::Timing;
use crate::llama::buffer_sizes::{Buffers, DeviceBuffers};
use crate::planner::expectation::Expectation;
use crate::platform::clock::unix_seconds;
use crate::state::load_records::LoadRecords;

/// Follows one instance's memory and speed, and writes them into its load history.
pub struct LoadMonitor {
    pub expected: Expectation,
    records: LoadRecords,
    free_at_start: Available,
    /// What the server says that it has allocated.
    buffers: DeviceBuffers,
    context_length: Option<u64>,
    /// The most that it has held of each card; `None` until the first reading after its load.
    held: Option<Available>,
    speed: SpeedMonitor,
    /// `None` if its speed cannot be forecast.
    speed_check: Option<SpeedCheck>,
    /// The warning that its weights are not where they were planned.
    placement_warning: Option<String>,
    /// The warning that Windows keeps some of its VRAM in RAM.
    spill_warning: Option<String>,
    /// What it would have needed of each card from which it has spilled.
    need_at_spill: Available,
    /// The warning that its context is shorter than planned.
    context_warning: Option<String>,
    /// The warning that it is slower than usual, or than its forecast.
    speed_warning: Option<String>,
}

impl LoadMonitor {
    pub fn new(mut expected: Expectation, records: LoadRecords, readings: &Readings) -> Self {
        let free =
            |(device, _): &(Device, _)| Some((device.pool.clone(), readings.free(&device.pool)?));
        let check = |work| SpeedCheck::new(work, records.speeds.clone());
        Self {
            speed_check: expected.work.clone().map(check),
            free_at_start: expected.gpus.iter().filter_map(free).collect(),
            speed: SpeedMonitor::new(std::mem::take(&mut expected.speeds)),
            expected,
            records,
            buffers: DeviceBuffers::new(),
            context_length: None,
            held: None,
            placement_warning: None,
            spill_warning: None,
            need_at_spill: Available::new(),
            context_warning: None,
            speed_warning: None,
        }
    }

    /// Records that what was free at the start was not enough.
    pub fn ran_out_of_memory(&self) {
        if let Some(key) = self.expected.key
            && !self.free_at_start.is_empty()
        {
            let oom = OomRecord {
                cpu_moe: self.expected.cpu_moe,
                free: self.free_at_start.clone(),
                unix_time: unix_seconds() as u64,
            };
            self.records.update(key, |history| history.last_oom = Some(oom));
        }
    }

    /// Takes in what the server says of its finished load.
    pub fn ready(&mut self, ready: &Ready) {
        self.buffers = ready.buffers.clone();
        self.context_length = ready.context_length;
        self.placement_warning = self.check_reported_placement();
        self.context_warning = self.check_context();
        self.record();
    }

    /// Takes in a sample of memory. `held` is the scheduler's account of this instance.
    pub fn sampled(&mut self, instance: InstanceId, held: &Available, readings: &Readings) {
        let has_grown = |before: &Available| {
            held.iter()
                .any(|(pool, now)| before.get(pool).is_none_or(|old| *now > *old + NOTICEABLE))
        };
        self.check_shared_memory(instance, readings);
        if self.held.is_none() && self.is_placed_as_planned() {
            self.placement_warning = self.check_measured_placement(instance, readings);
        }
        if self.held.as_ref().is_none_or(has_grown) {
            self.held = Some(held.clone());
            self.record();
        }
    }

    /// Notes a spill that Windows shows. The load history gets what it would have needed, so that
    /// later estimates, and with them `n-cpu-moe = auto`, allow for that.
    fn check_shared_memory(&mut self, instance: InstanceId, readings: &Readings) {
        let mut devices = self.expected.gpus.iter().map(|(device, _)| device);
        let find = |device| SpillIntoRam::find(instance, device, &self.buffers, readings);
        let Some(spill) = devices.find_map(find) else {
            self.spill_warning = None;
            return;
        };
        // The first wording stays, so that the warning is logged once.
        self.spill_warning.get_or_insert_with(|| spill.warning(self.expected.is_auto));
        let need = self.need_at_spill.entry(spill.device.pool.clone()).or_default();
        if spill.need > *need + NOTICEABLE {
            *need = spill.need;
            self.record();
        }
    }

    /// Whether nothing shows that its memory is in the wrong place.
    fn is_placed_as_planned(&self) -> bool {
        self.placement_warning.is_none() && self.spill_warning.is_none()
    }

    /// Takes in the speed of a reply that had the machine to itself.
    pub fn answered(&mut self, usage: &TokenUsage, readings: &Readings) {
        self.speed.record(usage);
        let is_sound = self.is_placed_as_planned() && !self.speed.is_slow();
        if let Some(check) = &mut self.speed_check {
            check.answered(Timing::of_reply(usage), is_sound);
        }
        let warning = match self.speed.slowdown() {
            Some(slowdown) => Some(self.explain_slowdown(slowdown, readings)),
            None => self.explain_slow_start(readings),
        };
        // The first wording stays, so that the warning is logged once.
        if warning.is_none() || self.speed_warning.is_none() {
            self.speed_warning = warning;
        }
        self.record();
    }

    /// How it compares with its plan now.
    pub fn health(&self) -> Health {
        let usage_of = |(device, usage): &(Device, MemoryUsage)| DeviceUsage {
            name: device.name.clone(),
            planned: usage.total().estimate,
            actual: self.takes(device),
        };
        let problems = [
            &self.placement_warning,
            &self.spill_warning,
            &self.context_warning,
            &self.speed_warning,
        ];
        let problems = problems.into_iter().flatten().cloned();
        Health {
            degraded: problems.reduce(|first, next| format!("{first}. Also, {next}")),
            warnings: self.expected.warnings.clone(),
            devices: self.expected.gpus.iter().map(usage_of).collect(),
            work: self.expected.work.clone(),
        }
    }

    /// What it takes of a GPU: by the driver if that tells, and else by its own report.
    pub fn takes(&self, device: &Device) -> Option<Size> {
        let reported = buffers_on(device, &self.buffers).map(Buffers::total);
        self.held_by_driver(device).or(reported)
    }

    /// Whether there has been a sample since its load.
    pub fn is_measured(&self) -> bool {
        self.held.is_some()
    }

    fn held_by_driver(&self, device: &Device) -> Option<Size> {
        if device.memory_source != MemorySource::Driver {
            return None;
        }
        self.held.as_ref()?.get(&device.pool).copied()
    }

    fn detect_spill(&self, held: &Available) -> Spill<'_> {
        let observed =
            Observed { context_length: self.context_length, buffers: &self.buffers, held };
        spill::detect(&self.expected, &observed, Purpose::Serving)
    }

    /// The warning for weights that, by the server's own report, are not on the GPU.
    fn check_reported_placement(&self) -> Option<String> {
        const ON_CPU: &str = "it holds no VRAM and runs on the CPU";
        if self.expected.lacks_gpu {
            return Some(format!(
                "{ON_CPU}, because the engine lists no GPU; use a CUDA, ROCm or Vulkan build, and check the driver"
            ));
        }
        let Shortfall { expected, actual } = self.detect_spill(&Available::new()).weights?;
        if actual == Size::ZERO {
            let cause = if self.expected.fit_places_weights {
                "--fit found too little free; free the card, then unload it"
            } else {
                "the engine could not start the GPU, as after a suspend or a driver update; check the driver, then unload it"
            };
            return Some(format!("{ON_CPU}, most likely because {cause}"));
        }
        let cause = if self.expected.fit_places_weights {
            if self.expected.gpus.iter().any(|(device, _)| device.is_metal()) {
                "--fit found Metal's limit too low; lower ctx-size, or raise iogpu.wired_limit_mb with sysctl"
            } else {
                "--fit found too little VRAM free; free the card, or set n-gpu-layers and n-cpu-moe yourself"
            }
        } else {
            "its backend cannot hold some of them; see the engine's log"
        };
        Some(format!(
            "only {actual} of its {expected} of weights are on the GPU, most likely because {cause}"
        ))
    }

    /// The warning for weights that, by the driver's figures, are not on the GPU.
    fn check_measured_placement(
        &self,
        instance: InstanceId,
        readings: &Readings,
    ) -> Option<String> {
        let pools = self.expected.gpus.iter().map(|(device, _)| &device.pool);
        let held =
            pools.filter_map(|pool| Some((pool.clone(), readings.held_at_most(instance, pool)?)));
        let (device, Shortfall { expected, actual }) = self.detect_spill(&held.collect()).card?;
        let holds =
            if actual < NOTICEABLE { "no VRAM".to_owned() } else { format!("at most {actual}") };
        Some(format!(
            "it holds {holds} on {} for {expected} of weights, so it has most likely fallen back to the CPU or spilled into RAM; check the driver and what else uses the card, then unload it",
            device.description
        ))
    }

    /// The warning for a context that is shorter than planned.
    fn check_context(&self) -> Option<String> {
        let Shortfall { expected, actual } = self.detect_spill(&Available::new()).context?;
        if self.expected.fit_chooses_context {
            return Some(format!(
                "--fit shrank its context from {expected} to {actual} tokens for lack of memory; set ctx-size (`warmbunk plan` shows what fits)"
            ));
        }
        Some(format!(
            "its context is {actual} tokens where the section asks for {expected}, most likely by --fit or a limit of this engine; `warmbunk plan` shows what fits"
        ))
    }

    fn explain_slowdown(&self, slowdown: Slowdown, readings: &Readings) -> String {
        let Slowdown { phase, speed, usual } = slowdown;
        let cause = self.cause_in_memory(readings).unwrap_or_else(|| {
            "other programs use the CPU or GPU, or one of them is throttled; check their load, temperature and power limit".to_owned()
        });
        format!(
            "its {phase} speed has fallen to {speed:.1} tokens/s from a usual {usual:.1}, most likely because {cause}"
        )
    }

    /// The warning for a load whose replies have all been far below their forecast. Weights in the
    /// wrong place have a warning of their own.
    fn explain_slow_start(&self, readings: &Readings) -> Option<String> {
        let check = self.speed_check.as_ref().filter(|_| self.is_placed_as_planned())?;
        let SlowStart { speed, forecast } = check.slow_start()?;
        let cause =
            self.cause_in_memory(readings).unwrap_or_else(|| check.likely_cause().to_owned());
        Some(format!(
            "it generates {speed:.1} tokens/s where {forecast} were forecast, most likely because {cause}. If that is its real speed here, `warmbunk bench` teaches the forecast so"
        ))
    }

    /// The cause of a low speed, with the next step, if the readings of memory show one.
    fn cause_in_memory(&self, readings: &Readings) -> Option<String> {
        let Expectation { cpu_moe, usual_cpu_moe, .. } = self.expected;
        if cpu_moe > usual_cpu_moe {
            return Some(format!(
                "less VRAM was free at its load, and n-cpu-moe = auto came to {cpu_moe} instead of {usual_cpu_moe}; free the card, then unload it"
            ));
        }
        let mut gpus = self.expected.gpus.iter();
        if let Some(cause) = gpus.find_map(|(device, _)| self.cause_on_card(device, readings)) {
            return Some(cause);
        }
        if readings.ram.is_some_and(|ram| ram.available < self.expected.mapped) {
            return Some(
                "its weights no longer fit in RAM and come from disk; free some RAM".to_owned(),
            );
        }
        None
    }

    /// The cause of a slowdown, if `device` is full or another program has begun to use it.
    fn cause_on_card(&self, device: &Device, readings: &Readings) -> Option<String> {
        let free_before = *self.free_at_start.get(&device.pool)?;
        let free_now = readings.free(&device.pool)?;
        if free_now < NEARLY_FULL && device.is_metal() {
            return Some(
                "Metal's limit is reached, so macOS pages; unload another model, lower ctx-size, or raise iogpu.wired_limit_mb with sysctl".to_owned(),
            );
        }
        if free_now < NEARLY_FULL {
            return Some(format!(
                "{} is full and spills into RAM; free some of it, or raise n-cpu-moe",
                device.description
            ));
        }
        let others = readings.other_programs(&device.pool);
        let is_shared =
            free_before - self.takes(device)? > free_now + NEARLY_FULL && !others.is_empty();
        is_shared
            .then(|| format!("it shares the card with {}; close what uses it", others.join(", ")))
    }

    /// Whether its memory shows what the section needs. A load that fell back to the CPU, or that
    /// `--fit` squeezed, shows only what was free.
    fn is_typical(&self) -> bool {
        let has_all_weights = match spill::reported_weights(&self.expected, &self.buffers) {
            Some(reported) => reported >= self.expected.planned_weights().times(ALL_WEIGHTS),
            None => self.expected.gpus.iter().all(|(device, usage)| {
                let free = self.free_at_start.get(&device.pool);
                free.is_some_and(|free| usage.total().estimate <= *free)
            }),
        };
        self.placement_warning.is_none()
            && self.context_warning.is_none()
            && (has_all_weights || !self.expected.fit_places_weights)
    }

    /// What has been measured on one GPU. `None` if nothing has.
    fn measured_usage(&self, device: &Device, usage: &MemoryUsage) -> Option<MeasuredUsage> {
        let buffers =
            buffers_on(device, &self.buffers).filter(|buffers| *buffers != Buffers::default());
        let certain = buffers.map_or(usage.buffers().certain, Buffers::weights_and_context);
        // Less than its buffers means that the driver has put the rest into RAM.
        let held = self.held_by_driver(device).filter(|held| *held > certain);
        let process = held.max(self.need_at_spill.get(&device.pool).copied());
        (buffers.is_some() || process.is_some()).then_some(MeasuredUsage { buffers, process })
    }

    /// Writes what later loads can rely on into the load history.
    fn record(&self) {
        let Expectation { key: Some(key), cpu_moe, usual_cpu_moe, .. } = self.expected else {
            return;
        };
        let mut load =
            MeasuredLoad { context_length: self.context_length, ..MeasuredLoad::default() };
        if self.is_typical() {
            for (device, usage) in &self.expected.gpus {
                if let Some(measured) = self.measured_usage(device, usage) {
                    load.devices.insert(device.pool.clone(), measured);
                }
            }
        }
        let has_slow_start = self.speed_check.as_ref().is_some_and(SpeedCheck::has_been_slow);
        let has_spilled = self.placement_warning.is_some() || !self.need_at_spill.is_empty();
        if !has_spilled && !has_slow_start && cpu_moe <= usual_cpu_moe {
            load.speeds = self.speed.speeds.clone();
        }
        self.records.update(key, |history| history.loaded(cpu_moe, load, &self.free_at_start));
    }
}
