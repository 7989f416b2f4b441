//! What a command needs of the GPUs: what its section declares, or what its runs have shown.

use super::fit::{GpuNeed, Needs};
use super::sizing::MemoryPlanner;
use super::too_large::declared_too_large;
use crate::base::devices::{Available, Claim, Device, MemorySource, NOISE, Need, RamClaim};
use crate::base::error::Error;
use crate::base::units::Size;
use crate::catalog::entry::Entry;
use crate::config::policy::Variables;
use crate::estimate::footprint::MemoryUsage;
use crate::state::command_records::CommandHistory;
use crate::state::stamp::fingerprint;

/// The need of a command that is to have a card alone. Its one certain byte tells admission that it
/// is no model that `--fit` would squeeze, so it is also tried beside a large pinned one.
const WHOLE_CARD: Need = Need { certain: Size(1), estimate: Size::MAX };

/// A command's share of each GPU that it may use.
pub struct CommandMemory {
    /// The share is `None` while it is unknown.
    pub gpus: Vec<(Device, Option<Size>)>,
    /// Its `gateway.vram`.
    pub declared: Option<Size>,
    /// The key of `history` in the records. It is stored, so what goes into it must not change.
    pub key: u64,
    pub history: CommandHistory,
}

impl CommandMemory {
    /// `available` is what can be had of each card.
    pub async fn of(entry: &Entry, planner: &MemoryPlanner, available: &Available) -> Self {
        let policy = &entry.section.policy;
        let command = policy.server.command.as_ref();
        let key = fingerprint(&(command.map(|command| &command.text), &policy.variables));
        let history = planner.records.commands.read(key).await;

        let mut variables = policy.variables.clone();
        variables.extend(command.into_iter().flat_map(|command| command.variables.clone()));
        let mut devices = planner.machine.every_gpu(available);
        let is_chosen = keep_visible(&mut devices, &variables);
        if let Some(size) = policy.vram {
            // A server takes the first card, unless it is told otherwise.
            let count = if is_chosen { devices.len() } else { 1 };
            devices.truncate(if size == Size::ZERO { 0 } else { count });
        }
        let declared_share = policy.vram.map(|size| Size(size.0 / devices.len().max(1) as u64));
        let with_share = |device: Device| {
            let learnt = history.peak(&device.pool);
            let learnt = learnt.map(|peak| if peak > NOISE { peak } else { Size::ZERO });
            (device, declared_share.or(learnt))
        };
        let gpus = devices.into_iter().map(with_share).collect();
        Self { gpus, declared: policy.vram, key, history }
    }

    /// Whether its next load has a card alone, for lack of a figure.
    pub fn is_unknown(&self) -> bool {
        self.gpus.iter().any(|(_, share)| share.is_none())
    }

    /// The GPUs on which its use can be measured, and is to be.
    pub fn to_measure(&self) -> impl Iterator<Item = &Device> {
        let devices = self.gpus.iter().map(|(device, _)| device);
        devices.filter(|device| {
            self.declared.is_none() && device.memory_source == MemorySource::Driver
        })
    }

    /// What it claims. Only a declared size can refuse it, since a learnt one may have been larger
    /// than it needs. Fails if that can never fit.
    pub fn claim(&self) -> Result<Claim, Error> {
        let mut claim = Claim::new();
        for (device, share) in &self.gpus {
            let is_certain =
                self.declared.is_some() && self.gpus.len() == 1 && device.has_hard_limit();
            let need = match *share {
                None => WHOLE_CARD,
                Some(size) if is_certain && size > device.capacity => {
                    return Err(declared_too_large(size, device));
                }
                Some(size) if is_certain => Need::exact(size),
                Some(size) => Need { certain: WHOLE_CARD.certain.min(size), estimate: size },
            };
            claim.insert(device.pool.clone(), need);
        }
        Ok(claim)
    }

    /// What it may grow to on each card, and so what is kept for it from its start.
    pub fn peaks(&self) -> Available {
        self.gpus
            .iter()
            .filter_map(|(device, share)| Some((device.pool.clone(), (*share)?)))
            .collect()
    }

    /// What it is expected to take of each GPU. Where that is unknown, it is all of the room.
    pub fn usage(&self) -> Vec<(Device, MemoryUsage)> {
        let usage = |(device, share): &(Device, Option<Size>)| {
            let usage = MemoryUsage {
                // Nothing is known of its parts.
                compute: Need::estimated(share.unwrap_or(device.room)),
                has_measured_total: self.declared.is_none() && share.is_some(),
                ..MemoryUsage::default()
            };
            (device.clone(), usage)
        };
        self.gpus.iter().map(usage).collect()
    }

    /// What a verdict on its fit goes by. `None` while that is unknown.
    pub fn needs(&self) -> Option<Needs> {
        let mut gpus = Vec::new();
        for (device, share) in &self.gpus {
            gpus.push(GpuNeed { device: device.clone(), need: (*share)?, overflow: Size::ZERO });
        }
        gpus.retain(|gpu| gpu.need > Size::ZERO);
        let claims = self.claim().map(|claim| (claim, RamClaim::default()));
        Some(Needs { claims, gpus, ram: Size::ZERO, free_at_last_oom: None })
    }

    /// Its need in words, to follow `it`.
    pub fn summary(&self) -> String {
        let total: Size = self.peaks().into_values().sum();
        match self.declared {
            Some(size) => format!("takes {size} of VRAM, by its gateway.vram"),
            None if self.gpus.is_empty() => "has no GPU here".to_owned(),
            None if self.is_unknown() && self.to_measure().count() < self.gpus.len() => {
                "has the GPU alone, whose use cannot be measured; set gateway.vram to share it"
                    .to_owned()
            }
            None if self.is_unknown() => {
                "has the card alone at its first load, which shows what it takes".to_owned()
            }
            None if total == Size::ZERO => "has been seen to take no VRAM".to_owned(),
            None => format!("has been seen to take {total} of VRAM"),
        }
    }
}

/// Keeps the cards that `CUDA_VISIBLE_DEVICES` names by number or by UUID, and returns whether it
/// names any.
fn keep_visible(devices: &mut Vec<Device>, variables: &Variables) -> bool {
    let list = variables.get("CUDA_VISIBLE_DEVICES").map_or("", String::as_str);
    let is_named = |device: &Device| {
        list.split(',').map(str::trim).any(|name| {
            device.name.strip_prefix("CUDA") == Some(name)
                || (name.starts_with("GPU-") && device.pool.starts_with(name))
        })
    };
    let names_any = devices.iter().any(is_named);
    if names_any {
        devices.retain(is_named);
    }
    names_any
}
