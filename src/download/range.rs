//! Reading a range of a remote file, through broken connections and expired links.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::{Response, StatusCode, Url};

use super::client::{Client, host_of, text_of};
use super::error::FetchError;

/// The pauses after failures in a row. The next failure is final.
const PAUSES: [Duration; 4] = [
    Duration::from_millis(100),
    Duration::from_secs(1),
    Duration::from_secs(3),
    Duration::from_secs(6),
];

/// A file on a server.
pub struct RemoteFile {
    client: Client,
    url: Url,
    pub size: u64,
    /// Where `url` last led to. The hub counts requests for `url`, and not for this signed link.
    redirect: Mutex<Option<Url>>,
}

impl RemoteFile {
    pub fn new(client: Client, url: Url, size: u64) -> Self {
        Self { client, url, size, redirect: Mutex::default() }
    }

    /// A reader of `range`, which connects when it is first read.
    pub fn reader(&self, range: Range<u64>) -> RangeReader<'_> {
        RangeReader { file: self, left: range, reply: None, failures: 0, takes_whole_file: false }
    }

    /// Asks for a range: at the last link, and if that has expired at the file's own URL.
    async fn request(&self, range: &Range<u64>) -> Result<Response, FetchError> {
        let link = self.redirect.lock().clone().filter(|link| *link != self.url);
        if let Some(link) = link
            && let Ok(response) = self.client.get(&link, Some(range)).await
        {
            return Ok(response);
        }
        let response = self.client.get(&self.url, Some(range)).await?;
        *self.redirect.lock() = Some(response.url().clone());
        Ok(response)
    }
}

/// A reply whose body is being read.
struct OpenReply {
    response: Response,
    /// The place in the file of the body's next byte.
    position: u64,
}

/// A reader of one range of a [`RemoteFile`].
pub struct RangeReader<'a> {
    file: &'a RemoteFile,
    /// What has yet to be read.
    pub left: Range<u64>,
    reply: Option<OpenReply>,
    /// How often it has failed since it last got a byte.
    failures: usize,
    /// Whether to read on to the file's end if the server ignores the range and sends it all.
    pub takes_whole_file: bool,
}

impl RangeReader<'_> {
    /// Reads at least `count` bytes, or all that are left. `on_bytes` is told of each arrival.
    pub async fn read(
        &mut self,
        count: u64,
        on_bytes: impl Fn(u64),
    ) -> Result<Vec<u8>, FetchError> {
        let wanted = count.min(self.left.end.saturating_sub(self.left.start)) as usize;
        let mut bytes = Vec::with_capacity(wanted);
        while bytes.len() < wanted {
            let chunk = self.next_with_retries().await?;
            on_bytes(chunk.len() as u64);
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    async fn next_with_retries(&mut self) -> Result<Bytes, FetchError> {
        loop {
            let error = match self.next().await {
                Ok(chunk) => {
                    self.failures = 0;
                    return Ok(chunk);
                }
                Err(error) => error,
            };
            self.reply = None;
            match PAUSES.get(self.failures) {
                Some(pause) if error.is_passing() => tokio::time::sleep(*pause).await,
                _ => return Err(error),
            }
            self.failures += 1;
        }
    }

    /// The next bytes of the range; never none. It skips those that a server sends before it.
    async fn next(&mut self) -> Result<Bytes, FetchError> {
        let reply = match self.reply.take() {
            Some(reply) => reply,
            None => self.connect().await?,
        };
        let reply = self.reply.insert(reply);
        let host = host_of(reply.response.url());
        loop {
            let chunk = reply.response.chunk().await;
            let Some(chunk) = chunk.map_err(|error| FetchError::network(&host, error))? else {
                return Err(FetchError::Network {
                    host,
                    cause: "its answer ends early".to_owned(),
                });
            };
            let start = reply.position;
            reply.position += chunk.len() as u64;
            let end = reply.position.min(self.left.end);
            if end > self.left.start {
                let useful = (self.left.start - start) as usize..(end - start) as usize;
                self.left.start = end;
                return Ok(chunk.slice(useful));
            }
        }
    }

    async fn connect(&mut self) -> Result<OpenReply, FetchError> {
        let response = self.file.request(&self.left).await?;
        let is_whole_file = response.status() != StatusCode::PARTIAL_CONTENT;
        if is_whole_file && self.takes_whole_file {
            self.left.end = self.file.size;
        }
        let (start, size) = if is_whole_file {
            (Some(0), response.content_length())
        } else {
            parse_content_range(text_of(response.headers(), "content-range"))
        };
        let host = host_of(response.url());
        if let Some(size) = size.filter(|size| *size != self.file.size) {
            let cause = format!("it has {size} bytes where {} are listed", self.file.size);
            return Err(FetchError::bad_reply(&host, cause));
        }
        match start {
            Some(position) if position <= self.left.start => Ok(OpenReply { response, position }),
            _ => Err(FetchError::bad_reply(&host, "it is not the range that was asked for")),
        }
    }
}

/// The first byte and the file's size in `bytes 100-199/1000`.
fn parse_content_range(text: &str) -> (Option<u64>, Option<u64>) {
    let start = text.strip_prefix("bytes ").and_then(|range| range.split('-').next()?.parse().ok());
    let size = text.rsplit_once('/').and_then(|(_, size)| size.parse().ok());
    (start, size)
}
