//! Building a catalog from the file, the engines and the folders of models.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::engines::{Engines, Opened};
use super::entry::Entry;
use super::{Catalog, source};
use crate::backend::llama::binary::{Engine, EngineSource, USUAL_NAMES};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{Error, ErrorKind};
use crate::blocking::{self, DISK_TIMEOUT};
use crate::config::ini::command_line::CommandLine;
use crate::config::ini::document::Document;
use crate::config::ini::sections::{Context, Discovered, Preset};
use crate::config::policy::EngineChoice;
use crate::config::{Section, Source};
use crate::models::discovery::Discovery;
use crate::models::hf_cache::{self, Hub};
use crate::models::{folder, paths};
use crate::state::store::{Stamp, Store};

pub struct Sources {
    pub preset: Option<PathBuf>,
    pub models_dir: Option<PathBuf>,
    pub engine: PathBuf,
    pub store: Store,
}

pub struct Loader {
    sources: Sources,
    pub command_line: CommandLine,
    /// How long a load waits for one section's engine, folder or file before it goes on without.
    /// With `None`, it waits for as long as each may take.
    pub section_timeout: Option<Duration>,
    pub engines: Engines,
    in_cache: Discovery,
    in_models_dir: Discovery,
}

impl Loader {
    /// The preset is searched for once, so that a moment without it cannot switch to another.
    pub fn new(mut sources: Sources) -> Self {
        sources.preset = sources.preset.or_else(source::find);
        Self {
            engines: Engines::new(sources.store.clone()),
            sources,
            command_line: CommandLine::default(),
            section_timeout: None,
            in_cache: Discovery::default(),
            in_models_dir: Discovery::default(),
        }
    }

    pub fn preset(&self) -> Result<&Path, Error> {
        self.sources.preset.as_deref().ok_or_else(source::not_found)
    }

    /// The engine of `--engine`. Where that is left at its default and does not open, the one
    /// that `[*]` names will do, or else the all-in-one binary, or one that every section names.
    pub async fn default_engine(&self) -> Opened {
        let [usual, all_in_one] = USUAL_NAMES.map(Path::new);
        let error = match self.open_program(&self.sources.engine).await {
            Err(error) if self.sources.engine == usual => error,
            opened => return opened,
        };
        let (_, file) = self.read_preset().await.unwrap_or_default();
        let document = blocking::compute(move || Document::parse(&file)).await;
        match document.engine_for_all() {
            Some(choice) => self.engines.open(&choice, usual, &self.preset_path(), None).await,
            None => self.open_program(all_in_one).await.or(Err(error)),
        }
    }

    async fn open_program(&self, program: &Path) -> Opened {
        let source = EngineSource { program: program.to_owned(), ..EngineSource::default() };
        Engine::open(&source, &self.sources.store).await.map(Arc::new)
    }

    /// Where the preset is, or would be.
    fn preset_path(&self) -> PathBuf {
        self.sources.preset.clone().unwrap_or_else(|| source::PRESET_NAME.into())
    }

    /// Its stamp from before it was read, and its bytes. Empty where there is no preset.
    async fn read_preset(&self) -> Result<(Option<Stamp>, Vec<u8>), Error> {
        let Some(path) = self.sources.preset.clone() else {
            return Ok((None, Vec::new()));
        };
        let silent = Error::retryable(
            format!("{} does not answer", path.display()),
            "check the disk or mount that holds it",
        );
        let read = move || Ok((Stamp::of(&path), source::read_preset(&path)?));
        blocking::run("preset", DISK_TIMEOUT, read).await.ok_or(silent)?
    }

    pub async fn load(&self, engine: Arc<Engine>) -> Result<Catalog, Error> {
        let (stamp, file) = self.read_preset().await?;
        let mut catalog = self.load_from(&file, engine).await?;
        let Sources { preset, models_dir, .. } = &self.sources;
        if preset.is_none() && models_dir.is_none() && catalog.entries().is_empty() {
            return Err(source::not_found());
        }
        catalog.watched.extend(preset.clone().map(|path| (path, stamp)));
        Ok(catalog)
    }

    /// Builds the catalog as if the preset held `file`.
    pub async fn load_from(&self, file: &[u8], engine: Arc<Engine>) -> Result<Catalog, Error> {
        let file = file.to_vec();
        let document = blocking::compute(move || Document::parse(&file)).await;
        self.build(Arc::new(document), engine, self.command_line.clone()).await
    }

    /// Returns the entry called `name` with `settings` laid over its own, as keys and values of a
    /// preset. It starts from the preset as `catalog` read it, not from the file as it is now.
    ///
    /// A setting is checked like any other. A bad one shows in [`Entry::check`], and is no error here.
    pub async fn entry_with(
        &self,
        catalog: &Catalog,
        name: &str,
        settings: &[(String, String)],
    ) -> Result<Arc<Entry>, Error> {
        let mut command_line = self.command_line.clone();
        command_line.set_all(settings);
        let changed =
            self.build(catalog.document.clone(), catalog.engine.clone(), command_line).await?;
        changed.find(name).cloned()
    }

