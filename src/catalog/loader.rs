//! Building a catalog from the preset, the engines and the folders of models.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::builder::CatalogBuilder;
use super::dedup::hide_cached_duplicates;
use super::engines::{EngineOpener, OpenResult};
use super::entry::Entry;
use super::source::LlamaSwapPaths;
use super::{Catalog, source};
use crate::backend::llama::binary::{Engine, EngineSource, USUAL_NAMES};
use crate::base::error::Error;
use crate::blocking::{self, DISK_TIMEOUT};
use crate::config::command_line::CommandLine;
use crate::config::merge::DiscoveredModel;
use crate::config::policy::EngineChoice;
use crate::config::{Config, Source};
use crate::models::discovery::Discovery;
use crate::models::hf_cache::{self, HubCache};
use crate::models::{folder, paths};
use crate::platform::system::System;
use crate::state::stamp::Stamp;
use crate::state::store::Store;

/// What stands in for the preset when `-m` or `-hf` names a model. llama-server loads that at once.
const SINGLE_MODEL_PRESET: &[u8] = b"[*]\nload-on-startup = true\n";

/// Where a [`Loader`] looks.
pub struct Sources {
    /// `None` to search the usual places.
    pub preset: Option<PathBuf>,
    /// llama-swap's config, which takes the preset's place.
    pub llama_swap: Option<LlamaSwapPaths>,
    pub models_dir: Option<PathBuf>,
    /// The program of `--engine`.
    pub engine: PathBuf,
    pub store: Store,
}

/// Builds a [`Catalog`], as often as the preset changes.
pub struct Loader {
    sources: Sources,
    /// The engine's flags that the gateway was given, for every section.
    pub command_line: CommandLine,
    /// How long a load waits for one section's engine, folder or file before it goes on without.
    /// With `None`, it waits for as long as each may take.
    pub section_timeout: Option<Duration>,
    pub engines: EngineOpener,
    in_cache: Discovery,
    in_models_dir: Discovery,
}

impl Loader {
    /// Makes a loader, and searches for the preset if none is named. That happens only once, so
    /// that a moment without the file cannot switch to another.
    pub fn new(mut sources: Sources) -> Self {
        sources.preset = match &sources.llama_swap {
            Some(paths) => Some(paths.main().to_owned()),
            None => sources.preset.or_else(source::find),
        };
        Self {
            engines: EngineOpener::new(sources.store.clone()),
            sources,
            command_line: CommandLine::default(),
            section_timeout: None,
            in_cache: Discovery::default(),
            in_models_dir: Discovery::default(),
        }
    }

    /// The preset's path, or the error that none was found, or that llama-swap's config is in use.
    pub fn preset(&self) -> Result<&Path, Error> {
        if let Some(paths) = &self.sources.llama_swap {
            let path = paths.main().display().to_string();
            let import =
                format!("warmbunk import {} > {}", System::THIS.quote(&path), source::PRESET_NAME);
            return Err(Error::permanent(
                format!("{path} is llama-swap's config, which warmbunk does not change"),
                format!("edit it yourself, or make a preset of it: {import}"),
            ));
        }
        self.sources.preset.as_deref().ok_or_else(source::not_found)
    }

    /// Whether llama-swap's config takes the preset's place.
    pub fn reads_llama_swap(&self) -> bool {
        self.sources.llama_swap.is_some()
    }

    /// Opens the engine of `--engine`. Where that is left at its default and does not open, the one
    /// that `[*]` names will do, or one that every section names, or else the all-in-one binary.
    ///
    /// A preset that has only commands and peers needs none, and gets [`Engine::assumed`].
    pub async fn default_engine(&self) -> OpenResult {
        let error = match self.real_engine().await {
            Ok(engine) => return Ok(engine),
            Err(error) => error,
        };
        let config = match self.read_config().await {
            Ok((config, _)) => config,
            // That config may name its own engines, so its fault is the one to mend.
            Err(fault) if self.reads_llama_swap() => return Err(fault),
            Err(_) => return Err(error),
        };
        // There, an engine that does not open costs only the models that name it.
        let names_its_engines = self.reads_llama_swap()
            && self.sources.engine == Path::new(USUAL_NAMES[0])
            && config.engine_for_all().is_some();
        if self.sources.models_dir.is_none()
            && (config.has_only_other_servers() || names_its_engines)
        {
            return Ok(Arc::new(Engine::assumed()));
        }
        Err(error)
    }

