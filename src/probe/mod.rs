//! Readings of the NVIDIA cards. NVML's calls block, so they have a thread of their own.

mod nvml;

use std::sync::mpsc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{debug, warn};

use crate::devices::Card;
use crate::units::Size;

/// A wedged driver must not wedge the gateway.
const PATIENCE: Duration = Duration::from_secs(5);
/// Waking a card that has no persistence daemon takes seconds.
const START_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct CardReading {
    pub card: Card,
    pub free: Size,
    /// Empty where the driver does not tell.
    pub processes: Vec<CardProcess>,
}

#[derive(Clone, Debug)]
pub struct CardProcess {
    pub pid: u32,
    /// By this an engine is recognised, also behind a wrapper script.
    pub group: Option<u32>,
    pub name: Option<String>,
    pub held: Size,
}

type Reply = oneshot::Sender<Vec<CardReading>>;

#[derive(Clone, Debug)]
pub struct Probe(mpsc::Sender<Reply>);

impl Probe {
    /// Also returns a first reading of the cards, in PCI order. There are none without a driver.
    pub async fn start() -> (Self, Vec<CardReading>) {
        let (requests, inbox) = mpsc::channel::<Reply>();
        let thread = std::thread::Builder::new().name("nvml".to_owned());
        if let Err(error) = thread.spawn(move || answer(&inbox)) {
            warn!("cannot watch the GPU: {error}");
        }
        let probe = Self(requests);
        let readings = probe.read_within(START_PATIENCE).await;
        (probe, readings)
    }

    /// A card that cannot be read is left out: unknown is neither full nor empty.
    pub async fn read(&self) -> Vec<CardReading> {
        self.read_within(PATIENCE).await
    }

    async fn read_within(&self, patience: Duration) -> Vec<CardReading> {
        let (reply, readings) = oneshot::channel();
        let _ = self.0.send(reply);
        let Ok(readings) = timeout(patience, readings).await else {
            warn!("the NVIDIA driver does not answer; see whether nvidia-smi does");
            return Vec::new();
        };
        readings.unwrap_or_default()
    }
}

/// The machine's RAM.
pub fn host_memory() -> Option<Size> {
    let table = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kib: u64 = table.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    Some(Size::mib(kib >> 10))
}

fn answer(inbox: &mpsc::Receiver<Reply>) {
    let mut driver = match nvml::Driver::open() {
        Ok(driver) => driver,
        Err(error) if nvml::is_absent(&error) => return debug!("no NVIDIA driver: {error}"),
        Err(error) => return warn!("NVML does not start: {error}; see whether nvidia-smi does"),
    };
    for reply in inbox.iter().filter(|reply| !reply.is_closed()) {
        let _ = reply.send(driver.read());
    }
}
