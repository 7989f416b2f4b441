//! Applying edits while serving, and keeping the last good version through bad ones.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::handle::Handle;
use super::message::ReloadOrder;
use super::sections::CatalogSwitch;
use super::status::Status;
use super::watcher::{self, Stamps};
use crate::base::diagnostic::Severity;
use crate::base::error::{Error, ErrorKind};
use crate::blocking;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::loader::Loader;
use crate::catalog::review::FileChecker;
use crate::config::server::ServerKind;
use crate::config::truncation::sign_of_truncation;
use crate::planner::preflight::Preflight;

/// With more sections changed than this, only those that run get a dry run: each takes the engine
/// a good part of a second.
const SMALL_EDIT: usize = 3;

/// How long one section's engine or files may delay an edit for the others, at each step.
const SECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// The task that rebuilds the catalog when the preset or an engine changes, and hands it to the gateway.
pub struct Reloader {
    pub loader: Loader,
    pub preflight: Arc<Preflight>,
    pub gateway: Handle,
}

/// A section that was usable, and has been changed.
struct EditedSection {
    /// Its index among the new catalog's entries.
    index: usize,
    earlier: Arc<Entry>,
    edited: Arc<Entry>,
}

impl Reloader {
    /// Reloads on each request, when a watched file changes, and when a slow engine answers at
    /// last.
    pub async fn run(mut self, mut requests: mpsc::UnboundedReceiver<ReloadOrder>) {
        self.loader.section_timeout = Some(SECTION_TIMEOUT);
        let preset = self.gateway.catalog().path.clone();
        let mut applied = self.watched();
        loop {
            let mut reply = None;
            tokio::select! {
                Some(next) = requests.recv() => reply = Some(next),
                changed = watcher::until_changed(&applied, &preset) => applied.extend(changed),
                () = self.loader.engines.until_pending_ends() => {}
            }
            let outcome = self.reload().await;
            match &outcome {
                Ok(()) => applied = self.watched(),
                Err(error) => warn!("{error}"),
            }
            self.gateway.note_rejection(outcome.clone().err());
            if let Some(reply) = reply {
                let _ = reply.send(outcome);
            }
        }
    }

    fn watched(&self) -> Stamps {
        self.gateway.catalog().watched.iter().cloned().collect()
    }

    /// Builds a new catalog and switches to it. On an error the old one stays.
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
        let new = match self.loader.load(engine.clone()).await {
            // There never was a preset, and the cache's last model has been deleted.
            Err(error) if self.loader.preset() == Err(error.clone()) => {
                self.loader.load_from(b"", engine).await
            }
            loaded => loaded,
        };
        let new = new.map_err(rejected)?;
        let earlier = old.clone();
        let (edits, new) = blocking::compute(move || (find_edits(&earlier, &new), new)).await;
        let edits = edits.map_err(rejected)?;

        let is_small_edit = edits.len() <= SMALL_EDIT;
        let checker = FileChecker::default();
        let mut checks = Vec::new();
        for edit in &edits {
            checks.push(self.reason_to_reject(edit, is_small_edit, &checker));
        }
        let rejections = blocking::all(checks).await;
        let (entries, to_watch, mut new) = blocking::compute(move || {
            let (entries, to_watch) = keep_last_good_versions(&new, edits, rejections);
            (entries, to_watch, new)
        })
        .await;
        new.watched.extend(watcher::stat_files(to_watch).await);
        info!("reloaded {}: {} models", new.path.display(), entries.len());
        let earlier = old.clone();
        let switch = blocking::compute(move || {
            new.set_entries(entries);
            CatalogSwitch::between(&earlier, new)
        });
        self.gateway.replace_catalog(switch.await).await;
        // Freeing thousands of sections takes a while too.
        blocking::compute(move || drop(old)).await;
        Ok(())
    }

    /// Why the edited section cannot load, if the earlier one can. Otherwise the edit applies.
    async fn reason_to_reject(
        &self,
        edit: &EditedSection,
        is_small_edit: bool,
        checker: &FileChecker,
    ) -> Option<Error> {
        let EditedSection { earlier, edited, .. } = edit;
        let is_running = !matches!(self.gateway.status(&edited.section.id), Status::Unloaded(_));
        if let Some(error) = first_error(edited, checker).await {
            let is_earlier_usable = is_running || first_error(earlier, checker).await.is_none();
            return is_earlier_usable.then_some(error);
        }
        let is_worth_a_dry_run =
            is_running || (is_small_edit && first_error(earlier, checker).await.is_none());
        if !is_worth_a_dry_run || edited.kind() == ServerKind::Peer {
            return None;
        }
        let planner = self.preflight.planner();
        let inspection = self.preflight.inspect(edited, &planner.machine.usually_available, None);
        match timeout(2 * SECTION_TIMEOUT, inspection).await {
            Ok(Err(error)) if error.kind == ErrorKind::Permanent => Some(error),
            _ => None,
        }
    }
}

