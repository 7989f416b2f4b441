//! Receiving a request's body, within limits of size, memory and time.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::budget::{Account, Budget, guarded};
use crate::base::error::{Error, ErrorKind};
use crate::base::units::Size;

/// Each such amount buys a sender another second in all.
const BYTES_A_SECOND: f64 = 16_384.0;
/// Work on a larger body would hold up the streams that share the runtime's thread.
const LARGEST_INLINE: usize = 1 << 20;

pub struct Limits {
    largest_body: Size,
    pub sender_timeout: Duration,
    budget: Budget,
}

impl Limits {
    pub fn new(largest_body: Size, most_buffered: Size, sender_timeout: Duration) -> Self {
        let budget = Budget::new(most_buffered.max(largest_body));
        Self { largest_body, sender_timeout, budget }
    }

    /// A new request's part of `--max-buffered`.
    pub fn account(&self) -> Account {
        self.budget.account()
    }

    pub async fn receive(&self, body: Body) -> Result<Bytes, Error> {
        self.receive_for(&self.account(), body).await
    }

    /// The buffer grows with what has come, so a length that is only announced takes nobody's room.
    pub async fn receive_for(&self, account: &Account, mut body: Body) -> Result<Bytes, Error> {
        self.check_size(body.size_hint().lower())?;
        let announced = body.size_hint().exact().map(|length| length as usize);
        let mut buffer = Vec::new();
        let mut reservation = account.count(0);
        let start = Instant::now();
        loop {
            let earned = Duration::from_secs_f64(buffer.len() as f64 / BYTES_A_SECOND);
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
                reservation.merge(account.reserve(capacity - buffer.capacity())?);
                buffer.try_reserve_exact(capacity - buffer.len()).map_err(|_| out_of_memory())?;
            }
            buffer.extend_from_slice(&chunk);
        }
        buffer.shrink_to_fit();
        let reservation = account.count(buffer.capacity());
        Ok(guarded(buffer, reservation))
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
) -> Result<T, Error> {
    if body.len() <= LARGEST_INLINE {
        return Ok(work(body));
    }
    let body = body.clone();
    Ok(crate::blocking::compute(move || work(&body)).await)
}

pub fn out_of_memory() -> Error {
    Error::retryable("the gateway is out of memory", "try again later, or lower --max-buffered")
}

fn too_slow() -> Error {
    let next_step = "send it again, or raise --sender-timeout";
    Error::new(ErrorKind::TooSlow, "the request's body has stalled, or comes too slowly", next_step)
}
