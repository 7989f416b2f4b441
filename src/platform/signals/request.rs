//! A request to stop.

/// Who has asked this process to stop.
#[derive(Clone, Copy, PartialEq)]
pub enum StopRequest {
    /// The user, with Ctrl-C.
    Interrupt,
    /// Another program, or the system.
    Terminate,
}
