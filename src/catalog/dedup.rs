//! `dedup-cache-models`: not listing a cached model beside the section that downloaded it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use crate::base::ids::ModelName;
use crate::blocking;
use crate::config::{Section, Source};
use crate::models::hf_cache::HubCache;

/// Removes the cached models whose file a section with `dedup-cache-models` already uses. If the
/// cache takes longer than `timeout`, all of them stay.
pub async fn hide_cached_duplicates(sections: &mut Vec<Section>, hub: HubCache, timeout: Duration) {
    let in_use = repositories_in_use(sections);
    if in_use.is_empty() {
        return;
    }
    let cached = sections.iter().filter(|section| section.source == Source::Cache);
    let mut names: HashSet<ModelName> = cached.map(|section| section.id.clone()).collect();
    let find_duplicates = move || {
        let weights = |repo: &str, file: Option<&str>| hub.snapshot(repo).weights(file);
        let used: HashSet<PathBuf> =
            in_use.iter().filter_map(|(repo, file)| weights(repo, file.as_deref())).collect();
        names.retain(|name| weights(name, None).is_some_and(|file| used.contains(&file)));
        names
    };
    let duplicates =
        blocking::run("duplicates", timeout, find_duplicates).await.unwrap_or_default();
    sections.retain(|section| !duplicates.contains(&section.id));
}

/// Each repository that a section with `dedup-cache-models` names, with its file if it names one.
fn repositories_in_use(sections: &[Section]) -> Vec<(String, Option<String>)> {
    let mut in_use = Vec::new();
    for Section { options, policy, source, .. } in sections {
        if *source != Source::Preset || !policy.dedup_cache_models {
            continue;
        }
        for (repo_key, file_key) in [("hf-repo", "hf-file"), ("hf-repo-draft", "model-draft")] {
            if let Some(repo) = options.text(repo_key) {
                in_use.push((repo.to_owned(), options.text(file_key).map(str::to_owned)));
            }
        }
    }
    in_use
}
