//! A stand-in for the Hugging Face Hub on loopback, with a second port as its CDN.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

/// The one repository that it has.
pub const REPO: &str = "maker/Toy-GGUF";
/// Larger files are sparse, are never downloaded, and get a made-up digest.
const LARGEST_HASHED: u64 = 512 << 20;
/// So few that every listing has to follow the link to the next page.
const PAGE_LENGTH: usize = 2;

/// What the hub holds, how it misbehaves, and what it has seen.
#[derive(Default)]
pub struct HubState {
    pub commit: String,
    /// Each file's place on the disk and its digest, by its path in the repository.
    pub files: BTreeMap<String, (PathBuf, String)>,
    /// The token without which files are refused.
    pub gate: Option<String>,
    /// How many more requests get a 429, and the seconds that it names.
    pub rate_limit: (usize, u32),
    pub ignores_ranges: bool,
    /// The bytes sent in all after which one connection breaks.
    pub break_after: Option<u64>,
    /// The bytes sent in all after which files stall, until this is unset.
    pub stall_after: Option<u64>,
    /// The part of the CDN's links that makes them valid. Changing it expires them.
    pub signature: u32,
    /// The bytes of files that have been sent.
    pub sent: u64,
    /// Each request's target and `Authorization`.
    pub requests: Vec<(String, Option<String>)>,
    /// Further files at the root of the CDN.
    pub extra: BTreeMap<String, PathBuf>,
}

/// A running stand-in hub. Its threads end with the test's process.
#[derive(Clone)]
pub struct StandInHub {
    pub url: String,
    pub cdn_url: String,
    state: Arc<Mutex<HubState>>,
}

pub fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl StandInHub {
    /// Starts a hub whose repository is empty.
    pub fn start() -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [url, cdn_url] = listeners
            .each_ref()
            .map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        let state = HubState { commit: "a".repeat(40), ..HubState::default() };
        let hub = Self { url, cdn_url, state: Arc::new(Mutex::new(state)) };
        for listener in listeners {
            let hub = hub.clone();
            std::thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let hub = hub.clone();
                    std::thread::spawn(move || hub.answer(stream));
                }
            });
        }
        hub
    }

    pub fn state(&self) -> MutexGuard<'_, HubState> {
        self.state.lock()
    }

    /// Puts `file` into the repository at `path`.
    pub fn add(&self, path: &str, file: &Path) {
        let digest = if file.metadata().unwrap().len() > LARGEST_HASHED {
            sha256(path.as_bytes())
        } else {
            sha256(&std::fs::read(file).unwrap())
        };
        self.state().files.insert(path.to_owned(), (file.to_owned(), digest));
    }

    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| {
            let mut fields = head.iter().filter_map(|line| line.split_once(": "));
            fields
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.to_owned())
        };
        let target = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
        let (encoded, query) = target.split_once('?').unwrap_or((target, ""));
        let path = percent_decode_str(encoded).decode_utf8_lossy();
        let mut state = self.state();
        state.requests.push((target.to_owned(), header("authorization")));

        let signed = path.strip_prefix(&format!("/cdn/{}/", state.signature));
        let file = signed.and_then(|name| Some(state.files.get(name)?.0.clone()));
        if let Some(file) = file.or_else(|| state.extra.get(&*path).cloned()) {
            let range = header("range").filter(|_| !state.ignores_ranges);
            drop(state);
            return self.send_file(&mut stream, &file, range);
        }
        let resolved = encoded.strip_prefix(&format!("/{REPO}/resolve/{}/", state.commit));
        let (status, headers, body) = if state.rate_limit.0 > 0 {
            state.rate_limit.0 -= 1;
            (429, format!("RateLimit: \"api\";r=0;t={}\r\n", state.rate_limit.1), json!({}))
        } else if let Some(name) = resolved {
            let needed = state.gate.as_ref().map(|token| format!("Bearer {token}"));
            if needed.is_some() && needed != header("authorization") {
                let status = if header("authorization").is_some() { 403 } else { 401 };
                (status, "X-Error-Code: GatedRepo\r\n".to_owned(), json!({}))
            } else {
                let link = format!("{}/cdn/{}/{name}", self.cdn_url, state.signature);
                (302, format!("Location: {link}\r\n"), json!({}))
            }
        } else {
            api(&state, &path, query)
        };
        drop(state);
        let body = body.to_string();
        write_head(&mut stream, status, &headers, body.len() as u64)?;
        stream.write_all(body.as_bytes())
    }

    fn send_file(
        &self,
        stream: &mut TcpStream,
        path: &Path,
        range: Option<String>,
    ) -> io::Result<()> {
        let mut file = File::open(path)?;
        let size = file.metadata()?.len();
        let (mut start, mut end) = (0, size);
        if let Some((first, last)) = range.as_ref().and_then(|range| range[6..].split_once('-')) {
            (start, end) =
                (first.parse().unwrap(), last.parse().map_or(size, |last: u64| last + 1));
            let headers = format!("Content-Range: bytes {start}-{}/{size}\r\n", end - 1);
            write_head(stream, 206, &headers, end - start)?;
        } else {
            write_head(stream, 200, "", size)?;
        }
        file.seek(SeekFrom::Start(start))?;
        while start < end {
            let mut state = self.state();
            let sent = state.sent;
            if state.break_after.take_if(|limit| sent >= *limit).is_some() {
                return Ok(());
            }
            let is_stalled = state.stall_after.is_some_and(|limit| sent >= limit);
            drop(state);
            if is_stalled {
                std::thread::sleep(std::time::Duration::from_millis(10));
                continue;
            }
            let count = io::copy(&mut (&file).take((end - start).min(1 << 16)), stream)?;
            start += count;
            self.state().sent += count;
        }
        Ok(())
    }
}

/// The status, further headers and body for a request to the API.
fn api(state: &HubState, path: &str, query: &str) -> (u16, String, Value) {
    if path == format!("/api/models/{REPO}/revision/main") {
        return (200, String::new(), json!({"sha": state.commit}));
    }
    if path == format!("/api/models/{REPO}/refs") {
        return (
            200,
            String::new(),
            json!({"branches": [{"name": "main", "targetCommit": state.commit}]}),
        );
    }
    if path == "/api/models" {
        let hit = json!({"id": REPO, "downloads": 1234, "likes": 5});
        let hits = Vec::from_iter(query.to_lowercase().contains("search=toy").then_some(hit));
        return (200, String::new(), hits.into());
    }
    if path != format!("/api/models/{REPO}/tree/{}", state.commit) {
        return (401, String::new(), json!({"error": "Invalid username or password."}));
    }
    let start = query.strip_prefix("cursor=").map_or(0, |cursor| cursor.parse().unwrap());
    let page = state.files.iter().skip(start).take(PAGE_LENGTH).map(|(path, (file, digest))| {
        let size = file.metadata().unwrap().len();
        json!({"type": "file", "path": path, "size": size, "oid": "0".repeat(40), "lfs": {"oid": digest, "size": size}})
    });
    let next = start + PAGE_LENGTH;
    let link = (next < state.files.len())
        .then(|| format!("Link: <{path}?cursor={next}>; rel=\"next\"\r\n"));
    (200, link.unwrap_or_default(), page.collect())
}

fn write_head(stream: &mut TcpStream, status: u16, headers: &str, length: u64) -> io::Result<()> {
    let head = format!(
        "HTTP/1.1 {status} -\r\nConnection: close\r\n{headers}Content-Length: {length}\r\n\r\n"
    );
    stream.write_all(head.as_bytes())
}
