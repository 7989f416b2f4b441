//! `warmbunk add`: sections for a file, for a folder, or for the models of other programs.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value, json};

use super::append::{AddedSection, Appender, add_model, parse_name};
use super::search::{add_all, models_at, models_in_stores, nothing_found};
use crate::base::diagnostic::shorten;
use crate::base::error::Error;
use crate::cli::args::SourceArgs;
use crate::cli::output::print;
use crate::cli::sources::creating_loader;
use crate::config::merge::DiscoveredModel;
use crate::models::paths::with_home;

#[derive(Args)]
pub struct AddArgs {
    /// GGUF files, or folders to search [default: LM Studio's, Ollama's and the download cache]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The section's name, for a single model [default: after its file]
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    #[command(flatten)]
    source: SourceArgs,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

/// Runs the command.
pub async fn add(args: AddArgs) -> Result<(), Error> {
    let mut models = if args.paths.is_empty() { models_in_stores().await } else { Vec::new() };
    for path in &args.paths {
        models.extend(models_at(&existing(path)?).await?);
    }
    let sections = match &models[..] {
        [only] => vec![add_model(&args.source, only, args.name.as_deref()).await?],
        [_, _, ..] if args.name.is_some() => {
            let cause = format!("--name is for one model, and {} are found", models.len());
            return Err(Error::permanent(cause, "name one file, or leave out --name"));
        }
        [] => Vec::new(),
        _ => add_several(&args.source, &models).await?,
    };
    let Some(first) = sections.first() else {
        return Err(nothing_found(args.paths.first().map(PathBuf::as_path)));
    };
    if args.json {
        let describe = |section: &AddedSection| json!({"id": section.name, "new": section.is_new});
        let models: Vec<Value> = sections.iter().map(describe).collect();
        print(&format!("{}\n", json!({"path": first.preset.to_string_lossy(), "models": models})));
    } else {
        print(&sections.iter().map(AddedSection::outcome).collect::<String>());
    }
    Ok(())
}

/// The path with `~` expanded, as a quote may have kept the shell from doing. Fails if it is absent.
fn existing(written: &Path) -> Result<PathBuf, Error> {
    let path = written.to_str().map_or(written.to_owned(), |text| with_home(text).into());
    if let Err(error) = path.metadata() {
        return Err(Error::permanent(
            format!("cannot read {}: {error}", shorten(&path.to_string_lossy())),
            "name a GGUF file or a folder; for a repository, use `warmbunk pull USER/REPO`",
        ));
    }
    Ok(path)
}

async fn add_several(
    source: &SourceArgs,
    models: &[DiscoveredModel],
) -> Result<Vec<AddedSection>, Error> {
    let loader = creating_loader(source);
    let mut appender = Appender::open(&loader, source).await?;
    let sections = add_all(&mut appender, models).await.sections;
    appender.save().await?;
    Ok(sections)
}
