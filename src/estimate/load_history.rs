//! What the engine and the driver have shown of a section. This is a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::slowdown::Speeds;
use crate::base::devices::{Available, Device, GROWTH, MemorySource, is_more};
use crate::base::ids::PoolId;
use crate::base::units::Size;
use crate::llama::buffer_sizes::{Buffers, DeviceBuffers};

/// How one trial of `tune` went.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    Oom,
    Spill,
    /// A failure that does not name a lack of memory, though that may be its cause.
    Error,
}

/// `None` if the engine has printed no sizes.
pub fn buffers_on(device: &Device, printed: &DeviceBuffers) -> Option<Buffers> {
    // A worker's buffer type has its number on that worker, which also ends its pool's name.
    let name = match (device.memory_source, device.pool.rsplit_once('#')) {
        (MemorySource::Worker, Some((_, number))) => format!("RPC{number}[{}]", device.description),
        _ => device.name.clone(),
    };
    (!printed.is_empty()).then(|| printed.get(&name).copied().unwrap_or_default())
}

/// One load on one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MeasuredUsage {
    pub buffers: Option<Buffers>,
    /// The most that the process has held.
    pub process: Option<Size>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    pub devices: BTreeMap<PoolId, MeasuredUsage>,
    pub context_length: Option<u64>,
    pub speeds: Speeds,
}

/// A load that ran out of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OomRecord {
    pub cpu_moe: u64,
    /// What was not enough.
    pub free: Available,
    pub unix_time: u64,
}

/// What `warmbunk tune` has found best.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuned {
    pub cpu_moe: u64,
    /// What was enough for it.
    pub free: Available,
}

/// The trials of the latest `warmbunk tune`, kept to be shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    pub option: String,
    pub best: u64,
    pub trials: Vec<SweepTrial>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SweepTrial {
    pub value: u64,
    pub outcome: Outcome,
    pub prompt_tps: Option<f64>,
    pub generation_tps: Option<f64>,
}

/// For one engine, set of devices, files and options, apart from `n-cpu-moe`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadHistory {
    /// The latest for each `n-cpu-moe`.
    pub loads: BTreeMap<u64, Load>,
    pub shortage: Option<OomRecord>,
    pub tuned: Option<Tuned>,
    pub sweep: Option<Sweep>,
    /// The revision of the section whose options last passed a dry run.
    pub accepted: Option<u64>,
    /// What `llama-fit-params` makes of the main model, and at which `n-cpu-moe`.
    #[serde(rename = "second_opinion")]
    pub fit_params: Option<(u64, DeviceBuffers)>,
}

impl LoadHistory {
    /// `free` is what the load had. If that had not been enough before, it was another's doing.
    pub fn loaded(&mut self, cpu_moe: u64, mut load: Load, free: &Available) {
        /// With this much to spare, it was not the model that was too large.
        const AMPLE: Size = Size::mib(3072);
        let took = |pool: &PoolId| load.devices.get(pool).and_then(|seen| seen.process);
        self.shortage.take_if(|shortage| {
            let was_ample = shortage
                .free
                .iter()
                .all(|(pool, had)| took(pool).is_some_and(|it| it + AMPLE < *had));
            (cpu_moe <= shortage.cpu_moe && !is_more(free, &shortage.free))
                || (cpu_moe <= shortage.cpu_moe.saturating_add(1) && was_ample)
        });
        let earlier = self.loads.remove(&cpu_moe).unwrap_or_default();
        for (pool, before) in earlier.devices {
            let seen = load.devices.entry(pool).or_insert(before);
            let grown =
                before.process.filter(|it| seen.process.is_none_or(|now| *it <= now + GROWTH));
            *seen = MeasuredUsage {
                buffers: seen.buffers.or(before.buffers),
                process: seen.process.max(grown),
            };
        }
        if load.speeds.is_empty() {
            load.speeds = earlier.speeds;
        }
        self.loads.insert(cpu_moe, load);
    }

    /// What has run out of memory at one `n-cpu-moe` would at any lower one too.
    pub fn shortage_at(&self, cpu_moe: u64) -> Option<&OomRecord> {
        self.shortage.as_ref().filter(|shortage| cpu_moe <= shortage.cpu_moe)
    }

    /// The load that says most about this value.
    pub fn nearest_load(&self, cpu_moe: u64) -> Option<(u64, &Load)> {
        let measured = self.loads.iter().filter(|(_, load)| !load.devices.is_empty());
        measured
            .map(|(value, load)| (*value, load))
            .min_by_key(|(value, _)| value.abs_diff(cpu_moe))
    }
}
