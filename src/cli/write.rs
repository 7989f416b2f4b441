//! Changing the preset: one command at a time, atomically, and never so that it has a new error.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::NamedTempFile;

use crate::backend::llama::binary::Engine;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::blocking;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::loader::Loader;
use crate::catalog::review::FileChecker;
use crate::catalog::source::read_preset;
use crate::config::ini::{edit, sections};
use crate::config::{GLOBAL, Source};
use crate::llama::flags::FlagTable;
use crate::platform::fs::{lock_folder, real_path, replace_file};
use crate::tune::trial_runner::Changes;

/// The error for a file that cannot be written.
pub fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::permanent(
        format!("cannot write {}: {error}", path.display()),
        "check its folder's permissions and free space",
    )
}

/// The error for an edit that is refused.
pub fn unchanged(problem: &Diagnostic) -> Error {
    Error::permanent(format!("nothing is changed: {}", problem.message), &problem.hint)
}

/// An edit of the preset. Other commands that would edit it wait until this is saved or dropped.
pub struct PresetEdit<'a> {
    pub loader: &'a Loader,
    /// The catalog before the edit.
    pub before: Catalog,
    /// The preset's bytes, as edited so far.
    pub file: Vec<u8>,
    /// `None` if there is no preset yet.
    original: Option<Vec<u8>>,
    _lock: File,
}

impl<'a> PresetEdit<'a> {
    /// Starts an edit of a preset that must exist. `engine` is the default one.
    pub async fn open(loader: &'a Loader, engine: Arc<Engine>) -> Result<Self, Error> {
        let path = loader.preset()?;
        if !path.exists() {
            read_preset(path)?;
        }
        Self::open_or_create(loader, engine).await
    }

    /// Starts an edit. A preset that does not exist counts as empty, and is made when it is saved.
    pub async fn open_or_create(loader: &'a Loader, engine: Arc<Engine>) -> Result<Self, Error> {
        let path = loader.preset()?;
        let owned = path.to_owned();
        let lock = blocking::compute(move || lock_folder_of(&owned)).await;
        let lock = lock.map_err(|error| cannot_write(path, &error))?;
        let original = read_if_present(path)?;
        let file = original.clone().unwrap_or_default();
        let before = loader.load_from(&file, engine).await?;
        Ok(Self { loader, before, file, original, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.before.path
    }

    /// Whether the preset was empty or absent before the edit.
    pub fn was_empty(&self) -> bool {
        self.original.as_ref().is_none_or(Vec::is_empty)
    }

    /// The model with this name or alias, as it was before the edit.
    pub fn find(&self, model: &str) -> Result<&Arc<Entry>, Error> {
        self.before.find(model)
    }

    /// The name of the section that `model` stands for, and the options of its engine.
    pub fn section(&self, model: &str) -> Result<(String, &FlagTable), Error> {
        if model == GLOBAL {
            return Ok((GLOBAL.to_owned(), &self.before.engine.flags));
        }
        let entry = self.find(model)?;
        Ok((entry.section.id.to_string(), &entry.engine.flags))
    }

    /// Sets a key in the section of `model`. `[*]` and a model that was only discovered get a
    /// header if they have none.
    pub fn set(&mut self, model: &str, key: &str, value: &str) -> Result<(), Error> {
        let (section, _) = self.section(model)?;
        let is_discovered = self.before.get(&section).is_some_and(|entry| {
            entry.section.source != Source::Preset && sections::is_section_name(&section)
        });
        let has_header = sections::remove(&self.file, &section).is_some();
        if !has_header && (is_discovered || section == GLOBAL) {
            self.append(&format!("[{section}]\n"))?;
        }
        let edited = edit::set(&self.file, &section, key, value, self.section(model)?.1);
        self.file = edited.map_err(|problem| unchanged(&problem))?;
        Ok(())
    }

    /// Adds whole lines at the end.
    pub fn append(&mut self, text: &str) -> Result<(), Error> {
        let damaged = || Diagnostic::error("its last line is not text", "save it again as UTF-8");
        self.file = sections::append(&self.file, text).ok_or_else(|| unchanged(&damaged()))?;
        Ok(())
    }

    /// The catalog of the edited preset. Fails if that has a new error, or if one of the `changed`
    /// sections has a new one in its files.
    pub async fn review(&self, changed: &[String]) -> Result<Catalog, Error> {
        let after = self.loader.load_from(&self.file, self.before.engine.clone()).await?;
        if let Some(problem) = new_error(&self.before, &after) {
            return Err(unchanged(problem));
        }
        let mut checker = FileChecker::default();
        for section in changed {
            let mut file_error = |catalog: &Catalog| {
                let problems = checker.file_problems(catalog.get(section)?);
                problems.into_iter().find(Diagnostic::is_error)
            };
            if let Some(problem) = file_error(&after)
                && file_error(&self.before).is_none()
            {
                return Err(unchanged(&problem));
            }
        }
        Ok(after)
    }

    /// Writes the edited preset, unless an editor has saved another version meanwhile.
    pub fn save(self) -> Result<(), Error> {
        let path = self.path();
        if self.original.as_ref() == Some(&self.file) {
            return Ok(());
        }
        if read_if_present(path)? != self.original {
            let cause = format!("nothing is changed: {} was edited meanwhile", path.display());
            return Err(Error::retryable(cause, "run this again"));
        }
        // Made first, so that a new preset gets the usual permissions and not a temporary file's.
        let created = if self.original.is_none() { File::create(path).map(drop) } else { Ok(()) };
        let written = created.and_then(|()| replace_file(path, &self.file));
        written.map_err(|error| cannot_write(path, &error))
    }
}

/// Reads the preset, if there is one. It must be a plain file, since it is to be replaced.
fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    if !path.exists() {
        return Ok(None);
    }
    if !path.is_file() {
        let cause = format!("{} is not a plain file, so it cannot be edited", path.display());
        return Err(Error::permanent(cause, "point --models-preset at an ini file"));
    }
    read_preset(path).map(Some)
}

/// The folder in which the preset really lies, links followed.
fn folder_of(preset: &Path) -> io::Result<PathBuf> {
    let target = real_path(preset).or_else(|_| std::path::absolute(preset))?;
    Ok(target.parent().unwrap_or(&target).to_owned())
}

/// Waits for the lock on the preset's folder. One on the file would be lost when that is replaced.
fn lock_folder_of(preset: &Path) -> io::Result<File> {
    let folder = folder_of(preset)?;
    fs::create_dir_all(&folder)?;
    lock_folder(&folder)
}

/// Checks that the preset could be replaced, for a command that works a long time before it writes.
/// That takes a new file in the preset's folder.
pub fn check_writable(loader: &Loader) -> Result<(), Error> {
    let path = loader.preset()?;
    folder_of(path).and_then(NamedTempFile::new_in).map_err(|error| cannot_write(path, &error))?;
    Ok(())
}

/// Applies `changes` to one section of the preset as it is now. If they would bring a new error,
/// none is applied.
pub async fn change(loader: &Loader, model: &str, changes: &Changes) -> Result<(), Error> {
    let mut preset = PresetEdit::open(loader, loader.default_engine().await?).await?;
    for (key, value) in changes {
        preset.set(model, key, value)?;
    }
    preset.review(&[preset.section(model)?.0]).await?;
    preset.save()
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
