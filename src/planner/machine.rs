//! The machine that models are sized for: its GPUs as each engine sees them, and its RAM.
//!
//! Drivers know cards, but only an engine knows which of them it can use, and by what name. So each
//! engine is asked once with `--list-devices`, and the answer is kept.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};
use tokio::time::timeout;
use tracing::warn;

use crate::backend::llama::invocation::Invocation;
use crate::backend::llama::listing::reach_worker;
use crate::base::devices::{Available, Card, CardReading, Device, MemorySource, Ram};
use crate::base::error::Error;
use crate::base::ids::PoolId;
use crate::base::units::Size;
use crate::config::policy::Variables;
use crate::hardware;
use crate::llama::list_devices::{self, Listing};
use crate::platform::process_stats;
use crate::schedule::room::{RamRoom, Room};

/// The most of a card that a desktop is taken to use. More is put down to a model or a game, which
/// will not always be there.
const MAX_DESKTOP_USE: Size = Size::mib(2048);
/// What is taken to be in use of a card whose free memory cannot be read.
const ASSUMED_DESKTOP_USE: Size = Size::mib(1024);

/// How long a repeated `--list-devices` may take. It is short, since every waiting load depends on
/// it.
const RELISTING_TIMEOUT: Duration = Duration::from_secs(10);

/// An engine's path and build, and the variables that decide which GPUs it sees.
type ListingKey = (PathBuf, u64, Variables);

/// One engine's devices.
#[derive(Debug)]
struct EngineDevices {
    /// The invocation with which to list them again.
    invocation: Invocation,
    devices: Vec<Device>,
    /// When the list was made, if it shows no GPU or is only a guess. The driver may have come up
    /// since.
    unreliable_since: Option<Instant>,
}

/// The GPUs and RAM of this machine, or of one that is only imagined.
#[derive(Debug)]
pub struct Machine {
    /// The GPUs whose drivers can be read.
    pub cards: Vec<Card>,
    /// The RAM as it was at the start; `None` if it cannot be read.
    pub ram: Option<Ram>,
    /// All of the machine's RAM, whatever a cgroup allows. The engine's `--fit` goes by this.
    pub installed_ram: Option<Size>,
    /// What the cards have to spare on an ordinary day.
    pub usually_available: Available,
    /// The size of an imagined card, which takes the place of every real GPU.
    pub imagined_card: Option<Size>,
    /// The addresses of the `rpc` workers that serve one of our engines.
    pub busy_workers: watch::Sender<Vec<String>>,
    /// The devices of each engine. Callers that come while it is being asked share the answer.
    listings: Mutex<HashMap<ListingKey, Arc<OnceCell<EngineDevices>>>>,
    /// The latest reading of the GPUs that only an engine can read, and when it began.
    listed: Mutex<Option<(Instant, BTreeMap<PoolId, Device>)>>,
    /// The devices of each `rpc` worker, by its address.
    workers: Mutex<HashMap<String, Arc<OnceCell<Vec<Device>>>>>,
}

/// What a card has to spare when only a desktop uses it.
fn usual_room(reading: &CardReading) -> Size {
    reading.free.max(reading.card.capacity - MAX_DESKTOP_USE)
}

/// What the system and other programs are taken to need of so much RAM.
pub fn ram_for_others(total: Size) -> Size {
    total.times(0.125).min(Size::mib(4096))
}

/// What a gateway could have of each card now, if all engines were stopped.
///
/// Where engines run but the driver shows none of their memory, it is the card's usual room.
fn available_without_engines(readings: &[CardReading], engines: &HashSet<u32>) -> Available {
    let room = |reading: &CardReading| {
        let processes = reading.processes.iter();
        let of_engines =
            processes.filter(|process| process.group.is_some_and(|group| engines.contains(&group)));
        match of_engines.map(|process| process.held).sum() {
            Size::ZERO if !engines.is_empty() => usual_room(reading),
            held => reading.free + held,
        }
    };
    readings.iter().map(|reading| (reading.card.id.clone(), room(reading))).collect()
}

impl Machine {
    pub fn new(readings: &[CardReading], ram: Option<Ram>, installed_ram: Option<Size>) -> Self {
        Self {
            cards: readings.iter().map(|reading| reading.card.clone()).collect(),
            ram,
            installed_ram,
            usually_available: readings
                .iter()
                .map(|reading| (reading.card.id.clone(), usual_room(reading)))
                .collect(),
            imagined_card: None,
            busy_workers: watch::Sender::default(),
            listings: Mutex::default(),
            listed: Mutex::default(),
            workers: Mutex::default(),
        }
    }