    /// As [`Self::default_engine`], for what needs a llama-server whatever the preset has.
    pub async fn real_engine(&self) -> OpenResult {
        let [usual, all_in_one] = USUAL_NAMES.map(Path::new);
        let error = match self.open_program(&self.sources.engine).await {
            Err(error) if self.sources.engine == usual => error,
            opened => return opened,
        };
        match self.read_config().await.ok().and_then(|(config, _)| config.engine_for_all()) {
            Some(choice) => self.engines.open(&choice, usual, &self.preset_path(), None).await,
            None => self.open_program(all_in_one).await.or(Err(error)),
        }
    }

    /// The default engine, or else [`Engine::assumed`] and the reason why there is none. That is
    /// enough to size models, but not to run them.
    pub async fn default_or_assumed_engine(&self) -> (Arc<Engine>, Option<Error>) {
        match self.default_engine().await {
            Ok(engine) => (engine, None),
            Err(error) => (Arc::new(Engine::assumed()), Some(error)),
        }
    }

    async fn open_program(&self, program: &Path) -> OpenResult {
        let source = EngineSource { program: program.to_owned(), ..EngineSource::default() };
        Engine::open(&source, &self.sources.store).await.map(Arc::new)
    }

    /// Where the preset is, or would be. A model on the command line is from none.
    fn preset_path(&self) -> PathBuf {
        if self.command_line.single_model.is_some() {
            return "the command line".into();
        }
        self.sources.preset.clone().unwrap_or_else(|| source::PRESET_NAME.into())
    }

    /// Reads and parses the preset or llama-swap's config. This is the one place where the catalog
    /// knows their formats. Each file's stamp is from before it was read.
    async fn read_config(&self) -> Result<(Config, Vec<(PathBuf, Option<Stamp>)>), Error> {
        let Some(path) = self.sources.preset.clone() else {
            return Ok((parse(Vec::new()).await, Vec::new()));
        };
        let timed_out = Error::retryable(
            format!("{} does not answer", path.display()),
            "check the disk or mount that holds it",
        );
        if let Some(paths) = self.sources.llama_swap.clone() {
            let read = blocking::run("preset", DISK_TIMEOUT, move || paths.read());
            let files = read.await.ok_or(timed_out)??;
            return blocking::compute(move || Ok((files.parse()?, files.stamps))).await;
        }
        let read = move || Ok((Stamp::of(&path), source::read_preset(&path)?, path));
        let read: Result<_, Error> =
            blocking::run("preset", DISK_TIMEOUT, read).await.ok_or(timed_out)?;
        let (stamp, file, path) = read?;
        Ok((parse(file).await, vec![(path, stamp)]))
    }

    /// Builds the catalog from the preset as it is now. `engine` is the default one.
    ///
    /// As in llama-server, a model on the command line is then the only one, and no preset is read.
    pub async fn load(&self, engine: Arc<Engine>) -> Result<Catalog, Error> {
        if self.command_line.single_model.is_some() && self.reads_llama_swap() {
            let cause = "a model on the command line cannot be served beside --config";
            return Err(Error::permanent(cause, "leave out one of the two"));
        }
        if self.command_line.single_model.is_some() {
            return self.load_from(SINGLE_MODEL_PRESET, engine).await;
        }
        let (config, stamps) = self.read_config().await?;
        // Of a folder of configs, diagnostics point into the first file.
        let path = stamps.first().map_or_else(|| self.preset_path(), |(path, _)| path.clone());
        let mut catalog =
            self.build(Arc::new(config), path, engine, self.command_line.clone()).await?;
        let Sources { preset, models_dir, .. } = &self.sources;
        if preset.is_none() && models_dir.is_none() && catalog.entries().is_empty() {
            return Err(source::not_found());
        }
        catalog.is_llama_swap = self.reads_llama_swap();
        catalog.watched.extend(stamps);
        Ok(catalog)
    }

