//! Putting the units where systemd finds them.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::base::error::Error;
use crate::catalog::source::config_folder;
use crate::state::store;

/// Returns what to tell the user. A unit that differs is kept as `NAME.bak`.
pub fn install(files: &[(&str, String)], is_system: bool) -> Result<String, Error> {
    let (folder, systemctl) = match is_system {
        true => (Some(PathBuf::from("/etc/systemd/system")), "sudo systemctl"),
        false => (config_folder().map(|folder| folder.join("systemd/user")), "systemctl --user"),
    };
    let folder = folder
        .ok_or_else(|| Error::permanent("there is no home folder", "set HOME, or pass --system"))?;
    let mut told = String::new();
    for (name, text) in files {
        let path = folder.join(name);
        let differs = std::fs::read(&path).is_ok_and(|old| old != text.as_bytes());
        let write = || {
            std::fs::create_dir_all(&folder)?;
            if differs {
                std::fs::copy(&path, folder.join(format!("{name}.bak")))?;
            }
            store::replace_file(&path, text.as_bytes())?;
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o644))
        };
        write().map_err(|error| {
            let next_step =
                if is_system { "run this with sudo" } else { "check that folder's permissions" };
            Error::permanent(format!("cannot write {}: {error}", path.display()), next_step)
        })?;
        let backup =
            if differs { format!(", and kept the old one as {name}.bak") } else { String::new() };
        told += &format!("Wrote {}{backup}.\n", path.display());
    }
    if files.len() == 1 && folder.join("warmbunk.socket").exists() {
        told += &format!(
            "An earlier warmbunk.socket decides the address until: {systemctl} disable --now warmbunk.socket\n"
        );
    }
    let entry = files.last().map_or("", |(name, _)| name);
    let linger = if is_system {
        ""
    } else {
        "  loginctl enable-linger   # so that it runs while you are logged out\n"
    };
    Ok(format!(
        "{told}Start it, now and at boot, with:\n  {systemctl} daemon-reload\n  {systemctl} enable --now {entry}\n{linger}"
    ))
}
