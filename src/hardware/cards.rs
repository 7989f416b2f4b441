//! The thread that reads the cards, and opens and closes NVIDIA's driver as it is needed.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tracing::{debug, warn};

use super::nvml;
use crate::base::devices::CardReading;
use crate::platform::amdgpu;

const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// Waking a card that has no persistence daemon takes seconds.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
/// An open handle can keep a laptop's GPU awake. This is longer than the pause between two
/// readings while a model is loaded.
const CLOSE_AFTER: Duration = Duration::from_secs(8);

type Reply = oneshot::Sender<Vec<CardReading>>;

/// A handle to the thread.
#[derive(Clone, Debug)]
pub struct GpuProbe {
    requests: mpsc::Sender<Reply>,
    /// While the thread is in a call to a driver: when that call counts as stuck.
    deadline: watch::Receiver<Option<Instant>>,
}

impl GpuProbe {
    /// Also returns a first reading of the cards, each vendor's in PCI order.
    pub async fn start() -> (Self, Vec<CardReading>) {
        let (requests, inbox) = mpsc::channel();
        let (sender, deadline) = watch::channel(None);
        let reader = Reader { deadline: sender, nvidia: None, retry_at: None, has_warned: false };
        let thread = std::thread::Builder::new().name("probe".to_owned());
        if let Err(error) = thread.spawn(move || reader.run(&inbox)) {
            warn!("cannot watch the GPU: {error}");
        }
        let probe = Self { requests, deadline };
        let readings = probe.read().await;
        (probe, readings)
    }

    /// A card that cannot be read is left out: unknown is neither full nor empty.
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

    /// Also returns if the thread has gone.
    async fn until_stuck(&self) {
        let mut calls = self.deadline.clone();
        loop {
            let deadline = *calls.borrow_and_update();
            let change = match deadline {
                Some(deadline) => tokio::time::timeout_at(deadline.into(), calls.changed()).await,
                None => Ok(calls.changed().await),
            };
            if !matches!(change, Ok(Ok(()))) {
                return;
            }
        }
    }
}

struct Reader {
    deadline: watch::Sender<Option<Instant>>,
    nvidia: Option<nvml::Driver>,
    /// After NVML has failed to start: when to try again. The driver may be late at boot.
    retry_at: Option<Instant>,
    has_warned: bool,
}

impl Reader {
    fn run(mut self, inbox: &mpsc::Receiver<Reply>) {
        loop {
            let wait = if self.nvidia.is_some() { CLOSE_AFTER } else { Duration::MAX };
            match inbox.recv_timeout(wait) {
                Ok(reply) if reply.is_closed() => {}
                Ok(reply) => drop(reply.send(self.read())),
                Err(RecvTimeoutError::Timeout) => {
                    self.allow(OPEN_TIMEOUT);
                    self.nvidia = None;
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.deadline.send_replace(None);
        }
    }

    /// Says how long the next call may take.
    fn allow(&self, timeout: Duration) {
        self.deadline.send_replace(Some(Instant::now() + timeout));
    }

    fn read(&mut self) -> Vec<CardReading> {
        if self.nvidia.is_none() && self.retry_at.is_none_or(|at| at <= Instant::now()) {
            self.open_nvidia();
        }
        self.allow(READ_TIMEOUT);
        let mut cards = self.nvidia.as_mut().map(nvml::Driver::read).unwrap_or_default();
        cards.extend(amdgpu::read());
        cards
    }

    fn open_nvidia(&mut self) {
        self.allow(OPEN_TIMEOUT);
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
        if std::mem::replace(&mut self.has_warned, true) {
            return;
        }
        if nvml::is_absent(&error) {
            debug!("no NVIDIA driver: {error}");
        } else {
            warn!("NVML does not start: {error}; see whether nvidia-smi does");
        }
    }
}
