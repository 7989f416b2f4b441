//! `GET /api/plan`: a section's memory and speed with another context, cache type or offload.
//!
//! It changes nothing. It answers with the lines and the commands with which the user can.

use axum::extract::State;
use axum::http::Uri;
use axum::response::Response;
use serde::Serialize;

use crate::api::app::AppState;
use crate::api::reply::json;
use crate::api::request::query::Query;
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::planner::adjustment::{Adjustment, Controls};
use crate::planner::fit::Balance;
use crate::planner::section_plan::SectionPlan;
use crate::platform::system::System;

/// The plan, with the fields that it has in `plan --json`, and how to keep its settings.
#[derive(Serialize)]
struct WhatIfReply {
    #[serde(flatten)]
    plan: SectionPlan,
    /// What it needs of RAM, and what a load could have of that now.
    ram: Option<Balance>,
    controls: Controls,
    /// Why its speed cannot be forecast.
    speed_error: Option<String>,
    /// The preset's path. `None` if the gateway has none.
    preset: Option<String>,
    /// The path of llama-swap's config, if that is served in place of a preset.
    config: Option<String>,
    /// The settings as lines of the section.
    lines: Vec<String>,
    /// The commands that write those lines. None can write to llama-swap's config.
    commands: Vec<String>,
    /// The keys among them that the gateway's own command line sets, which wins over the preset.
    overridden: Vec<&'static str>,
}

/// Plans the section in `?model=`. Every other parameter is an [`Adjustment`].
pub async fn what_if(State(app): AppState, query: Query, uri: Uri) -> Result<Response, Error> {
    let mut adjustments = adjustments_in(&uri)?;
    let entry = app.gateway.resolve(query.required_model()?).await?;
    adjustments.extend(Adjustment::implied_by(&adjustments, &entry.section.options));
    let (plan, controls) = app.gateway.what_if(entry.clone(), &adjustments).await?;
    let keys = adjustments.iter().map(|adjustment| adjustment.key);
    let catalog = app.gateway.catalog();
    let (preset, config, commands) = if catalog.is_llama_swap {
        (None, file_of(&catalog), Vec::new())
    } else {
        let commands = adjustments.iter().map(|each| set_command(&entry.section.id, each));
        (file_of(&catalog), None, commands.collect())
    };
    Ok(json(&WhatIfReply {
        ram: plan.ram_now,
        speed_error: plan.speed_error.as_ref().map(Error::summary),
        plan,
        controls,
        preset,
        config,
        lines: adjustments.iter().map(|each| format!("{} = {}", each.key, each.value)).collect(),
        commands,
        overridden: keys.filter(|key| is_on_command_line(&entry, key)).collect(),
    }))
}

/// Of two values for one key, the last counts.
fn adjustments_in(uri: &Uri) -> Result<Vec<Adjustment>, Error> {
    let mut adjustments: Vec<Adjustment> = Vec::new();
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    for (key, value) in pairs.filter(|(key, _)| key != "model") {
        let adjustment = Adjustment::parse(&key, &value)?;
        adjustments.retain(|earlier| earlier.key != adjustment.key);
        adjustments.push(adjustment);
    }
    Ok(adjustments)
}

/// The file that the sections were read from, if there is one.
fn file_of(catalog: &Catalog) -> Option<String> {
    let is_read = catalog.watched.iter().any(|(path, _)| *path == *catalog.path);
    is_read.then(|| catalog.path.display().to_string())
}

fn is_on_command_line(entry: &Entry, key: &str) -> bool {
    entry.section.options.get(key).is_some_and(|setting| setting.span.is_none())
}

/// The command for a shell of the gateway's machine.
fn set_command(section: &str, Adjustment { key, value }: &Adjustment) -> String {
    let end_of_flags = if section.starts_with('-') { "-- " } else { "" };
    format!("warmbunk set {end_of_flags}{} {key} {value}", System::THIS.quote(section))
}
