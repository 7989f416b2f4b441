//! The routes that manage the gateway: status, logs, metrics, plans, the hub and downloads.

pub mod chat_pass;
pub mod downloads;
pub mod hub;
pub mod logs;
pub mod metrics;
pub mod model_status;
pub mod request_metrics;
pub mod reservation;
pub mod status;
pub mod watching;
pub mod what_if;
