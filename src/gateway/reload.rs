//! Applying edits while serving, and keeping the last good version through bad ones.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::handle::Handle;
use super::sections::Switch;
use super::status::Status;
use super::watcher::{self, Stamps};
use crate::base::diagnostic::Severity;
use crate::base::error::{Error, ErrorKind};
use crate::blocking;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::loader::Loader;
use crate::catalog::review::Reviewer;
use crate::planner::preflight::Preflight;

/// With more sections changed than this, only those that run get a dry run: each takes the engine
/// a good part of a second.
const SMALL_EDIT: usize = 3;

/// How long one section's engine or files may delay an edit for the others, at each step.
const SECTION_TIMEOUT: Duration = Duration::from_secs(5);

pub type Order = oneshot::Sender<Result<(), Error>>;

pub struct Reloader {
    pub loader: Loader,
    pub preflight: Arc<Preflight>,
    pub gateway: Handle,
}

/// A section that was usable, and has been changed.
struct Edit {
    /// Its index among the new catalog's entries.
    place: usize,
    earlier: Arc<Entry>,
    edited: Arc<Entry>,
}

impl Reloader {
    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        self.loader.section_timeout = Some(SECTION_TIMEOUT);
        let preset = self.gateway.catalog().path.clone();
        let mut applied = self.watched();
        loop {
            let mut order = None;
            tokio::select! {
                Some(next) = orders.recv() => order = Some(next),
                changed = watcher::until_changed(&applied, &preset) => applied.extend(changed),
                () = self.loader.engines.until_late_one_ends() => {}
            }
            let outcome = self.reload().await;
            match &outcome {
                Ok(()) => applied = self.watched(),
                Err(error) => warn!("{error}"),
            }
            self.gateway.note_rejection(outcome.clone().err());
            if let Some(order) = order {
                let _ = order.send(outcome);
            }
        }
    }

    fn watched(&self) -> Stamps {
        self.gateway.catalog().watched.iter().cloned().collect()
    }

    async fn reload(&self) -> Result<(), Error> {
        let rejected = |error: Error| Error {
            cause: format!(
                "the preset is not reloaded, and its last good version still serves: {}",
                error.summary()
            ),
            ..error
        };
        let old = self.gateway.catalog();
        let engine = self.loader.default_engine().await.map_err(rejected)?;
        let new = self.loader.load(engine).await.map_err(rejected)?;
        let earlier = old.clone();
        let (edits, new) = blocking::compute(move || (compare(&earlier, &new), new)).await;
        let edits = edits.map_err(rejected)?;

        let is_small_edit = edits.len() <= SMALL_EDIT;
        let reviewer = Reviewer::default();
        let mut reviews = Vec::new();
        for edit in &edits {
            reviews.push(self.objection(edit, is_small_edit, &reviewer));
        }
        let objections = blocking::all(reviews).await;
        let (entries, to_watch, mut new) = blocking::compute(move || {
            let mut entries = new.entries().to_vec();
            let silent = entries.iter().filter(|entry| entry.is_engine_silent);
            let mut to_watch: BTreeSet<_> = silent.flat_map(|it| it.files_to_watch()).collect();
            for (Edit { place, earlier, edited }, objection) in edits.into_iter().zip(objections) {
                if let Some(error) = objection {
                    warn!("[{}] keeps its last good version: {error}", edited.section.id);
                    to_watch.extend(edited.files_to_watch());
                    entries[place] = Arc::new(Entry { stale: Some(error), ..(*earlier).clone() });
                }
            }
            (entries, to_watch, new)
        })
        .await;
        new.watched.extend(watcher::stamps_of(to_watch).await);
        info!("reloaded {}: {} models", new.path.display(), entries.len());
        let earlier = old.clone();
        let switch = blocking::compute(move || {
            new.set_entries(entries);
            Switch::between(&earlier, new)
        });
        self.gateway.replace_catalog(switch.await).await;
        // Freeing thousands of sections takes a while too.
        blocking::compute(move || drop(old)).await;
        Ok(())
    }

    /// Why the edited section cannot load, if the earlier one can.
    async fn objection(&self, edit: &Edit, is_small: bool, reviewer: &Reviewer) -> Option<Error> {
        let Edit { earlier, edited, .. } = edit;
        let is_running = !matches!(self.gateway.status(&edited.section.id), Status::Unloaded(_));
        if let Some(error) = first_fault(edited, reviewer).await {
            let is_earlier_usable = is_running || first_fault(earlier, reviewer).await.is_none();
            return is_earlier_usable.then_some(error);
        }
        if !is_running && (!is_small || first_fault(earlier, reviewer).await.is_some()) {
            return None;
        }
        let planner = self.preflight.planner();
        let inspection = self.preflight.inspect(edited, &planner.machine.usually_available, None);
        let error = timeout(2 * SECTION_TIMEOUT, inspection).await.ok()?.err()?;
        (error.kind == ErrorKind::Permanent).then_some(error)
    }
}

/// The first thing in a section or in its files that keeps it from loading.
async fn first_fault(entry: &Arc<Entry>, reviewer: &Reviewer) -> Option<Error> {
    let subject = entry.clone();
    let mut reviewer = reviewer.clone();
    let review = move || reviewer.first_error(&subject);
    match blocking::run(entry.lane(), SECTION_TIMEOUT, review).await {
        Some(problem) => problem.map(|problem| entry.error(&problem)),
        None => Some(entry.files_do_not_answer()),
    }
}

/// Logs the new catalog's problems, and returns its edits. Fails if the file is half-written.
fn compare(old: &Catalog, new: &Catalog) -> Result<Vec<Edit>, Error> {
    if let Some(reason) = new.document.looks_cut_from(&old.document) {
        return Err(Error::permanent(
            format!("{} looks half-written, because {reason}", new.path.display()),
            "run `warmbunk check`, and save it whole, with a line end after its last line",
        ));
    }
    log_problems(new, Some(old));
    let mut edits = Vec::new();
    for (place, edited) in new.entries().iter().enumerate() {
        if let Some(earlier) = old.get(&edited.section.id)
            && earlier.section.error.is_none()
            && !earlier.is_like(edited)
        {
            edits.push(Edit { place, earlier: earlier.clone(), edited: edited.clone() });
        }
    }
    Ok(edits)
}

/// Leaves out what was said of `earlier`.
pub fn log_problems(catalog: &Catalog, earlier: Option<&Catalog>) {
    let said = earlier.iter().flat_map(|earlier| &earlier.diagnostics);
    let said: std::collections::HashSet<_> =
        said.map(|problem| (&problem.section, &problem.message)).collect();
    for problem in catalog.diagnostics.iter().filter(|p| !said.contains(&(&p.section, &p.message)))
    {
        let text =
            format!("{}; {}", problem.located(&catalog.path.display().to_string()), problem.hint);
        match problem.severity {
            Severity::Error => error!("{text}"),
            Severity::Warning => warn!("{text}"),
            Severity::Note => info!("{text}"),
        }
    }
}
