//! `GET /api/logs`: what the engines have printed lately.

use std::sync::LazyLock;

use axum::extract::State;
use axum::http::Uri;
use axum::response::Response;

use crate::api::app::AppState;
use crate::api::reply::json;
use crate::api::request::query::Query;
use crate::api::types::logs::{LogLine, LogsReply};
use crate::base::error::Error;
use crate::base::ids::ProcessKey;
use crate::gateway::handle::Handle;

/// What tells this run of the gateway from others.
static RUN: LazyLock<u32> = LazyLock::new(|| getrandom::u32().unwrap_or(std::process::id()));

/// Answers with the lines after `?after=`. They are those of the section in `?model=`, of the
/// process in `?process=`, or else of all.
pub async fn logs(State(app): AppState, query: Query, uri: Uri) -> Result<Response, Error> {
    let (mut lines, next) = app.gateway.recent_output.after(query.after);
    if let Some(name) = &query.model {
        let processes = processes_called(&app.gateway, name).await?;
        lines.retain(|line| processes.contains(&line.model));
    }
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    if let Some((_, process)) = pairs.filter(|(key, _)| key == "process").last() {
        lines.retain(|line| *line.model == *process);
    }
    let lines = lines.into_iter().map(|line| LogLine { process: line.model, text: line.text });
    Ok(json(&LogsReply { lines: lines.collect(), next, run: *RUN }))
}

/// The processes of the section `name`, or else the one that variants share under that name.
async fn processes_called(gateway: &Handle, name: &str) -> Result<Vec<ProcessKey>, Error> {
    let catalog = gateway.catalog();
    if catalog.named(name).is_none() && catalog.process(&name.into()).is_some() {
        return Ok(vec![name.into()]);
    }
    Ok(catalog.processes_of(&gateway.resolve(name).await?.section.id))
}
