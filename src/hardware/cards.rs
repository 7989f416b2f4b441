//! The thread that reads the cards, and opens and closes NVIDIA's driver as it is needed.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tracing::{debug, warn};

use super::{nvml, wddm};
use crate::base::devices::CardReading;
use crate::platform::amdgpu;

/// How long reading all cards may take before the driver counts as stuck.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// How long opening or closing NVIDIA's driver may take. Waking a card that has no persistence
/// daemon takes seconds.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long NVIDIA's driver stays open after a reading, since an open handle can keep a laptop's
/// GPU awake. It is longer than the pause between two readings while a model is loaded.
const IDLE_TIMEOUT: Duration = Duration::from_secs(8);

/// A request for a reading, which is the channel for its reply.
type Reply = oneshot::Sender<Vec<CardReading>>;

/// A handle to the thread that reads the cards.
#[derive(Clone, Debug)]
pub struct GpuProbe {
    requests: mpsc::Sender<Reply>,
    /// While the thread is in a call to a driver: when that call counts as stuck.
    deadline: watch::Receiver<Option<Instant>>,
}

impl GpuProbe {
    /// Starts the thread. Also returns a first reading of the cards, each vendor's in PCI order.
    pub async fn start() -> (Self, Vec<CardReading>) {
        let (requests, receiver) = mpsc::channel();
        let (sender, deadline) = watch::channel(None);
        let thread = std::thread::Builder::new().name("probe".to_owned());
        if let Err(error) = thread.spawn(move || ProbeThread::new(sender).run(&receiver)) {
            warn!("cannot watch the GPU: {error}");
        }
        let probe = Self { requests, deadline };
        let readings = probe.read().await;
        (probe, readings)
    }

    /// Reads all cards. One that cannot be read is left out, since its memory is unknown and
    /// neither full nor empty. While a driver is stuck, all are left out.
    pub async fn read(&self) -> Vec<CardReading> {
        if self.deadline.borrow().is_some_and(|deadline| deadline < Instant::now()) {
            return Vec::new();
        }
        let (reply, readings) = oneshot::channel();
        let _ = self.requests.send(reply);
        tokio::select! {
            readings = readings => readings.unwrap_or_default(),
            () = self.until_stuck() => {
                warn!("the GPU's driver does not answer; see whether nvidia-smi or rocm-smi does");
                Vec::new()
            }
        }
    }

    /// Returns when a call to a driver has passed its deadline, or the thread has gone.
    async fn until_stuck(&self) {
        let mut deadlines = self.deadline.clone();
        loop {
            let deadline = *deadlines.borrow_and_update();
            let change = match deadline {
                Some(deadline) => {
                    tokio::time::timeout_at(deadline.into(), deadlines.changed()).await
                }
                None => Ok(deadlines.changed().await),
            };
            if !matches!(change, Ok(Ok(()))) {
                return;
            }
        }
    }
}

/// The state of the thread that calls the drivers.
struct ProbeThread {
    deadline: watch::Sender<Option<Instant>>,
    nvidia: Option<nvml::Driver>,
    windows: Option<wddm::Reader>,
    /// After NVML has failed to start: when to try again. The driver may be late at boot.
    retry_at: Option<Instant>,
    /// Whether the failure to start NVML has been logged.
    has_warned: bool,
}

impl ProbeThread {
    fn new(deadline: watch::Sender<Option<Instant>>) -> Self {
        let mut thread =
            Self { deadline, nvidia: None, windows: None, retry_at: None, has_warned: false };
        thread.set_deadline(OPEN_TIMEOUT);
        thread.windows = wddm::Reader::open();
        thread
    }

    /// Answers requests until the last handle is dropped.
    fn run(mut self, receiver: &mpsc::Receiver<Reply>) {
        loop {
            let wait = if self.nvidia.is_some() { IDLE_TIMEOUT } else { Duration::MAX };
            match receiver.recv_timeout(wait) {
                Ok(reply) if reply.is_closed() => {}
                Ok(reply) => {
                    let _ = reply.send(self.read());
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.set_deadline(OPEN_TIMEOUT);
                    self.nvidia = None;
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.deadline.send_replace(None);
        }
    }

    /// Tells the handles how long the next call to a driver may take.
    fn set_deadline(&self, timeout: Duration) {
        self.deadline.send_replace(Some(Instant::now() + timeout));
    }

    fn read(&mut self) -> Vec<CardReading> {
        if self.nvidia.is_none() && self.retry_at.is_none_or(|time| time <= Instant::now()) {
            self.open_nvidia();
        }
        self.set_deadline(READ_TIMEOUT);
        let mut cards = self.nvidia.as_mut().map(nvml::Driver::read).unwrap_or_default();
        cards.extend(amdgpu::read());
        if let Some(windows) = &mut self.windows {
            windows.complete(&mut cards);
        }
        cards
    }

    fn open_nvidia(&mut self) {
        self.set_deadline(OPEN_TIMEOUT);
        let start = Instant::now();
        let error = match nvml::Driver::open() {
            Ok(driver) => {
                self.nvidia = Some(driver);
                self.has_warned = false;
                return;
            }
            Err(error) => error,
        };
        // Failed tries take at most a tenth of the time, however slow each is.
        self.retry_at = Some(Instant::now() + start.elapsed() * 10);
        if self.has_warned {
            return;
        }
        self.has_warned = true;
        if nvml::is_absent(&error) {
            debug!("no NVIDIA driver: {error}");
        } else {
            warn!("NVML does not start: {error}; see whether nvidia-smi does");
        }
    }
}
