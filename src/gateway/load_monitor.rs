//! One load, compared with its plan: what can be learnt from it, and whether it runs badly.

use std::collections::BTreeMap;

use super::memory::Readings;
use crate::backend::supervisor::Ready;
use crate::base::devices::{Available, Device, MemorySource, NEARLY_FULL};
use crate::base::ids::{InstanceId, PoolId};
use crate::base::units::Size;
use crate::base::usage::TokenUsage;
use crate::estimate::load_history::{Load, MeasuredUsage, OomRecord, buffers_on};
use crate::estimate::slowdown::{Slowdown, SpeedMonitor};
use crate::llama::buffer_sizes::{Buffers, DeviceBuffers};
use crate::planner::expectation::Expectation;
use crate::state::load_records::LoadRecords;
use crate::state::store::unix_seconds;

/// Less than this says nothing of where the weights are.
const NOTICEABLE: Size = Size::mib(16);

pub struct LoadMonitor {
    pub expected: Expectation,
    records: LoadRecords,
    free_at_start: Available,
    buffers: DeviceBuffers,
    context_length: Option<u64>,
    /// The most that it has held of each card; `None` until the first reading after its load.
    held: Option<BTreeMap<PoolId, Size>>,
    misplaced: Option<String>,
    pace: SpeedMonitor,
    slow: Option<String>,
}

impl LoadMonitor {
    pub fn new(mut expected: Expectation, records: LoadRecords, readings: &Readings) -> Self {
        let free =
            |(device, _): &(Device, _)| Some((device.pool.clone(), readings.free(&device.pool)?));
        Self {
            free_at_start: expected.gpus.iter().filter_map(free).collect(),
            pace: SpeedMonitor::new(std::mem::take(&mut expected.speeds)),
            expected,
            records,
            buffers: DeviceBuffers::new(),
            context_length: None,
            held: None,
            misplaced: None,
            slow: None,
        }
    }

    pub fn ran_out_of_memory(&self) {
        let (cpu_moe, free) = (self.expected.cpu_moe, self.free_at_start.clone());
        if let Some(key) = self.expected.key.filter(|_| !free.is_empty()) {
            let shortage = OomRecord { cpu_moe, free, unix_time: unix_seconds() as u64 };
            self.records.update(key, |it| it.shortage = Some(shortage));
        }
    }

    pub fn ready(&mut self, ready: &Ready) {
        (self.buffers, self.context_length) = (ready.buffers.clone(), ready.context_length);
        self.misplaced = self.misplaced_by_its_own_word();
        self.record();
    }

    /// `held` is the scheduler's account of this instance.
    pub fn sampled(
        &mut self,
        instance: InstanceId,
        held: &BTreeMap<PoolId, Size>,
        readings: &Readings,
    ) {
        let has_grown = |before: &BTreeMap<PoolId, Size>| {
            held.iter().any(|(pool, now)| before.get(pool).is_none_or(|it| *now > *it + NOTICEABLE))
        };
        if self.held.is_none() && self.misplaced.is_none() {
            self.misplaced = self.misplaced_by_the_driver(instance, readings);
        }
        if self.held.as_ref().is_none_or(has_grown) {
            self.held = Some(held.clone());
            self.record();
        }
    }

    /// Only for a reply that had the machine to itself.
    pub fn answered(&mut self, timings: &TokenUsage, readings: &Readings) {
        self.pace.record(timings);
        self.slow = match (self.pace.slowdown(), self.slow.take()) {
            (Some(slowdown), None) => Some(self.explain(slowdown, readings)),
            (slowdown, said) => slowdown.and(said),
        };
        self.record();
    }

    /// What is wrong, its likely cause, and the next step.
    pub fn degraded(&self) -> Option<String> {
        let all = [self.misplaced.clone(), self.shrunk(), self.slow.clone()];
        all.into_iter().flatten().reduce(|first, next| format!("{first}. Also, {next}"))
    }

    /// What it takes of a GPU, as far as is known by now.
    pub fn takes(&self, device: &Device) -> Option<Size> {
        let measured = self.held.as_ref().and_then(|held| held.get(&device.pool));
        let reported = buffers_on(device, &self.buffers).map(Buffers::total);
        measured.copied().filter(|_| device.memory_source == MemorySource::Driver).or(reported)
    }

    pub fn is_measured(&self) -> bool {
        self.held.is_some()
    }

    fn planned_weights(&self) -> Size {
        self.expected.gpus.iter().map(|(_, usage)| usage.weights.estimate).sum()
    }

    fn reported_weights(&self) -> Option<Size> {
        let gpus = self.expected.gpus.iter();
        gpus.map(|(device, _)| buffers_on(device, &self.buffers).map(|buffers| buffers.weights))
            .sum()
    }

    fn misplaced_by_its_own_word(&self) -> Option<String> {
        if self.expected.lacks_gpu {
            return Some("it holds no VRAM and runs on the CPU, because the engine lists no GPU; use a CUDA, ROCm or Vulkan build, and check the driver".to_owned());
        }
        // Split by tensor, the engine reports one buffer for all devices.
        let is_legible = !self.buffers.keys().any(|name| name.starts_with("Meta"));
        let (planned, reported) = (self.planned_weights(), self.reported_weights()?);
        if is_legible && reported > Size::ZERO && reported < planned.times(0.5) {
            let cause = match self.expected.fit_places_weights {
                true => {
                    "--fit found too little VRAM free; free the card, or set n-gpu-layers and n-cpu-moe yourself"
                }
                false => "its backend cannot hold some of them; see the engine's log",
            };
            return Some(format!(
                "only {reported} of its {planned} of weights are on the GPU, most likely because {cause}"
            ));
        }
        let is_absent = is_legible && reported == Size::ZERO && planned > Size::ZERO;
        is_absent.then(|| match self.expected.fit_places_weights {
            true => "it holds no VRAM and runs on the CPU, most likely because --fit found too little free; free the card, then unload it",
            false => "it holds no VRAM and runs on the CPU, most likely because the engine could not start the GPU, as after a suspend or a driver update; check the driver, then unload it",
        }.to_owned())
    }

