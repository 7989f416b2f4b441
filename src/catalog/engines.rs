//! Opening the engines that sections name, without waiting long for one that hangs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::backend::llama::binary::{Engine, EngineSource, no_answer};
use crate::base::error::Error;
use crate::blocking::{self, DISK_TIMEOUT, lock};
use crate::config::policy::EngineChoice;
use crate::models::paths;
use crate::state::store::Store;

pub type Opened = Result<Arc<Engine>, Error>;

type Opening = Shared<BoxFuture<'static, Opened>>;

pub struct Engines {
    store: Store,
    /// Those that were given up on, each with when it began. The next load takes up its result.
    late: Mutex<BTreeMap<EngineChoice, (Instant, Opening)>>,
    late_one_ended: Arc<Notify>,
}

impl Engines {
    pub fn new(store: Store) -> Self {
        Self { store, late: Mutex::default(), late_one_ended: Arc::default() }
    }

    /// `default` is the program of a choice that names none. `timeout` bounds the wait, not the
    /// opening, which goes on.
    pub async fn open(
        &self,
        choice: &EngineChoice,
        default: &Path,
        preset: &Path,
        timeout: Option<Duration>,
    ) -> Opened {
        let earlier = lock(&self.late).remove(choice);
        let is_new = earlier.is_none();
        let (start, opening) =
            earlier.unwrap_or_else(|| (Instant::now(), self.begin(choice, default, preset)));
        let Some(timeout) = timeout else {
            return opening.await;
        };
        if let Ok(opened) = timeout_at(start + timeout, opening.clone()).await {
            return opened;
        }
        if is_new {
            let ended = self.late_one_ended.clone();
            tokio::spawn(opening.clone().map(move |_| ended.notify_one()));
        }
        lock(&self.late).insert(choice.clone(), (start, opening));
        Err(no_answer(choice.program.as_ref().map_or(default, Path::new)))
    }

    /// Returns when an engine that was given up on has answered after all, or has failed.
    pub async fn until_late_one_ends(&self) {
        self.late_one_ended.notified().await;
    }

    fn begin(&self, choice: &EngineChoice, default: &Path, preset: &Path) -> Opening {
        let mut source = EngineSource {
            program: default.to_owned(),
            library_path: choice.library_path.as_deref().map(paths::with_home),
            config_home: choice.config_home.as_deref().map(|it| paths::with_home(it).into()),
        };
        let written = choice.program.clone();
        let preset = preset.to_owned();
        let store = self.store.clone();
        let opening = async move {
            if let Some(written) = written {
                let silent = no_answer(Path::new(&written));
                let lane = format!("find {written}");
                let resolve = move || paths::resolve_one(&written, &preset);
                let program = blocking::run(lane, DISK_TIMEOUT, resolve).await;
                source.program = program.ok_or(silent)?.into();
            }
            Engine::open(&source, &store).await.map(Arc::new)
        };
        opening.boxed().shared()
    }
}
