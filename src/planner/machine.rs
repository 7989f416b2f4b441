//! This machine's GPUs as each engine sees them, or those of a machine that is only imagined.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{OnceCell, watch};
use tokio::time::timeout;
use tracing::warn;

use crate::backend::llama::invocation::Invocation;
use crate::backend::llama::listing::reach_worker;
use crate::base::devices::{Available, Card, CardReading, Device, MemorySource, Ram};
use crate::base::error::Error;
use crate::base::ids::PoolId;
use crate::base::units::Size;
use crate::blocking::lock;
use crate::config::policy::Variables;
use crate::hardware;
use crate::llama::list_devices::{self, Listing};
use crate::platform::process_stats;

/// More use than this is taken for a model or a game, which will not always be there.
const LARGEST_DESKTOP: Size = Size::mib(2048);
/// For a card whose free memory nobody can tell.
const ASSUMED_DESKTOP: Size = Size::mib(1024);

/// For a listing that every waiting load depends on.
const RELISTING_TIMEOUT: Duration = Duration::from_secs(10);

/// An engine's path and build, and the variables that decide which GPUs it sees.
type ListingKey = (PathBuf, u64, Variables);

/// One engine's devices.
#[derive(Debug)]
struct Listed {
    /// Lists them again.
    invocation: Invocation,
    devices: Vec<Device>,
    /// When it was made, if it shows no GPU or is only a guess. A driver may have been late.
    doubtful_since: Option<Instant>,
}

#[derive(Debug)]
pub struct Machine {
    pub cards: Vec<Card>,
    /// As it was at the start; `None` if it cannot be read.
    pub ram: Option<Ram>,
    /// What the cards have to spare on an ordinary day.
    pub usually_available: Available,
    /// Takes the place of every real GPU.
    pub imagined_card: Option<Size>,
    /// The addresses of the `rpc` workers that serve one of our engines.
    pub busy_workers: watch::Sender<Vec<String>>,
    listings: Mutex<HashMap<ListingKey, Arc<OnceCell<Listed>>>>,
    /// The devices of each `rpc` worker, by its address.
    workers: Mutex<HashMap<String, Arc<OnceCell<Vec<Device>>>>>,
}

fn usual_room(reading: &CardReading) -> Size {
    reading.free.max(reading.card.capacity - LARGEST_DESKTOP)
}

/// What a gateway could have now, were all engines stopped.
pub fn available_without_engines(readings: &[CardReading]) -> Available {
    let engines = process_stats::engine_groups();
    let room = |reading: &CardReading| {
        let processes = reading.processes.iter();
        let theirs = processes.filter(|it| it.group.is_some_and(|group| engines.contains(&group)));
        match theirs.map(|process| process.held).sum() {
            Size::ZERO if !engines.is_empty() => usual_room(reading),
            held => reading.free + held,
        }
    };
    readings.iter().map(|reading| (reading.card.id.clone(), room(reading))).collect()
}

impl Machine {
    pub fn new(readings: &[CardReading], ram: Option<Ram>) -> Self {
        Self {
            cards: readings.iter().map(|reading| reading.card.clone()).collect(),
            ram,
            usually_available: readings
                .iter()
                .map(|it| (it.card.id.clone(), usual_room(it)))
                .collect(),
            imagined_card: None,
            busy_workers: watch::Sender::default(),
            listings: Mutex::default(),
            workers: Mutex::default(),
        }
    }

    /// This machine with the cards of `readings`, if they show one that it lacks.
    pub fn with_new_cards(&self, readings: &[CardReading]) -> Option<Self> {
        if readings.iter().all(|reading| self.cards.contains(&reading.card)) {
            return None;
        }
        let workers = Mutex::new(lock(&self.workers).clone());
        Some(Self { workers, ..Self::new(readings, self.ram) })
    }

    /// In the engine's order, each with the room that `available` gives it.
    pub async fn devices(
        &self,
        invocation: &Invocation,
        available: &Available,
    ) -> Result<Vec<Device>, Error> {
        if let Some(capacity) = self.imagined_card {
            return Ok(vec![Device::imagined(capacity)]);
        }
        let mut devices = self.remote_devices(invocation).await?;
        devices.extend(self.local_devices(invocation).await);
        for device in &mut devices {
            let known = available.get(&device.pool).or(self.usually_available.get(&device.pool));
            device.room = match (known, device.memory_source) {
                (Some(room), _) => *room,
                (None, MemorySource::Unknown) => device.capacity - ASSUMED_DESKTOP,
                (None, MemorySource::Host) => {
                    self.ram.map_or(device.capacity, |ram| ram.total.min(device.capacity))
                }
                (None, _) => device.room.max(device.capacity - LARGEST_DESKTOP),
            };
        }
        Ok(devices)
    }

