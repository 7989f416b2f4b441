//! All that can be known of a section before anything is evicted for it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Entry;
use super::files::{self, Files, Headers};
use super::loader::off_thread;
use super::sizing::Machine;
use crate::devices::Available;
use crate::engine::{Download, Launch};
use crate::fault::Fault;
use crate::schedule::Profile;
use crate::units::ModelId;

/// What the scheduler needs to admit a model, and the launcher to start it.
#[derive(Debug)]
pub struct Plan {
    pub profile: Profile,
    pub launch: Launch,
}

/// Spares a swap the headers and the dry run while nothing has changed.
#[derive(Clone, Debug)]
struct Passed {
    revision: u64,
    files: Arc<Files>,
    /// A download has run, and its files are not where they were expected.
    is_downloaded: bool,
}

#[derive(Debug)]
pub struct Inspector {
    pub machine: Machine,
    passed: Mutex<HashMap<ModelId, Passed>>,
}

impl Inspector {
    pub fn new(machine: Machine) -> Self {
        Self { machine, passed: Mutex::default() }
    }

    pub async fn inspect(&self, entry: &Arc<Entry>, available: &Available) -> Result<Plan, Fault> {
        self.plan(entry, available).await.map_err(|fault| Fault {
            cause: format!("model '{}' cannot load: {}", entry.section.id, fault.cause),
            ..fault
        })
    }

    pub fn note_download(&self, model: &ModelId) {
        self.passed().entry(model.clone()).and_modify(|passed| passed.is_downloaded = true);
    }

    fn passed(&self) -> MutexGuard<'_, HashMap<ModelId, Passed>> {
        self.passed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn plan(&self, entry: &Arc<Entry>, available: &Available) -> Result<Plan, Fault> {
        let (model, policy) = (&entry.section.id, &entry.section.policy);
        if let Some(problem) = &entry.section.error {
            return Err(entry.fault(problem));
        }
        let (subject, known) = (entry.clone(), self.passed().get(model).cloned());
        let (mut invocation, passed, is_new) = off_thread(move || {
            let invocation = subject.invocation();
            let revision = files::revision(&invocation);
            if let Some(passed) = known.filter(|passed| passed.revision == revision) {
                return Ok((invocation, passed, false));
            }
            let files = Arc::new(Headers::default().open(&invocation));
            match files.error() {
                Some(problem) => Err(subject.fault(problem)),
                None => Ok((invocation, Passed { revision, files, is_downloaded: false }, true)),
            }
        })
        .await?;

        let weights = passed.files.model.as_ref();
        self.machine.resolve_auto(&mut invocation, weights, available).await;
        let mut claim = self.machine.sizing(&invocation).await.claim(weights, policy.vram)?;
        if is_new {
            invocation.dry_run().await?;
            self.passed().insert(model.clone(), passed.clone());
        }
        let only_downloads = passed.files.awaits_download && !passed.is_downloaded;
        let download =
            only_downloads.then(|| Download { folder: files::download_folder(&invocation) });
        if only_downloads {
            claim.clear();
            invocation = invocation.for_download();
        }
        Ok(Plan {
            profile: Profile {
                claim,
                pin: policy.pin,
                ttl: policy.ttl,
                revision: passed.revision,
                only_downloads,
            },
            launch: Launch {
                model: model.clone(),
                invocation,
                load_timeout: policy.load_timeout,
                download,
            },
        })
    }
}
