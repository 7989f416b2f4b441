//! The access list that keeps a file or a folder private on Windows.
#![allow(unsafe_code)]

use std::io;
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::path::Path;

use windows::Win32::Foundation::{HANDLE, HLOCAL, LocalFree};
use windows::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows::Win32::Security::{
    DACL_SECURITY_INFORMATION, GetTokenInformation, PROTECTED_DACL_SECURITY_INFORMATION,
    PSECURITY_DESCRIPTOR, SetFileSecurityW, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};
use windows::core::{HSTRING, PWSTR};

/// Lets only this user and the system use `path`, and whatever is made in it from now on.
pub fn keep_to_user(path: &Path) -> io::Result<()> {
    // P: nothing comes from the parent. OICI: passed on to files and folders. FA: full access.
    let rules = HSTRING::from(format!("D:P(A;OICI;FA;;;{})(A;OICI;FA;;;SY)", user_id()?));
    let parts = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
    let mut descriptor = PSECURITY_DESCRIPTOR::default();
    // SAFETY: the first call allocates the descriptor, which is freed after its only use.
    unsafe {
        ConvertStringSecurityDescriptorToSecurityDescriptorW(
            &rules,
            SDDL_REVISION_1,
            &mut descriptor,
            None,
        )?;
        let is_set = SetFileSecurityW(&HSTRING::from(path), parts, descriptor).as_bool();
        let outcome = if is_set { Ok(()) } else { Err(io::Error::last_os_error()) };
        LocalFree(Some(HLOCAL(descriptor.0)));
        outcome
    }
}

/// The security identifier of this process's account, such as `S-1-5-21-…`.
fn user_id() -> io::Result<String> {
    let mut token = HANDLE::default();
    // Aligned for a `TOKEN_USER`, with room for the identifier after it: at most 68 bytes.
    let mut buffer = [0_u64; 16];
    let (size, mut written) = (size_of_val(&buffer) as u32, 0);
    let mut text = PWSTR::null();
    // SAFETY: each call gets memory of the size that it is told, and what it allocates is freed once.
    unsafe {
        OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token)?;
        let _token = OwnedHandle::from_raw_handle(token.0);
        GetTokenInformation(
            token,
            TokenUser,
            Some(buffer.as_mut_ptr().cast()),
            size,
            &mut written,
        )?;
        ConvertSidToStringSidW((*buffer.as_ptr().cast::<TOKEN_USER>()).User.Sid, &mut text)?;
        let id = text.to_string();
        LocalFree(Some(HLOCAL(text.0.cast())));
        id.map_err(io::Error::other)
    }
}
