//! `warmbunk set`: changes or removes one key of the preset.

use clap::Args;

use super::args::SourceArgs;
use super::output::print;
use super::sources::loader;
use super::write::{PresetEdit, unchanged};
use crate::base::diagnostic::shorten;
use crate::base::error::Error;
use crate::base::redact;
use crate::config::ini::edit;

#[derive(Args)]
pub struct SetArgs {
    /// A section's name or alias, or `*`
    model: String,
    /// An option in any of its spellings, without dashes
    key: String,
    /// Its new value
    #[arg(allow_negative_numbers = true, required_unless_present = "unset")]
    value: Option<String>,
    /// Remove the key from the section
    #[arg(long, visible_alias = "remove", conflicts_with = "value")]
    unset: bool,
    #[command(flatten)]
    source: SourceArgs,
}

/// Runs the command, and prints what it has done.
pub async fn set(args: SetArgs) -> Result<(), Error> {
    let loader = loader(&args.source);
    let mut preset = PresetEdit::open(&loader, loader.default_engine().await?).await?;
    let old = shown_setting(&preset, &args)?;
    let (section, flags) = preset.section(&args.model)?;
    match &args.value {
        Some(value) => preset.set(&args.model, &args.key, value)?,
        None if old.is_none() => {
            let cause = format!("[{section}] does not set `{}`", shorten(&args.key));
            let hint = "check the key's spelling; one that is inherited is removed from '*'";
            return Err(Error::permanent(cause, hint));
        }
        None => {
            let edited = edit::unset(&preset.file, &section, &args.key, flags);
            preset.file = edited.map_err(|problem| unchanged(&problem))?;
        }
    }
    let new = shown_setting(&preset, &args)?;
    let place = format!("[{section}] of {}", preset.path().display());
    preset.review(&[section]).await?;
    preset.save()?;
    print(&match (old, new) {
        (Some(old), Some(new)) if old != new => format!("Set {new} in {place}. It had {old}.\n"),
        (_, Some(new)) => format!("Set {new} in {place}.\n"),
        (old, None) => format!("Removed {} from {place}.\n", old.unwrap_or_default()),
    });
    Ok(())
}

/// The setting as the section has it now, with secrets hidden. `None` if it has none.
fn shown_setting(preset: &PresetEdit, args: &SetArgs) -> Result<Option<String>, Error> {
    let (section, flags) = preset.section(&args.model)?;
    let Some(entry) = edit::get(&preset.file, &section, &args.key, flags) else {
        return Ok(None);
    };
    let line = match entry.value {
        Some(value) => format!("{} = {value}", entry.key),
        None => entry.key,
    };
    Ok(Some(format!("`{}`", redact::hide(&line))))
}
