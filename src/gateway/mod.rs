//! The gateway: the one task that owns the scheduler and the running servers.
//!
//! A request asks [`handle::Handle`] for a lease, and waits there. The handle sends a
//! [`message::Message`] to [`actor::Gateway`], which gives the scheduler an event, carries out the
//! actions that come back, and publishes the models' status.

pub mod actor;
pub mod conversations;
pub mod downloads;
pub mod errors;
pub mod handle;
pub mod instances;
pub mod keep_alive;
mod leftovers;
pub mod load_monitor;
pub mod memory;
mod memory_learner;
pub mod memory_monitor;
pub mod message;
pub mod names;
pub mod overview;
pub mod read_ahead;
pub mod reload;
pub mod reservation;
pub mod sections;
pub mod shared_memory;
mod speed_check;
mod speeds;
pub mod spill;
pub mod status;
pub mod timeline;
pub mod watcher;
mod watching;
mod what_if;
