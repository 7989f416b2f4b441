//! Which files `POST /models` asks for, and on which hub.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::backend::llama::invocation::Invocation;
use crate::base::error::Error;
use crate::blocking;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::remote::FileOpener;
use crate::config::Source;
use crate::config::command_line::CommandLine;
use crate::config::merge::{DiscoveredModel, MergeInputs, merge};
use crate::download::thread;
use crate::models::hf_cache::Companion;
use crate::models::hub::client::Hub;
use crate::models::hub::listing::Listing;
use crate::models::hub::repo::RepoSpec;
use crate::models::hub::wanted::RemoteGguf;
use crate::models::locate::FilePurpose;
use crate::models::shards::parts;
use crate::planner::download_plan::as_bad_request;
use crate::state::store::Store;

/// A name that no section of a preset can have.
const NEW_MODEL: &str = "\n";

/// A model on the hub that a client asks for.
#[derive(Clone)]
pub struct WantedModel {
    /// `USER/REPO[:QUANT]`, as the client has written it.
    pub name: String,
    pub sidecars: Vec<Companion>,
    spec: RepoSpec,
}

impl WantedModel {
    pub fn new(name: &str, sidecars: Vec<Companion>) -> Result<Self, Error> {
        let spec = RepoSpec::from_name(name).ok_or_else(|| {
            Error::permanent(
                "`model` is not the name of a repository on Hugging Face",
                "write USER/REPO or USER/REPO:QUANT",
            )
        })?;
        Ok(Self { name: name.to_owned(), sidecars, spec })
    }

    /// Finds its files, on the hub and with the token that `[*]` and the `command_line` give a
    /// model in the cache.
    pub async fn find(
        self,
        catalog: Arc<Catalog>,
        command_line: CommandLine,
        store: Store,
    ) -> Result<(Arc<Hub>, Vec<RemoteGguf>), Error> {
        let invocation = blocking::compute(move || invocation_of_new(&catalog, &command_line));
        let invocation = invocation.await;
        let lookup = async move {
            let opener = FileOpener::new(store);
            let listing = opener.list(&self.spec.repo, &invocation).await?;
            Ok((opener.hub(&invocation).await?, self.files_in(&listing)?))
        };
        thread::run(lookup).await.map_err(as_bad_request)
    }

    /// The weights and then the sidecars, as the engine would choose them. A draft needs no weights.
    fn files_in(&self, listing: &Arc<Listing>) -> Result<Vec<RemoteGguf>, Error> {
        let tag = self.spec.quant.as_deref().unwrap_or_default();
        let snapshot = listing.snapshot(tag);
        let gguf = |purpose, first: PathBuf| {
            let paths = parts(first.to_str()?, &[]);
            let parts = paths.iter().map(|path| listing.file(path).cloned());
            let parts = parts.collect::<Option<_>>()?;
            Some(RemoteGguf { purpose, listing: listing.clone(), parts })
        };
        let mut ggufs = Vec::new();
        if let Some(first) = snapshot.weights(None) {
            ggufs.push(gguf(FilePurpose::Weights, first).ok_or_else(|| listing.lacks(tag))?);
        }
        for kind in &self.sidecars {
            let is_projector = *kind == Companion::Projector;
            let purpose = if is_projector { FilePurpose::Projector } else { FilePurpose::Draft };
            ggufs.extend(snapshot.companion(*kind, None).and_then(|first| gguf(purpose, first)));
        }
        if ggufs.is_empty() {
            return Err(listing.lacks(tag));
        }
        Ok(ggufs)
    }
}

/// What a model that has no section of its own would be run with, apart from its files.
pub(super) fn invocation_of_new(catalog: &Catalog, command_line: &CommandLine) -> Invocation {
    let model =
        DiscoveredModel { name: NEW_MODEL.to_owned(), options: Vec::new(), source: Source::Cache };
    let inputs = MergeInputs {
        engines: BTreeMap::new(),
        default_flags: &catalog.engine.flags,
        command_line,
        discovered: &[model],
    };
    // The models without a section come last.
    let Some(section) = merge(&catalog.config, &inputs).sections.pop() else {
        return Invocation::bare(catalog.engine.clone());
    };
    let entry = Entry {
        section,
        engine: catalog.engine.clone(),
        is_engine_unresponsive: false,
        preset: catalog.path.clone(),
        stale: None,
    };
    entry.invocation()
}
