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

use super::command_memory::CommandMemory;
use super::outlook::Outlook;
use super::sizing::MemoryPlanner;
use super::speed::PlannedWork;
use super::warm_setup::key_of_files;
use crate::backend::llama::invocation::Invocation;
use crate::base::devices::{Available, NOISE};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::base::ids::{ModelName, ProcessKey};
use crate::base::units::Size;
use crate::blocking::{self, DISK_TIMEOUT, Pacer};
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::{Files, HeaderCache};
use crate::config::server::ServerKind;
use crate::estimate::load_history::Sweep;
use crate::models::modalities::Modalities;
use crate::schedule::room::Room;

/// How long a forecast is reused. A file or a load may change it without an edit of the preset.
const MAX_AGE: Duration = Duration::from_secs(10);
/// The same for a section whose files have just kept it from loading.
const MAX_AGE_AFTER_REFUSAL: Duration = Duration::from_secs(1);
/// How long after a forecast was begun a list still waits for it.
const FORECAST_TIMEOUT: Duration = Duration::from_secs(3);

/// What is known of a section without loading it.
#[derive(Debug, Default)]
pub struct Forecast {
    /// The tokens that one request may use.
    pub context_length: Option<u64>,
    /// Whether neither the section nor its files have an error.
    pub is_usable: bool,
    /// How a load would go now; `None` if it is not usable, or cannot be sized.
    pub outlook: Option<Outlook>,
    /// The key of its saved conversations; `None` if it keeps none.
    pub warm_key: Option<u64>,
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
    /// Whether it has finished, and is older than `max_age` or was made for other free memory.
    fn is_outdated(&self, room: &Room, max_age: Duration) -> bool {
        let Some(forecast) = self.result.peek() else {
            return false;
        };
        let has_changed = |(pool, now): (_, &Size)| {
            self.available.get(pool).is_none_or(|before| before.0.abs_diff(now.0) > NOISE.0)
        };
        let has_turned = |outlook: &Outlook| outlook.needs.fit_in(room).verdict != outlook.verdict;
        self.started.elapsed() > max_age
            || room.available().iter().any(has_changed)
            || forecast.outlook.as_ref().is_some_and(has_turned)
    }
}

/// The cache of forecasts. Each section has a task of its own, so that one whose files hang delays
/// no other.
#[derive(Default)]
pub struct Forecasts {
    jobs: Mutex<HashMap<ModelName, ForecastJob>>,
    /// The room at the latest reading of memory.
    room: Mutex<Arc<Room>>,
    /// The processes whose latest load was refused for their files, and when.
    refused_for_files: Mutex<HashMap<ProcessKey, Instant>>,
    headers: HeaderCache,
    pacer: Arc<Pacer>,
}

impl Forecasts {
    /// Sets the room that fits are judged by.
    pub fn note_room(&self, room: Room) {
        *self.room.lock() = Arc::new(room);
    }

    /// Notes whether a load has found its files usable. If not, they are looked at again at once and
    /// often, so that the error goes as soon as its cause has.
    pub fn note_files(&self, process: ProcessKey, are_usable: bool) {
        let mut refused = self.refused_for_files.lock();
        if are_usable {
            refused.remove(&process);
        } else {
            refused.insert(process, Instant::now());
        }
    }

    /// Whether the latest load of `process` was refused for its files.
    pub fn was_refused_for_files(&self, process: &ProcessKey) -> bool {
        self.refused_for_files.lock().contains_key(process)
    }

    /// Reads a section's files on another thread, through the cache of headers.
    pub async fn open(&self, entry: &Arc<Entry>) -> Result<(Invocation, Files), Error> {
        open(entry, self.headers.clone()).await
    }

    /// The forecast for every section.
    pub async fn of(
        &self,
        catalog: &Catalog,
        planner: &Arc<MemoryPlanner>,
    ) -> HashMap<ModelName, Arc<Forecast>> {
        let room = self.room.lock().clone();
        self.jobs.lock().retain(|id, _| catalog.get(id).is_some());
        let mut jobs = Vec::new();
        for entry in catalog.entries() {
            let processes = catalog.processes_of(&entry.section.id);
            let room = room.for_model(&processes);
            let job = self.job_for(entry, planner, room, self.max_age(&processes));
            jobs.push((entry.section.id.clone(), job));
            tokio::task::consume_budget().await;
        }
        let mut forecasts = HashMap::new();
        for (id, job) in jobs {
            let forecast = timeout_at(job.started + FORECAST_TIMEOUT, job.result).await;
            forecasts.insert(id, forecast.unwrap_or(job.earlier));
        }
        forecasts
    }

