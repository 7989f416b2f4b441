//! OpenFuture the engines that sections name, without waiting long for one that hangs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::backend::llama::binary::{Engine, EngineSource, no_answer};
use crate::base::error::Error;
use crate::blocking::{self, DISK_TIMEOUT};
use crate::config::policy::EngineChoice;
use crate::models::paths;
use crate::state::store::Store;

/// An engine that has listed its options, or why it has not.
pub type OpenResult = Result<Arc<Engine>, Error>;

type OpenFuture = Shared<BoxFuture<'static, OpenResult>>;

/// Opens engines, and remembers those that are taking too long.
pub struct EngineOpener {
    store: Store,
    /// The openings that outlasted their timeout, each with when it began. The next load takes up
    /// their results.
    pending: Mutex<BTreeMap<EngineChoice, (Instant, OpenFuture)>>,
    pending_ended: Arc<Notify>,
}

impl EngineOpener {
    pub fn new(store: Store) -> Self {
        Self { store, pending: Mutex::default(), pending_ended: Arc::default() }
    }

    /// Opens the engine of `choice`, whose program is `default` if it names none. `timeout` bounds
    /// the wait, not the opening, which goes on.
    pub async fn open(
        &self,
        choice: &EngineChoice,
        default: &Path,
        preset: &Path,
        timeout: Option<Duration>,
    ) -> OpenResult {
        let earlier = self.pending.lock().remove(choice);
        let is_new = earlier.is_none();
        let (start, opening) = earlier
            .unwrap_or_else(|| (Instant::now(), self.start_opening(choice, default, preset)));
        let Some(timeout) = timeout else {
            return opening.await;
        };
        if let Ok(opened) = timeout_at(start + timeout, opening.clone()).await {
            return opened;
        }
        if is_new {
            let ended = self.pending_ended.clone();
            tokio::spawn(opening.clone().map(move |_| ended.notify_one()));
        }
        self.pending.lock().insert(choice.clone(), (start, opening));
        Err(no_answer(choice.program.as_ref().map_or(default, Path::new)))
    }

    /// Returns when an engine that outlasted its timeout has answered after all, or has failed.
    pub async fn until_pending_ends(&self) {
        self.pending_ended.notified().await;
    }

    fn start_opening(&self, choice: &EngineChoice, default: &Path, preset: &Path) -> OpenFuture {
        let mut source = EngineSource {
            program: default.to_owned(),
            library_path: choice.library_path.as_deref().map(paths::with_home),
            config_home: choice
                .config_home
                .as_deref()
                .map(|folder| paths::with_home(folder).into()),
        };
        let written = choice.program.clone();
        let preset = preset.to_owned();
        let store = self.store.clone();
        let opening = async move {
            if let Some(written) = written {
                let timed_out = no_answer(Path::new(&written));
                let lane = format!("find {written}");
                let resolve = move || paths::resolve_one(&written, &preset);
                let program = blocking::run(lane, DISK_TIMEOUT, resolve).await;
                source.program = program.ok_or(timed_out)?.into();
            }
            Engine::open(&source, &store).await.map(Arc::new)
        };
        opening.boxed().shared()
    }
}
