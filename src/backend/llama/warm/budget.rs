//! Choosing the saved conversations that must go, so that the rest fit their budget. It does no I/O.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::base::units::Size;

/// How the name of a shared start's files ends, before their extensions.
pub const START_SUFFIX: &str = "-start";

/// A shared start outlasts the conversations that are used up to this long after it.
const START_LEAD: Duration = Duration::from_secs(14 * 24 * 60 * 60);
/// That holds only for the latest shared starts, up to this many and this share of the budget.
const MOST_STARTS: usize = 16;
const SHARE_FOR_STARTS: f64 = 0.5;

/// Any file in the archive's folder.
pub struct ArchiveFile {
    pub path: PathBuf,
    /// When it was last written or restored.
    pub used: SystemTime,
    pub size: Size,
}

impl ArchiveFile {
    /// Its name without the extension.
    fn name(&self) -> &str {
        self.path.file_stem().and_then(|name| name.to_str()).unwrap_or_default()
    }
}

/// What the conversations may take whose names start with `prefix`.
pub struct Limit<'a> {
    pub prefix: &'a str,
    pub bytes: Size,
    pub count: usize,
}

/// The `.slot` files to remove, so that the rest of `files` and `more` bytes are within `limit`.
///
/// Those whose names are `outgrown` go first, then the least recently used, then the shared starts.
pub fn to_remove<'a>(
    files: &'a [ArchiveFile],
    limit: &Limit,
    more: Size,
    outgrown: &[&str],
) -> Vec<&'a Path> {
    let files = Vec::from_iter(files.iter().filter(|file| file.name().starts_with(limit.prefix)));
    let mut slots = files.clone();
    slots.retain(|file| file.path.extension().is_some_and(|extension| extension == "slot"));
    slots.sort_by_key(|file| Reverse(file.used));
    let starts = latest_starts(&slots, limit.bytes);
    // Without a file to come, the latest is the one that has just been saved.
    let latest = if more == Size::ZERO { slots.first().map(|file| file.name()) } else { None };
    slots.sort_by_key(|file| {
        let name = file.name();
        let lead = if starts.contains(&name) { START_LEAD } else { Duration::ZERO };
        (!outgrown.contains(&name), latest == Some(name), file.used.checked_add(lead))
    });

    let mut taken = more + files.iter().map(|file| file.size).sum();
    let mut removed = Vec::new();
    for slot in &slots {
        if taken <= limit.bytes && slots.len() - removed.len() <= limit.count {
            break;
        }
        let pair = files.iter().filter(|file| file.name() == slot.name());
        taken = taken - pair.map(|file| file.size).sum();
        removed.push(slot.path.as_path());
    }
    removed
}

/// The names of the shared starts that outlast other files. `slots` has the latest first.
fn latest_starts<'a>(slots: &[&'a ArchiveFile], budget: Size) -> Vec<&'a str> {
    let mut room = budget.times(SHARE_FOR_STARTS);
    let mut names = Vec::new();
    for start in slots.iter().filter(|file| file.name().ends_with(START_SUFFIX)) {
        if start.size <= room && names.len() < MOST_STARTS {
            room = room - start.size;
            names.push(start.name());
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What goes from a budget of 100 bytes. Each file is its name, the day of its use, and its size.
    fn removed(files: &[(&str, u64, u64)], more: u64, outgrown: &[&str]) -> String {
        let files = Vec::from_iter(files.iter().map(|(name, day, size)| ArchiveFile {
            path: format!("{name}.slot").into(),
            used: SystemTime::UNIX_EPOCH + Duration::from_secs(day * 24 * 60 * 60),
            size: Size(*size),
        }));
        let limit = Limit { prefix: "", bytes: Size(100), count: 64 };
        let paths = to_remove(&files, &limit, Size(more), outgrown);
        Vec::from_iter(paths.iter().map(|path| path.to_str().unwrap())).join(" ")
    }

    #[test]
    fn the_outgrown_go_first_and_then_the_least_recently_used() {
        let files = [("b", 2, 30), ("a", 1, 30), ("c", 3, 30)];
        assert_eq!(removed(&files, 10, &["c"]), "");
        assert_eq!(removed(&files, 50, &["c"]), "c.slot a.slot");
    }

    #[test]
    fn a_shared_start_outlasts_the_conversations_of_two_weeks() {
        assert_eq!(removed(&[("a-start", 1, 30), ("b", 14, 60)], 20, &[]), "b.slot");
        assert_eq!(removed(&[("a-start", 1, 30), ("b", 16, 60)], 20, &[]), "a-start.slot");
    }

    #[test]
    fn shared_starts_take_neither_the_whole_budget_nor_the_place_of_the_latest_save() {
        let files = [("a-start", 1, 30), ("b-start", 2, 30), ("c", 3, 30)];
        assert_eq!(removed(&files, 20, &[]), "a-start.slot");
        assert_eq!(removed(&[("a-start", 1, 30), ("b", 2, 80)], 0, &[]), "a-start.slot");
    }
}
