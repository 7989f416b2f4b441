//! Which files on the hub a section's options lead to, chosen as the engine chooses them.

use std::sync::Arc;

use super::client::Hub;
use super::listing::{ListedFile, Listing};
use super::repo::RepoSpec;
use crate::base::error::Error;
use crate::download::client::printable;
use crate::llama::options::Options;
use crate::models::locate::{FilePurpose, GgufFile, locate_with};

/// An option that names a repository.
struct RepoOption {
    key: &'static str,
    /// The option that may name a file in it.
    file_key: &'static str,
    /// What the repository must provide.
    purpose: FilePurpose,
}

const REPO_OPTIONS: [RepoOption; 2] = [
    RepoOption { key: "hf-repo", file_key: "hf-file", purpose: FilePurpose::Weights },
    RepoOption { key: "hf-repo-draft", file_key: "model-draft", purpose: FilePurpose::Draft },
];

/// A repository that a section names.
struct NamedRepo<'a> {
    option: &'a RepoOption,
    /// The option's value.
    name: &'a str,
    /// The quant in that value, or nothing.
    tag: String,
    listing: Arc<Listing>,
}

/// A model, a projector or a draft on the hub.
#[derive(Clone, Debug)]
pub struct RemoteGguf {
    pub purpose: FilePurpose,
    pub listing: Arc<Listing>,
    /// Its one file, or its shards in order.
    pub parts: Vec<ListedFile>,
}

/// The files that `options` take from the hub, the weights first, whether they are cached or not.
pub async fn files_for(options: &Options, hub: &Hub) -> Result<Vec<RemoteGguf>, Error> {
    let mut repos = Vec::new();
    for option in &REPO_OPTIONS {
        let Some(name) = options.text(option.key).filter(|name| !name.is_empty()) else {
            continue;
        };
        let spec = RepoSpec::from_name(name).ok_or_else(|| {
            let cause = format!("`{}` is not a repository's name", printable(name));
            Error::permanent(cause, format!("write {} as USER/REPO or USER/REPO:QUANT", option.key))
        })?;
        let listing = hub.list(&spec.repo).await?;
        repos.push(NamedRepo { option, name, tag: spec.quant.unwrap_or_default(), listing });
    }

    let located = locate_with(options, &|name| {
        let repo = repos.iter().find(|repo| repo.name == name);
        repo.map(|repo| repo.listing.snapshot(&repo.tag)).unwrap_or_default()
    });
    let remote = |file: &GgufFile| {
        let listing = &repos.iter().find(|repo| file.setting.flag.is(repo.option.key))?.listing;
        let parts = file.parts().iter().filter_map(|part| listing.file(part).cloned()).collect();
        Some(RemoteGguf { purpose: file.purpose, listing: listing.clone(), parts })
    };
    let files: Vec<RemoteGguf> =
        located.weights.iter().chain(&located.others).filter_map(remote).collect();

    for NamedRepo { option, tag, listing, .. } in &repos {
        if !files.iter().any(|file| file.purpose == option.purpose) {
            return Err(listing.lacks(options.text(option.file_key).unwrap_or(tag)));
        }
    }
    Ok(files)
}
