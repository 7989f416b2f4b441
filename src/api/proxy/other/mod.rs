//! Requests to servers other than llama-server: the sections with `gateway.command`, and peers.
//!
//! They take the same way as any other, through [`super::forward`] and [`super::delivery`], where
//! [`server::OtherServer`] adds what differs. A peer needs no lease, and [`peer`] reaches it.
//! [`routes`] has the methods and the paths that only these servers get.

pub mod credentials;
pub mod peer;
pub mod reply;
pub mod routes;
pub mod server;
pub mod via;
