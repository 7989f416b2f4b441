//! Passing on a client's wish for how long its model stays loaded.

use super::handle::Handle;
use super::message::Message;
use crate::base::ids::ModelName;
use crate::schedule::messages::{Event, KeepAlive};

/// Sets how long a section's process may be idle, when it is dropped. It belongs to a whole
/// request, so that a time of 0 cannot unload the model between that request's steps.
pub struct KeepAliveGuard {
    gateway: Handle,
    section: ModelName,
    keep_alive: KeepAlive,
}

impl KeepAliveGuard {
    pub fn new(gateway: &Handle, section: &ModelName, keep_alive: KeepAlive) -> Self {
        Self { gateway: gateway.clone(), section: section.clone(), keep_alive }
    }
}

impl Drop for KeepAliveGuard {
    fn drop(&mut self) {
        for process in self.gateway.catalog().processes_of(&self.section) {
            self.gateway.mailbox.send(Message::Event(Event::KeepAlive(process, self.keep_alive)));
        }
    }
}
