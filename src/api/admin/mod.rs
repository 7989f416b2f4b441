//! The routes that manage the gateway: status, logs, metrics, reservations and downloads.

pub mod downloads;
pub mod logs;
pub mod metrics;
pub mod request_metrics;
pub mod reservation;
pub mod status;
