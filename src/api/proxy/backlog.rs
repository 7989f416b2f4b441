//! What the engine has sent and a slow client has not yet taken.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::api::request::budget::{Account, Charge, guarded};

/// Chunks are joined up to this size, so that a backlog takes few writes.
const BLOCK: usize = 16 << 10;
/// The most that is held for one client.
pub const LARGEST_BACKLOG: usize = 64 << 20;

/// A queue of the bytes that wait for one client.
pub struct Backlog {
    account: Account,
    /// Copies of the chunks. A chunk itself would keep alive all of the buffer that it was read into.
    blocks: VecDeque<(Vec<u8>, Charge)>,
    length: usize,
}

impl Backlog {
    pub fn new(account: Account) -> Self {
        Self { account, blocks: VecDeque::new(), length: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// Whether to read on from the engine. If not, the engine waits for the client.
    pub fn has_room(&self) -> bool {
        self.length < BLOCK
            || (self.length < LARGEST_BACKLOG && self.account.has_room_for_reply(BLOCK))
    }

    /// Adds a chunk. It is never split, so a block ends where an event does.
    pub fn push(&mut self, chunk: &[u8]) {
        if chunk.is_empty() {
            return;
        }
        self.length += chunk.len();
        if let Some((last, _)) = self.blocks.back_mut()
            && last.capacity() - last.len() >= chunk.len()
        {
            last.extend_from_slice(chunk);
            return;
        }
        // A client that keeps up gets each chunk by itself.
        let is_behind = !self.is_empty() && chunk.len() < BLOCK / 4;
        let mut block = Vec::with_capacity(if is_behind { BLOCK } else { chunk.len() });
        block.extend_from_slice(chunk);
        let charge = self.account.count(block.capacity());
        self.blocks.push_back((block, charge));
    }

    /// Takes the oldest block, which counts against the budget until it is dropped.
    pub fn pop(&mut self) -> Option<Bytes> {
        let (block, charge) = self.blocks.pop_front()?;
        self.length -= block.len();
        Some(guarded(block, charge))
    }
}
