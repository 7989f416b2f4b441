//! `warmbunk ps`: the cards and the models of a running gateway.

use serde_json::Value;

use super::GatewayArgs;
use crate::api::types::STATUS_PATH;
use crate::api::types::status::{DeviceStatus, ModelStatus, ProblemSeverity, StatusReply};
use crate::base::error::Error;
use crate::base::units::Size;
use crate::cli::output::print;
use crate::cli::table;
use crate::config::server::ServerKind;

const COLUMNS: [&str; 8] =
    ["model", "state", "runs as", "VRAM", "context", "answering", "waiting", "note"];

/// Runs the command.
pub async fn ps(args: GatewayArgs) -> Result<(), Error> {
    let client = args.find().await?;
    if args.json {
        // Untyped, so that the fields of a newer gateway are printed too.
        let status: Value = client.get(STATUS_PATH).await?;
        print(&format!("{status}\n"));
    } else {
        print(&render(&client.status().await?));
    }
    Ok(())
}

fn render(status: &StatusReply) -> String {
    let mut text: String = status.devices.iter().map(device_line).collect();
    if let Some(reason) = &status.stale {
        text += &format!("{reason}\n");
    }
    if status.reserved {
        text += "reserved for `tune` or `bench`\n";
    }
    let mut rows = vec![table::heading(&COLUMNS)];
    rows.extend(status.models.iter().map(|model| model_row(status, model)));
    text + &table::aligned(&rows)
}

fn device_line(device: &DeviceStatus) -> String {
    let DeviceStatus { name, free, total, other, .. } = device;
    format!("{name}: {free} of {total} free, {other} held by other programs\n")
}

/// A model's cells, in the order of [`COLUMNS`].
fn model_row(status: &StatusReply, model: &ModelStatus) -> Vec<String> {
    let wait = status.wait_for(model);
    let vram = status.vram_of(model);
    let has_own_process = model.process == model.id.own_process();
    let preset_error =
        model.diagnostics.iter().find(|problem| problem.severity == ProblemSeverity::Error);
    let note = (wait.map(|wait| &wait.reason))
        .or(model.degraded.as_ref())
        .or(model.error.as_ref())
        .or(preset_error.map(|problem| &problem.message));
    vec![
        model.id.to_string(),
        if model.kind == ServerKind::Peer { "peer".to_owned() } else { model.state.to_string() },
        if has_own_process { String::new() } else { model.process.to_string() },
        if vram == Size::ZERO { String::new() } else { vram.to_string() },
        blank_if_zero(model.context_length.unwrap_or(0)),
        blank_if_zero(model.open_requests as u64),
        blank_if_zero(wait.map_or(0, |wait| wait.requests as u64)),
        note.cloned().unwrap_or_default(),
    ]
}

fn blank_if_zero(count: u64) -> String {
    if count == 0 { String::new() } else { count.to_string() }
}
