//! Settings of the C library's memory allocator.

/// Has all threads allocate from one heap. Call it before any other thread starts.
///
/// glibc otherwise makes up to eight heaps for each core, and each keeps what was once freed in it.
/// Work moves between short-lived threads here, so the process would keep growing.
#[allow(unsafe_code)]
pub fn use_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: The call takes two numbers, and only changes a setting of the allocator.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