    /// Puts one empty card of `vram` in place of the real GPUs, and `ram` in place of the RAM.
    pub fn imagine(&mut self, vram: Option<Size>, ram: Option<Size>) {
        self.imagined_card = vram;
        if let Some(total) = ram {
            self.installed_ram = ram;
            self.ram = Some(Ram { total, available: total, free_swap: Size::ZERO });
        }
    }

    /// The room on an ordinary day, with no model loaded and all RAM to be had.
    pub fn usual_room(&self) -> Room {
        let ram = self.ram.map(|ram| RamRoom { attainable: ram.total, free_swap: ram.free_swap });
        Room::free(&self.usually_available, ram)
    }

    /// The room that a gateway would have now, if all engines were stopped. It reads `/proc`.
    pub fn room_without_engines(&self, readings: &[CardReading]) -> Room {
        let engines = process_stats::engine_groups();
        let held: Size = engines.iter().copied().filter_map(process_stats::resident).sum();
        let ram = self.ram.map(|ram| RamRoom {
            attainable: ram.total.min(ram.available + held),
            free_swap: ram.free_swap,
        });
        Room::free(&available_without_engines(readings, &engines), ram)
    }

    /// All the RAM that can be had; `None` if it cannot be read.
    pub fn total_ram(&self) -> Option<Size> {
        self.ram.map(|ram| ram.total)
    }

    /// The RAM that a model can take without crowding the system and other programs.
    pub fn ram_for_a_model(&self) -> Option<Size> {
        self.total_ram().map(|total| total - ram_for_others(total))
    }

    /// This machine with the cards of `readings`, if they show one that it lacks.
    pub fn with_new_cards(&self, readings: &[CardReading]) -> Option<Self> {
        if readings.iter().all(|reading| self.cards.contains(&reading.card)) {
            return None;
        }
        let workers = Mutex::new(self.workers.lock().clone());
        Some(Self { workers, ..Self::new(readings, self.ram, self.installed_ram) })
    }

