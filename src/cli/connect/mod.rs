//! `warmbunk connect`: prints or writes a client's config.

pub mod args;
pub mod files;
pub mod setup;
pub mod warnings;

use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::failure::Failure;
use super::output::{print, remark};
use super::sources::{open_catalog, planner};
use crate::state::store::Store;
use args::ConnectArgs;
use files::FileEdit;
use setup::setup;

/// Runs the command.
pub async fn connect(mut args: ConnectArgs, engine_args: &[String]) -> Result<ExitCode, Failure> {
    args.sort_out_config();
    let url = args.url().map_err(Failure::Usage)?;
    let (opened, (_, planner, _)) =
        tokio::join!(open_catalog(&args.source, engine_args), planner(&args.source));
    let store = Store::at(args.source.state_dir.clone());
    let (setup, verdicts) = setup(url, args.model.as_deref(), &opened?.1, &planner, &store).await?;
    // Every edit is made before any is written, so that one bad file stops them all.
    let main_file = args.main_file()?;
    let files = args.client.files(main_file.clone()).into_iter();
    let mut edits = files
        .map(|(path, merge)| FileEdit::new(path, merge, &setup, args.write))
        .collect::<Result<Vec<_>, _>>()?;
    if args.write {
        edits.iter_mut().try_for_each(FileEdit::write)?;
    }
    print(&report(&args, &edits));
    // The main config is the last.
    if let Some(edit) = edits.last() {
        for warning in warnings::warnings(args.client, &setup, &verdicts, edit) {
            remark(&warning);
        }
    }
    if args.json {
        return Ok(ExitCode::SUCCESS);
    }
    if args.write {
        remark(&args.client.advice(&main_file));
    } else {
        let paths: Vec<String> = edits.iter().map(|edit| edit.path.display().to_string()).collect();
        remark(&format!("hint: --write merges this into {}", paths.join(", ")));
    }
    Ok(ExitCode::SUCCESS)
}

/// What the command prints: the new configs, or what `--write` has done with them.
fn report(args: &ConnectArgs, edits: &[FileEdit]) -> String {
    if let [only] = edits
        && !args.write
        && (!args.json || args.client.has_json_config())
    {
        return only.new.clone();
    }
    if args.json {
        let files: Vec<Value> = edits.iter().map(|edit| file_as_json(edit, args.write)).collect();
        return format!("{}\n", json!({"files": files}));
    }
    if args.write {
        return edits.iter().map(FileEdit::outcome).collect();
    }
    edits.iter().map(|edit| format!("# {}\n{}\n", edit.path.display(), edit.new)).collect()
}

fn file_as_json(edit: &FileEdit, is_written: bool) -> Value {
    let path = edit.path.to_string_lossy();
    if !is_written {
        return json!({"path": path, "text": edit.new});
    }
    let backup = edit.backup.as_deref().map(Path::to_string_lossy);
    json!({"path": path, "changed": edit.is_change(), "backup": backup})
}
