//! The whole gateway at one moment, for the dashboard, `ps` and the metrics.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::errors;
use super::instances::{Instances, RunningInstance};
use super::memory::Readings;
use super::timeline::Timeline;
use crate::backend::llama::warm::slot_manager::SlotManager;
use crate::base::devices::{CardReading, Device, MemorySource};
use crate::base::ids::{PoolId, ProcessKey};
use crate::base::units::Size;
use crate::platform::clock::unix_seconds;
use crate::schedule::Scheduler;
use crate::schedule::room::{HostSample, Room};
use crate::schedule::waiting::Wait;

/// The state of the GPUs, the queue and the processes.
pub struct Overview {
    pub devices: Vec<Occupancy>,
    pub waiting: Vec<WaitingRequests>,
    /// The number of open requests of each process that runs.
    pub open_requests: HashMap<ProcessKey, usize>,
    /// How long each loaded process stays if it gets no more requests. `None` for no limit.
    pub time_left: HashMap<ProcessKey, Option<Duration>>,
    /// The processes that have been told to go for good.
    pub leaving: HashSet<ProcessKey>,
    /// What a load would find now.
    pub room: Room,
    pub slot_managers: Vec<(ProcessKey, Arc<SlotManager>)>,
    pub timeline: Timeline,
    pub is_reserved: bool,
}

/// What fills one GPU.
pub struct Occupancy {
    pub name: String,
    pub total: Size,
    pub free: Size,
    /// What other programs hold.
    pub other: Size,
    pub busy_percent: Option<u32>,
    pub models: Vec<Occupant>,
}

/// What one process takes of a GPU.
pub struct Occupant {
    pub id: ProcessKey,
    pub bytes: Size,
}

/// The requests that wait for one process, and why.
pub struct WaitingRequests {
    pub model: ProcessKey,
    pub requests: usize,
    /// In Unix time.
    pub since: f64,
    pub reason: String,
}

/// The devices, as they have been read for one overview.
pub struct DeviceSnapshot {
    /// `None` to make do with the last reading.
    pub cards: Option<Vec<CardReading>>,
    /// RAM, if it has been read with the cards.
    pub host: Option<HostSample>,
    /// The GPUs that the default engine lists.
    pub devices: Vec<Device>,
}

/// What fills each GPU: first those that the driver shows, then those of `devices` that it does
/// not.
pub fn occupancies(
    readings: &Readings,
    devices: &[Device],
    instances: &Instances,
) -> Vec<Occupancy> {
    let mut all = Vec::new();
    for CardReading { card, busy_percent, .. } in &readings.cards {
        let occupancy = occupancy(&card.id, &card.name, card.capacity, readings, instances);
        all.push(Occupancy { busy_percent: *busy_percent, ..occupancy });
    }
    for Device { pool, description, capacity, memory_source, .. } in devices {
        if matches!(memory_source, MemorySource::Listing | MemorySource::Unknown) {
            all.push(occupancy(pool, description, *capacity, readings, instances));
        }
    }
    all
}

/// The queue. `uptime` is the scheduler's present time.
pub fn waiting(scheduler: &Scheduler, uptime: Duration) -> Vec<WaitingRequests> {
    let start = unix_seconds() - uptime.as_secs_f64();
    let describe = |Wait { model, requests, since, obstacle }| WaitingRequests {
        model,
        requests,
        since: start + since.as_secs_f64(),
        reason: errors::obstacle(&obstacle),
    };
    scheduler.waiting().into_iter().map(describe).collect()
}

/// The number of open requests of each process that runs.
pub fn open_requests(scheduler: &Scheduler, instances: &Instances) -> HashMap<ProcessKey, usize> {
    let processes = instances.iter().map(|(_, running)| &running.process);
    processes.map(|process| (process.clone(), scheduler.open_requests(process))).collect()
}

/// The processes that have been told to go for good.
pub fn leaving(scheduler: &Scheduler, instances: &Instances) -> HashSet<ProcessKey> {
    let processes = instances.iter().map(|(_, running)| &running.process);
    processes.filter(|process| scheduler.is_leaving(process)).cloned().collect()
}

/// The slot manager of each process that keeps conversations warm.
pub fn slot_managers(instances: &Instances) -> Vec<(ProcessKey, Arc<SlotManager>)> {
    let all = instances.iter().map(|(_, running)| running);
    all.filter_map(|running| Some((running.process.clone(), running.slot_manager.clone()?)))
        .collect()
}

fn occupancy(
    pool: &PoolId,
    name: &str,
    total: Size,
    readings: &Readings,
    instances: &Instances,
) -> Occupancy {
    let occupants = instances.iter().filter_map(|(instance, running)| {
        let bytes = readings.held_by(instance, pool).or_else(|| last_known_usage(running, pool))?;
        Some(Occupant { id: running.process.clone(), bytes })
    });
    let models: Vec<Occupant> = occupants.collect();
    let rest = total - models.iter().map(|model| model.bytes).sum();
    let free = readings.free(pool).map_or(rest, |free| free.min(rest));
    Occupancy { name: name.to_owned(), total, free, other: rest - free, busy_percent: None, models }
}

/// What an instance takes of `pool` by its monitor, or else, once it is ready, by its plan.
fn last_known_usage(running: &RunningInstance, pool: &PoolId) -> Option<Size> {
    let mut gpus = running.monitor.expected.gpus.iter();
    let (device, usage) = gpus.find(|(device, _)| device.pool == *pool)?;
    running.monitor.takes(device).or(running.is_ready.then(|| usage.total().estimate))
}
