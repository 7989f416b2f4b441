//! Unpacking a release's archive, so that nothing in it can reach outside its folder.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path};

use flate2::read::GzDecoder;
use tar::{Archive, EntryType};
use zip::ZipArchive;

use crate::base::units::Size;
use crate::download::client::printable;

/// Several times the largest release.
const LARGEST_CONTENT: Size = Size::mib(8192);
const MOST_ENTRIES: usize = 20_000;

/// Unpacks a `.zip` or a `.tar.gz`, as its `name` says, into `folder`, without the one folder that
/// may wrap all its content.
pub fn unpack(archive: &Path, name: &str, folder: &Path) -> io::Result<()> {
    let scratch = tempfile::tempdir_in(folder)?;
    if name.ends_with(".zip") {
        unpack_zip(File::open(archive)?, scratch.path())?;
    } else {
        unpack_tar(File::open(archive)?, scratch.path())?;
    }
    let mut content = fs::read_dir(scratch.path())?.collect::<io::Result<Vec<_>>>()?;
    if let [only] = &content[..]
        && only.file_type()?.is_dir()
    {
        content = fs::read_dir(only.path())?.collect::<io::Result<_>>()?;
    }
    content.iter().try_for_each(|entry| fs::rename(entry.path(), folder.join(entry.file_name())))
}

fn unpack_tar(file: File, folder: &Path) -> io::Result<()> {
    let mut total = Size::ZERO;
    let mut archive = Archive::new(GzDecoder::new(file));
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        total += Size(entry.size());
        check_size(total, count)?;
        let kind = entry.header().entry_type();
        let is_usual = matches!(
            kind,
            EntryType::Regular | EntryType::Directory | EntryType::Symlink | EntryType::Link
        );
        let path = entry.path()?;
        let is_link_safe = entry.link_name()?.is_none_or(|target| leads_downwards(&target));
        if !is_usual || !is_link_safe || !leads_downwards(&path) {
            return Err(not_plain(&path.to_string_lossy()));
        }
        entry.unpack_in(folder)?;
    }
    Ok(())
}

fn unpack_zip(file: File, folder: &Path) -> io::Result<()> {
    let mut total = Size::ZERO;
    let mut archive = ZipArchive::new(file)?;
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let size = entry.size();
        total += Size(size);
        check_size(total, index)?;
        let name = entry.name()?.replace('\\', "/");
        // On Windows a colon names a drive, or a hidden stream of a file.
        if entry.is_symlink() || name.contains(':') || !leads_downwards(Path::new(&name)) {
            return Err(not_plain(&name));
        }
        if entry.is_dir() {
            continue;
        }
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        io::copy(&mut entry.take(size), &mut File::create(path)?)?;
    }
    Ok(())
}

/// Fails if the entries so far are too large or too many.
fn check_size(total: Size, count: usize) -> io::Result<()> {
    if total > LARGEST_CONTENT || count >= MOST_ENTRIES {
        return Err(io::Error::other("it holds far more than a release does"));
    }
    Ok(())
}

fn not_plain(name: &str) -> io::Error {
    io::Error::other(format!("`{}` is not a plain file within its folder", printable(name)))
}

/// Whether a path is relative, and never goes up.
fn leads_downwards(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

#[test]
fn a_zip_is_unpacked_unless_a_name_leads_out() {
    use std::io::Write;
    let unpacked = |name: &str| {
        let mut zip = zip::ZipWriter::new(tempfile::NamedTempFile::new().unwrap());
        for name in ["llama-server.exe", name] {
            zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(b"code").unwrap();
        }
        let outer = tempfile::tempdir().unwrap();
        let folder = outer.path().join("build");
        fs::create_dir(&folder).unwrap();
        unpack(zip.finish().unwrap().path(), "a.zip", &folder)?;
        fs::read_to_string(folder.join("lib/ggml.dll"))
    };
    assert_eq!(unpacked("lib/ggml.dll").unwrap(), "code");
    for name in ["../x", r"..\x", "x:stream"] {
        assert!(unpacked(name).unwrap_err().to_string().contains("not a plain file"), "{name}");
    }
}
