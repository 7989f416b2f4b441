//! Windows has no shell that could wait for the gateway's end and pass words on unchanged.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::process::Command;

/// What a guardian adds to the name of its file while it runs its command.
pub const AT_WORK_SUFFIX: &str = ".stopping";

/// A waiting guardian, of which there is none.
pub enum Guardian {}

impl Guardian {
    pub async fn start(_: Command, _: Duration, _: Option<(&File, &Path)>) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub async fn dismiss(self) {}
}
