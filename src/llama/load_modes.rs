//! How the weights are loaded: three switches in older builds, and one `load-mode` in newer ones.

/// The switches that `load-mode` has replaced.
pub const SWITCHES: [&str; 3] = ["mmap", "mlock", "direct-io"];

/// A value for each of [`SWITCHES`]. `None` leaves one at its default.
pub type SwitchValues = [Option<bool>; 3];

/// Each `load-mode`, with the switches that mean the same.
pub const LOAD_MODES: [(&str, SwitchValues); 6] = [
    ("auto", [None, None, None]),
    ("none", [Some(false), None, None]),
    ("mmap", [Some(true), None, None]),
    ("mlock", [Some(false), Some(true), None]),
    ("mmap+mlock", [None, Some(true), None]),
    ("dio", [None, None, Some(true)]),
];

/// One way to write one of [`SWITCHES`].
#[derive(Clone, Copy)]
pub struct SwitchSpelling {
    /// Its place in [`SWITCHES`].
    pub index: usize,
    pub negative: bool,
}

/// Finds a switch by any of its names, which a newer build's help no longer lists.
pub fn find_switch(key: &str) -> Option<SwitchSpelling> {
    Some(match key {
        "mmap" => SwitchSpelling { index: 0, negative: false },
        "no-mmap" => SwitchSpelling { index: 0, negative: true },
        "mlock" => SwitchSpelling { index: 1, negative: false },
        "direct-io" | "dio" => SwitchSpelling { index: 2, negative: false },
        "no-direct-io" | "ndio" => SwitchSpelling { index: 2, negative: true },
        _ => return None,
    })
}

/// Turns `no-mmap` into `mmap`, and likewise for the other switches. Any other key stays as it is.
pub fn without_negation(key: &str) -> &str {
    key.strip_prefix("no-").filter(|rest| SWITCHES.contains(rest)).unwrap_or(key)
}

/// The switches that mean the same as `mode`. `None` if there is no such mode.
pub fn switches_of(mode: &str) -> Option<SwitchValues> {
    let (_, switches) = LOAD_MODES.iter().find(|(name, _)| mode.eq_ignore_ascii_case(name))?;
    Some(*switches)
}

/// The `load-mode` that means the same as `switches`.
pub fn mode_of(switches: SwitchValues) -> &'static str {
    match switches {
        [_, _, Some(true)] => "dio",
        [Some(false), Some(true), _] => "mlock",
        [_, Some(true), _] => "mmap+mlock",
        [Some(false), ..] => "none",
        [Some(true), ..] => "mmap",
        [None, ..] => "auto",
    }
}
