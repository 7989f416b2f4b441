//! What `plan` is asked about: sections, a file or a repository.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::backend::llama::binary::Engine;
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::catalog::Catalog;
use crate::catalog::loader::Loader;
use crate::models::hub::repo::RepoSpec;
use crate::models::paths::with_home;

/// The models to plan.
pub enum Subject {
    /// The sections of a preset, of which `only` one may be shown.
    Sections {
        catalog: Box<Catalog>,
        only: Option<ModelName>,
    },
    /// The path of a GGUF file.
    File(String),
    Repository(RepoSpec),
}

impl Subject {
    /// Finds what `source` names. A section wins over a file, and a file over a repository. Only a
    /// section needs a preset.
    pub async fn find(
        source: Option<&str>,
        loader: &Loader,
        engine: &Arc<Engine>,
    ) -> Result<Self, Error> {
        let catalog = loader.load(engine.clone()).await.map(Box::new);
        let Some(source) = source else {
            let without_preset = |error: Error| Error {
                next_step: format!("name a GGUF file or USER/REPO, or {}", error.next_step),
                ..error
            };
            return Ok(Self::Sections { catalog: catalog.map_err(without_preset)?, only: None });
        };
        let section = catalog.as_ref().ok().and_then(|catalog| catalog.named(source));
        if let Some(id) = section.map(|entry| entry.section.id.clone()) {
            return Ok(Self::Sections { catalog: catalog?, only: Some(id) });
        }
        let path = PathBuf::from(with_home(source));
        let is_url = source.contains("://") || source.starts_with("hf.co/");
        let is_file_name = source.to_lowercase().ends_with(".gguf") && !is_url;
        if path.is_file() {
            return Ok(Self::File(with_home(source)));
        }
        match RepoSpec::parse(source) {
            // `models/x.gguf` would pass for a repository, but only a URL can name a file in one.
            Ok(spec) if !is_file_name || spec.file.is_some() => Ok(Self::Repository(spec)),
            _ if is_file_name => Ok(Self::File(with_home(source))),
            _ if path.is_dir() => Err(is_a_folder(&path)),
            Err(error) if source.contains('/') => Err(error),
            _ => Err(catalog?.not_found(source)),
        }
    }
}

fn is_a_folder(path: &Path) -> Error {
    Error::permanent(
        format!("{} is a folder", path.display()),
        "name a GGUF file in it, or plan all of them with --models-dir",
    )
}
