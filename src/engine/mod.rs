//! llama-server: the program, and the life of each child.

mod buffers;
mod child;
mod config;
mod environment;
mod exchange;
mod failure;
mod help;
mod invocation;
mod launcher;
mod listing;
mod log;
mod output;
mod process;
mod program;
mod progress;
mod query;
mod sockets;
mod transcript;
mod upstream;
mod vigil;

pub use child::{Exit, Ready, Report};
pub use exchange::{Answer, exchange};
pub use invocation::Invocation;
pub use launcher::{Child, Download, Launch, Launcher};
pub use listing::reach_worker;
pub use log::Lack;
pub use program::{Engine, EngineSource, USUAL_NAMES, no_answer};
pub use transcript::Transcript;
pub use upstream::{CallError, Upstream};
