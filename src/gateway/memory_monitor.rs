//! Reading the memory of the GPUs and the host, and keeping the latest readings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::instances::Instances;
use super::memory::Readings;
use super::overview::DeviceSnapshot;
use crate::base::devices::{Available, CardReading, Device, Ram};
use crate::base::ids::{InstanceId, PoolId};
use crate::base::units::Size;
use crate::blocking::{self, BRIEF_TIMEOUT};
use crate::catalog::Catalog;
use crate::hardware;
use crate::hardware::cards::GpuProbe;
use crate::planner::preflight::Preflight;
use crate::platform::process_stats;
use crate::schedule::messages::{Event, Urgency};
use crate::schedule::room::HostSample;

/// How long an engine's listing of its devices is believed while a request waits.
const LISTING_LIFE: Duration = Duration::from_secs(3);
/// The same for the status, which is polled.
const SHOWN_LISTING_LIFE: Duration = Duration::from_secs(5);

/// One reading of all memory.
pub struct MemorySample {
    cards: Vec<CardReading>,
    /// The GPUs that only an engine can read, if it was asked.
    listed: Option<BTreeMap<PoolId, Device>>,
    ram: Option<Ram>,
    /// What each instance holds of RAM. One whose figure is unknown is missing, and the scheduler
    /// then goes by its estimate.
    resident: BTreeMap<InstanceId, Size>,
}

/// The owner of the readings of memory.
pub struct MemoryMonitor {
    probe: GpuProbe,
    preflight: Arc<Preflight>,
    readings: Readings,
    /// When an engine last listed a GPU that only it can read.
    listed_at: Option<Instant>,
}

impl MemoryMonitor {
    pub fn new(probe: GpuProbe, preflight: Arc<Preflight>) -> Self {
        Self { probe, preflight, readings: Readings::default(), listed_at: None }
    }

    /// The readings of the latest sample.
    pub fn readings(&self) -> &Readings {
        &self.readings
    }

    /// The latest readings with newer `cards`, if there are any, and the instances as they are now.
    pub fn readings_with(
        &self,
        cards: Option<Vec<CardReading>>,
        instances: &Instances,
    ) -> Readings {
        let mut readings = self.readings.clone();
        readings.instances_by_group = instances.by_group();
        if let Some(cards) = cards {
            readings.cards = cards;
        }
        if let Some(listed) = self.preflight.planner().machine.listed_devices() {
            readings.listed = listed;
        }
        readings
    }

    /// Takes a sample for the scheduler. A listing takes a run of the engine, so it is repeated
    /// only when a decision depends on it.
    pub fn sample(
        &self,
        urgency: Urgency,
        instances: &Instances,
    ) -> impl Future<Output = MemorySample> + use<> {
        let lists_again = match urgency {
            Urgency::Routine => false,
            Urgency::Deciding => self.listed_at.is_none_or(|at| at.elapsed() > LISTING_LIFE),
            Urgency::Changed => true,
        };
        let probe = self.probe.clone();
        let preflight = self.preflight.clone();
        let host = read_host(instances);
        async move {
            let mut listed = None;
            if lists_again {
                listed = Some(preflight.planner().machine.read_listed_devices().await);
            }
            let (cards, host) = tokio::join!(probe.read(), host);
            let (ram, resident) = host.unzip();
            MemorySample { cards, listed, ram, resident: resident.unwrap_or_default() }
        }
    }

    /// Makes `sample` the latest, and returns the events that tell the scheduler of it.
    pub fn record(&mut self, sample: MemorySample, instances: &Instances) -> Vec<Event> {
        let MemorySample { cards, listed, ram, resident } = sample;
        self.preflight.note_cards(&cards);
        if let Some(listed) = &listed {
            self.listed_at = (!listed.is_empty()).then(Instant::now);
        }
        let understated =
            instances.iter().filter(|(_, running)| running.monitor.expected.may_overflow);
        self.readings = Readings {
            instances_by_group: instances.by_group(),
            understated: understated.map(|(instance, _)| instance).collect(),
            listed: listed.unwrap_or_else(|| std::mem::take(&mut self.readings.listed)),
            committed: committed(instances),
            ram,
            cards,
        };
        let mut events = Vec::new();
        if let Some(ram) = ram {
            events.push(Event::RamSampled { ram, resident });
        }
        events.push(Event::Sampled(self.readings.sample()));
        events
    }

    /// Reads the devices for an overview. The cards are read only if that `may_wake_cards`.
    pub fn snapshot(
        &self,
        may_wake_cards: bool,
        catalog: Arc<Catalog>,
        instances: &Instances,
    ) -> impl Future<Output = DeviceSnapshot> + use<> {
        let probe = self.probe.clone();
        let preflight = self.preflight.clone();
        let host = read_host(instances);
        async move {
            let (cards, host) =
                if may_wake_cards { (Some(probe.read().await), host.await) } else { (None, None) };
            preflight.note_cards(cards.as_deref().unwrap_or_default());
            let planner = preflight.planner();
            // Tasks of their own, so that a slow listing is there for a later overview.
            let listing = tokio::spawn(async move { preflight.local_devices(&catalog).await });
            let devices = timeout(BRIEF_TIMEOUT, listing).await.ok().and_then(Result::ok);
            if may_wake_cards {
                let refresh =
                    async move { planner.machine.refresh_listed_devices(SHOWN_LISTING_LIFE).await };
                let _ = timeout(BRIEF_TIMEOUT, tokio::spawn(refresh)).await;
            }
            DeviceSnapshot { cards, host, devices: devices.unwrap_or_default() }
        }
    }
}

/// Reads RAM, and what each instance holds of it. `None` if that cannot be done in time.
fn read_host(instances: &Instances) -> impl Future<Output = Option<HostSample>> + use<> {
    let groups = instances.by_group();
    let read = move || {
        let resident = groups
            .into_iter()
            .filter_map(|(pid, instance)| Some((instance, process_stats::resident(pid)?)))
            .collect();
        Some((hardware::ram()?, resident))
    };
    async move { blocking::run("engines' ram", BRIEF_TIMEOUT, read).await? }
}

/// What the ready instances are known, or else expected, to take of each GPU.
fn committed(instances: &Instances) -> Available {
    let mut committed = Available::new();
    for (_, running) in instances.iter().filter(|(_, running)| running.is_ready) {
        for (device, usage) in &running.monitor.expected.gpus {
            let takes = running.monitor.takes(device).unwrap_or(usage.buffers().estimate);
            *committed.entry(device.pool.clone()).or_default() += takes;
        }
    }
    committed
}
