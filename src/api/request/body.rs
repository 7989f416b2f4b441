//! Receiving a request's body, within limits of size, memory and time.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::budget::{Account, Budget, guarded};
use crate::base::error::{Error, ErrorKind};
use crate::base::units::Size;
use crate::blocking;

/// The slowest rate at which a body may come, on average, once `--sender-timeout` is used up.
const SLOWEST_BYTES_PER_SECOND: f64 = 16_384.0;
/// The largest body that is read on the runtime's thread. A larger one would hold up the streams.
const LARGEST_INLINE: usize = 1 << 20;

/// The limits on what clients send.
pub struct Limits {
    /// The value of `--max-body`.
    largest_body: Size,
    /// How long a client may pause while it sends a request.
    pub sender_timeout: Duration,
    budget: Budget,
}

impl Limits {
    /// `most_buffered` is the value of `--max-buffered`. It is raised to hold one largest body.
    pub fn new(largest_body: Size, most_buffered: Size, sender_timeout: Duration) -> Self {
        let budget = Budget::new(most_buffered.max(largest_body));
        Self { largest_body, sender_timeout, budget }
    }

    /// A new request's part of `--max-buffered`.
    pub fn account(&self) -> Account {
        self.budget.account()
    }

    /// Receives a whole body, and charges it to `account`. The buffer grows with what has come, so
    /// a length that is only announced takes no memory from other requests.
    pub async fn receive(&self, account: &Account, mut body: Body) -> Result<Bytes, Error> {
        self.check_size(body.size_hint().lower())?;
        let announced = body.size_hint().exact().map(|length| length as usize);
        let mut buffer = Vec::new();
        let mut charge = account.count(0);
        let start = Instant::now();
        loop {
            // The next frame is due one timeout from now, or sooner if the sender is behind the rate.
            let earned = Duration::from_secs_f64(buffer.len() as f64 / SLOWEST_BYTES_PER_SECOND);
            let deadline = Instant::now().min(start + earned) + self.sender_timeout;
            let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(|_| too_slow())?
            else {
                break;
            };
            let frame = frame.map_err(|error| {
                Error::permanent(format!("the request broke off: {error}"), "send it again")
            })?;
            let chunk = frame.into_data().unwrap_or_default();
            let length = buffer.len() + chunk.len();
            self.check_size(length as u64)?;
            if length > buffer.capacity() {
                let capacity = capacity_for(length, announced).min(self.largest_body.0 as usize);
                charge.merge(account.reserve(capacity - buffer.capacity())?);
                buffer.try_reserve_exact(capacity - buffer.len()).map_err(|_| out_of_memory())?;
            }
            buffer.extend_from_slice(&chunk);
        }
        buffer.shrink_to_fit();
        let charge = account.count(buffer.capacity());
        Ok(guarded(buffer, charge))
    }

    fn check_size(&self, length: u64) -> Result<(), Error> {
        if Size(length) > self.largest_body {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("the request is over {} MiB", self.largest_body.in_mib()),
                "send less at a time, or raise --max-body",
            ));
        }
        Ok(())
    }
}

/// The size to which a buffer grows when it must hold `length` bytes.
fn capacity_for(length: usize, announced: Option<usize>) -> usize {
    let Some(mut capacity) = announced else {
        return length + length / 2;
    };
    // In few steps that end at the announced length, since each may leave a hole in the heap.
    while capacity / 4 >= length {
        capacity /= 4;
    }
    capacity.max(length)
}

/// Runs `work` on a body, on another thread if the body is large.
pub async fn scan<T: Send + 'static>(
    body: &Bytes,
    work: impl FnOnce(&Bytes) -> T + Send + 'static,
) -> T {
    if body.len() <= LARGEST_INLINE {
        return work(body);
    }
    let body = body.clone();
    blocking::compute(move || work(&body)).await
}

/// The error for an allocation that the system has refused.
pub fn out_of_memory() -> Error {
    Error::retryable("the gateway is out of memory", "try again later, or lower --max-buffered")
}

fn too_slow() -> Error {
    let next_step = "send it again, or raise --sender-timeout";
    Error::new(ErrorKind::TooSlow, "the request's body has stalled, or comes too slowly", next_step)
}
