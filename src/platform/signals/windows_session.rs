//! Learning that the user logs off or that Windows shuts down.
//!
//! The console's logoff event reaches only services. A user's program is told through a window, so
//! this process keeps a hidden one.
#![allow(unsafe_code)]

use std::sync::LazyLock;

use tokio::sync::watch;
use tracing::debug;
use windows::Win32::Foundation::{HWND, LPARAM, LRESULT, WPARAM};
use windows::Win32::System::Threading::SetProcessShutdownParameters;
use windows::Win32::UI::WindowsAndMessaging::{
    CreateWindowExW, DefWindowProcW, DispatchMessageW, GetMessageW, MSG, RegisterClassW,
    WINDOW_EX_STYLE, WM_ENDSESSION, WNDCLASSW, WS_OVERLAPPED,
};
use windows::core::{HSTRING, PCWSTR};

/// The highest level that programs may use. Windows ends higher levels first, so the engines still
/// run while their conversations are saved.
const BEFORE_THE_ENGINES: u32 = 0x3FF;

static ENDED: LazyLock<watch::Sender<()>> = LazyLock::new(|| {
    let _ = std::thread::Builder::new().spawn(|| {
        if let Err(error) = run_window() {
            debug!("a logoff will not be noticed: {error}");
        }
    });
    watch::Sender::new(())
});

/// A receiver that changes when the session ends.
pub fn watch_end() -> watch::Receiver<()> {
    ENDED.subscribe()
}

/// Makes the window, and takes its messages for as long as the process lives.
fn run_window() -> windows::core::Result<()> {
    let name = HSTRING::from(format!("warmbunk-{}", std::process::id()));
    let class = WNDCLASSW {
        lpfnWndProc: Some(on_message),
        lpszClassName: PCWSTR(name.as_ptr()),
        ..Default::default()
    };
    let (style, mut message) = (WINDOW_EX_STYLE::default(), MSG::default());
    // SAFETY: every pointer is to a local that outlives the loop.
    unsafe {
        SetProcessShutdownParameters(BEFORE_THE_ENGINES, 0)?;
        RegisterClassW(&class);
        CreateWindowExW(style, &name, &name, WS_OVERLAPPED, 0, 0, 0, 0, None, None, None, None)?;
        while GetMessageW(&mut message, None, 0, 0).0 > 0 {
            DispatchMessageW(&message);
        }
    }
    Ok(())
}

unsafe extern "system" fn on_message(
    window: HWND,
    kind: u32,
    is_ending: WPARAM,
    detail: LPARAM,
) -> LRESULT {
    if kind == WM_ENDSESSION && is_ending.0 != 0 && ENDED.send(()).is_ok() {
        // Windows ends the process as soon as this returns.
        loop {
            std::thread::park();
        }
    }
    // SAFETY: the arguments are the system's own.
    unsafe { DefWindowProcW(window, kind, is_ending, detail) }
}
