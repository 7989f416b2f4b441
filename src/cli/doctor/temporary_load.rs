//! An engine that runs for one request, where no gateway serves the model.

use std::time::Duration;

use serde_json::Value;
use tokio::sync::mpsc;

use crate::backend::Backend;
use crate::backend::launcher::Launcher;
use crate::backend::llama::invocation::Invocation;
use crate::backend::llama::server::LlamaServer;
use crate::backend::report::Report;
use crate::backend::upstream::Upstream;
use crate::base::error::Error;
use crate::base::ids::InstanceId;
use crate::catalog::entry::Entry;
use crate::planner::plan::launch_of;

/// Loads the model, posts `body` to `path`, and returns the reply once the engine has gone again.
pub async fn ask_once(
    entry: &Entry,
    invocation: Invocation,
    path: &str,
    body: Value,
    limit: Duration,
) -> Result<Value, Error> {
    let launcher = Launcher::new()?;
    let launch = launch_of(entry, Backend::Llama(LlamaServer::new(invocation)));
    let (sender, mut reports) = mpsc::unbounded_channel();
    let mut child = launcher.launch(InstanceId(1), launch, move |report| {
        let _ = sender.send(report);
    })?;
    let mut outcome = None;
    while let Some(report) = reports.recv().await {
        match report {
            Report::Ready(_) => {
                outcome = Some(ask(&child.upstream, path, body.clone(), limit).await);
                child.stop(Duration::ZERO);
            }
            // A crash explains a request that has broken off.
            Report::Exited(exit) => match (exit.error, outcome) {
                (_, Some(Ok(reply))) => return Ok(reply),
                (Some(error), _) | (None, Some(Err(error))) => return Err(error),
                (None, None) => break,
            },
            _ => {}
        }
    }
    Err(Error::retryable("its engine has stopped", "try again"))
}

async fn ask(engine: &Upstream, path: &str, body: Value, limit: Duration) -> Result<Value, Error> {
    let reply = engine.call(path, Some(body), limit).await;
    reply
        .map_err(|error| Error::permanent(error.to_string(), "see whether it answers a plain chat"))
}
