//! Unpacking a release's archive, so that nothing in it can reach outside its folder.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path};

use flate2::read::GzDecoder;
use tar::{Archive, EntryType};

use crate::base::units::Size;
use crate::download::client::printable;

/// Several times the largest release.
const LARGEST_CONTENT: Size = Size::mib(8192);
const MOST_ENTRIES: usize = 20_000;

/// Unpacks a `.tar.gz` into `folder`, without the one folder that may wrap all its content.
pub fn unpack(archive: &Path, folder: &Path) -> io::Result<()> {
    let scratch = tempfile::tempdir_in(folder)?;
    let mut total = Size::ZERO;
    let mut archive = Archive::new(GzDecoder::new(File::open(archive)?));
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        total += Size(entry.size());
        if total > LARGEST_CONTENT || count >= MOST_ENTRIES {
            return Err(io::Error::other("it holds far more than a release does"));
        }
        let kind = entry.header().entry_type();
        let is_usual = matches!(
            kind,
            EntryType::Regular | EntryType::Directory | EntryType::Symlink | EntryType::Link
        );
        let path = entry.path()?;
        let is_link_safe = entry.link_name()?.is_none_or(|target| leads_downwards(&target));
        if !is_usual || !is_link_safe || !leads_downwards(&path) {
            let name = printable(&path.to_string_lossy());
            return Err(io::Error::other(format!(
                "`{name}` is not a plain file within its folder"
            )));
        }
        entry.unpack_in(scratch.path())?;
    }

    let mut content = fs::read_dir(scratch.path())?.collect::<io::Result<Vec<_>>>()?;
    if let [only] = &content[..]
        && only.file_type()?.is_dir()
    {
        content = fs::read_dir(only.path())?.collect::<io::Result<_>>()?;
    }
    content.iter().try_for_each(|entry| fs::rename(entry.path(), folder.join(entry.file_name())))
}

/// Whether a path is relative, and never goes up.
fn leads_downwards(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
