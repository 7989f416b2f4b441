//! `GET /api/logs`: what the engines have printed lately.

use axum::extract::State;
use axum::response::Response;

use crate::api::app::AppState;
use crate::api::reply::json;
use crate::api::request::query::Query;
use crate::api::types::logs::{LogLine, LogsReply};
use crate::base::error::Error;

/// Answers with the lines after `?after=`, of the section in `?model=` or else of all.
pub async fn logs(State(app): AppState, query: Query) -> Result<Response, Error> {
    let (mut lines, next) = app.gateway.recent_output.after(query.after);
    if let Some(name) = &query.model {
        let section = &app.gateway.resolve(name).await?.section;
        let processes = app.gateway.catalog().processes_of(&section.id);
        lines.retain(|line| processes.contains(&line.model));
    }
    let lines = lines.into_iter().map(|line| LogLine { process: line.model, text: line.text });
    Ok(json(&LogsReply { lines: lines.collect(), next }))
}
