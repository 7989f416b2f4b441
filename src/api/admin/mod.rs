//! warmbunk's own routes: status, logs, metrics and reservations.

pub mod history;
pub mod metrics;
pub mod reservation;
pub mod status;
