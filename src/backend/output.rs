//! Reading what a child prints.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tracing::debug;

use super::recent_output::{Line, RecentOutput};
use crate::base::ids::ProcessKey;
use crate::blocking::lock;
use crate::llama::log_parser::EngineLog;

const LONGEST_LINE: u64 = 8192;

/// Passes a child's lines to its own log and to the gateway's transcript.
pub struct OutputReader {
    pub model: ProcessKey,
    pub recent_output: RecentOutput,
    /// Its hub token, which nobody is to see.
    pub secret: Option<String>,
}

impl OutputReader {
    /// Returns when every process that holds the pipe has ended.
    pub async fn read(self, output: pipe::Receiver, log: Arc<Mutex<EngineLog>>) {
        let Self { model, recent_output, secret } = self;
        let mut output = BufReader::new(output);
        let mut bytes = Vec::new();
        while let Ok(1..) = (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut bytes).await {
            let mut line = String::from_utf8_lossy(&bytes);
            if let Some(secret) = secret.as_deref().filter(|secret| line.contains(secret)) {
                line = line.replace(secret, "[hidden]").into();
            }
            debug!(target: "engine", "[{model}] {}", line.trim_end());
            if let Some(text) = lock(&log).push(&line) {
                recent_output.push(Line { model: model.clone(), text });
            }
            bytes.clear();
        }
    }
}
