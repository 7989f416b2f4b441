//! The download of a section's files, which reports as an engine's process would.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tracing::info;

use super::runner::{DownloadEvent, Job, Owner, Runner};
use crate::backend::report::{Exit, Report};
use crate::base::error::Error;
use crate::base::ids::ProcessKey;
use crate::planner::download_plan::{SectionDownload, as_bad_request};

/// The owner's handle on a section's download.
pub struct RunningDownload {
    pub process: ProcessKey,
    pub job: Arc<Job>,
    stop: CancellationToken,
}

impl RunningDownload {
    /// Starts the download. It reports `Ready` if the files arrive, and in any case `Exited`.
    pub fn start(
        process: &ProcessKey,
        download: SectionDownload,
        runner: Arc<Runner>,
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Self {
        let owner = Owner::Process(process.clone());
        let job = Arc::new(Job::new(owner.clone(), download.plan.clone()));
        let stop = CancellationToken::new();
        let running = Self { process: process.clone(), job: job.clone(), stop: stop.clone() };
        info!("downloading {} for {process}", job.remaining());
        let process = process.clone();
        tokio::spawn(async move {
            let fetch = async {
                runner.run(&job).await?;
                download.confirm().await
            };
            let outcome = stop.run_until_cancelled(fetch).await;
            runner.announce(owner, DownloadEvent::ending(&outcome));
            let exit = match outcome {
                Some(Ok(())) => {
                    report(Report::Ready(Box::default()));
                    Exit::on_request(0)
                }
                Some(Err(error)) => Exit::failed_to_start(failure_of(&process, error)),
                None => Exit::on_request(0),
            };
            report(Report::Exited(exit));
        });
        running
    }

    /// Stops it. What has arrived is kept for the next one.
    pub fn pause(&self) {
        self.stop.cancel();
    }
}

fn failure_of(process: &ProcessKey, error: Error) -> Error {
    let cause = format!("cannot load: {}", error.summary());
    Error { cause, ..as_bad_request(error) }.about_model(process)
}
