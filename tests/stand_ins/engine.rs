//! A llama-server that computes nothing and fails on demand. `help.txt` lists its options.
//!
//! It notes what happens to it in the test's `journal`, and waits at a *gate* until the test
//! creates a file of that name, so that no test depends on how long something takes.
//!
//! A request's body steers its answer: `stream`, `first`, `ping`, `gate`, `last`, `status`, `timings`, `say`, `die` and
//! those of `flood.rs`. A plain answer echoes the request.
#![allow(clippy::print_stdout, clippy::print_stderr)]

mod card;
mod flood;
mod slot;
mod speed;
mod websocket;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use card::Card;

static IS_READY: AtomicBool = AtomicBool::new(false);

fn has(flag: &str) -> bool {
    std::env::args().any(|word| word == flag)
}

fn value(flag: &str) -> Option<String> {
    std::env::args().skip_while(|word| word != flag).nth(1)
}

fn number(flag: &str) -> Option<u64> {
    value(flag)?.parse().ok()
}

fn note(what: &str, mut entry: Value) {
    entry["what"] = json!(what);
    entry["model"] = json!(value("--alias"));
    entry["pid"] = json!(std::process::id());
    let journal =
        std::fs::File::options().create(true).append(true).open(card::folder().join("journal"));
    let _ = journal.and_then(|mut file| file.write_all(format!("{entry}\n").as_bytes()));
}

fn fail(message: &str) -> ! {
    let _ = std::io::stderr().write_all(b"0.00.000.001 I noise that is not UTF-8: \xff\n");
    eprintln!("0.00.000.002 E {message}\n0.00.000.003 E giving up");
    std::process::exit(1)
}

