//! Reading what a child prints.

use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tracing::debug;

use super::Backend;
use super::recent_output::RecentOutput;
use crate::base::ids::ProcessKey;
use crate::base::secret::hide_secrets;
use crate::platform::process::OutputPipe;

/// In bytes. A longer line is read as several.
const LONGEST_LINE: u64 = 8192;

/// Passes a child's lines through its back end's parser, and on to the recent output.
pub struct OutputReader {
    pub process: ProcessKey,
    pub backend: Arc<Backend>,
    pub recent_output: RecentOutput,
}

impl OutputReader {
    /// Reads until every process that holds the pipe has ended.
    pub async fn read(self, output: OutputPipe) {
        let Self { process, backend, recent_output } = self;
        let secrets = backend.secrets();
        let mut output = BufReader::new(output);
        let mut bytes = Vec::new();
        while let Ok(1..) = (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut bytes).await {
            let printed = String::from_utf8_lossy(&bytes);
            let line = hide_secrets(&printed, &secrets);
            debug!(target: "engine", "[{process}] {}", line.trim_end());
            if let Some(text) = backend.parse_output(&line) {
                recent_output.push(&process, &text);
            }
            bytes.clear();
        }
    }
}
