//! `warmbunk connect`.

pub mod args;
pub mod files;
pub mod setup;

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::failure::Failure;
use super::output::{print, remark};
use super::sources::{open_catalog, planner};
use args::ConnectArgs;
use files::Edit;
use setup::setup;

pub async fn connect(args: &ConnectArgs, engine_args: &[String]) -> Result<ExitCode, Failure> {
    let url = args.url().map_err(Failure::Usage)?;
    let (opened, (_, planner, _)) =
        tokio::join!(open_catalog(&args.source, engine_args), planner(&args.source));
    let setup = setup(url, args.model.as_deref(), &opened?.1, &planner).await?;
    // Every edit is made before any is written, so that one bad file stops them all.
    let files = args.client.files(args.main_file()?).into_iter();
    let mut edits = files
        .map(|(path, merge)| Edit::new(path, merge, &setup, args.write))
        .collect::<Result<Vec<_>, _>>()?;
    if args.write {
        edits.iter_mut().try_for_each(Edit::write)?;
    }
    print(&report(args, &edits));
    match (args.json, args.write) {
        (true, _) => {}
        (false, true) => remark(&args.client.advice()),
        (false, false) => {
            let paths: Vec<String> = edits.iter().map(|it| it.path.display().to_string()).collect();
            remark(&format!("hint: --write merges this into {}", paths.join(", ")));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn report(args: &ConnectArgs, edits: &[Edit]) -> String {
    match edits {
        [only] if !args.write && (!args.json || args.client.has_json_config()) => only.new.clone(),
        _ if args.json => {
            let files = edits.iter().map(|edit| match args.write {
                true => json!({
                    "path": edit.path.to_string_lossy(),
                    "changed": edit.is_change(),
                    "backup": edit.backup.as_deref().map(Path::to_string_lossy),
                }),
                false => json!({"path": edit.path.to_string_lossy(), "text": edit.new}),
            });
            format!("{}\n", json!({"files": files.collect::<Vec<_>>()}))
        }
        _ if args.write => edits.iter().map(Edit::outcome).collect(),
        _ => edits.iter().map(|it| format!("# {}\n{}\n", it.path.display(), it.new)).collect(),
    }
}
