//! Starting a program without blocking the thread that carries the streams.

use std::io;
use std::sync::mpsc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::blocking::DISK_TIMEOUT;

/// How long a killed process may take to go. One that is stuck in the kernel never does.
pub const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// Keeps alive the thread that started a child. Linux kills the child when that thread ends.
pub struct ParentThread {
    _release: mpsc::Sender<()>,
}

/// Runs `start` on a thread of its own, since starting a program blocks until it has been read.
pub async fn start_on_own_thread<T: Send + 'static>(
    start: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<(T, ParentThread)> {
    let (reply, started) = oneshot::channel();
    let (release, released) = mpsc::channel();
    let runtime = tokio::runtime::Handle::current();
    std::thread::Builder::new().name("parent".to_owned()).stack_size(256 << 10).spawn(
        move || {
            let _context = runtime.enter();
            let _ = reply.send(start());
            let _ = released.recv();
        },
    )?;
    let started = timeout(DISK_TIMEOUT, started).await;
    let started = started.map_err(|_| io::Error::other("its disk does not answer"))?;
    Ok((started.map_err(io::Error::other)??, ParentThread { _release: release }))
}