/// Returns the entries of `new`, with the earlier version in place of each rejected edit, and the
/// files whose change could repair a section. `rejections` has one item for each of `edits`.
fn keep_last_good_versions(
    new: &Catalog,
    edits: Vec<EditedSection>,
    rejections: Vec<Option<Error>>,
) -> (Vec<Arc<Entry>>, BTreeSet<PathBuf>) {
    let mut entries = new.entries().to_vec();
    let unresponsive = entries.iter().filter(|entry| entry.is_engine_unresponsive);
    let mut to_watch: BTreeSet<_> = unresponsive.flat_map(|entry| entry.files_to_watch()).collect();
    for (EditedSection { index, earlier, edited }, rejection) in edits.into_iter().zip(rejections) {
        if let Some(error) = rejection {
            warn!("[{}] keeps its last good version: {error}", edited.section.id);
            to_watch.extend(edited.files_to_watch());
            entries[index] = Arc::new(Entry { stale: Some(error), ..(*earlier).clone() });
        }
    }
    (entries, to_watch)
}

/// The first thing in a section or in its files that keeps it from loading.
async fn first_error(entry: &Arc<Entry>, checker: &FileChecker) -> Option<Error> {
    let subject = entry.clone();
    let mut checker = checker.clone();
    let review = move || checker.first_error(&subject);
    match blocking::run(entry.lane(), SECTION_TIMEOUT, review).await {
        Some(problem) => problem.map(|problem| entry.error(&problem)),
        None => Some(entry.files_timeout_error()),
    }
}

/// Logs the new catalog's problems, and returns its edits. Fails if the file is half-written.
fn find_edits(old: &Catalog, new: &Catalog) -> Result<Vec<EditedSection>, Error> {
    if let Some(reason) = sign_of_truncation(&new.config, &old.config) {
        return Err(Error::permanent(
            format!("{} looks half-written, because {reason}", new.path.display()),
            "run `warmbunk check`, and save it whole, with a line end after its last line",
        ));
    }
    log_problems(new, Some(old));
    let mut edits = Vec::new();
    for (index, edited) in new.entries().iter().enumerate() {
        if let Some(earlier) = old.get(&edited.section.id)
            && earlier.section.error.is_none()
            && !earlier.is_like(edited)
        {
            edits.push(EditedSection { index, earlier: earlier.clone(), edited: edited.clone() });
        }
    }
    Ok(edits)
}

/// Logs the catalog's problems, except those that `earlier` had too.
pub fn log_problems(catalog: &Catalog, earlier: Option<&Catalog>) {
    let earlier_problems = earlier.iter().flat_map(|earlier| &earlier.diagnostics);
    let logged: HashSet<_> =
        earlier_problems.map(|problem| (&problem.section, &problem.message)).collect();
    let path = catalog.path.display().to_string();
    for problem in &catalog.diagnostics {
        if logged.contains(&(&problem.section, &problem.message)) {
            continue;
        }
        let text = format!("{}; {}", problem.located(&path), problem.hint);
        match problem.severity {
            Severity::Error => error!("{text}"),
            Severity::Warning => warn!("{text}"),
            Severity::Note => info!("{text}"),
        }
    }
}
