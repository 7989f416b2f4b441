//! `warmbunk ps`.

use serde_json::Value;

use super::{GatewayArgs, items, size, text, vram_of};
use crate::base::error::Error;
use crate::base::units::Size;
use crate::cli::output::print;
use crate::cli::table;

pub async fn ps(args: GatewayArgs) -> Result<(), Error> {
    let status = args.find().await?.call("/api/status", None).await?;
    print(&if args.json { format!("{status}\n") } else { render(&status) });
    Ok(())
}

fn render(status: &Value) -> String {
    let count = |value: &Value| {
        value.as_u64().filter(|count| *count > 0).map(|it| it.to_string()).unwrap_or_default()
    };
    let row = |model: &Value| {
        let wait = items(&status["waiting"]).find(|wait| wait["model"] == model["process"]);
        let problem = items(&model["diagnostics"]).find(|it| it["severity"] == "error");
        let notes = [
            wait.map(|it| &it["reason"]),
            model.get("degraded"),
            model.get("error"),
            problem.map(|it| &it["message"]),
        ];
        let vram = Some(vram_of(status, model)).filter(|taken| *taken > Size::ZERO);
        vec![
            text(&model["id"]).to_owned(),
            text(&model["state"]).to_owned(),
            if model["process"] == model["id"] { "" } else { text(&model["process"]) }.to_owned(),
            vram.map(|taken| taken.to_string()).unwrap_or_default(),
            count(&model["context_length"]),
            count(&model["open_requests"]),
            wait.map(|it| count(&it["requests"])).unwrap_or_default(),
            notes.into_iter().flatten().next().map(text).unwrap_or_default().to_owned(),
        ]
    };
    let heading = table::heading(&[
        "model",
        "state",
        "runs as",
        "VRAM",
        "context",
        "answering",
        "waiting",
        "note",
    ]);
    let rows: Vec<_> = [heading].into_iter().chain(items(&status["models"]).map(row)).collect();
    let device = |it: &Value| {
        let [free, total, other] = ["free", "total", "other"].map(|key| size(&it[key]));
        format!("{}: {free} of {total} free, {other} held by other programs\n", text(&it["name"]))
    };
    let notices = [
        status["stale"].as_str(),
        (status["reserved"] == true).then_some("reserved for `tune` or `bench`"),
    ];
    let notices = notices.into_iter().flatten().map(|notice| format!("{notice}\n"));
    items(&status["devices"]).map(device).chain(notices).chain([table::aligned(&rows)]).collect()
}
