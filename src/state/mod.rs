//! What warmbunk keeps on disk between runs. Each format is versioned.

pub mod command_records;
pub mod load_records;
pub mod running_gateways;
pub mod speed_records;
pub mod stamp;
pub mod started_servers;
pub mod store;
