//! What warmbunk keeps on disk between runs. Each format is versioned.

pub mod load_records;
pub mod running_gateways;
pub mod speed_records;
pub mod stamp;
pub mod store;