async fn pass(gate: Option<&str>) {
    while gate.is_some_and(|gate| !card::folder().join(gate).exists()) {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    if let Some(message) = value("--reject") {
        fail(&message);
    } else if has("--help") {
        note("help", json!({}));
        print!("{}", help());
    } else if has("--list-devices") {
        if let Some(worker) = value("--rpc") {
            println!("  RPC0: {worker} (8000 MiB, 8000 MiB free)");
        }
        if let Some(card) = Card::read() {
            let name = std::env::var("STAND_IN_DEVICE").unwrap_or(format!("CUDA0: {}", card::NAME));
            println!("  {name} ({} MiB, {} MiB free)", card.total_mib, card.usage().0);
        }
    } else if !has("--version") {
        serve().await?;
    }
    Ok(())
}

/// Run under a name that ends in `fork`, it is a later build with an option of its own.
fn help() -> String {
    let mut help = include_str!("help.txt").to_owned();
    if std::env::var_os("STAND_IN_WITHOUT_SOCKETS").is_some() {
        help = help.replace(".sock", "");
    }
    if std::env::args().next().is_some_and(|program| program.ends_with("fork")) {
        help = help
            .replace("--mlock ", "--fork-only ")
            .replace("--mmap, --no-mmap ", "--load-mode MODE ");
    }
    help
}

/// Trickles into the cache until the gate `downloaded` opens, and prints nothing meanwhile.
async fn download(repo: &str) -> std::io::Result<()> {
    let folder = card::folder().join(format!("hub/models--{}", repo.replace('/', "--")));
    if folder.join("refs").exists() {
        return Ok(());
    }
    std::fs::create_dir_all(folder.join("snapshots/1"))?;
    let mut partial = std::fs::File::create(folder.join("partial"))?;
    while !card::folder().join("downloaded").exists() {
        partial.write_all(b"x")?;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    std::fs::hard_link(card::folder().join("large.gguf"), folder.join("snapshots/1/x-Q8_0.gguf"))?;
    std::fs::create_dir(folder.join("refs"))?;
    std::fs::write(folder.join("refs/main"), "1")
}

async fn serve() -> std::io::Result<()> {
    let _ignored = has("--ignore-sigterm").then(|| signal(SignalKind::terminate()));
    let wanted =
        number("--vram-mib").unwrap_or(0) - number("--expert-mib").unwrap_or(0) * speed::offload();
    let free = Card::read().map_or(u64::MAX, |card| card.usage().0);
    let fits = wanted <= free;
    speed::HAS_SPILLED.store(!fits, Ordering::Relaxed);
    let (args, variables): (Vec<_>, BTreeMap<_, _>) =
        (std::env::args().collect(), std::env::vars().collect());
    note("start", json!({"fits": fits, "args": args, "variables": variables}));
    if !fits && !has("--spills") {
        fail("cudaMalloc failed: out of memory");
    }
    let _memory = Card::read().map(|_| Card::take(wanted.min(free))).transpose()?;

    if let Some(repo) = value("--hf-repo") {
        download(&repo).await?;
    }
    let routes = Router::new()
        .route("/health", get(health))
        .route("/completions", post(flood::swallow))
        .route("/v1/realtime", get(websocket::echo))
        .fallback(answer);
    let routes = routes.layer(axum::extract::DefaultBodyLimit::disable());
    tokio::spawn(async {
        pass(value("--load-gate").as_deref()).await;
        while card::folder().join("loads-are-slow").exists() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        value("--fail-load").inspect(|message| fail(message));
        IS_READY.store(true, Ordering::Relaxed);
    });
    let host = value("--host").unwrap_or_default();
    match value("--port") {
        Some(port) => {
            let listener = tokio::net::TcpListener::bind(format!("{host}:{port}")).await?;
            // As llama-server does.
            rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
            axum::serve(listener, routes).await
        }
        None => {
            let socket = tokio::net::UnixSocket::new_stream()?;
            socket.bind(host)?;
            // As llama-server's.
            axum::serve(socket.listen(5)?, routes).await
        }
    }
}

async fn health() -> StatusCode {
    if IS_READY.load(Ordering::Relaxed) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

/// Notes whether an answer was finished or its connection closed first.
struct Progress(&'static str);

impl Drop for Progress {
    fn drop(&mut self) {
        note(self.0, json!({}));
    }
}

async fn wait_at_gate(request: Value) {
    if let Some(gate) = request["gate"].as_str() {
        note("gate", json!({}));
        let mut progress = Progress("hangup");
        pass(Some(gate)).await;
        progress.0 = "finish";
        drop(progress);
    }
}

/// The text `first`, then `ping` again and again until the gate opens, then `last`.
/// With `bytewise`, each byte of them comes in a chunk of its own.
fn stream_of(request: Value) -> impl Stream<Item = Bytes> {
    let text =
        |key: &str, default: &str| Bytes::from(request[key].as_str().unwrap_or(default).to_owned());
    let first = stream::iter([text("first", "data: first\n\n")]);
    let last = stream::iter([text("last", "data: [DONE]\n\n")]);
    let ping = text("ping", "");
    let size = if request["bytewise"] == true { 1 } else { usize::MAX };
    let pings = stream::repeat(ping).then(|ping| async {
        if ping.is_empty() {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
        ping
    });
    let texts = first.chain(pings.take_until(wait_at_gate(request))).chain(last);
    texts.flat_map(move |text| {
        let chunks: Vec<Bytes> = text.chunks(size).map(Bytes::copy_from_slice).collect();
        stream::iter(chunks)
    })
}

async fn answer(uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    request["say"].as_str().inspect(|line| eprintln!("{line}"));
    if request["die"] == true {
        fail("the stand-in was told to die");
    }
    if let Some(reply) =
        slot::answer(&uri.to_string(), &request).or_else(|| speed::answer(uri.path(), &request))
    {
        return Json(reply).into_response();
    }
    if let Some(response) = flood::answer(&request) {
        return response;
    }
    if request["stream"] == true {
        if request["status"] == 400 {
            let error =
                json!({"code": 400, "message": "too long", "type": "exceed_context_size_error"});
            return (StatusCode::BAD_REQUEST, Json(json!({"error": error}))).into_response();
        }
        let events = stream_of(request).map(Ok::<_, Infallible>);
        return ([("content-type", "text/event-stream")], Body::from_stream(events))
            .into_response();
    }
    let status = request["status"].as_u64().and_then(|code| StatusCode::from_u16(code as u16).ok());
    let timings = slot::read_prompt(&request).unwrap_or(request["timings"].clone());
    wait_at_gate(request).await;
    let headers: BTreeMap<_, _> =
        headers.iter().map(|(name, text)| (name.as_str(), text.to_str().ok())).collect();
    let echo = json!({
        "model": value("--alias"),
        "timings": timings,
        "default_generation_settings": {"n_ctx": number("--real-ctx")},
        "uri": uri.to_string(),
        "headers": headers,
        "body": String::from_utf8_lossy(&body),
    });
    (status.unwrap_or_default(), [("access-control-allow-origin", "engine")], Json(echo))
        .into_response()
}
