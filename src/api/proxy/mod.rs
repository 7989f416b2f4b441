//! The routes that reach an engine.
//!
//! [`forward`] reads a POST and finds its section, [`filters`] rewrite it, and [`capability`] refuses
//! what that section cannot do. [`delivery`] waits for the model and sends the request, with the
//! section's defaults from [`variant`]. [`relay`] passes the answer back, and [`heartbeat`] keeps a
//! stream alive meanwhile. [`other`] has what differs for commands and peers.

pub mod admission;
pub mod backlog;
pub mod capability;
pub mod chat_page;
pub mod chunks;
pub mod delivery;
pub mod filters;
pub mod forward;
pub mod headers;
pub mod heartbeat;
pub mod other;
pub mod refusal;
pub mod relay;
pub mod reply_summary;
pub mod resumable;
pub mod status_get;
pub mod variant;
pub mod websocket;
