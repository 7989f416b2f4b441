//! `warmbunk logs`: what the engines of a running gateway have printed.

use clap::Args;
use serde_json::Value;
use tokio::time::sleep;

use super::{GatewayArgs, POLL_INTERVAL};
use crate::api::types::LOGS_PATH;
use crate::api::types::logs::{LogLine, LogsReply};
use crate::base::error::{Error, ErrorKind};
use crate::cli::output::{print, remark, try_print};

#[derive(Args)]
pub struct LogsArgs {
    /// A section's name or alias [default: every model]
    model: Option<String>,
    /// Go on printing new lines
    #[arg(short, long, conflicts_with = "json")]
    follow: bool,
    /// Print only the last N of the lines so far
    #[arg(short = 'n', long, visible_alias = "tail", value_name = "N")]
    lines: Option<usize>,
    #[command(flatten)]
    gateway: GatewayArgs,
}

/// Runs the command. With `--follow` it outlasts a restart of the gateway.
pub async fn logs(LogsArgs { model, follow, mut lines, gateway }: LogsArgs) -> Result<(), Error> {
    let mut client = gateway.find().await?;
    let model = model.as_deref();
    if gateway.json {
        // Untyped, so that the fields of a newer gateway are printed too.
        let mut reply: Value = client.get(&logs_path(model, 0)).await?;
        if let Some(Value::Array(all)) = reply.get_mut("lines") {
            keep_last(all, lines);
        }
        print(&format!("{reply}\n"));
        return Ok(());
    }
    let mut seen = 0;
    let mut has_answered = false;
    loop {
        let mut reply = match client.get::<LogsReply>(&logs_path(model, seen)).await {
            Ok(reply) => reply,
            Err(error) if has_answered && error.kind != ErrorKind::Permanent => {
                remark("waiting for the gateway to come back");
                client = gateway.find_again().await;
                seen = 0;
                continue;
            }
            Err(error) => return Err(error),
        };
        has_answered = true;
        seen = reply.next;
        keep_last(&mut reply.lines, lines.take());
        let text: String = reply.lines.iter().map(|line| render(line, model.is_none())).collect();
        let has_reader = try_print(&text);
        if !has_reader || !follow {
            return Ok(());
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn keep_last<T>(lines: &mut Vec<T>, count: Option<usize>) {
    lines.drain(..lines.len().saturating_sub(count.unwrap_or(usize::MAX)));
}

/// The path and query that ask for the lines after the first `seen`.
fn logs_path(model: Option<&str>, seen: u64) -> String {
    let name: String =
        form_urlencoded::byte_serialize(model.unwrap_or_default().as_bytes()).collect();
    format!("{LOGS_PATH}?after={seen}&model={name}")
}

fn render(line: &LogLine, names_process: bool) -> String {
    // An engine's line must not steer the terminal.
    let text = line.text.replace(char::is_control, " ");
    if names_process { format!("[{}] {text}\n", line.process) } else { format!("{text}\n") }
}
