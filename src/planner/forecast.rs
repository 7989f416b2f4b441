//! Forecasts: what each section would be like if it were loaded, for the lists that clients poll.
//!
//! Sizing reads files and may run the engine, so results are cached, and a list waits only briefly
//! for a new one.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::sizing::MemoryPlanner;
use super::speed::PlannedWork;
use crate::backend::llama::invocation::Invocation;
use crate::base::devices::{Available, NOISE};
use crate::base::diagnostic::Diagnostic;
use crate::base::ids::ModelName;
use crate::base::units::Size;
use crate::blocking::{self, DISK_TIMEOUT, Pacer};
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::{Files, HeaderCache};
use crate::estimate::estimator::Estimator;
use crate::estimate::load_history::Sweep;
use crate::models::modalities::Modalities;

/// How long a forecast is reused. A file or a load may change it without an edit of the preset.
const MAX_AGE: Duration = Duration::from_secs(10);
/// How long after a forecast was begun a list still waits for it.
const FORECAST_TIMEOUT: Duration = Duration::from_secs(3);

/// What is known of a section without loading it.
#[derive(Debug, Default)]
pub struct Forecast {
    /// The tokens that one request may use.
    pub context_length: Option<u64>,
    /// Whether it fits now; `None` if its weights cannot be read.
    pub fit: Option<Fit>,
    /// What it takes as input; `None` if its weights cannot be read.
    pub modalities: Option<Modalities>,
    /// For an `hf-repo`: the kinds of companion file that are in the cache.
    pub sidecars: Option<Vec<&'static str>>,
    pub file_problems: Vec<Diagnostic>,
    /// The trials of its latest `warmbunk tune`.
    pub sweep: Option<Sweep>,
    /// What its speed is forecast from.
    pub work: Option<Arc<PlannedWork>>,
}

/// Whether a section fits the GPUs that it uses as they are now, or RAM if it uses none.
#[derive(Debug)]
pub struct Fit {
    pub fits: bool,
    pub need: Size,
    pub available: Size,
}

/// One section's forecast, done or under way.
#[derive(Clone)]
struct ForecastJob {
    /// The version of the section that it is for.
    entry: Weak<Entry>,
    /// What was available of each card when it began.
    available: Arc<Available>,
    started: Instant,
    result: Shared<BoxFuture<'static, Arc<Forecast>>>,
    /// The previous forecast, which is shown until the result is there.
    earlier: Arc<Forecast>,
}

impl ForecastJob {
    /// Whether it has finished, and is too old or was made for other free memory.
    fn is_outdated(&self, available: &Available) -> bool {
        let has_changed = |(pool, now): (_, &Size)| {
            self.available.get(pool).is_none_or(|before| before.0.abs_diff(now.0) > NOISE.0)
        };
        self.result.peek().is_some()
            && (self.started.elapsed() > MAX_AGE || available.iter().any(has_changed))
    }
}

/// The cache of forecasts. Each section has a task of its own, so that one whose files hang delays
/// no other.
#[derive(Default)]
pub struct Forecasts {
    jobs: Mutex<HashMap<ModelName, ForecastJob>>,
    headers: HeaderCache,
    pacer: Arc<Pacer>,
}

impl Forecasts {
    /// The forecast for every section. `available` is what a model can have of each card now.
    pub async fn of(
        &self,
        catalog: &Catalog,
        planner: &Arc<MemoryPlanner>,
        available: Arc<Available>,
    ) -> HashMap<ModelName, Arc<Forecast>> {
        self.jobs.lock().retain(|id, _| catalog.get(id).is_some());
        let mut jobs = Vec::new();
        for entry in catalog.entries() {
            jobs.push((entry.section.id.clone(), self.job_for(entry, planner, &available)));
            tokio::task::consume_budget().await;
        }
        let mut forecasts = HashMap::new();
        for (id, job) in jobs {
            let forecast = timeout_at(job.started + FORECAST_TIMEOUT, job.result).await;
            forecasts.insert(id, forecast.unwrap_or(job.earlier));
        }
        forecasts
    }

    /// The section's current job, or a new one if it has none that is up to date.
    fn job_for(
        &self,
        entry: &Arc<Entry>,
        planner: &Arc<MemoryPlanner>,
        available: &Arc<Available>,
    ) -> ForecastJob {
        let mut jobs = self.jobs.lock();
        let known = jobs.get(&entry.section.id);
        let known = known.filter(|job| job.entry.as_ptr() == Arc::as_ptr(entry));
        if let Some(job) = known.filter(|job| !job.is_outdated(available)) {
            return job.clone();
        }
        let work =
            forecast(entry.clone(), self.headers.clone(), planner.clone(), available.clone());
        let pacer = self.pacer.clone();
        let job = ForecastJob {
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

/// Reads a section's files and sizes it.
async fn forecast(
    entry: Arc<Entry>,
    mut headers: HeaderCache,
    planner: Arc<MemoryPlanner>,
    available: Arc<Available>,
) -> Forecast {
    let subject = entry.clone();
    let open = move || {
        let invocation = subject.invocation();
        (headers.open(&invocation), invocation)
    };
    let Some((files, invocation)) = blocking::run(entry.lane(), DISK_TIMEOUT, open).await else {
        let error = entry.files_timeout_error();
        let problem = Diagnostic::error(error.summary(), error.next_step).within(&entry.section.id);
        return Forecast { file_problems: vec![problem], ..Forecast::default() };
    };
    let fit = fit_now(&invocation, &files, &planner, &available).await;
    let sized = planner.size_against_usual_room(invocation, &files).await;
    blocking::compute(move || Forecast {
        context_length: sized.as_ref().and_then(|sized| sized.context_length()),
        fit,
        modalities: files.model.as_ref().map(Modalities::of),
        sidecars: files.sidecars,
        file_problems: files.problems,
        work: sized.as_ref().and_then(|sized| PlannedWork::of(sized, &planner.machine)),
        sweep: sized.and_then(|sized| sized.history.sweep),
    })
    .await
}

/// Whether the section fits into what is `available` now; `None` if that cannot be told.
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
    let sized = planner.size(&mut invocation.clone(), files, available).await.ok()?;
    let ram = planner.machine.ram.map(|ram| ram.total);
    blocking::compute(move || fit(&sized.estimator()?, ram)).await
}

fn fit(estimator: &Estimator, ram: Option<Size>) -> Option<Fit> {
    let footprint = estimator.footprint();
    if footprint.used().next().is_none() {
        let need = footprint.host.total().estimate;
        let available = ram?;
        return Some(Fit { fits: need <= available, need, available });
    }
    Some(Fit {
        fits: estimator.has_room_with_overflow(&footprint),
        need: footprint.on_gpus(|usage| usage.total()).estimate,
        available: estimator.room_for(&footprint),
    })
}
