//! The processors, as Windows and macOS describe them.

use sysinfo::{CpuRefreshKind, RefreshKind, System};

fn processors() -> System {
    System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()))
}

/// Whether each core runs more than one hardware thread (simultaneous multithreading).
pub fn has_smt() -> Option<bool> {
    Some(processors().cpus().len() > System::physical_core_count()?)
}

/// The processor's product name.
pub fn name() -> Option<String> {
    let name = processors().cpus().first()?.brand().trim().to_owned();
    (!name.is_empty()).then_some(name)
}
