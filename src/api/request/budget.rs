//! The memory that requests and replies take, counted against `--max-buffered`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use crate::base::error::Error;
use crate::base::units::Size;

/// What all requests together may hold.
#[derive(Clone)]
pub struct Budget {
    limit: Size,
    used: Arc<AtomicU64>,
}

/// One request's part of the budget.
#[derive(Clone)]
pub struct Account {
    budget: Budget,
    used: Arc<AtomicU64>,
}

/// A number of bytes that count against the budget until this is dropped.
pub struct Charge {
    account: Account,
    bytes: u64,
}

impl Budget {
    pub fn new(limit: Size) -> Self {
        Self { limit, used: Arc::default() }
    }

    /// Opens a new request's account.
    pub fn account(&self) -> Account {
        Account { budget: self.clone(), used: Arc::default() }
    }
}

impl Account {
    /// Counts memory that is about to be taken, or refuses it if that would exceed the limit. A
    /// request that is alone is never refused, since trying again would not help it.
    pub fn reserve(&self, bytes: usize) -> Result<Charge, Error> {
        let charge = self.count(bytes);
        let total = self.budget.used.load(Relaxed);
        if Size(total) > self.budget.limit && total > self.used.load(Relaxed) {
            return Err(Error::retryable(
                format!("the open requests take over {}", self.budget.limit),
                "try again later, or raise --max-buffered",
            ));
        }
        Ok(charge)
    }

    /// Counts memory that is taken already, whatever the limit.
    pub fn count(&self, bytes: usize) -> Charge {
        let bytes = bytes as u64;
        self.used.fetch_add(bytes, Relaxed);
        self.budget.used.fetch_add(bytes, Relaxed);
        Charge { account: self.clone(), bytes }
    }

    /// Whether more of a reply may be held for a slow client. Half of the budget is left for new
    /// requests, so that clients which stop reading cannot shut the others out.
    pub fn has_room_for_reply(&self, bytes: usize) -> bool {
        self.budget.used.load(Relaxed).saturating_add(bytes as u64) <= self.budget.limit.0 / 2
    }
}

impl Charge {
    /// Takes over `other`'s bytes.
    pub fn merge(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.used.fetch_sub(self.bytes, Relaxed);
        self.account.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// `data` as `Bytes` that keep `guard` alive for as long as any part of them is.
pub fn guarded(data: impl AsRef<[u8]> + Send + 'static, guard: impl Send + 'static) -> Bytes {
    struct Guarded<D, G> {
        data: D,
        _guard: G,
    }

    impl<D: AsRef<[u8]>, G> AsRef<[u8]> for Guarded<D, G> {
        fn as_ref(&self) -> &[u8] {
            self.data.as_ref()
        }
    }

    Bytes::from_owner(Guarded { data, _guard: guard })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_that_is_alone_may_exceed_the_limit() {
        let budget = Budget::new(Size(100));
        let first = budget.account();
        let second = budget.account();
        let body = guarded([0; 80], first.reserve(80).unwrap());
        let prompt = first.reserve(80).unwrap();
        assert!(second.reserve(1).is_err());
        drop(prompt);
        assert!(second.reserve(21).is_err());
        assert!(second.reserve(20).is_ok());
        assert!(!second.has_room_for_reply(1));
        drop(body);
        assert!(second.has_room_for_reply(50));
    }
}
