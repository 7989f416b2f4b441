//! `warmbunk import`: llama-swap's config as a preset.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::args::UnusedSources;
use super::output::{print, remark};
use crate::backend::llama::assumed_options;
use crate::base::diagnostic::{Diagnostic, Severity};
use crate::base::error::Error;
use crate::base::redact;
use crate::catalog::source::{LlamaSwapPaths, variable};
use crate::config::llama_swap::preset;
use crate::config::llama_swap::translate::{Translation, translate};

#[derive(Args)]
pub struct ImportArgs {
    /// llama-swap's YAML file, or a folder of them
    #[arg(value_name = "FILE")]
    path: PathBuf,
    /// A folder of further YAML files, as llama-swap's -config-dir
    #[arg(long, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    #[command(flatten)]
    _sources: UnusedSources,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

/// Prints the preset, and a note for each thing that changes. It fails only if there is no preset
/// to print: a model with a fault is printed as far as it goes, with the fault in a comment.
pub fn import(args: ImportArgs) -> Result<(), Error> {
    let paths = if args.path.is_dir() && args.config_dir.is_none() {
        LlamaSwapPaths { file: None, folder: Some(args.path) }
    } else {
        LlamaSwapPaths { file: Some(args.path), folder: args.config_dir }
    };
    let read = paths.read()?;
    let translation = translate(&read.files, &variable, &assumed_options::table())
        .map_err(|problem| read.error(&problem))?;
    let (mut text, unwritable) = preset::write(&translation);
    if has_keys(&translation) {
        text.insert_str(
            0,
            "; Clients needed a key under llama-swap. Serve this with --api-key-file FILE.\n\n",
        );
    }
    let mut notes = [translation.notes.clone(), faults(&translation), unwritable].concat();
    notes.sort_by_key(|note| (note.span.is_none(), note.span));
    notes.extend(advice(&translation, &text));
    if args.json {
        print(&format!("{}\n", json!({"preset": text, "diagnostics": notes})));
        return Ok(());
    }
    print(&text);
    for note in notes {
        let level = if note.severity == Severity::Note { "note" } else { "warning" };
        let line = format!("{level}: {}; {}", note.located(&read.files[0].name), note.hint);
        remark(&line.replace(char::is_control, " "));
    }
    Ok(())
}

fn has_keys(translation: &Translation) -> bool {
    !translation.api_keys.as_ref().is_ok_and(Vec::is_empty)
}

/// A warning for each error that keeps a section from working. Its variants repeat it.
fn faults(translation: &Translation) -> Vec<Diagnostic> {
    let mut seen = BTreeSet::new();
    let mut faults = Vec::new();
    for draft in &translation.sections {
        for error in draft.errors.iter().filter(|error| seen.insert((error.span, &error.message))) {
            let message = format!("{}, so [{}] needs mending", error.message, draft.name);
            let fault = Diagnostic::warning(message, &error.hint);
            faults.push(fault.at(error.span).within(&draft.name));
        }
    }
    faults
}

/// What the preset cannot say by itself, and what its reader should know of it.
fn advice(translation: &Translation, preset: &str) -> Vec<Diagnostic> {
    let mut advice = Vec::new();
    if !translation.used_variables.is_empty() {
        let names = Vec::from_iter(translation.used_variables.iter().cloned()).join(", ");
        let message = format!("the preset holds the present value of {names}");
        advice.push(Diagnostic::note(message, "it does not follow a later change"));
    }
    if translation.runs_one_model {
        let message = "models that fit together will run together";
        advice.push(Diagnostic::note(message, "pass --models-max 1 for one at a time, as before"));
    }
    let mut own_lines = preset.lines().filter(|line| !line.contains("= ${env."));
    if own_lines.any(|line| redact::secrets_in(line).next().is_some()) {
        let message = "the preset holds a key or a token";
        advice.push(Diagnostic::warning(message, "keep its file private"));
    }
    if has_keys(translation) {
        advice.push(Diagnostic::warning(
            "a preset cannot hold the keys that clients must send, and is open without them",
            "put them into a file, one a line, and pass --api-key-file FILE",
        ));
    }
    advice
}