    /// The devices that `invocation` would see, in the engine's order, each with the room that
    /// `available` gives it. Fails if an `rpc` worker is down.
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
        self.set_rooms(&mut devices, available);
        Ok(devices)
    }

    /// The GPUs that a server of any kind may use: every card, and what engines have listed besides.
    /// An integrated GPU has only the host's RAM, and is left out unless it is Apple's.
    pub fn every_gpu(&self, available: &Available) -> Vec<Device> {
        if let Some(capacity) = self.imagined_card {
            return vec![Device::imagined(capacity)];
        }
        let mut devices = self.assume_every_card();
        let listings: Vec<_> = self.listings.lock().values().cloned().collect();
        for device in
            listings.iter().filter_map(|cell| cell.get()).flat_map(|listed| &listed.devices)
        {
            let has_own_limit = device.memory_source != MemorySource::Host || device.is_metal();
            if has_own_limit && devices.iter().all(|known| known.pool != device.pool) {
                devices.push(device.clone());
            }
        }
        self.set_rooms(&mut devices, available);
        devices
    }

    fn set_rooms(&self, devices: &mut [Device], available: &Available) {
        for device in devices {
            let known = available.get(&device.pool).or(self.usually_available.get(&device.pool));
            device.room = match (known, device.memory_source) {
                (Some(room), _) => *room,
                (None, MemorySource::Unknown) => device.capacity - ASSUMED_DESKTOP_USE,
                (None, MemorySource::Host) => {
                    self.ram.map_or(device.capacity, |ram| ram.total.min(device.capacity))
                }
                (None, _) => device.room.max(device.capacity - MAX_DESKTOP_USE),
            };
        }
    }

    /// This machine's own devices, as the engine lists them. Each build of each engine is asked
    /// once.
    pub async fn local_devices(&self, invocation: &Invocation) -> Vec<Device> {
        let engine = &invocation.engine;
        let cell = {
            let mut listings = self.listings.lock();
            listings.retain(|(path, build, _), _| *path != engine.path || *build == engine.build);
            let key = (engine.path.clone(), engine.build, invocation.device_variables());
            listings.entry(key).or_default().clone()
        };
        cell.get_or_init(|| self.list_or_guess(invocation)).await.devices.clone()
    }

    /// Asks the engine for its devices. If it cannot say, it is taken to use every NVIDIA card.
    async fn list_or_guess(&self, invocation: &Invocation) -> EngineDevices {
        if invocation.engine.is_assumed {
            let devices = self.assume_every_card();
            return EngineDevices {
                invocation: invocation.clone(),
                devices,
                unreliable_since: None,
            };
        }
        let listed = self.list(invocation).await;
        let unreliable_since = listed.as_ref().is_none_or(Vec::is_empty).then(Instant::now);
        let devices = listed.unwrap_or_else(|| {
            let engine = invocation.engine.path.display();
            warn!("{engine} cannot list its devices; assuming that it uses every NVIDIA card");
            list_devices::assume_cuda(&self.cards)
        });
        EngineDevices { invocation: invocation.clone(), devices, unreliable_since }
    }

    /// The devices of an engine that is yet to be installed: the NVIDIA cards, or else all others.
    fn assume_every_card(&self) -> Vec<Device> {
        let nvidia = list_devices::assume_cuda(&self.cards);
        if !nvidia.is_empty() {
            return nvidia;
        }
        let device = |(index, card): (usize, &Card)| Device {
            name: format!("Vulkan{index}"),
            description: card.name.clone(),
            pool: card.id.clone(),
            ..Device::imagined(card.capacity)
        };
        self.cards.iter().enumerate().map(device).collect()
    }

    /// Forgets the listings that failed or showed no GPU and are at least `age` old, so that those
    /// engines are asked again.
    pub fn forget_unreliable_listings(&self, age: Duration) {
        self.listings.lock().retain(|_, cell| {
            cell.get()
                .and_then(|listed| listed.unreliable_since)
                .is_none_or(|since| since.elapsed() < age)
        });
    }

    /// Runs `--list-devices`, and matches its devices to the cards. `None` if that fails.
    async fn list(&self, invocation: &Invocation) -> Option<Vec<Device>> {
        let text = invocation.list_devices().await?;
        let visible = invocation.variable("CUDA_VISIBLE_DEVICES");
        let ram = hardware::installed_ram().await.unwrap_or(Size::MAX);
        let listing = Listing { text: &text, cards: &self.cards, visible: visible.as_deref(), ram };
        Some(listing.devices())
    }

    /// Reads the free memory of the GPUs that only an engine can read. It takes a run of that
    /// engine, except for Metal, which lists its whole limit as free whatever is loaded.
    pub async fn read_listed_devices(&self) -> BTreeMap<PoolId, Device> {
        let is_listed = |device: &Device| device.memory_source == MemorySource::Listing;
        let started = Instant::now();
        let known = self.listings.lock().clone();
        let mut read = BTreeMap::new();
        for (key, cell) in known {
            let devices = cell.get().into_iter().flat_map(|listed| &listed.devices);
            let of_metal = devices.filter(|device| device.is_metal());
            read.extend(of_metal.map(|device| (device.pool.clone(), device.clone())));
            let is_unread = |device: &Device| is_listed(device) && !read.contains_key(&device.pool);
            let Some(listed) = cell.get().filter(|listed| listed.devices.iter().any(is_unread))
            else {
                continue;
            };
            let Ok(now) = timeout(RELISTING_TIMEOUT, self.list(&listed.invocation)).await else {
                // It is forgotten, so that its hang delays only the sections that use it.
                self.listings.lock().remove(&key);
                continue;
            };
            let now = now.into_iter().flatten().filter(is_listed);
            read.extend(now.map(|device| (device.pool.clone(), device)));
        }
        let mut latest = self.listed.lock();
        if latest.as_ref().is_none_or(|(at, _)| *at <= started) {
            *latest = Some((started, read.clone()));
        }
        read
    }

    /// Reads those GPUs again, unless a reading has begun within `max_age`.
    pub async fn refresh_listed_devices(&self, max_age: Duration) {
        match &mut *self.listed.lock() {
            Some((at, _)) if at.elapsed() < max_age => return,
            Some((at, _)) => *at = Instant::now(),
            None => {}
        }
        self.read_listed_devices().await;
    }

    /// The latest reading of those GPUs, whoever has asked for it. `None` before the first.
    pub fn listed_devices(&self) -> Option<BTreeMap<PoolId, Device>> {
        self.listed.lock().as_ref().map(|(_, devices)| devices.clone())
    }

    /// The devices of the section's `rpc` workers. Fails if one is down.
    ///
    /// Each worker is listed only once, since it cannot be while it serves an engine.
    async fn remote_devices(&self, invocation: &Invocation) -> Result<Vec<Device>, Error> {
        let mut devices = Vec::new();
        for address in invocation.workers() {
            let is_busy = self.busy_workers.borrow().contains(&address);
            if let Err(error) = reach_worker(&address, is_busy).await {
                self.workers.lock().remove(&address);
                return Err(error);
            }
            let cell = self.workers.lock().entry(address.clone()).or_default().clone();
            let listed = cell.get_or_try_init(|| list_worker(invocation, &address)).await?;
            devices.extend(listed.iter().cloned());
        }
        for (number, device) in devices.iter_mut().enumerate() {
            device.name = format!("RPC{number}");
        }
        Ok(devices)
    }
}

/// Asks one `rpc` worker for its devices.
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
