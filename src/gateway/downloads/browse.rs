//! Looking for a model to download: a search of the hub, and the quants of one repository.
//!
//! Both use the hub and the token that a download would, and run on the thread for downloads.

use tokio::sync::Semaphore;

use super::wanted::invocation_of_new;
use crate::backend::llama::invocation::Invocation;
use crate::base::error::Error;
use crate::blocking;
use crate::catalog::remote::FileOpener;
use crate::download::thread;
use crate::gateway::handle::Handle;
use crate::models::hub::client::SearchHit;
use crate::models::hub::listing::Quant;
use crate::models::hub::repo::RepoId;
use crate::planner::quants::{self, Comparison};

const MOST_HITS: usize = 20;

/// A comparison reads the headers of all quants at once, so only so many run at a time.
static COMPARISONS: Semaphore = Semaphore::const_new(2);

/// The repositories that match `words`, the most downloaded first.
pub async fn search(gateway: &Handle, words: String) -> Result<Vec<SearchHit>, Error> {
    let (opener, base) = hub_access(gateway).await;
    thread::run(async move { opener.hub(&base).await?.search(&words, MOST_HITS).await }).await
}

/// The quants of a repository, and how each would run on this machine.
pub async fn compare(gateway: &Handle, repo: RepoId) -> Result<(Vec<Quant>, Comparison), Error> {
    let _place = COMPARISONS.acquire().await;
    let (opener, base) = hub_access(gateway).await;
    let speeds = gateway.speed_planner(&gateway.overview(false).await?).await;
    let planner = gateway.preflight.planner();
    thread::run(async move {
        let quants = opener.list(&repo, &base).await?.quants()?;
        let comparison = quants::compare(&quants, &base, &opener, &planner, &speeds, 0).await?;
        Ok((quants, comparison))
    })
    .await
}

/// An opener of files on the hub, and what a new model would be run with.
async fn hub_access(gateway: &Handle) -> (FileOpener, Invocation) {
    let catalog = gateway.catalog();
    let downloads = gateway.downloads.clone();
    let opener = FileOpener::new(downloads.store.clone());
    (opener, blocking::compute(move || invocation_of_new(&catalog, &downloads.command_line)).await)
}
