//! A client's connection, which counts against the limit for as long as it is open.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Sleep, sleep};

use crate::platform::net::Stream;

/// A stream that owns its permit, so that it still counts after an upgrade to a WebSocket.
pub struct Connection {
    stream: Box<dyn Stream>,
    _permit: OwnedSemaphorePermit,
    /// How long a write may wait for the client to read.
    write_timeout: Option<Duration>,
    /// The timer for that, which runs only while a write waits.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Connection {
    pub fn new(
        stream: Box<dyn Stream>,
        permit: OwnedSemaphorePermit,
        write_timeout: Option<Duration>,
    ) -> Self {
        Self { stream, _permit: permit, write_timeout, timer: None }
    }

    /// Passes on the result of a write, or fails if writes have been pending for too long.
    fn with_timeout(
        &mut self,
        context: &mut Context<'_>,
        write: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let (Poll::Pending, Some(timeout)) = (&write, self.write_timeout) else {
            self.timer = None;
            return write;
        };
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(timeout)));
        ready!(timer.as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.with_timeout(context, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.with_timeout(context, write)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::io::AsyncWriteExt;
    use tokio::sync::Semaphore;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_client_that_never_reads_times_out_and_frees_its_place() {
        let permits = Arc::new(Semaphore::new(1));
        let permit = permits.clone().acquire_owned().await.unwrap();
        let (stream, _client) = tokio::io::duplex(8);
        let mut connection =
            Connection::new(Box::new(stream), permit, Some(Duration::from_millis(1)));
        assert_eq!(
            connection.write_all(&[0; 9]).await.unwrap_err().kind(),
            io::ErrorKind::TimedOut
        );
        assert_eq!(permits.available_permits(), 0);
        drop(connection);
        assert_eq!(permits.available_permits(), 1);
    }
}
