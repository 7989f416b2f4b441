//! `warmbunk remove`: takes a section out of the preset, and deletes its download if asked.

use std::io::IsTerminal;

use clap::Args;
use dialoguer::Confirm;
use serde_json::json;

use super::download::Download;
use crate::base::error::Error;
use crate::base::redact;
use crate::base::units::Size;
use crate::cli::args::SourceArgs;
use crate::cli::output::print;
use crate::cli::sources::{creating_loader, engine_or_assumed, running_gateway};
use crate::cli::write::PresetEdit;
use crate::config::ini::{self, sections};
use crate::config::{GLOBAL, truncation};
use crate::platform::system::System;

#[derive(Args)]
pub struct RemoveArgs {
    /// A section's name or alias, or a download's USER/REPO:QUANT
    #[arg(value_name = "NAME")]
    model: String,
    /// Delete its download too, without asking
    #[arg(long)]
    delete: bool,
    /// Keep its download, without asking
    #[arg(long, conflicts_with = "delete")]
    keep: bool,
    #[command(flatten)]
    source: SourceArgs,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

/// Runs the command. It prints the lines that have gone, so that they can be put back.
pub async fn remove(args: RemoveArgs) -> Result<(), Error> {
    let loader = creating_loader(&args.source);
    let engine = engine_or_assumed(&loader, &args.source).await?;
    // A download can be deleted without any preset, but a named one that is absent is a mistake.
    let mut preset = match args.source.models_preset {
        Some(_) => PresetEdit::open(&loader, engine).await?,
        None => PresetEdit::open_or_create(&loader, engine).await?,
    };
    let entry = preset.find(&args.model)?.clone();
    let name = entry.section.id.to_string();
    let path = preset.path().display().to_string();
    let download = Download::of(&entry, &preset.before);

    let removed_lines = cut_section(&mut preset, &name, &args.source)?;
    if removed_lines.is_some() {
        preset.review(&[]).await?;
        preset.save()?;
    } else {
        drop(preset);
    }
    if let Some(lines) = removed_lines.as_ref().filter(|_| !args.json) {
        let lines: String =
            lines.iter().map(|line| format!("  {}\n", redact::hide(line))).collect();
        print(&format!("Removed from {path}:\n{lines}"));
    }

    let outcome = match download {
        Ok(download) if is_to_delete(&args, &download) => Ok(download.delete()?),
        Ok(download) => Err(format!(
            "`warmbunk remove {} --delete` deletes its download",
            System::THIS.quote(&download.cached_name)
        )),
        Err(reason) => Err(reason),
    };
    if let (None, Err(reason)) = (&removed_lines, &outcome) {
        let cause = format!("nothing is removed: '{name}' has no section in {path}");
        return Err(Error::permanent(cause, reason));
    }
    print(&match outcome {
        _ if args.json => {
            let freed: Option<Size> = outcome.ok();
            let section = removed_lines.map(|_| name);
            format!("{}\n", json!({"path": path, "section": section, "freed": freed}))
        }
        Ok(freed) => format!("Deleted its download, which frees {freed}.\n"),
        Err(reason) => format!("No file is deleted: {reason}.\n"),
    });
    Ok(())
}

/// Cuts the section out of the edit, and returns its lines. `None` if the model has no section.
fn cut_section(
    preset: &mut PresetEdit,
    name: &str,
    source: &SourceArgs,
) -> Result<Option<Vec<String>>, Error> {
    let Some(removal) = sections::remove(&preset.file, name) else {
        return Ok(None);
    };
    preset.file = removal.file;
    // A gateway takes a file without any header for one that is half saved, and ignores it.
    if running_gateway(source).is_some() && !truncation::has_sections(&ini::parse(&preset.file)) {
        preset.append(&format!("[{GLOBAL}]\n"))?;
    }
    Ok(Some(removal.lines))
}

/// Whether the user wants the download gone. Without a flag or a terminal to ask on, it stays.
fn is_to_delete(args: &RemoveArgs, download: &Download) -> bool {
    let can_ask = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    if args.delete || args.keep || args.json || !can_ask {
        return args.delete;
    }
    let question = format!("Delete the download of {} ({})?", download.cached_name, download.size);
    Confirm::new().with_prompt(question).default(false).interact().unwrap_or(false)
}
