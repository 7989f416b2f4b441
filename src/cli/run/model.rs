//! Turning what `run` was given into a section of the preset.

use std::path::{Path, PathBuf};

use crate::backend::llama::invocation::Invocation;
use crate::base::diagnostic::shorten;
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::HeaderCache;
use crate::catalog::remote::FileOpener;
use crate::catalog::source::read_preset;
use crate::cli::args::SourceArgs;
use crate::cli::collection::append::{AddedSection, add_model};
use crate::cli::collection::search::{models_at, nothing_found};
use crate::cli::output::remark;
use crate::cli::pull::{download, pull_and_add};
use crate::cli::sources::creating_loader;
use crate::config::Source;
use crate::config::merge::DiscoveredModel;
use crate::models::hub::repo::RepoSpec;
use crate::models::paths::with_home;
use crate::state::store::Store;

/// The model that is to answer.
pub struct RunSection {
    pub name: String,
    /// `None` if it is a model of `--models-dir` or `--config`, and there is no preset.
    pub preset: Option<PathBuf>,
}

/// The section for a name, a file or a repository, in that order. It downloads what is missing, and
/// adds the section if there is none. `base` is the engine with this run's options.
pub async fn section_for(
    text: &str,
    base: &Invocation,
    source: &SourceArgs,
) -> Result<RunSection, Error> {
    let loader = creating_loader(source);
    // llama-swap's config gets no new section, so another name ends in the error that says so.
    if loader.reads_llama_swap()
        && let Ok(entry) = loader.load(base.engine.clone()).await?.find(text)
    {
        download_missing(entry, base, source).await?;
        return Ok(RunSection { name: entry.section.id.to_string(), preset: None });
    }
    let preset = Some(loader.preset()?.to_owned()).filter(|path| path.exists());
    let file = preset.as_deref().map(read_preset).transpose()?.unwrap_or_default();
    let catalog = loader.load_from(&file, base.engine.clone()).await?;
    let path = PathBuf::from(with_home(text));
    let spec = RepoSpec::parse(text);

    let named = catalog.find(text).ok().map(|entry| &**entry);
    let known =
        named.or_else(|| section_of_repo(&catalog, spec.as_ref().ok()?).filter(|_| !path.exists()));
    let added = match known {
        Some(entry) if entry.section.source != Source::Cache => {
            download_missing(entry, base, source).await?;
            return Ok(RunSection { name: entry.section.id.to_string(), preset });
        }
        Some(cached) => add_model(source, &as_discovered(cached), None).await?,
        None if path.exists() => add_file(&path, source).await?,
        None if text.ends_with(".gguf") && !text.contains("://") => {
            let cause = format!("{} does not exist", shorten(text));
            return Err(Error::permanent(cause, "check the path"));
        }
        None if text.contains('/') => pull_and_add(&spec?, None, base, source).await?.1,
        None => return Err(unknown_name(&catalog, text)),
    };
    if added.is_new {
        remark(added.outcome().trim_end());
    }
    Ok(RunSection { name: added.name, preset: Some(added.preset) })
}

/// The first section, or else cached model, that is from the repository, and has the quant if `spec`
/// names one. Running a repository again so needs no hub, and never downloads a second quant.
fn section_of_repo<'a>(catalog: &'a Catalog, spec: &RepoSpec) -> Option<&'a Entry> {
    let is_match = |entry: &&Entry| {
        let own = entry.section.options.text("hf-repo").and_then(RepoSpec::from_name);
        own.is_some_and(|own| {
            let has_quant = |wanted: &String| {
                own.quant.as_ref().is_some_and(|quant| quant.eq_ignore_ascii_case(wanted))
            };
            own.repo == spec.repo
                && spec.file.is_none()
                && spec.quant.as_ref().is_none_or(has_quant)
        })
    };
    catalog.entries().iter().map(|entry| &**entry).find(is_match)
}

fn as_discovered(cached: &Entry) -> DiscoveredModel {
    let name = cached.section.id.to_string();
    DiscoveredModel { options: vec![("hf-repo", name.clone())], name, source: Source::Cache }
}

/// Downloads a section's files here, where a bar can show the progress, and not in the gateway.
async fn download_missing(
    entry: &Entry,
    base: &Invocation,
    source: &SourceArgs,
) -> Result<(), Error> {
    let mut invocation = entry.invocation();
    invocation.options.overlay(&base.options);
    if entry.section.error.is_some() || !HeaderCache::default().open(&invocation).awaits_download {
        return Ok(());
    }
    download(&entry.section.id, &invocation, &FileOpener::new(Store::at(source.state_dir.clone())))
        .await
}

async fn add_file(path: &Path, source: &SourceArgs) -> Result<AddedSection, Error> {
    match &models_at(path).await?[..] {
        [] => Err(nothing_found(Some(path))),
        [only] => add_model(source, only, None).await,
        several => Err(Error::permanent(
            format!("{} holds {} models", path.display(), several.len()),
            "name one file, or add them all with `warmbunk add`",
        )),
    }
}

fn unknown_name(catalog: &Catalog, name: &str) -> Error {
    let next_step =
        "name a section of `warmbunk list`, a GGUF file, or a USER/REPO of `warmbunk search`";
    let unknown = Error::permanent(format!("there is no model `{}`", shorten(name)), next_step);
    catalog.find(name).err().filter(|_| !catalog.entries().is_empty()).unwrap_or(unknown)
}
