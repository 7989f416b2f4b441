//! The account that runs this process.

/// The name of the person's own account, also under `sudo`, or else the account's number.
pub fn name_or_id() -> Option<String> {
    let variables: &[&str] = if cfg!(windows) { &["USERNAME"] } else { &["SUDO_USER", "USER"] };
    let name = variables.iter().find_map(|variable| std::env::var(variable).ok());
    #[cfg(unix)]
    let name = name.or_else(|| Some(rustix::process::getuid().as_raw().to_string()));
    name
}
