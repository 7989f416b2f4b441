//! The gateway's downloads from the hub.
//!
//! There are two kinds. A [`section`]'s is an instance to the scheduler, which starts it for a
//! request and loads the model after it. A [`requested`] one comes from `POST /models`, and only
//! fills the cache. The [`runner`] runs both, a few at a time, and announces their progress.
//!
//! [`orders`] has the rules of `POST` and `DELETE /models`. For those, [`wanted`] finds the files on
//! the hub, [`unfinished`] remembers what was cut short, and [`removal`] deletes a whole model.
//! [`browse`] searches the hub, and compares a repository's quants.

pub mod browse;
pub mod orders;
pub mod removal;
pub mod requested;
pub mod runner;
pub mod section;
pub mod unfinished;
pub mod wanted;