    /// How old the forecast may be of a section that runs in one of `processes`.
    fn max_age(&self, processes: &[ProcessKey]) -> Duration {
        let refused = self.refused_for_files.lock();
        let latest = processes.iter().filter_map(|process| refused.get(process)).max();
        latest.map_or(MAX_AGE, |at| at.elapsed().min(MAX_AGE_AFTER_REFUSAL))
    }

    /// The section's current job, or a new one if it has none that is up to date.
    fn job_for(
        &self,
        entry: &Arc<Entry>,
        planner: &Arc<MemoryPlanner>,
        room: Room,
        max_age: Duration,
    ) -> ForecastJob {
        let mut jobs = self.jobs.lock();
        let known = jobs.get(&entry.section.id);
        let known = known.filter(|job| job.entry.as_ptr() == Arc::as_ptr(entry));
        if let Some(job) = known.filter(|job| !job.is_outdated(&room, max_age)) {
            return job.clone();
        }
        let available = Arc::new(room.available());
        let work = forecast(entry.clone(), self.headers.clone(), planner.clone(), room);
        let pacer = self.pacer.clone();
        let job = ForecastJob {
            entry: Arc::downgrade(entry),
            available,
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

async fn open(entry: &Arc<Entry>, mut headers: HeaderCache) -> Result<(Invocation, Files), Error> {
    let subject = entry.clone();
    let open = move || {
        let invocation = subject.invocation();
        let files = headers.open(&invocation);
        (invocation, files)
    };
    let opened = blocking::run(entry.lane(), DISK_TIMEOUT, open).await;
    opened.ok_or_else(|| entry.files_timeout_error())
}

/// Looks for a command's programs, and for what it takes. A peer has neither.
async fn forecast_other_server(
    entry: Arc<Entry>,
    planner: &MemoryPlanner,
    room: &Room,
) -> Forecast {
    let subject = entry.clone();
    let missing = blocking::run(entry.lane(), DISK_TIMEOUT, move || subject.missing_programs());
    let missing = missing.await.into_iter().flatten();
    let file_problems = Vec::from_iter(missing.map(|problem| problem.within(&entry.section.id)));
    let is_usable = entry.section.error.is_none() && file_problems.is_empty();
    let mut outlook = None;
    if is_usable && entry.kind() == ServerKind::Command {
        let memory = CommandMemory::of(&entry, planner, &room.available()).await;
        outlook = memory.needs().map(|needs| Outlook::of_needs(needs, room));
    }
    Forecast { is_usable, outlook, file_problems, ..Forecast::default() }
}

/// Reads a section's files and sizes it.
async fn forecast(
    entry: Arc<Entry>,
    headers: HeaderCache,
    planner: Arc<MemoryPlanner>,
    room: Room,
) -> Forecast {
    if entry.kind() != ServerKind::Llama {
        return forecast_other_server(entry, &planner, &room).await;
    }
    let (invocation, files) = match open(&entry, headers).await {
        Ok(opened) => opened,
        Err(error) => {
            let problem =
                Diagnostic::error(error.summary(), error.next_step).within(&entry.section.id);
            return Forecast { file_problems: vec![problem], ..Forecast::default() };
        }
    };
    let is_usable = entry.check(&files).is_ok();
    let mut for_now = None;
    // Without a worker's memory, nothing is known of the fit.
    if is_usable && invocation.workers().is_empty() {
        for_now = planner.size(&mut invocation.clone(), &files, &room.available()).await.ok();
    }
    let sized = planner.size_against_usual_room(invocation.clone(), &files).await;
    let policy = entry.section.policy.clone();
    blocking::compute(move || Forecast {
        // With less memory free, `auto` and `--fit` keep more in RAM, and it runs slower.
        work: (for_now.as_ref().or(sized.as_ref()))
            .and_then(|sized| PlannedWork::of(sized, &planner.machine)),
        context_length: sized.as_ref().and_then(|sized| sized.context_length()),
        is_usable,
        outlook: for_now.and_then(|sized| Outlook::of(sized, &planner.machine, policy.vram, &room)),
        warm_key: sized.as_ref().and_then(|sized| key_of_files(invocation, &policy, &files, sized)),
        modalities: files.model.as_ref().map(Modalities::of),
        sidecars: files.sidecars,
        file_problems: files.problems,
        sweep: sized.and_then(|sized| sized.history.sweep),
    })
    .await
}
