//! `warmbunk init`: a first preset, for the models that are on this machine.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::append::Appender;
use super::search::{add_all, models_at, models_in_stores, nothing_found};
use crate::base::error::Error;
use crate::catalog::source::PRESET_NAME;
use crate::cli::args::SourceArgs;
use crate::cli::output::{print, remark};
use crate::cli::sources::{NO_ENGINE_YET, serving_loader};

#[derive(Args)]
pub struct InitArgs {
    /// The folder of models [default: --models-dir, or this folder with LM Studio's, Ollama's and
    /// the download cache]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

/// Runs the command. It never replaces a preset.
pub async fn init(InitArgs { folder, mut source, json }: InitArgs) -> Result<(), Error> {
    let path = source.models_preset.get_or_insert_with(|| PRESET_NAME.into()).clone();
    let exists = Error::permanent(
        format!("{} exists already, and is left as it is", path.display()),
        "`warmbunk add` adds models to it; or pass --models-preset another name",
    );
    if path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0) {
        return Err(exists);
    }
    let folder = folder.or(source.models_dir.take());
    let mut models = models_at(folder.as_deref().unwrap_or(Path::new("."))).await?;
    if folder.is_none() {
        models.extend(models_in_stores().await);
    }

    let loader = serving_loader(&source);
    let mut appender = Appender::open(&loader, &source).await?;
    if !appender.preset.was_empty() {
        return Err(exists);
    }
    let additions = add_all(&mut appender, &models).await;
    if additions.sections.is_empty() {
        return Err(nothing_found(folder.as_deref()));
    }
    for (name, error) in &additions.left_out {
        let comment = format!("; {name} is left out: {}", error.summary());
        appender.preset.append(&(comment.replace(char::is_control, " ") + "\n"))?;
    }
    let text = String::from_utf8_lossy(&appender.preset.file).into_owned();
    let has_engine = !appender.preset.before.engine.is_assumed;
    appender.save().await?;

    let shown = path.display().to_string();
    if json {
        print(&format!("{}\n", json!({"path": shown, "preset": text})));
        return Ok(());
    }
    let count = additions.sections.len();
    let (noun, them) = if count == 1 { ("model", "it") } else { ("models", "them") };
    print(&format!(
        "Wrote {count} {noun} to {shown}. Serve {them} with: warmbunk --models-preset {shown}\n"
    ));
    if !has_engine {
        remark(NO_ENGINE_YET);
    }
    Ok(())
}
