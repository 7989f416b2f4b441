//! What a child's supervisor tells the child's owner.

use serde_json::{Map, Value};

use crate::base::error::Error;
use crate::llama::buffer_sizes::DeviceBuffers;
use crate::llama::log_parser::OomKind;

/// An event in a child's life. `Exited` always comes, and comes last.
#[derive(Debug)]
pub enum Report {
    /// The program runs, with this process id, which is also that of its group.
    Started(u32),
    /// How far its load has come, in the server's own fields.
    Progress(Value),
    Ready(Box<Ready>),
    /// The process has given up its model while idle, or has loaded it again.
    Sleeping(bool),
    Exited(Exit),
}

/// The description of a server that has finished its load.
#[derive(Debug, Default)]
pub struct Ready {
    /// The fields that the model adds to its entry in `/models`.
    pub info: Map<String, Value>,
    /// The tokens that one request may take, if the server tells.
    pub context_length: Option<u64>,
    /// What the server says that it has allocated. Empty if it does not tell.
    pub buffers: DeviceBuffers,
}

/// How a child has ended.
#[derive(Debug)]
pub struct Exit {
    /// The exit code, as a shell reports it.
    pub code: i32,
    /// Why it failed. `None` if it was told to stop.
    pub error: Option<Error>,
    /// Which memory ran out, if any did.
    pub oom: Option<OomKind>,
}

impl Exit {
    /// The exit of a child whose program never ran.
    pub fn failed_to_start(error: Error) -> Self {
        Self { code: 1, error: Some(error), oom: None }
    }

    /// The exit of a child that was told to stop.
    pub fn on_request(code: i32) -> Self {
        Self { code, error: None, oom: None }
    }

    pub fn ran_out_of_vram(&self) -> bool {
        self.oom == Some(OomKind::Vram)
    }
}
