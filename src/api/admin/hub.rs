//! `GET /api/hub/search` and `GET /api/hub/quants`: finding a model to download.

use std::collections::BTreeMap;

use axum::extract::{Request, State};
use axum::response::Response;
use serde::Serialize;
use serde_json::json;

use crate::api::access::is_from_own_page;
use crate::api::app::AppState;
use crate::api::reply::json;
use crate::base::error::{Error, ErrorKind};
use crate::gateway::downloads::browse;
use crate::models::hub::client::SearchHit;
use crate::models::hub::listing::Quant;
use crate::models::hub::repo::RepoSpec;
use crate::planner::quants::Proposal;
use crate::planner::section_plan::SectionPlan;
use crate::platform::system::System;

/// The most characters of a search, or of a repository's URL.
const LONGEST_QUERY: usize = 500;

/// One quant, with the fields that it has in `plan --json`.
#[derive(Serialize)]
struct QuantRow {
    #[serde(flatten)]
    plan: SectionPlan,
    /// The settings that it is planned with.
    chosen: BTreeMap<&'static str, String>,
    /// Whether `POST /models` finds it by its `id`.
    can_download: bool,
    /// The command that downloads it, and gives it a section with those settings.
    command: String,
}

/// Answers with the repositories that match `?q=`. A repository's whole name or URL finds only that
/// one, even if the hub's search does not know it, as with a private one.
pub async fn search(State(app): AppState, request: Request) -> Result<Response, Error> {
    let words = parameter(&request, "q")?;
    let Ok(RepoSpec { repo, .. }) = RepoSpec::parse(&words) else {
        return Ok(json(&json!({"repositories": browse::search(&app.gateway, words).await?})));
    };
    // A mirror may have no search. If the hub is down, listing the repository says so.
    let mut hits = browse::search(&app.gateway, repo.to_string()).await.unwrap_or_default();
    if hits.iter().any(|hit| hit.id == repo.as_str()) {
        hits.retain(|hit| hit.id == repo.as_str());
    }
    if hits.is_empty() {
        hits.push(SearchHit { id: repo.to_string(), downloads: None, likes: None });
    }
    Ok(json(&json!({"repositories": hits})))
}

/// Answers with the plan of each quant of `?repo=`, and the one to take.
pub async fn quants(State(app): AppState, request: Request) -> Result<Response, Error> {
    let spec = RepoSpec::parse(&parameter(&request, "repo")?)?;
    let (quants, comparison) = browse::compare(&app.gateway, spec.repo).await?;
    let rows: Vec<QuantRow> = quants.iter().zip(comparison.proposals).map(describe).collect();
    let recommended = comparison.recommendation.quant.map(|quant| quant.id());
    let reason = comparison.recommendation.reason;
    Ok(json(&json!({"models": rows, "recommended": recommended, "reason": reason})))
}

fn describe((quant, Proposal { lines, plan }): (&Quant, Proposal)) -> QuantRow {
    QuantRow {
        plan,
        chosen: lines.into_iter().map(|line| (line.key, line.value)).collect(),
        can_download: quant.options() == [("hf-repo", quant.id())],
        command: format!("warmbunk pull {}", System::THIS.quote(&quant.id())),
    }
}

/// The request's one parameter. These routes have the gateway call the hub with the user's token,
/// so another site may not use them, not even through an image.
fn parameter(request: &Request, name: &str) -> Result<String, Error> {
    if !is_from_own_page(request.headers()) {
        let cause = "another web page may not have the gateway ask the hub";
        return Err(Error::new(ErrorKind::Forbidden, cause, "use the gateway's own dashboard"));
    }
    let pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let value = pairs.filter(|(key, _)| key == name).last().unwrap_or_default().1;
    let value = value.trim();
    if value.is_empty() || value.chars().count() > LONGEST_QUERY {
        let cause = format!("`{name}` takes 1 to {LONGEST_QUERY} characters");
        return Err(Error::permanent(cause, "give a few words of a model's name, or USER/REPO"));
    }
    Ok(value.to_owned())
}
