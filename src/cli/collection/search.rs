//! What `init` and `add` share: searching folders, and adding all that is found.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::append::{AddedSection, Appender};
use super::identity::hub_cache;
use crate::base::error::Error;
use crate::blocking;
use crate::cli::output::remark;
use crate::config::merge::DiscoveredModel;
use crate::models::stores::findings::Findings;
use crate::models::stores::{known_folders, walk};

/// How long the search of one folder may take. It reads the header of every model there.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(120);

/// The models in a file or a folder that the user has named. It prints its warnings.
pub async fn models_at(path: &Path) -> Result<Vec<DiscoveredModel>, Error> {
    let timed_out = Error::retryable(
        format!("the search of {} takes too long", path.display()),
        "name a smaller folder, or check the mount that holds it",
    );
    let owned = path.to_owned();
    let search = move || {
        let mut findings = Findings::default();
        walk::search(&owned, &hub_cache(), &mut findings).map(|()| findings)
    };
    let lane = format!("search {}", path.display());
    let findings = blocking::run(lane, SEARCH_TIMEOUT, search).await.ok_or(timed_out)??;
    for warning in &findings.warnings {
        warn(warning);
    }
    Ok(findings.models)
}

/// The models of LM Studio and Ollama, and those in the download cache.
pub async fn models_in_stores() -> Vec<DiscoveredModel> {
    let find = || known_folders(&hub_cache());
    let folders: Option<Vec<PathBuf>> = blocking::run("stores", SEARCH_TIMEOUT, find).await;
    let mut models = Vec::new();
    for folder in folders.unwrap_or_default() {
        match models_at(&folder).await {
            Ok(found) => models.extend(found),
            Err(error) => warn(&error),
        }
    }
    models
}

/// The outcome of adding several models.
#[derive(Default)]
pub struct Additions {
    /// Each section once.
    pub sections: Vec<AddedSection>,
    /// The names of the models that are unusable, each with the reason.
    pub left_out: Vec<(String, Error)>,
}

/// Adds each model that is usable, and warns of the others.
pub async fn add_all(appender: &mut Appender<'_>, models: &[DiscoveredModel]) -> Additions {
    let mut additions = Additions::default();
    for model in models {
        match appender.add(model, None).await {
            Ok(section) if additions.sections.iter().any(|known| known.name == section.name) => {}
            Ok(section) => additions.sections.push(section),
            Err(error) => {
                let cause = format!("{} is left out: {}", model.name, error.summary());
                warn(&Error::permanent(cause, &error.next_step));
                additions.left_out.push((model.name.clone(), error));
            }
        }
    }
    additions
}

/// The error for a search that has found nothing. `path` is `None` for the other programs' stores.
pub fn nothing_found(path: Option<&Path>) -> Error {
    let cause = match path {
        Some(path) => format!("{} holds no usable model", path.display()),
        None => "no usable model is found, in LM Studio, Ollama or the download cache".to_owned(),
    };
    Error::permanent(
        cause,
        "name a folder of GGUF files, or get a model with `warmbunk run USER/REPO` or `warmbunk pull USER/REPO`; `warmbunk search WORDS` finds one",
    )
}

fn warn(warning: &Error) {
    // Names from the disk must not steer the terminal.
    remark(&format!("warning: {warning}").replace(char::is_control, " "));
}
