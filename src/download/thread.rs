//! The thread on which a gateway talks to the hub, so that TLS and a download's bytes never delay
//! a stream. It is started when it is first needed.

use std::future::pending;
use std::io;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

use crate::base::error::Error;

static RUNTIME: LazyLock<io::Result<Handle>> = LazyLock::new(start);

fn start() -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("downloads".to_owned());
    thread.spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}

/// Runs `work` on that thread. Dropping the future drops `work`.
pub async fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let runtime = RUNTIME.as_ref().map_err(|error| {
        let cause = format!("cannot start the thread for downloads: {error}");
        Error::permanent(cause, "raise the limits on threads and open files, and restart warmbunk")
    })?;
    let stop = CancellationToken::new();
    let task = runtime.spawn(stop.clone().run_until_cancelled_owned(work));
    let _stop_on_drop = stop.drop_guard();
    task.await.ok().flatten().unwrap_or_else(|| {
        Err(Error::retryable("a fault in warmbunk has ended the download", "see its log"))
    })
}
