//! The paths and the JSON of warmbunk's own API, shared by the server and the command line.
//!
//! A command may meet a gateway of another version. So a field that is missing reads as its
//! default, and one that is unknown is ignored.

pub mod error;
pub mod logs;
pub mod models;
pub mod status;

/// A GET that answers with a [`status::StatusReply`].
pub const STATUS_PATH: &str = "/api/status";
/// A GET that answers with a [`logs::LogsReply`].
pub const LOGS_PATH: &str = "/api/logs";
/// A GET that answers with a [`crate::schedule::room::Room`].
pub const ROOM_PATH: &str = "/api/room";
/// A POST that keeps the cards free for as long as its connection is open.
pub const RESERVATION_PATH: &str = "/api/reservation";
/// A POST of a [`models::ModelOrder`].
pub const LOAD_PATH: &str = "/models/load";
/// A POST of a [`models::ModelOrder`].
pub const UNLOAD_PATH: &str = "/models/unload";
