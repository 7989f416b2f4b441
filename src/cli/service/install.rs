//! Writing a service's files, and putting systemd's where it finds them.

use std::path::Path;
use std::{fs, io};

use crate::base::error::Error;
use crate::platform::dirs;
use crate::platform::fs::{make_file_public, replace_file};

/// Writes the units, each given by its file name and text, and returns what to tell the user. An
/// earlier unit that differs is kept as `NAME.bak`.
pub fn install(files: &[(&str, String)], is_system: bool) -> Result<String, Error> {
    let folder = if is_system {
        dirs::system_config().join("systemd/system")
    } else {
        let no_home = || Error::permanent("there is no home folder", "set HOME, or pass --system");
        dirs::config().ok_or_else(no_home)?.join("systemd/user")
    };
    let systemctl = if is_system { "sudo systemctl" } else { "systemctl --user" };
    let mut report = write_all(&folder, files, is_system)?;
    if files.len() == 1 && folder.join("warmbunk.socket").exists() {
        report += &format!(
            "An earlier warmbunk.socket decides the address until: {systemctl} disable --now warmbunk.socket\n"
        );
    }
    let unit_to_enable = files.last().map_or("", |(name, _)| name);
    let linger = if is_system {
        ""
    } else {
        "  loginctl enable-linger   # so that it runs while you are logged out\n"
    };
    Ok(format!(
        "{report}Start it, now and at boot, with:\n  {systemctl} daemon-reload\n  {systemctl} enable --now {unit_to_enable}\n{linger}"
    ))
}

/// Writes the `files` of a service into `folder`, and returns a line on each.
pub fn write_all(
    folder: &Path,
    files: &[(&str, String)],
    is_system: bool,
) -> Result<String, Error> {
    let mut report = String::new();
    for (name, text) in files {
        let path = folder.join(name);
        let has_backup = write_unit(folder, name, text).map_err(|error| {
            let next_step =
                if is_system { "run this with sudo" } else { "check that folder's permissions" };
            Error::permanent(format!("cannot write {}: {error}", path.display()), next_step)
        })?;
        let backup = if has_backup {
            format!(", and kept the old one as {name}.bak")
        } else {
            String::new()
        };
        report += &format!("Wrote {}{backup}.\n", path.display());
    }
    Ok(report)
}

/// Writes one unit, and returns whether it has backed up an earlier one.
fn write_unit(folder: &Path, name: &str, text: &str) -> io::Result<bool> {
    let path = folder.join(name);
    let differs = fs::read(&path).is_ok_and(|old| old != text.as_bytes());
    fs::create_dir_all(folder)?;
    if differs {
        fs::copy(&path, folder.join(format!("{name}.bak")))?;
    }
    replace_file(&path, text.as_bytes())?;
    make_file_public(&path)?;
    Ok(differs)
}