    /// Asks each build of each engine once.
    pub async fn local_devices(&self, invocation: &Invocation) -> Vec<Device> {
        let engine = &invocation.engine;
        let cell = {
            let mut listings = lock(&self.listings);
            listings.retain(|(path, build, _), _| *path != engine.path || *build == engine.build);
            let key = (engine.path.clone(), engine.build, invocation.device_variables());
            listings.entry(key).or_default().clone()
        };
        cell.get_or_init(|| self.list_or_guess(invocation)).await.devices.clone()
    }

    async fn list_or_guess(&self, invocation: &Invocation) -> Listed {
        let listed = self.list(invocation).await;
        let doubtful_since = listed.as_ref().is_none_or(Vec::is_empty).then(Instant::now);
        let devices = listed.unwrap_or_else(|| {
            let engine = invocation.engine.path.display();
            warn!("{engine} cannot list its devices; assuming that it uses every NVIDIA card");
            list_devices::assume_cuda(&self.cards)
        });
        Listed { invocation: invocation.clone(), devices, doubtful_since }
    }

    /// Has engines that listed no GPU, or failed to, at least `age` ago asked again.
    pub fn forget_doubtful_listings(&self, age: Duration) {
        lock(&self.listings).retain(|_, cell| {
            cell.get().and_then(|it| it.doubtful_since).is_none_or(|since| since.elapsed() < age)
        });
    }

    async fn list(&self, invocation: &Invocation) -> Option<Vec<Device>> {
        let (text, visible) =
            (invocation.list_devices().await?, invocation.variable("CUDA_VISIBLE_DEVICES"));
        let ram = hardware::installed_ram().await.unwrap_or(Size::MAX);
        Some(
            Listing { text: &text, cards: &self.cards, visible: visible.as_deref(), ram }.devices(),
        )
    }

    /// A fresh look at the GPUs that only an engine can read. It takes a run of that engine.
    pub async fn read_listed(&self) -> BTreeMap<PoolId, Device> {
        let is_listed = |device: &Device| device.memory_source == MemorySource::Listing;
        let known = lock(&self.listings).clone();
        let mut read = BTreeMap::new();
        for (key, cell) in known {
            let is_unread = |device: &Device| is_listed(device) && !read.contains_key(&device.pool);
            let Some(listed) = cell.get().filter(|it| it.devices.iter().any(is_unread)) else {
                continue;
            };
            let Ok(now) = timeout(RELISTING_TIMEOUT, self.list(&listed.invocation)).await else {
                // From now on this engine's hang is met only by the sections that use it.
                lock(&self.listings).remove(&key);
                continue;
            };
            let now = now.into_iter().flatten().filter(is_listed);
            read.extend(now.map(|device| (device.pool.clone(), device)));
        }
        read
    }

    /// Fails if a worker is down. Each is listed only once, since it cannot be while it serves.
    async fn remote_devices(&self, invocation: &Invocation) -> Result<Vec<Device>, Error> {
        let mut devices = Vec::new();
        for address in invocation.workers() {
            let is_busy = self.busy_workers.borrow().contains(&address);
            if let Err(error) = reach_worker(&address, is_busy).await {
                lock(&self.workers).remove(&address);
                return Err(error);
            }
            let cell = lock(&self.workers).entry(address.clone()).or_default().clone();
            let listed = cell.get_or_try_init(|| list_worker(invocation, &address)).await?;
            devices.extend(listed.iter().cloned());
        }
        for (number, device) in devices.iter_mut().enumerate() {
            device.name = format!("RPC{number}");
        }
        Ok(devices)
    }
}

async fn list_worker(invocation: &Invocation, address: &str) -> Result<Vec<Device>, Error> {
    let listed =
        list_devices::worker_devices(&invocation.list_worker(address).await.unwrap_or_default());
    if listed.is_empty() {
        return Err(Error::retryable(
            format!("the rpc worker {address} takes connections, but lists no device"),
            "check that no other llama-server uses it, and that both are of one build",
        ));
    }
    Ok(listed)
}
