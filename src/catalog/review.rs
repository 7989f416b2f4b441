//! The problems of a section that only its files can show.

use super::entry::Entry;
use super::files::Headers;
use crate::base::diagnostic::Diagnostic;

#[derive(Clone, Default)]
pub struct Reviewer(Headers);

impl Reviewer {
    pub fn review(&mut self, entry: &Entry) -> Vec<Diagnostic> {
        let invocation = entry.invocation();
        let files = self.0.open(&invocation);
        let download = files.awaits_download.then(|| {
            let source =
                ["hf-repo", "hf-repo-draft"].iter().find_map(|key| invocation.options.get(key));
            let hint = "its first request, or POST /models/load, has the engine download it";
            Diagnostic::note("this model is not in the cache", hint)
                .at(source.and_then(|setting| setting.span))
        });
        let all = files.problems.into_iter().chain(download);
        all.map(|problem| problem.within(&entry.section.id)).collect()
    }

    /// The first thing that keeps the section from loading.
    pub fn first_error(&mut self, entry: &Entry) -> Option<Diagnostic> {
        entry.section.error.clone().or_else(|| self.0.open(&entry.invocation()).error().cloned())
    }
}
