//! The whole gateway at one moment, for the dashboard, `ps` and the metrics.

use std::collections::HashMap;

use serde::Serialize;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::memory::Readings;
use super::timeline::Timeline;
use super::{Gateway, Message, errors};
use crate::backend::llama::invocation::Invocation;
use crate::base::devices::{Available, CardReading, Device, MemorySource};
use crate::base::ids::{PoolId, ProcessKey};
use crate::base::units::Size;
use crate::blocking::BRIEF_TIMEOUT;
use crate::schedule::waiting::Wait;
use crate::state::store::unix_seconds;

pub struct Overview {
    pub devices: Vec<Occupancy>,
    pub waiting: Vec<Waiting>,
    /// For each process that runs.
    pub open_requests: HashMap<ProcessKey, usize>,
    pub timeline: Timeline,
    pub is_reserved: bool,
}

/// What fills one GPU.
#[derive(Serialize)]
pub struct Occupancy {
    pub name: String,
    pub total: Size,
    pub free: Size,
    pub other: Size,
    pub busy_percent: Option<u32>,
    pub models: Vec<Occupant>,
}

#[derive(Serialize)]
pub struct Occupant {
    id: ProcessKey,
    bytes: Size,
}

#[derive(Serialize)]
pub struct Waiting {
    pub model: ProcessKey,
    pub requests: usize,
    since: f64,
    reason: String,
}

pub struct Look {
    /// `None` to make do with the last reading.
    cards: Option<Vec<CardReading>>,
    devices: Vec<Device>,
    reply: oneshot::Sender<Overview>,
}

impl Gateway {
    /// The scheduler never sees this reading, so looking changes no decision.
    pub(super) fn look(&self, may_wake_cards: bool, reply: oneshot::Sender<Overview>) {
        let (probe, preflight) = (self.probe.clone(), self.preflight.clone());
        let engine = Invocation::bare(self.catalog.borrow().engine.clone());
        self.in_background(async move {
            let cards = if may_wake_cards { Some(probe.read().await) } else { None };
            preflight.note_cards(cards.as_deref().unwrap_or_default());
            let planner = preflight.planner();
            // A task of its own, so that a listing that takes long is there for a later look.
            let listing = tokio::spawn(async move { planner.machine.local_devices(&engine).await });
            let devices = timeout(BRIEF_TIMEOUT, listing).await.ok().and_then(Result::ok);
            let devices = devices.unwrap_or_default();
            Message::Looked(Look { cards, devices, reply })
        });
    }

    pub(super) fn show(&self, Look { cards, devices, reply }: Look) {
        let readings = Readings {
            cards: cards.unwrap_or_else(|| self.readings.cards.clone()),
            instances_by_group: self.instances_by_group(),
            ..self.readings.clone()
        };
        self.preflight.note_available(self.available(&readings));
        let cards = readings.cards.iter().map(|reading| Occupancy {
            busy_percent: reading.busy_percent,
            ..self.occupancy(&reading.card.id, &reading.card.name, reading.card.capacity, &readings)
        });
        let listed = devices
            .iter()
            .filter(|it| matches!(it.memory_source, MemorySource::Listing | MemorySource::Unknown));
        let listed =
            listed.map(|it| self.occupancy(&it.pool, &it.description, it.capacity, &readings));
        let start = unix_seconds() - self.epoch.elapsed().as_secs_f64();
        let waiting = |Wait { model, requests, since, obstacle }| Waiting {
            model,
            requests,
            since: start + since.as_secs_f64(),
            reason: errors::obstacle(&obstacle),
        };
        let processes = self.running.values().map(|running| &running.model);
        let _ = reply.send(Overview {
            devices: cards.chain(listed).collect(),
            waiting: self.scheduler.waiting().into_iter().map(waiting).collect(),
            open_requests: processes
                .map(|it| (it.clone(), self.scheduler.open_requests(it)))
                .collect(),
            timeline: self.timeline.clone(),
            is_reserved: self.loan.is_some(),
        });
    }

    /// What a model could have of each card, were all but the pinned ones evicted.
    fn available(&self, readings: &Readings) -> Available {
        let catalog = self.catalog.borrow();
        let is_pinned =
            |id: &ProcessKey| catalog.process(id).is_some_and(|entry| entry.section.policy.pin);
        let mut available = Available::new();
        for CardReading { card, .. } in &readings.cards {
            let Occupancy { free, models, .. } =
                self.occupancy(&card.id, "", card.capacity, readings);
            let evictable = models.iter().filter(|model| !is_pinned(&model.id));
            available.insert(card.id.clone(), free + evictable.map(|model| model.bytes).sum());
        }
        available
    }

    fn occupancy(&self, pool: &PoolId, name: &str, total: Size, readings: &Readings) -> Occupancy {
        let told = readings.sample().remove(pool).unwrap_or_default().held;
        let occupants = self.running.iter().filter_map(|(id, running)| {
            let seen = || {
                let mut gpus = running.monitor.expected.gpus.iter();
                let (device, usage) = gpus.find(|(device, _)| device.pool == *pool)?;
                running.monitor.takes(device).or(running.is_ready.then(|| usage.total().estimate))
            };
            Some(Occupant {
                id: running.model.clone(),
                bytes: told.get(id).copied().or_else(seen)?,
            })
        });
        let models: Vec<Occupant> = occupants.collect();
        let rest = total - models.iter().map(|model| model.bytes).sum();
        let free = readings.free(pool).map_or(rest, |free| free.min(rest));
        Occupancy {
            name: name.to_owned(),
            total,
            free,
            other: rest - free,
            busy_percent: None,
            models,
        }
    }
}
