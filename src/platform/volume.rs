//! Naming a file on Windows without its drive's letter.

/// The same file's path without a colon, for an option that llama-server cuts at every colon.
/// `None` if it has no drive, or the drive has no other name, as a network drive has not.
#[cfg(windows)]
#[allow(unsafe_code)]
pub fn without_drive_letter(path: &str) -> Option<String> {
    use windows::Win32::Storage::FileSystem::GetVolumeNameForVolumeMountPointW;
    use windows::core::HSTRING;

    // A path that starts with a volume's name is taken literally, so `/` and `..` must go.
    let path = std::path::absolute(path).ok()?;
    let (letter, rest) = path.to_str()?.split_once(":\\")?;
    let root = HSTRING::from(format!("{letter}:\\"));
    // The name has the form `\\?\Volume{GUID}\`, which takes 49 letters.
    let mut name = [0; 64];
    // SAFETY: the call gets the buffer's length with it.
    unsafe { GetVolumeNameForVolumeMountPointW(&root, &mut name) }.ok()?;
    Some(format!("{}{rest}", String::from_utf16_lossy(&name).trim_end_matches('\0')))
}

/// Other systems have no drives.
#[cfg(not(windows))]
pub fn without_drive_letter(_path: &str) -> Option<String> {
    None
}

#[cfg(windows)]
#[test]
fn a_file_opens_by_its_volumes_name() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a b"), "text").unwrap();
    let path = without_drive_letter(&format!("{}/x/../a b", folder.path().display())).unwrap();
    assert!(!path.contains(':'), "{path}");
    assert_eq!(std::fs::read_to_string(path).unwrap(), "text");
}
