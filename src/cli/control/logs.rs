//! `warmbunk logs`.

use clap::Args;
use serde_json::Value;
use tokio::time::sleep;

use super::{GatewayArgs, POLL_INTERVAL, items, text};
use crate::base::error::{Error, ErrorKind};
use crate::cli::output::{remark, try_print};

#[derive(Args)]
pub struct LogsArgs {
    /// A section's name or alias [default: every model]
    model: Option<String>,
    /// Go on printing new lines
    #[arg(short, long, conflicts_with = "json")]
    follow: bool,
    #[command(flatten)]
    gateway: GatewayArgs,
}

pub async fn logs(LogsArgs { model, follow, gateway }: LogsArgs) -> Result<(), Error> {
    let (mut contact, mut seen) = (gateway.find().await?, 0);
    let mut has_answered = false;
    let name: String =
        form_urlencoded::byte_serialize(model.as_deref().unwrap_or_default().as_bytes()).collect();
    loop {
        let reply = match contact.call(&format!("/api/logs?after={seen}&model={name}"), None).await
        {
            Err(error) if has_answered && error.kind != ErrorKind::Permanent => {
                remark("waiting for the gateway to come back");
                (contact, seen) = (gateway.find_again().await, 0);
                continue;
            }
            reply => reply?,
        };
        has_answered = true;
        seen = reply["next"].as_u64().unwrap_or(seen);
        let line = |line: &Value| {
            // An engine's line must not steer the terminal.
            let plain = text(&line["text"]).replace(char::is_control, " ");
            if model.is_some() {
                format!("{plain}\n")
            } else {
                format!("[{}] {plain}\n", text(&line["model"]))
            }
        };
        let shown = if gateway.json {
            format!("{reply}\n")
        } else {
            items(&reply["lines"]).map(line).collect()
        };
        if !try_print(&shown) || !follow {
            return Ok(());
        }
        sleep(POLL_INTERVAL).await;
    }
}
