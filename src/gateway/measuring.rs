//! Taking readings, and showing each engine's observer what concerns it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use super::memory::Readings;
use super::status::{DeviceUsage, Health};
use super::{Gateway, Message};
use crate::base::devices::{Available, CardReading, Device, Ram};
use crate::base::ids::{InstanceId, PoolId, RequestId};
use crate::base::units::Size;
use crate::base::usage::TokenUsage;
use crate::blocking::{self, BRIEF_TIMEOUT};
use crate::platform::process_stats;
use crate::schedule::messages::{Event, Urgency};

/// While somebody waits, a listing is believed for this long.
const LISTING_LIFE: Duration = Duration::from_secs(3);

/// One reading of all memory.
pub struct Measured {
    cards: Vec<CardReading>,
    /// The GPUs that only an engine can read, if it was asked.
    listed: Option<BTreeMap<PoolId, Device>>,
    ram: Option<Ram>,
    /// What each engine holds of RAM.
    resident: BTreeMap<InstanceId, Size>,
}

impl Gateway {
    /// A listing takes a run of the engine, so it is repeated only when a decision depends on it.
    pub(super) fn take_sample(&mut self, urgency: Urgency) {
        let lists_again = match urgency {
            Urgency::Routine => false,
            Urgency::Deciding => self.listed_at.is_none_or(|at| at.elapsed() > LISTING_LIFE),
            Urgency::Changed => true,
        };
        let (probe, preflight) = (self.probe.clone(), self.preflight.clone());
        let groups = self.instances_by_group();
        self.in_background(async move {
            let mut listed = None;
            if lists_again {
                listed = Some(preflight.planner().machine.read_listed().await);
            }
            let read_host = move || {
                let resident =
                    groups.into_iter().map(|(pid, id)| (id, process_stats::resident(pid)));
                (resident.collect(), crate::hardware::ram())
            };
            let (cards, host) =
                tokio::join!(probe.read(), blocking::run("engines' ram", BRIEF_TIMEOUT, read_host));
            let (resident, ram) = host.unwrap_or_default();
            Message::Measured(Measured { cards, listed, ram, resident })
        });
    }

    pub(super) fn sampled(&mut self, Measured { cards, listed, ram, resident }: Measured) {
        self.preflight.note_cards(&cards);
        if let Some(listed) = &listed {
            self.listed_at = (!listed.is_empty()).then(Instant::now);
        }
        let mut booked = Available::new();
        for running in self.running.values().filter(|running| running.is_ready) {
            for (device, usage) in &running.monitor.expected.gpus {
                let reported = running.monitor.takes(device).unwrap_or(usage.buffers().estimate);
                *booked.entry(device.pool.clone()).or_default() += reported;
            }
        }
        self.readings = Readings {
            instances_by_group: self.instances_by_group(),
            understated: self
                .running
                .iter()
                .filter(|(_, it)| it.monitor.expected.may_overflow)
                .map(|(id, _)| *id)
                .collect(),
            listed: listed.unwrap_or_else(|| std::mem::take(&mut self.readings.listed)),
            ram,
            cards,
            booked,
        };
        if let Some(ram) = self.readings.ram {
            self.apply(Event::RamSampled { ram, resident });
        }
        self.apply(Event::Sampled(self.readings.sample()));
        for (id, held) in self.scheduler.measurements() {
            if let Some(running) = self.running.get_mut(&id) {
                let is_first = !running.monitor.is_measured();
                running.monitor.sampled(id, &held, &self.readings);
                for (device, usage) in running.monitor.expected.gpus.iter().filter(|_| is_first) {
                    if let Some(takes) = running.monitor.takes(device) {
                        let (model, planned) = (&running.model, usage.total().estimate);
                        info!("{model} takes {takes} of {}, for a planned {planned}", device.name);
                    }
                }
            }
            self.publish_condition(id);
        }
    }

    pub(super) fn answered(
        &mut self,
        request: RequestId,
        instance: InstanceId,
        timings: &TokenUsage,
    ) {
        if let Some(running) =
            self.running.get_mut(&instance).filter(|_| self.sole_request == Some(request))
        {
            running.monitor.answered(timings, &self.readings);
        }
        self.publish_condition(instance);
    }

    pub(super) fn publish_condition(&self, instance: InstanceId) {
        let Some(running) = self.running.get(&instance) else {
            return;
        };
        let monitor = &running.monitor;
        let share = |(device, usage): &(Device, crate::estimate::footprint::Usage)| DeviceUsage {
            name: device.name.clone(),
            planned: usage.total().estimate,
            actual: monitor.takes(device),
        };
        let condition = Health {
            degraded: monitor.degraded(),
            warnings: monitor.expected.warnings.clone(),
            devices: monitor.expected.gpus.iter().map(share).collect(),
        };
        let reason = condition.degraded.clone();
        match (self.board.set_condition(instance, condition).and_then(|it| it.degraded), reason) {
            (before, Some(reason)) if before.as_ref() != Some(&reason) => {
                warn!("model '{}' is degraded: {reason}", running.model);
            }
            (Some(_), None) => info!("{} runs at its usual speed again", running.model),
            _ => {}
        }
    }
}
