//! The problems of a section that only its files can show.

use super::entry::Entry;
use super::files::HeaderCache;
use crate::backend::llama::invocation::Invocation;
use crate::base::diagnostic::Diagnostic;

/// Checks the files of sections, and reads each file only once. Its calls block on the disk.
#[derive(Clone, Default)]
pub struct FileChecker {
    headers: HeaderCache,
}

impl FileChecker {
    /// Returns every problem with the section's files, and a note if they are yet to be downloaded.
    pub fn file_problems(&mut self, entry: &Entry) -> Vec<Diagnostic> {
        let invocation = entry.invocation();
        let files = self.headers.open(&invocation);
        let mut problems = files.problems;
        problems.extend(entry.missing_programs());
        if files.awaits_download {
            problems.push(download_note(&invocation));
        }
        problems.into_iter().map(|problem| problem.within(&entry.section.id)).collect()
    }

    /// Returns the first thing in the section or in its files that keeps it from loading.
    pub fn first_error(&mut self, entry: &Entry) -> Option<Diagnostic> {
        if let Some(error) = &entry.section.error {
            return Some(error.clone());
        }
        let in_files = self.headers.open(&entry.invocation()).error().cloned();
        in_files.or_else(|| entry.missing_programs().into_iter().next())
    }
}

fn download_note(invocation: &Invocation) -> Diagnostic {
    let repo = ["hf-repo", "hf-repo-draft"].iter().find_map(|key| invocation.options.get(key));
    let hint = "its first request downloads it, and so does `warmbunk load`";
    Diagnostic::note("this model is not in the cache", hint)
        .at(repo.and_then(|setting| setting.span))
}
