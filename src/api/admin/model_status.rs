//! The models in `GET /api/status`: what each is doing, whether it fits, and what is wrong with it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::api::types::status::{
    FitStatus, ModelState, ModelStatus, PlannedUsage, Problem, ProblemSeverity, WarmStatus,
};
use crate::base::diagnostic::{Diagnostic, Severity};
use crate::base::ids::ModelName;
use crate::catalog::entry::Entry;
use crate::gateway::handle::Handle;
use crate::gateway::overview::Overview;
use crate::gateway::status::{LastFailure, Loaded, Status};
use crate::planner::fit::{Balance, Fit, Verdict};
use crate::planner::fit_changes::FitChanges;
use crate::planner::forecast::Forecast;
use crate::planner::outlook::Outlook;
use crate::schedule::room::Room;

/// Every section, in the preset's order.
pub fn describe_models(
    gateway: &Handle,
    forecasts: &HashMap<ModelName, Arc<Forecast>>,
    overview: &Overview,
) -> Vec<ModelStatus> {
    let catalog = gateway.catalog();
    let mut by_section: HashMap<Option<&str>, Vec<&Diagnostic>> = HashMap::new();
    for diagnostic in &catalog.diagnostics {
        by_section.entry(diagnostic.section.as_deref()).or_default().push(diagnostic);
    }
    let described = catalog.entries().iter().map(|entry| {
        let forecast = forecasts.get(&entry.section.id).cloned().unwrap_or_default();
        let diagnostics = by_section.remove(&Some(&*entry.section.id)).unwrap_or_default();
        describe_model(gateway, entry, &forecast, diagnostics, overview)
    });
    described.collect()
}

/// `diagnostics` are the preset's for this section.
fn describe_model(
    gateway: &Handle,
    entry: &Entry,
    forecast: &Forecast,
    diagnostics: Vec<&Diagnostic>,
    overview: &Overview,
) -> ModelStatus {
    let id = &entry.section.id;
    let policy = &entry.section.policy;
    let status = gateway.status(id);
    let process = gateway.process_of(id);
    let room = overview.room.for_model(&gateway.catalog().processes_of(id));
    let stale = entry.stale.as_ref().map(|error| {
        let message = format!("its last good version serves: {}", error.summary());
        Diagnostic::warning(message, &error.next_step)
    });
    let diagnostics = diagnostics.into_iter().chain(&forecast.file_problems).chain(&stale);
    let warm = gateway.warm_stats(id).map(|stats| WarmStatus {
        saves: stats.saves,
        restores: stats.restores,
        tokens_reused: stats.tokens_reused,
        off: stats.off,
    });
    let mut model = ModelStatus {
        id: id.clone(),
        aliases: entry.section.aliases.clone(),
        kind: entry.kind(),
        server: policy.server.summary(),
        description: policy.description.clone(),
        unlisted: policy.is_unlisted,
        state: state_of(&status),
        open_requests: overview.open_requests.get(&process).copied().unwrap_or(0),
        unloading: overview.leaving.contains(&process),
        pinned: policy.pin,
        chats: entry.section.options.is_for_chat(),
        process,
        context_length: forecast.context_length,
        fit: forecast.outlook.as_ref().map(|outlook| describe_fit(outlook, &room)),
        diagnostics: diagnostics.map(describe_problem).collect(),
        tuning: forecast.sweep.clone(),
        warm,
        ..ModelStatus::default()
    };
    if let Some(speed) = gateway.speed_of(&status, forecast) {
        model.generation_tps = Some(speed.generation);
        model.prompt_tps = speed.prompt_tps;
    }
    match status {
        Status::Loaded(loaded) => add_loaded_fields(&mut model, &loaded),
        Status::Unloaded(Some(failure))
            if !has_lost_its_cause(gateway, &failure, &model, forecast) =>
        {
            model.error = Some(failure.error.to_string());
            model.cause = Some(failure.error.summary());
            model.next_step = Some(failure.error.next_step);
        }
        _ => {}
    }
    model
}

/// Whether a load was refused for memory that is free by now, or for files that have been mended.
fn has_lost_its_cause(
    gateway: &Handle,
    failure: &LastFailure,
    model: &ModelStatus,
    forecast: &Forecast,
) -> bool {
    if failure.lacked_room {
        return model.fit.as_ref().is_some_and(|fit| fit.verdict != Verdict::Refused);
    }
    forecast.is_usable && gateway.was_refused_for_files(&model.process)
}

fn describe_fit(outlook: &Outlook, room: &Room) -> FitStatus {
    let Fit { verdict, reason, vram, ram } = outlook.needs.fit_in(room);
    let Balance { need, available } = vram.or(ram).unwrap_or_default();
    let fits = verdict == Verdict::Fits;
    FitStatus {
        fits,
        need,
        available,
        verdict,
        reason,
        remedies: if fits { Vec::new() } else { outlook.remedies.clone() },
        vram,
        ram,
        context_length: outlook.context_length,
        cut: outlook.changes.as_ref().map(FitChanges::warning),
    }
}

fn add_loaded_fields(model: &mut ModelStatus, loaded: &Loaded) {
    let health = loaded.health();
    let devices = health.devices.into_iter().map(|usage| PlannedUsage {
        name: usage.name,
        planned: usage.planned,
        actual: usage.actual,
    });
    model.sleeping = Some(loaded.is_sleeping());
    model.degraded = health.degraded;
    model.warnings = Some(health.warnings);
    model.devices = Some(devices.collect());
    // What the engine reports replaces the forecast.
    if let Some(length) = loaded.info.get("context_length") {
        model.context_length = length.as_u64();
    }
}

fn state_of(status: &Status) -> ModelState {
    match status {
        Status::Unloaded(_) => ModelState::Unloaded,
        Status::Downloading => ModelState::Downloading,
        Status::Loading => ModelState::Loading,
        Status::Loaded(_) => ModelState::Loaded,
    }
}

fn describe_problem(diagnostic: &Diagnostic) -> Problem {
    Problem {
        severity: match diagnostic.severity {
            Severity::Error => ProblemSeverity::Error,
            Severity::Warning => ProblemSeverity::Warning,
            Severity::Note => ProblemSeverity::Note,
        },
        line: diagnostic.line(),
        section: diagnostic.section.clone(),
        message: diagnostic.message.clone(),
        hint: diagnostic.hint.clone(),
    }
}
