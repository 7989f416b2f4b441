//! What clients may do to the cache: add a download, and remove one.

use super::removal;
use super::runner::{DownloadEvent, Owner};
use super::wanted::WantedModel;
use crate::base::diagnostic::shorten;
use crate::base::error::{Error, ErrorKind};
use crate::config::Source;
use crate::gateway::errors;
use crate::gateway::handle::Handle;
use crate::gateway::status::Status;
use crate::models::hf_cache::Companion;

/// Starts or resumes a download. The model is listed once that has finished.
pub async fn add(gateway: &Handle, wanted: WantedModel) -> Result<(), Error> {
    let catalog = gateway.catalog();
    if catalog.single_model().is_some() {
        let cause = "a gateway that was started with -m or -hf serves no other model";
        return Err(Error::permanent(cause, "start it with a preset"));
    }
    if let Some(entry) = catalog.named(&wanted.name) {
        if entry.section.source != Source::Cache {
            let next_step = "POST /models/load fetches what it lacks";
            return Err(Error::permanent("already exists", next_step).about_model(&wanted.name));
        }
        if !matches!(gateway.status(&entry.section.id), Status::Unloaded(_)) {
            return Err(Error::permanent("is running", "unload it first").about_model(&wanted.name));
        }
    }
    let reloader = gateway.clone();
    // If the preset is unusable just now, the log says so, and its next reload finds the model.
    let list_it = async move { drop(reloader.reload().await) };
    gateway.downloads.start(wanted, catalog, list_it).await
}

/// Deletes a download, whole or not, or only its `sidecar`. Returns whether there was any such file.
pub async fn remove(
    gateway: &Handle,
    name: String,
    sidecar: Option<Companion>,
) -> Result<bool, Error> {
    let gateway = gateway.clone();
    // In a task of its own, so that a client that leaves does not stop it halfway.
    let task = tokio::spawn(async move {
        let _changing = gateway.downloads.changing.lock().await;
        match sidecar {
            Some(kind) => remove_sidecar(&gateway, &name, kind).await,
            None => remove_model(&gateway, &name).await.map(|()| true),
        }
    });
    task.await.unwrap_or_else(|_| Err(errors::shutting_down()))
}

async fn remove_model(gateway: &Handle, name: &str) -> Result<(), Error> {
    // An unfinished download may be an addition to a whole model, or may finish meanwhile.
    let is_whole =
        || gateway.catalog().named(name).is_some_and(|entry| entry.section.source == Source::Cache);
    if is_whole() || gateway.downloads.get(name).is_none() {
        check_removable(gateway, name)?;
    }
    gateway.downloads.discard(name).await?;
    if is_whole() {
        let id = check_removable(gateway, name)?;
        removal::remove(&id, None, gateway.files_in_use().await?).await?;
        let _ = gateway.reload().await;
    }
    gateway.downloads.runner.announce(Owner::Request(name.to_owned()), DownloadEvent::Removed);
    Ok(())
}

async fn remove_sidecar(gateway: &Handle, name: &str, kind: Companion) -> Result<bool, Error> {
    if gateway.downloads.get(name).is_some_and(|download| download.is_active()) {
        return Err(in_use(name));
    }
    let id = check_removable(gateway, name)?;
    let was_there = removal::remove(&id, Some(kind), gateway.files_in_use().await?).await?;
    let _ = gateway.reload().await;
    Ok(was_there)
}

/// Fails unless `name` is a model that only the cache provides, and that is not running. Returns
/// its `USER/REPO:QUANT`.
fn check_removable(gateway: &Handle, name: &str) -> Result<String, Error> {
    let catalog = gateway.catalog();
    let Some(entry) = catalog.named(name) else {
        let next_step = "GET /models lists those that can be removed, with `can_remove`";
        let error = Error::new(ErrorKind::NotFound, "is not found", next_step);
        return Err(error.about_model(&shorten(name)));
    };
    if entry.section.source != Source::Cache {
        let next_step = "use `warmbunk remove` on the gateway's machine, or edit the preset";
        let error = Error::permanent("is not removable (not from cache)", next_step);
        return Err(error.about_model(name));
    }
    if !matches!(gateway.status(&entry.section.id), Status::Unloaded(_)) {
        return Err(in_use(name));
    }
    Ok(entry.section.id.to_string())
}

fn in_use(name: &str) -> Error {
    Error::permanent("is in use", "unload it first").about_model(name)
}
