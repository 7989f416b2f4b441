//! The commands that write the preset: `warmbunk init` and `warmbunk set`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::args::{InitArgs, SetArgs};
use super::output::print;
use super::sources::{loader, planner};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::catalog::loader::Loader;
use crate::catalog::review::Reviewer;
use crate::catalog::source::{self, PRESET_NAME};
use crate::config::ini::edit;
use crate::planner::starter_preset;
use crate::state::store;
use crate::tune::trial_runner::Changes;

pub fn cannot_write(path: &Path, error: &std::io::Error) -> Error {
    Error::permanent(
        format!("cannot write {}: {error}", path.display()),
        "check its folder's permissions and free space",
    )
}

pub async fn init(args: InitArgs) -> Result<(), Error> {
    let path = args.source.models_preset.clone().unwrap_or_else(|| PathBuf::from(PRESET_NAME));
    if path.metadata().is_ok_and(|about| about.len() > 0) {
        let cause = format!("{} exists already, and is left as it is", path.display());
        return Err(Error::permanent(
            cause,
            "pass --models-preset another name, and copy over what you want",
        ));
    }
    let folder = args.folder.or(args.source.models_dir.clone()).unwrap_or_else(|| ".".into());
    let engine = loader(&args.source).default_engine().await?;
    let (text, count) =
        starter_preset::first_preset(&folder, &engine, &planner(&args.source).await.1).await?;
    // Appending cannot destroy a file that has appeared meanwhile.
    let file = File::options().create(true).append(true).open(&path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| cannot_write(&path, &error))?;
    let shown = path.display().to_string();
    print(&match args.json {
        true => format!("{}\n", serde_json::json!({"path": shown, "preset": text})),
        false => format!(
            "Wrote {count} models to {shown}. Serve them with: warmbunk --models-preset {shown}\n"
        ),
    });
    Ok(())
}

pub async fn set(args: SetArgs) -> Result<(), Error> {
    change(&loader(&args.source), &args.model, &vec![(args.key, args.value)]).await
}

/// For a command that works a long time before it writes. The preset is replaced by a new file.
pub fn check_writable(loader: &Loader) -> Result<(), Error> {
    let path = loader.preset()?;
    let target = path.canonicalize().or_else(|_| std::path::absolute(path));
    let draft = target.and_then(|it| tempfile::NamedTempFile::new_in(it.parent().unwrap_or(&it)));
    draft.map(drop).map_err(|error| cannot_write(path, &error))
}

/// All of `changes` or none, in the file as it is now.
pub async fn change(loader: &Loader, model: &str, changes: &Changes) -> Result<(), Error> {
    let (path, engine) = (loader.preset()?, loader.default_engine().await?);
    let file = source::read_preset(path)?;
    let before = loader.load_from(&file, engine.clone()).await?;
    let (section, flags) = match model {
        "*" => ("*", &engine.flags),
        name => before.find(name).map(|entry| (&*entry.section.id, &entry.engine.flags))?,
    };
    let unchanged = |problem: &Diagnostic| {
        Error::permanent(format!("nothing is changed: {}", problem.message), &problem.hint)
    };
    let edited = changes
        .iter()
        .try_fold(file, |file, (key, value)| edit::set(&file, section, key, value, flags))
        .map_err(|problem| unchanged(&problem))?;
    let after = loader.load_from(&edited, engine.clone()).await?;
    if let Some(problem) = new_error(&before, &after) {
        return Err(unchanged(problem));
    }
    let file_error = |catalog: &Catalog| Reviewer::default().first_error(catalog.get(section)?);
    if let (None, Some(problem)) = (file_error(&before), file_error(&after)) {
        return Err(unchanged(&problem));
    }
    store::replace_file(path, &edited).map_err(|error| cannot_write(path, &error))
}

fn new_error<'a>(before: &Catalog, after: &'a Catalog) -> Option<&'a Diagnostic> {
    let is_old = |new: &Diagnostic| {
        before
            .diagnostics
            .iter()
            .any(|old| old.section == new.section && old.message == new.message)
    };
    after.diagnostics.iter().find(|problem| problem.is_error() && !is_old(problem))
}