    /// Builds the catalog as if the preset held `file`.
    pub async fn load_from(&self, file: &[u8], engine: Arc<Engine>) -> Result<Catalog, Error> {
        let config = parse(file.to_vec()).await;
        self.build(Arc::new(config), self.preset_path(), engine, self.command_line.clone()).await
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
        self.catalog_with(catalog, settings).await?.find(name).cloned()
    }

    /// As [`Self::entry_with`], for every entry.
    pub async fn catalog_with(
        &self,
        catalog: &Catalog,
        settings: &[(String, String)],
    ) -> Result<Catalog, Error> {
        let mut command_line = self.command_line.clone();
        command_line.add_overrides(settings);
        self.build(
            catalog.config.clone(),
            catalog.path.to_path_buf(),
            catalog.engine.clone(),
            command_line,
        )
        .await
    }

    /// Joins `config` with its engines, the models on disk and the files that it names.
    async fn build(
        &self,
        config: Arc<Config>,
        path: PathBuf,
        default_engine: Arc<Engine>,
        mut command_line: CommandLine,
    ) -> Result<Catalog, Error> {
        command_line.skips_unknown_keys |= default_engine.is_assumed;
        let timeout = self.section_timeout.unwrap_or(DISK_TIMEOUT);
        let hub = HubCache::locate(|name| std::env::var(name).ok());
        let (engines, discovered) =
            tokio::join!(self.open_engines(&config, &default_engine), self.discover(&hub, timeout));
        let discovered = discovered?;

        let is_single_model = command_line.single_model.is_some();
        let builder = CatalogBuilder { config, default_engine, engines };
        let (builder, mut merged) = blocking::compute(move || {
            let merged = builder.merge(&command_line, &discovered);
            (builder, merged)
        })
        .await;
        hide_cached_duplicates(&mut merged.sections, hub, timeout).await;
        let options = merged.sections.iter().map(|section| &section.options);
        let found = paths::find_relative(options, &path, timeout).await;
        let catalog = blocking::compute(move || {
            for section in &mut merged.sections {
                paths::resolve_as_found(&mut section.options, &found);
            }
            builder.finish(merged, Arc::new(path))
        });
        let mut catalog = catalog.await;
        catalog.is_single_model = is_single_model;
        Ok(catalog)
    }

    /// Opens every engine that `config` names, all at once.
    async fn open_engines(
        &self,
        config: &Config,
        default: &Arc<Engine>,
    ) -> BTreeMap<EngineChoice, OpenResult> {
        let preset = &self.preset_path();
        let open = |choice: EngineChoice| async move {
            if choice == EngineChoice::default() || (default.is_assumed && choice.program.is_none())
            {
                return (choice, Ok(default.clone()));
            }
            let opening = self.engines.open(&choice, &default.path, preset, self.section_timeout);
            let opened = opening.await;
            (choice, opened)
        };
        join_all(config.engines().into_iter().map(open)).await.into_iter().collect()
    }

    /// Lists the models in the download cache, and then those in `--models-dir`. Only the latter
    /// must be readable. A model on the command line takes the place of all.
    async fn discover(
        &self,
        hub: &HubCache,
        timeout: Duration,
    ) -> Result<Vec<DiscoveredModel>, Error> {
        if let Some(name) = self.command_line.single_model.clone() {
            // Its options are the command line's.
            return Ok(vec![DiscoveredModel { name, options: Vec::new(), source: Source::Preset }]);
        }
        // llama-swap serves only the models that its config names.
        let cache = hub.root().filter(|_| !self.reads_llama_swap());
        let cached = async { self.in_cache.scan(cache?, hf_cache::models_in, timeout).await.ok() };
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

/// Parses a preset on another thread.
async fn parse(file: Vec<u8>) -> Config {
    blocking::compute(move || source::parse_preset(&file)).await
}
