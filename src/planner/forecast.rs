//! What each section would be like if it were loaded, for lists that clients poll.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::sizing::MemoryPlanner;
use crate::backend::llama::invocation::Invocation;
use crate::base::devices::{Available, NOISE};
use crate::base::diagnostic::Diagnostic;
use crate::base::ids::ModelName;
use crate::base::units::Size;
use crate::blocking::{self, DISK_TIMEOUT, Pacer, lock};
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::{Files, Headers};
use crate::estimate::estimator::Estimator;
use crate::estimate::load_history::Sweep;
use crate::models::modalities::Modalities;

/// How long a forecast is believed. A file or a load may change it without an edit.
const LIFE: Duration = Duration::from_secs(10);
/// How long after a forecast was begun a list still waits for it.
const WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub struct Forecast {
    /// What one request may use.
    pub context_length: Option<u64>,
    /// `None` if its weights cannot be read.
    pub fit: Option<Fit>,
    /// `None` if its weights cannot be read.
    pub modalities: Option<Modalities>,
    /// For an `hf-repo`: the kinds of companion in the cache.
    pub sidecars: Option<Vec<&'static str>>,
    pub file_problems: Vec<Diagnostic>,
    pub sweep: Option<Sweep>,
}

/// Whether it fits the GPUs that it uses as they are now, or else RAM.
#[derive(Debug, Serialize)]
pub struct Fit {
    fits: bool,
    need: Size,
    available: Size,
}

/// One section's forecast, done or under way.
#[derive(Clone)]
struct Job {
    entry: Weak<Entry>,
    available: Arc<Available>,
    started: Instant,
    result: Shared<BoxFuture<'static, Arc<Forecast>>>,
    /// Shown until the result is there.
    earlier: Arc<Forecast>,
}

impl Job {
    fn is_outdated(&self, available: &Available) -> bool {
        let has_moved = |(pool, now): (_, &Size)| {
            self.available.get(pool).is_none_or(|then| then.0.abs_diff(now.0) > NOISE.0)
        };
        self.result.peek().is_some()
            && (self.started.elapsed() > LIFE || available.iter().any(has_moved))
    }
}

/// Each section is forecast by itself, so that one whose files hang delays no other.
#[derive(Default)]
pub struct Forecasts {
    jobs: Mutex<HashMap<ModelName, Job>>,
    headers: Headers,
    pacer: Arc<Pacer>,
}

impl Forecasts {
    /// `available` is what a model can have of each card now.
    pub async fn of(
        &self,
        catalog: &Catalog,
        planner: &Arc<MemoryPlanner>,
        available: Arc<Available>,
    ) -> HashMap<ModelName, Arc<Forecast>> {
        lock(&self.jobs).retain(|id, _| catalog.get(id).is_some());
        let mut jobs = Vec::new();
        for entry in catalog.entries() {
            jobs.push((entry.section.id.clone(), self.job_for(entry, planner, &available)));
            tokio::task::consume_budget().await;
        }
        let mut forecasts = HashMap::new();
        for (id, job) in jobs {
            let forecast = timeout_at(job.started + WAIT, job.result).await;
            forecasts.insert(id, forecast.unwrap_or(job.earlier));
        }
        forecasts
    }

    fn job_for(
        &self,
        entry: &Arc<Entry>,
        planner: &Arc<MemoryPlanner>,
        available: &Arc<Available>,
    ) -> Job {
        let mut jobs = lock(&self.jobs);
        let known = jobs.get(&entry.section.id);
        let known = known.filter(|job| job.entry.as_ptr() == Arc::as_ptr(entry));
        if let Some(job) = known.filter(|job| !job.is_outdated(available)) {
            return job.clone();
        }
        let work =
            forecast(entry.clone(), self.headers.clone(), planner.clone(), available.clone());
        let pacer = self.pacer.clone();
        let job = Job {
            entry: Arc::downgrade(entry),
            available: available.clone(),
            started: Instant::now(),
            result: async move { Arc::new(pacer.run(work).await) }.boxed().shared(),
            earlier: known.and_then(|job| job.result.peek()).cloned().unwrap_or_default(),
        };
        // A task of its own, so that the next list finds what this one has not waited for.
        tokio::spawn(job.result.clone());
        jobs.insert(entry.section.id.clone(), job.clone());
        job
    }
}

async fn forecast(
    entry: Arc<Entry>,
    mut headers: Headers,
    planner: Arc<MemoryPlanner>,
    available: Arc<Available>,
) -> Forecast {
    let subject = entry.clone();
    let open = move || {
        let invocation = subject.invocation();
        (headers.open(&invocation), invocation)
    };
    let Some((files, invocation)) = blocking::run(entry.lane(), DISK_TIMEOUT, open).await else {
        let error = entry.files_do_not_answer();
        let problem = Diagnostic::error(error.summary(), error.next_step).within(&entry.section.id);
        return Forecast { file_problems: vec![problem], ..Forecast::default() };
    };
    let fit = fit_now(&invocation, &files, &planner, &available).await;
    let sizing = planner.size_for_a_list(invocation, &files).await;
    blocking::compute(move || Forecast {
        context_length: sizing.as_ref().and_then(|sizing| sizing.context_length()),
        fit,
        modalities: files.model.as_ref().map(Modalities::of),
        sidecars: files.sidecars,
        file_problems: files.problems,
        sweep: sizing.and_then(|sizing| sizing.experience.sweep),
    })
    .await
}

async fn fit_now(
    invocation: &Invocation,
    files: &Files,
    planner: &MemoryPlanner,
    available: &Available,
) -> Option<Fit> {
    // Without a worker's memory, nothing is known of the fit.
    if !invocation.workers().is_empty() {
        return None;
    }
    let sizing = planner.size(&mut invocation.clone(), files, available).await.ok()?;
    let ram = planner.machine.ram.map(|ram| ram.total);
    blocking::compute(move || fit(&sizing.estimator()?, ram)).await
}

fn fit(estimator: &Estimator, ram: Option<Size>) -> Option<Fit> {
    let footprint = estimator.footprint();
    if footprint.used().next().is_none() {
        let (need, available) = (footprint.host.total().estimate, ram?);
        return Some(Fit { fits: need <= available, need, available });
    }
    Some(Fit {
        fits: estimator.holds_with_overflow(&footprint),
        need: footprint.on_gpus(|usage| usage.total()).estimate,
        available: estimator.room_for(&footprint),
    })
}
