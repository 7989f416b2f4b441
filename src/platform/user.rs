//! The account that runs this process.

/// The name of the person's own account, also under `sudo`.
pub fn name() -> Option<String> {
    ["SUDO_USER", "USER"].into_iter().find_map(|variable| std::env::var(variable).ok())
}

/// The account's number.
pub fn id() -> u32 {
    rustix::process::getuid().as_raw()
}
