//! The JSON of `GET /api/logs`.

use serde::{Deserialize, Serialize};

use crate::base::ids::ProcessKey;

/// The engines' latest output.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LogsReply {
    pub lines: Vec<LogLine>,
    /// The value of `?after=` that asks for the lines which follow these.
    pub next: u64,
    /// A number that differs after a restart of the gateway, when `next` counts from 0 again.
    pub run: u32,
}

/// One line that an engine has printed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LogLine {
    #[serde(rename = "model")]
    pub process: ProcessKey,
    pub text: String,
}
