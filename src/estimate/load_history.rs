//! What earlier loads have shown of a section.
//!
//! This is a stored format: the names of fields and variants, as serde writes them, must not
//! change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::slowdown::Speeds;
use crate::base::devices::{Available, Device, MAX_GROWTH, MemorySource, has_more_free};
use crate::base::ids::PoolId;
use crate::base::units::Size;
use crate::llama::buffer_sizes::{Buffers, DeviceBuffers};

/// How one trial of `tune` went.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TrialOutcome {
    Ok,
    /// It ran out of memory.
    Oom,
    /// It ran, but the driver moved some of its memory to RAM, which makes it slow.
    Spill,
    /// A failure that does not name a lack of memory, though that may be its cause.
    Error,
}

/// The sizes that the engine has printed for one device. `None` if it has printed none at all.
pub fn buffers_on(device: &Device, printed: &DeviceBuffers) -> Option<Buffers> {
    // A worker's buffer type has its number on that worker, which also ends its pool's name.
    let name = match (device.memory_source, device.pool.rsplit_once('#')) {
        (MemorySource::Worker, Some((_, number))) => format!("RPC{number}[{}]", device.description),
        _ => device.name.clone(),
    };
    (!printed.is_empty()).then(|| printed.get(&name).copied().unwrap_or_default())
}

/// What one load took of one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MeasuredUsage {
    /// The sizes that the engine printed.
    pub buffers: Option<Buffers>,
    /// The most that the process has held, by the driver's figure.
    pub process: Option<Size>,
}

/// What was measured of a successful load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MeasuredLoad {
    pub devices: BTreeMap<PoolId, MeasuredUsage>,
    /// What one request was allowed.
    pub context_length: Option<u64>,
    pub speeds: Speeds,
}

/// A load that ran out of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OomRecord {
    pub cpu_moe: u64,
    /// What was free, and was not enough.
    pub free: Available,
    pub unix_time: u64,
}

impl OomRecord {
    /// Whether a later `load` shows that the model was not too large, so that another program must
    /// have taken the memory.
    ///
    /// It does if it put as much on the GPU and had no more `free`. It also does if it put nearly
    /// as much there, and would have left ample room.
    fn is_disproved_by(&self, cpu_moe: u64, load: &MeasuredLoad, free: &Available) -> bool {
        const AMPLE_ROOM: Size = Size::mib(3072);
        let would_leave_ample_room = self.free.iter().all(|(pool, free_then)| {
            let took = load.devices.get(pool).and_then(|usage| usage.process);
            took.is_some_and(|took| took + AMPLE_ROOM < *free_then)
        });
        (cpu_moe <= self.cpu_moe && !has_more_free(free, &self.free))
            || (cpu_moe <= self.cpu_moe.saturating_add(1) && would_leave_ample_room)
    }
}

/// The `n-cpu-moe` that `warmbunk tune` has found best.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuned {
    pub cpu_moe: u64,
    /// What was free, and was enough for it.
    pub free: Available,
}

/// The trials of the latest `warmbunk tune`, kept to be shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    pub option: String,
    pub best: u64,
    pub trials: Vec<SweepTrial>,
}

/// One trial of a [`Sweep`]. Speeds are in tokens a second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SweepTrial {
    pub value: u64,
    pub outcome: TrialOutcome,
    pub prompt_tps: Option<f64>,
    pub generation_tps: Option<f64>,
}

/// All that is known from loads with one engine, set of devices, files and options. Only
/// `n-cpu-moe` may differ among them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadHistory {
    /// The latest load for each `n-cpu-moe`.
    pub loads: BTreeMap<u64, MeasuredLoad>,
    /// The latest load that ran out of memory.
    #[serde(rename = "shortage")]
    pub last_oom: Option<OomRecord>,
    pub tuned: Option<Tuned>,
    pub sweep: Option<Sweep>,
    /// The revision of the section whose options last passed a dry run.
    pub accepted: Option<u64>,
    /// The `n-cpu-moe` at which `llama-fit-params` was run, and its sizes for the main model.
    #[serde(rename = "second_opinion")]
    pub fit_params: Option<(u64, DeviceBuffers)>,
}

impl LoadHistory {
    /// Records a successful load. `free` is what it had.
    pub fn loaded(&mut self, cpu_moe: u64, mut load: MeasuredLoad, free: &Available) {
        if self.last_oom.as_ref().is_some_and(|oom| oom.is_disproved_by(cpu_moe, &load, free)) {
            self.last_oom = None;
        }
        let earlier = self.loads.remove(&cpu_moe).unwrap_or_default();
        for (pool, before) in earlier.devices {
            let usage = load.devices.entry(pool).or_insert(before);
            // An earlier peak stays, unless it is too far above this load to be its later growth.
            let earlier_peak = before
                .process
                .filter(|peak| usage.process.is_none_or(|now| *peak <= now + MAX_GROWTH));
            usage.buffers = usage.buffers.or(before.buffers);
            usage.process = usage.process.max(earlier_peak);
        }
        if load.speeds.is_empty() {
            load.speeds = earlier.speeds;
        }
        self.loads.insert(cpu_moe, load);
    }

    /// The record of running out of memory that applies to this `n-cpu-moe`. What has run out at
    /// one value would at any lower one too.
    pub fn oom_at(&self, cpu_moe: u64) -> Option<&OomRecord> {
        self.last_oom.as_ref().filter(|oom| cpu_moe <= oom.cpu_moe)
    }

    /// The measured load whose `n-cpu-moe` is closest to this one, with that value.
    pub fn nearest_load(&self, cpu_moe: u64) -> Option<(u64, &MeasuredLoad)> {
        let measured = self.loads.iter().filter(|(_, load)| !load.devices.is_empty());
        measured
            .map(|(value, load)| (*value, load))
            .min_by_key(|(value, _)| value.abs_diff(cpu_moe))
    }
}
