//! `POST /api/pull`: a download as `POST /models` starts it, with its progress in Ollama's lines.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, timeout_at};

use super::request::Fields;
use super::wire::{self, digest_of, line};
use crate::api::app::{AppState, BufferedRequest};
use crate::api::dialect::ollama::error_body;
use crate::api::reply::json;
use crate::api::request::body::scan;
use crate::api::request_log::RequestLog;
use crate::base::diagnostic::shorten;
use crate::base::error::{Error, ErrorKind};
use crate::gateway::downloads::orders;
use crate::gateway::downloads::runner::{DownloadEvent, FileProgress, Owner};
use crate::gateway::downloads::wanted::WantedModel;
use crate::gateway::handle::Handle;
use crate::gateway::names::{respell, without_default_tag};
use crate::models::hf_cache::Companion;
use crate::models::hub::repo::RepoSpec;

/// The silence after which the latest progress is sent again.
const LONGEST_SILENCE: Duration = Duration::from_secs(4);

/// Succeeds at once for a model that is there. The download of another goes on if the client leaves.
pub async fn pull(
    State(app): AppState,
    Extension(request_log): Extension<RequestLog>,
    request: Request,
) -> Result<Response, Error> {
    let permission = app.access.check_may_change_downloads(&request);
    let body = BufferedRequest::receive(&app, request).await?.body;
    let envelope = scan(&body, |body| Fields::of_body(body, &[])?.envelope()).await?;
    let catalog = app.gateway.catalog();
    let mut download = None;
    if catalog.find(&respell(&catalog, &envelope.model)).is_err() {
        let name = repository_in(&envelope.model)?;
        permission?;
        download = Some(Download::start(&app.gateway, name).await?);
    }
    let success = json!({"status": "success"});
    if !envelope.is_stream {
        while let Some(running) = &mut download
            && running.progress().await?.is_some()
        {}
        request_log.set_status(StatusCode::OK);
        return Ok(json(&success));
    }
    let rest = stream::unfold(Some((download, request_log)), move |state| {
        let success = line(&success);
        async move {
            let (mut download, request_log) = state?;
            let progress = match &mut download {
                Some(download) => download.progress().await,
                None => Ok(None),
            };
            match progress {
                Ok(Some(lines)) => Some((lines, Some((download, request_log)))),
                Ok(None) => {
                    request_log.set_status(StatusCode::OK);
                    Some((success, None))
                }
                Err(error) => {
                    request_log.set_error(&error);
                    Some((line(&error_body(&error)), None))
                }
            }
        }
    });
    Ok(wire::stream(stream::iter([first_line()]).chain(rest)))
}

fn first_line() -> String {
    line(&json!({"status": "pulling manifest"}))
}

/// The `USER/REPO[:QUANT]` that a client means.
fn repository_in(name: &str) -> Result<String, Error> {
    match RepoSpec::parse(without_default_tag(name)) {
        Ok(RepoSpec { repo, quant: Some(quant), file: None }) => Ok(format!("{repo}:{quant}")),
        Ok(RepoSpec { repo, quant: None, file: None }) => Ok(repo.to_string()),
        _ => Err(Error::new(
            ErrorKind::NotFound,
            "not found: warmbunk pulls repositories of Hugging Face, and not Ollama's library",
            "pull hf.co/USER/REPO:QUANT, which `warmbunk search WORDS` finds; \
            `warmbunk add` takes on the models that Ollama has pulled",
        )
        .about_model(&shorten(name))),
    }
}

/// A download that a client follows.
struct Download {
    gateway: Handle,
    name: String,
    events: Receiver<(Owner, DownloadEvent)>,
    /// The lines that were last sent.
    latest: String,
}

impl Download {
    /// Starts the download, or joins it if it runs already.
    async fn start(gateway: &Handle, name: String) -> Result<Self, Error> {
        let events = gateway.downloads.runner.subscribe();
        let wanted = WantedModel::new(&name, vec![Companion::Projector])?;
        if let Err(error) = orders::add(gateway, wanted).await
            && !gateway.downloads.get(&name).is_some_and(|download| download.is_active())
        {
            return Err(error);
        }
        Ok(Self { gateway: gateway.clone(), name, events, latest: first_line() })
    }

    /// Waits for the next lines. `None` once the model is there.
    async fn progress(&mut self) -> Result<Option<String>, Error> {
        let deadline = Instant::now() + LONGEST_SILENCE;
        while let Ok(Ok((owner, event))) = timeout_at(deadline, self.events.recv()).await {
            if !matches!(owner, Owner::Request(name) if name == self.name) {
                continue;
            }
            match event {
                DownloadEvent::Progress(files) => {
                    self.latest = progress_lines(&files);
                    return Ok(Some(self.latest.clone()));
                }
                DownloadEvent::Started => {}
                _ => break,
            }
        }
        // A slow client may have missed events, so the state decides.
        let catalog = self.gateway.catalog();
        match self.gateway.downloads.get(&self.name) {
            Some(download) if download.is_active() => Ok(Some(self.latest.clone())),
            Some(download) => Err(download.error.unwrap_or_else(|| self.stopped())),
            None if catalog.named(&respell(&catalog, &self.name)).is_some() => Ok(None),
            None => Err(self.gateway.rejection().unwrap_or_else(|| self.stopped())),
        }
    }

    fn stopped(&self) -> Error {
        Error::retryable(format!("the download of {} was stopped", self.name), "pull it again")
    }
}

/// A line for each file. Clients draw one bar for each digest.
fn progress_lines(files: &BTreeMap<String, FileProgress>) -> String {
    let describe = |(url, FileProgress { done, total }): (&String, &FileProgress)| {
        let digest = digest_of(url);
        line(&json!({
            "status": format!("pulling {}", &digest[..12]),
            "digest": format!("sha256:{digest}"),
            "total": total,
            "completed": done,
        }))
    };
    files.iter().map(describe).collect()
}
