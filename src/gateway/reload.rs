//! Applying edits while serving, and keeping the last good version through bad ones.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tracing::{error, info, warn};

use super::{Handle, Status};
use crate::catalog::{Catalog, Entry, Inspector, Loader, Reviewer};
use crate::diagnostic::Severity;
use crate::fault::{Fault, FaultKind};
use crate::store::Stamp;

/// Polled, because inotify misses a file that is mounted into a container. An edit applies when
/// two looks in a row agree, so within twice this.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

pub type Order = oneshot::Sender<Result<(), Fault>>;

type Watched = Vec<(PathBuf, Option<Stamp>)>;

pub struct Reloader {
    pub loader: Loader,
    pub inspector: Arc<Inspector>,
    pub gateway: Handle,
}

impl Reloader {
    pub async fn run(self, mut orders: mpsc::UnboundedReceiver<Order>) {
        let mut applied = self.gateway.catalog().watched.clone();
        let mut seen = applied.clone();
        loop {
            let order = tokio::time::timeout(POLL_INTERVAL, orders.recv()).await.ok().flatten();
            let now = look_again(applied.clone()).await;
            let has_settled = now == std::mem::replace(&mut seen, now.clone());
            if order.is_none() && (now == applied || !has_settled) {
                continue;
            }
            let outcome = self.reload().await;
            applied = match &outcome {
                Ok(()) => self.gateway.catalog().watched.clone(),
                Err(fault) => {
                    warn!("{fault}");
                    now
                }
            };
            self.gateway.note_rejection(outcome.clone().err());
            if let Some(order) = order {
                let _ = order.send(outcome);
            }
        }
    }

    async fn reload(&self) -> Result<(), Fault> {
        let rejected = |fault: Fault| Fault {
            cause: format!(
                "the preset is not reloaded, and its last good version still serves: {}",
                fault.cause
            ),
            ..fault
        };
        let old = self.gateway.catalog();
        let engine = self.loader.default_engine().await.map_err(rejected)?;
        let mut new = self.loader.load(engine).await.map_err(rejected)?;
        if let Some(reason) = new.document.looks_cut_from(&old.document) {
            let cause = format!("{} looks half-written, because {reason}", new.path.display());
            return Err(rejected(Fault::lasting(
                cause,
                "save it whole, with a line end after its last line",
            )));
        }
        log_problems(&new, Some(&old));
        let (mut entries, mut reviewer) = (Vec::new(), Reviewer::default());
        for entry in new.entries() {
            let earlier = old
                .get(&entry.section.id)
                .filter(|earlier| earlier.section.error.is_none() && !earlier.is_like(entry));
            entries.push(match earlier {
                Some(earlier) => self.better_of(earlier, entry, &mut reviewer).await,
                None => entry.clone(),
            });
        }
        new.set_entries(entries);
        info!("reloaded {}: {} models", new.path.display(), new.entries().len());
        self.gateway.replace_catalog(new).await;
        Ok(())
    }

    /// The edited section, unless it cannot load and the earlier one can.
    async fn better_of(
        &self,
        earlier: &Arc<Entry>,
        edited: &Arc<Entry>,
        reviewer: &mut Reviewer,
    ) -> Arc<Entry> {
        let model = &edited.section.id;
        let fault = if matches!(self.gateway.status(model), Status::Unloaded(_)) {
            let (mut taken, pair) = (std::mem::take(reviewer), (earlier.clone(), edited.clone()));
            let review = spawn_blocking(move || {
                let error =
                    taken.first_error(&pair.1).filter(|_| taken.first_error(&pair.0).is_none());
                (error, taken)
            });
            let error;
            (error, *reviewer) = review.await.unwrap_or_default();
            error.map(|problem| edited.fault(&problem))
        } else {
            // A model that runs is worth the dry run and the sizing too.
            let available = &self.inspector.machine.usually_available;
            self.inspector
                .inspect(edited, available)
                .await
                .err()
                .filter(|fault| fault.kind == FaultKind::Lasting)
        };
        let Some(fault) = fault else {
            return edited.clone();
        };
        warn!("[{model}] keeps its last good version: {fault}");
        Arc::new(Entry { stale: Some(fault), ..Entry::clone(earlier) })
    }
}

async fn look_again(watched: Watched) -> Watched {
    let look = || watched.into_iter().map(|(path, _)| (path.clone(), Stamp::of(&path))).collect();
    spawn_blocking(look).await.unwrap_or_default()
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
