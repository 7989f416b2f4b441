//! Naming a file on Windows without its drive's letter.

/// The same file's path without a colon, for an option that llama-server cuts at every colon.
/// `None` if it has no drive, or is on a network drive other than the working folder's.
#[cfg(windows)]
#[allow(unsafe_code)]
pub fn without_drive_letter(path: &str) -> Option<String> {
    use windows::Win32::Storage::FileSystem::GetVolumeNameForVolumeMountPointW;
    use windows::core::HSTRING;

    // A path that starts with a volume's name is taken literally, so `/` and `..` must go.
    let path = std::path::absolute(path).ok()?;
    let (letter, rest) = path.to_str()?.split_once(":\\")?;
    let root = format!("{letter}:\\");
    // A path that starts with a backslash is on the working folder's drive, which engines inherit.
    if std::env::current_dir().is_ok_and(|folder| folder.starts_with(&root)) {
        return Some(format!("\\{rest}"));
    }
    // The name has the form `\\?\Volume{GUID}\`, which takes 49 letters.
    let mut name = [0; 64];
    // SAFETY: the call gets the buffer's length with it.
    unsafe { GetVolumeNameForVolumeMountPointW(&HSTRING::from(root), &mut name) }.ok()?;
    Some(format!("{}{rest}", String::from_utf16_lossy(&name).trim_end_matches('\0')))
}

/// Other systems have no drives.
#[cfg(not(windows))]
pub fn without_drive_letter(_path: &str) -> Option<String> {
    None
}

#[cfg(windows)]
#[test]
fn a_file_on_the_working_folders_drive_opens_without_its_letter() {
    let file = tempfile::NamedTempFile::new_in(std::env::current_dir().unwrap()).unwrap();
    std::fs::write(&file, "text").unwrap();
    let path = without_drive_letter(&file.path().to_string_lossy().replace('\\', "/")).unwrap();
    assert!(path.starts_with('\\') && !path.contains([':', '?']), "{path}");
    assert_eq!(std::fs::read_to_string(path).unwrap(), "text");
}
