//! Cutting a stream into pieces that end where events do.

use bytes::{Bytes, BytesMut};

use crate::api::dialect::sse::ends_event;

/// An event this long is passed on in parts.
const LONGEST_HELD: usize = 1 << 20;

/// Holds back the start of an unfinished event, so that an error event never follows half of one.
/// llama-server writes whole events, so this normally holds and copies nothing.
#[derive(Default)]
pub struct WholeEvents {
    /// The start of an event, which has been held back.
    partial: BytesMut,
    /// Whether part of an overlong event has been released.
    is_inside_event: bool,
}

impl WholeEvents {
    /// `event` as it must be sent after what has been released: after a blank line, if that has
    /// stopped inside an event.
    pub fn separated(&self, event: Bytes) -> Bytes {
        if self.is_inside_event { [b"\n\n", &event[..]].concat().into() } else { event }
    }

    /// What is being held back.
    pub fn held(&self) -> &[u8] {
        &self.partial
    }

    /// Releases what has been held back, at the end of the stream.
    pub fn take_rest(&mut self) -> Bytes {
        self.partial.split().freeze()
    }

    /// Adds a chunk, and returns what can be released now.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        if self.partial.is_empty() && ends_event(&chunk) {
            self.is_inside_event = false;
            return chunk;
        }
        let unscanned = self.partial.len() + 1;
        self.partial.extend_from_slice(&chunk);
        let held = &self.partial;
        let end = (unscanned..=held.len()).rev().find(|end| ends_event(&held[..*end]));
        let is_too_long = held.len() > LONGEST_HELD;
        self.is_inside_event = end.is_none() && (self.is_inside_event || is_too_long);
        let end = end.unwrap_or(if is_too_long { held.len() } else { 0 });
        self.partial.split_to(end).freeze()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_released_with_its_last_byte_however_it_is_cut() {
        let stream = b"data: 1\n\nevent: x\r\ndata: 2\r\n\r\ndata: 3";
        for size in 1..=stream.len() {
            let mut events = WholeEvents::default();
            let mut sent = 0;
            let mut out = Vec::new();
            for chunk in stream.chunks(size) {
                sent += chunk.len();
                out.extend(events.push(Bytes::from_static(chunk)));
                let whole = [30, 9, 0].into_iter().find(|end| *end <= sent).unwrap();
                assert_eq!(out, stream[..whole], "in chunks of {size}");
            }
            assert_eq!(&events.partial[..], b"data: 3");
        }
    }

    #[test]
    fn an_error_is_an_event_of_its_own_after_part_of_a_very_long_one() {
        let mut events = WholeEvents::default();
        let error = Bytes::from_static(b"error");
        assert!(!events.push(vec![b'x'; LONGEST_HELD + 1].into()).is_empty());
        assert!(events.push(Bytes::from_static(b"x")).is_empty());
        assert_eq!(events.separated(error.clone()), "\n\nerror");
        assert_eq!(events.push(Bytes::from_static(b"\n\n")), "x\n\n");
        assert_eq!(events.separated(error), "error");
    }
}
