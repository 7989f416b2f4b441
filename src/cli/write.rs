//! The commands that write the preset: `warmbunk init` and `warmbunk set`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::args::{InitArgs, SetArgs};
use super::output::print;
use super::sources::{loader, planner};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::catalog::loader::Loader;
use crate::catalog::review::FileChecker;
use crate::catalog::source::{self, PRESET_NAME};
use crate::config::ini::edit;
use crate::planner::starter_preset;
use crate::platform::fs::replace_file;
use crate::tune::trial_runner::Changes;

/// The error for a file that cannot be written.
pub fn cannot_write(path: &Path, error: &std::io::Error) -> Error {
    Error::permanent(
        format!("cannot write {}: {error}", path.display()),
        "check its folder's permissions and free space",
    )
}

/// Writes a first preset for the models in a folder. It never replaces one.
pub async fn init(args: InitArgs) -> Result<(), Error> {
    let path = args.source.models_preset.clone().unwrap_or_else(|| PathBuf::from(PRESET_NAME));
    if path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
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
    if args.json {
        print(&format!("{}\n", serde_json::json!({"path": shown, "preset": text})));
    } else {
        print(&format!(
            "Wrote {count} models to {shown}. Serve them with: warmbunk --models-preset {shown}\n"
        ));
    }
    Ok(())
}

/// Sets one key in one section of the preset.
pub async fn set(args: SetArgs) -> Result<(), Error> {
    change(&loader(&args.source), &args.model, &vec![(args.key, args.value)]).await
}

/// Checks that the preset could be replaced, for a command that works a long time before it writes.
/// That takes a new file in the preset's folder.
pub fn check_writable(loader: &Loader) -> Result<(), Error> {
    let path = loader.preset()?;
    let create_beside = |target: PathBuf| NamedTempFile::new_in(target.parent().unwrap_or(&target));
    let target = path.canonicalize().or_else(|_| std::path::absolute(path));
    target.and_then(create_beside).map_err(|error| cannot_write(path, &error))?;
    Ok(())
}

/// Applies `changes` to one section of the preset as it is now. If they would bring a new error,
/// none is applied.
pub async fn change(loader: &Loader, model: &str, changes: &Changes) -> Result<(), Error> {
    let path = loader.preset()?;
    let engine = loader.default_engine().await?;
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
    let file_error = |catalog: &Catalog| FileChecker::default().first_error(catalog.get(section)?);
    if file_error(&before).is_none()
        && let Some(problem) = file_error(&after)
    {
        return Err(unchanged(&problem));
    }
    replace_file(path, &edited).map_err(|error| cannot_write(path, &error))
}

/// The first error of `after` that `before` did not have.
fn new_error<'a>(before: &Catalog, after: &'a Catalog) -> Option<&'a Diagnostic> {
    let is_old = |new: &Diagnostic| {
        before
            .diagnostics
            .iter()
            .any(|old| old.section == new.section && old.message == new.message)
    };
    after.diagnostics.iter().find(|problem| problem.is_error() && !is_old(problem))
}
