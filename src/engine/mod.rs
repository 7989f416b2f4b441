//! llama-server: the program, and the life of each child.

mod child;
mod environment;
mod failure;
mod invocation;
mod launcher;
mod log;
mod process;
mod program;
mod query;
mod sockets;
mod upstream;

pub use child::{Exit, Report};
pub use invocation::Invocation;
pub use launcher::{Child, Download, Launch, Launcher};
pub use program::Engine;
pub use upstream::{Answer, Upstream};
