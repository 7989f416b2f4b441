//! Telling whether two sections are the same model, however each names its weights.

use std::path::{Path, PathBuf};

use crate::catalog::entry::Entry;
use crate::config::merge::DiscoveredModel;
use crate::llama::names::router_spelling;
use crate::models::hf_cache::HubCache;
use crate::platform;

/// The download cache, as this process's variables place it.
pub fn hub_cache() -> HubCache {
    HubCache::locate(|name| std::env::var(name).ok())
}

/// What a model is made of. Making one looks at the disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    weights: Weights,
    /// An adapter makes another model of the same weights.
    adapter: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Weights {
    /// The file, with every link followed.
    File(PathBuf),
    /// A repository and its file, for what is not downloaded yet.
    Remote(String, Option<String>),
}

impl Identity {
    pub fn of_entry(entry: &Entry) -> Option<Self> {
        let invocation = entry.invocation();
        let hub = HubCache::locate(|name| invocation.variable(name));
        Self::new(|key| invocation.options.text(key), &hub)
    }

    pub fn of_model(model: &DiscoveredModel) -> Option<Self> {
        Self::new(|key| option_of(model, key), &hub_cache())
    }

    pub fn without_adapter(self) -> Self {
        Self { adapter: None, ..self }
    }

    /// `None` if the options name neither a file nor a repository.
    fn new<'a>(option: impl Fn(&str) -> Option<&'a str>, hub: &HubCache) -> Option<Self> {
        let option = |key| option(key).filter(|text| !text.is_empty());
        let weights = match option("hf-repo") {
            None => Weights::File(real_path(option("model")?)),
            Some(repo) => match hub.snapshot(repo).weights(option("hf-file")) {
                Some(path) => Weights::File(real_path(path)),
                None => Weights::Remote(
                    router_spelling(repo).to_lowercase(),
                    option("hf-file").map(str::to_owned),
                ),
            },
        };
        Some(Self { weights, adapter: option("lora").map(real_path) })
    }
}

/// The value of one of a model's options.
pub fn option_of<'a>(model: &'a DiscoveredModel, key: &str) -> Option<&'a str> {
    model.options.iter().find(|(own, _)| *own == key).map(|(_, value)| value.as_str())
}

/// The path with every link followed, or as it is if it leads nowhere.
pub fn real_path(path: impl AsRef<Path>) -> PathBuf {
    platform::fs::real_path(path.as_ref()).unwrap_or_else(|_| path.as_ref().to_owned())
}
