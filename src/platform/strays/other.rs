//! The systems on which there are none, or none can be found.

pub fn stop(_variable: &str, _group: u32, _is_forced: bool) {}
