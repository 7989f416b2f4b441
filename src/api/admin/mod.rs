//! warmbunk's own routes: status, logs, metrics and reservations.

pub mod logs;
pub mod metrics;
pub mod request_metrics;
pub mod reservation;
pub mod status;