    fn misplaced_by_the_driver(&self, instance: InstanceId, readings: &Readings) -> Option<String> {
        self.expected.gpus.iter().find_map(|(device, usage)| {
            let reported = buffers_on(device, &self.buffers).map(|buffers| buffers.weights);
            let weights = reported.or((!self.expected.fit_places_weights).then_some(usage.weights.estimate));
            // Where `--fit` has decided and the engine is silent, only nothing at all is a sign.
            let weights = weights.unwrap_or(usage.weights.estimate.min(NEARLY_FULL));
            let held = readings.held_at_most(instance, &device.pool)?;
            (weights > NOTICEABLE && held < weights.times(0.5)).then(|| {
                let holds = if held < NOTICEABLE { "no VRAM".to_owned() } else { format!("at most {held}") };
                format!(
                    "it holds {holds} on {} for {weights} of weights, so it has most likely fallen back to the CPU or spilled into RAM; check the driver and what else uses the card, then unload it",
                    device.description
                )
            })
        })
    }

    fn shrunk(&self) -> Option<String> {
        let (planned, real) = self.expected.context_length.zip(self.context_length)?;
        (real < planned).then(|| match self.expected.fit_chooses_context {
            true => format!("--fit shrank its context from {planned} to {real} tokens for lack of memory; set ctx-size (`warmbunk plan` shows what fits)"),
            false => format!("its context is {real} tokens where the section asks for {planned}, most likely by --fit or a limit of this engine; `warmbunk plan` shows what fits"),
        })
    }

    fn explain(&self, Slowdown { phase, speed, usual }: Slowdown, readings: &Readings) -> String {
        let on_cards = self.expected.gpus.iter().find_map(|(device, _)| {
            let (before, now) =
                (self.free_at_start.get(&device.pool)?, readings.free(&device.pool)?);
            let others = readings.other_programs(&device.pool);
            if now < NEARLY_FULL {
                Some(format!(
                    "{} is full and spills into RAM; free some of it, or raise n-cpu-moe",
                    device.description
                ))
            } else {
                let is_shared =
                    *before - self.takes(device)? > now + NEARLY_FULL && !others.is_empty();
                is_shared.then(|| {
                    format!("it shares the card with {}; close what uses it", others.join(", "))
                })
            }
        });
        let in_ram = readings.ram.filter(|ram| ram.available < self.expected.mapped);
        let Expectation { cpu_moe, usual_cpu_moe, .. } = self.expected;
        let squeezed = (cpu_moe > usual_cpu_moe).then(|| format!("less VRAM was free at its load, and n-cpu-moe = auto came to {cpu_moe} instead of {usual_cpu_moe}; free the card, then unload it"));
        let cause = squeezed.or(on_cards)
            .or(in_ram.map(|_| "its weights no longer fit in RAM and come from disk; free some RAM".to_owned()))
            .unwrap_or_else(|| "other programs use the CPU or GPU, or one of them is throttled; check their load, temperature and power limit".to_owned());
        format!(
            "its {phase} speed has fallen to {speed:.1} tokens/s from a usual {usual:.1}, most likely because {cause}"
        )
    }

    /// A load that fell back, or that `--fit` squeezed, shows what was free and not what it needs.
    fn is_typical(&self) -> bool {
        let is_whole = match self.reported_weights() {
            Some(reported) => reported >= self.planned_weights().times(0.95),
            None => self.expected.gpus.iter().all(|(device, usage)| {
                self.free_at_start
                    .get(&device.pool)
                    .is_some_and(|free| usage.total().estimate <= *free)
            }),
        };
        self.misplaced.is_none()
            && self.shrunk().is_none()
            && (is_whole || !self.expected.fit_places_weights)
    }

    fn record(&self) {
        let seen = self.expected.gpus.iter().filter_map(|(device, usage)| {
            let buffers = buffers_on(device, &self.buffers).filter(|it| *it != Buffers::default());
            let certain = buffers.map_or(usage.buffers().certain, Buffers::weights_and_context);
            // Less than its buffers means that the driver has put the rest into RAM.
            let process = self.held.as_ref().and_then(|held| held.get(&device.pool).copied());
            let process = process
                .filter(|held| device.memory_source == MemorySource::Driver && *held > certain);
            (self.is_typical() && (buffers.is_some() || process.is_some()))
                .then(|| (device.pool.clone(), MeasuredUsage { buffers, process }))
        });
        let is_usual =
            self.misplaced.is_none() && self.expected.cpu_moe <= self.expected.usual_cpu_moe;
        let speeds = is_usual.then(|| self.pace.speeds.clone());
        let load = Load {
            devices: seen.collect(),
            context_length: self.context_length,
            speeds: speeds.unwrap_or_default(),
        };
        if let Expectation { key: Some(key), cpu_moe, .. } = self.expected {
            self.records.update(key, |it| it.loaded(cpu_moe, load, &self.free_at_start));
        }
    }
}