    async fn build(
        &self,
        document: Arc<Document>,
        engine: Arc<Engine>,
        command_line: CommandLine,
    ) -> Result<Catalog, Error> {
        let path = self.preset_path();
        let timeout = self.section_timeout.unwrap_or(DISK_TIMEOUT);
        let hub = Hub::locate(|name| std::env::var(name).ok());
        let (engines, discovered) =
            tokio::join!(self.open_engines(&document, &engine), self.discover(&hub, timeout));
        let draft = Draft { document, engine, engines };

        let discovered = discovered?;
        let (draft, mut preset) = blocking::compute(move || {
            let preset = draft.merge(&command_line, &discovered);
            (draft, preset)
        })
        .await;
        hide_duplicates(&mut preset.sections, hub, timeout).await;
        let options = preset.sections.iter().map(|section| &section.options);
        let found = paths::find_relative(options, &path, timeout).await;
        Ok(blocking::compute(move || {
            for section in &mut preset.sections {
                paths::resolve_as_found(&mut section.options, &found);
            }
            draft.finish(preset, Arc::new(path))
        })
        .await)
    }

    async fn open_engines(
        &self,
        document: &Document,
        default: &Arc<Engine>,
    ) -> BTreeMap<EngineChoice, Opened> {
        let preset = &self.preset_path();
        let open = |choice: EngineChoice| async move {
            if choice == EngineChoice::default() {
                return (choice, Ok(default.clone()));
            }
            let opening = self.engines.open(&choice, &default.path, preset, self.section_timeout);
            let opened = opening.await;
            (choice, opened)
        };
        join_all(document.engines().into_iter().map(open)).await.into_iter().collect()
    }

    async fn discover(&self, hub: &Hub, timeout: Duration) -> Result<Vec<Discovered>, Error> {
        let cached =
            async { self.in_cache.scan(hub.root()?, hf_cache::models_in, timeout).await.ok() };
        let in_folder = async {
            let Some(folder) = &self.sources.models_dir else {
                return Ok(Vec::new());
            };
            let models_in = |path: &Path| Vec::from_iter(folder::model_at(path));
            let found = self.in_models_dir.scan(folder, models_in, timeout).await;
            found.map_err(|error| folder::unreadable(folder, &error))
        };
        let (cached, in_folder) = tokio::join!(cached, in_folder);
        Ok([cached.unwrap_or_default(), in_folder?].concat())
    }
}

/// A catalog in the making: the document and its engines.
struct Draft {
    document: Arc<Document>,
    engine: Arc<Engine>,
    engines: BTreeMap<EngineChoice, Opened>,
}

impl Draft {
    fn merge(&self, command_line: &CommandLine, discovered: &[Discovered]) -> Preset {
        let tables = self.engines.iter().map(|(choice, opened)| {
            let table = opened.as_ref().map(|engine| &*engine.flags).map_err(|error| {
                let hint = "point `gateway.engine` at a llama-server that runs, or remove it";
                let is_permanent = error.kind == ErrorKind::Permanent;
                Diagnostic::error(
                    &error.summary(),
                    if is_permanent { hint } else { &error.next_step },
                )
            });
            (choice.clone(), table)
        });
        self.document.sections(&Context {
            engines: tables.collect(),
            default_flags: &self.engine.flags,
            command_line,
            discovered,
        })
    }

    fn finish(self, preset: Preset, path: Arc<PathBuf>) -> Catalog {
        let entries = preset.sections.into_iter().map(|section| {
            let own = self.engines.get(&section.policy.engine_choice());
            Arc::new(Entry {
                engine: own.and_then(|it| it.as_ref().ok()).unwrap_or(&self.engine).clone(),
                is_engine_silent: matches!(own, Some(Err(it)) if it.kind != ErrorKind::Permanent),
                section,
                preset: path.clone(),
                stale: None,
            })
        });
        let entries = entries.collect();
        let mut catalog = Catalog::new(path, self.document, self.engine);
        catalog.diagnostics = preset.diagnostics;
        for engine in self.engines.values().flatten() {
            catalog.watched.extend(engine.watched.iter().cloned());
            for warning in &engine.config.warnings {
                if !catalog.diagnostics.contains(warning) {
                    catalog.diagnostics.push(warning.clone());
                }
            }
        }
        catalog.set_entries(entries);
        catalog
    }
}

/// `dedup-cache-models`: leaves out the cached models whose file such a section already uses.
async fn hide_duplicates(sections: &mut Vec<Section>, hub: Hub, timeout: Duration) {
    let mut in_use: Vec<(String, Option<String>)> = Vec::new();
    let hiders = sections.iter().filter(|it| it.source == Source::Preset);
    for Section { options, .. } in hiders.filter(|it| it.policy.dedup_cache_models) {
        for (repo, file) in [("hf-repo", "hf-file"), ("hf-repo-draft", "model-draft")] {
            let file = options.text(file).map(str::to_owned);
            in_use.extend(options.text(repo).map(|repo| (repo.to_owned(), file)));
        }
    }
    if in_use.is_empty() {
        return;
    }
    let cached = sections.iter().filter(|it| it.source == Source::Cache).map(|it| it.id.clone());
    let mut duplicates: HashSet<_> = cached.collect();
    let compare = move || {
        let weights = |repo: &str, file: Option<&str>| hub.snapshot(repo).weights(file);
        let used: HashSet<PathBuf> =
            in_use.iter().filter_map(|(repo, file)| weights(repo, file.as_deref())).collect();
        duplicates.retain(|name| weights(name, None).is_some_and(|file| used.contains(&file)));
        duplicates
    };
    let duplicates = blocking::run("duplicates", timeout, compare).await.unwrap_or_default();
    sections.retain(|section| !duplicates.contains(&section.id));
}
