//! A llama-server that computes nothing and fails on demand. `help.txt` lists its options.
//!
//! It notes what happens to it in the test's `journal`, and waits at a *gate* until the test
//! creates a file of that name, so that no test depends on how long something takes.
//!
//! A request's body steers its answer: `stream`, `first`, `ping`, `gate`, `last`, `status`,
//! `timings`, `say`, `hold_mib`, `die` and those of `flood.rs`. A plain answer is the request's `reply`, or else
//! echoes the request, and if that has `messages`, keeps a slot busy meanwhile. Ollama's dialect
//! passes on no such fields, so they may also come as a JSON object in the first word of `stop`.
#![allow(clippy::print_stdout, clippy::print_stderr)]

mod card;
mod flood;
mod slot;
mod slot_routes;
mod speed;
mod websocket;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::File;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};

use card::Card;

static IS_READY: AtomicBool = AtomicBool::new(false);
/// The files that stand for its memory on each card.
static MEMORY: OnceLock<Vec<File>> = OnceLock::new();

/// Whether the command line has this switch.
fn has(flag: &str) -> bool {
    std::env::args().any(|word| word == flag)
}

/// The word after `flag` on the command line.
fn value(flag: &str) -> Option<String> {
    std::env::args().skip_while(|word| word != flag).nth(1)
}

fn number(flag: &str) -> Option<u64> {
    value(flag)?.parse().ok()
}

/// Appends `entry` to the test's journal.
fn note(what: &str, mut entry: Value) {
    entry["what"] = json!(what);
    entry["model"] = json!(value("--alias"));
    entry["pid"] = json!(std::process::id());
    let journal = File::options().create(true).append(true).open(card::folder().join("journal"));
    let _ = journal.and_then(|mut file| file.write_all(format!("{entry}\n").as_bytes()));
}

/// Exits with `message`, amid other lines as in llama-server's log.
fn fail(message: &str) -> ! {
    let _ = std::io::stderr().write_all(b"0.00.000.001 I noise that is not UTF-8: \xff\n");
    eprintln!("0.00.000.002 E {message}\n0.00.000.003 E giving up");
    std::process::exit(1)
}

/// The wait between two looks at a gate or a slot.
async fn pause() {
    tokio::time::sleep(Duration::from_millis(5)).await;
}

/// Waits until the gate is open, if there is one. The gate `never` cannot be opened.
async fn pass(gate: Option<&str>) {
    if gate == Some("never") {
        // Looking for a file again and again takes CPU time, which the watchdog counts as work.
        return std::future::pending().await;
    }
    while gate.is_some_and(|gate| !card::folder().join(gate).exists()) {
        pause().await;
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
        for card in Card::all() {
            let name = std::env::var("STAND_IN_DEVICE").unwrap_or(format!(
                "CUDA{}: {}",
                card.index,
                card::NAME
            ));
            println!("  {name} ({} MiB, {} MiB free)", card.total_mib, card.free_mib());
        }
    } else if !has("--version") {
        serve().await?;
    }
    Ok(())
}

/// The text of `--help`. Run under a name that ends in `fork`, it is a later build with an
/// option of its own.
fn help() -> String {
    let mut help = include_str!("help.txt").to_owned();
    if std::env::var_os("STAND_IN_WITHOUT_SOCKETS").is_some() {
        help = help.replace(".sock", "");
    }
    if std::env::args()
        .next()
        .is_some_and(|program| program.trim_end_matches(".exe").ends_with("fork"))
    {
        help = help
            .replace("--mlock ", "--fork-only ")
            .replace("--mmap, --no-mmap ", "--load-mode MODE ");
    }
    help
}

/// The cards that `--device` names, or else all.
fn chosen_cards() -> Vec<Card> {
    let names = value("--device").unwrap_or_default();
    let mut chosen = Card::all();
    chosen.retain(|card| names.split(',').any(|name| name == format!("CUDA{}", card.index)));
    if chosen.is_empty() { Card::all() } else { chosen }
}

/// Notes the start, and takes an equal share of `--vram-mib` of each card while the files are open.
fn take_memory() -> std::io::Result<Vec<File>> {
    let wanted = number("--vram-mib").unwrap_or(0) + speed::extra_mib()
        - number("--expert-mib").unwrap_or(0) * speed::offload();
    let cards = chosen_cards();
    let share = wanted / cards.len().max(1) as u64;
    let fits = cards.iter().all(|card| share <= card.free_mib());
    speed::HAS_SPILLED.store(!fits, Ordering::Relaxed);
    let args: Vec<_> = std::env::args().collect();
    let variables: BTreeMap<_, _> = std::env::vars().collect();
    note("start", json!({"fits": fits, "args": args, "variables": variables}));
    if !fits && !has("--spills") {
        fail("cudaMalloc failed: out of memory");
    }
    cards.iter().map(|card| card.take(share.min(card.free_mib()))).collect()
}

/// With `--weights-mib`, prints llama-server's lines about its buffers.
fn print_buffer_sizes() {
    let Some(weights) = number("--weights-mib") else {
        return;
    };
    let buffer_type = value("--buffer-type").unwrap_or("CUDA0".to_owned());
    let buffers = [
        ("load_tensors", "model", weights),
        ("llama_kv_cache", "KV", 160),
        ("sched_reserve", "compute", 70),
    ];
    for (function, kind, mib) in buffers {
        eprintln!(
            "0.00.000.001 I {function}: {buffer_type:>12} {kind} buffer size = {mib:5}.00 MiB"
        );
    }
}

/// From now on, SIGTERM is only noted in the journal.
#[cfg(unix)]
fn ignore_sigterm() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut signals = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        while signals.recv().await.is_some() {
            note("sigterm", json!({}));
        }
    });
    Ok(())
}

async fn serve() -> std::io::Result<()> {
    #[cfg(unix)]
    if has("--ignore-sigterm") {
        ignore_sigterm()?;
    }
    let _ = MEMORY.set(take_memory()?);
    print_buffer_sizes();
    let routes = Router::new()
        .route("/health", get(health))
        .route("/models/sse", get(progress))
        .route("/completions", post(flood::swallow))
        .route("/v1/realtime", get(websocket::echo))
        .fallback(answer);
    let routes = routes.layer(axum::extract::DefaultBodyLimit::disable());
    tokio::spawn(async {
        pass(value("--load-gate").as_deref()).await;
        while card::folder().join("loads-are-slow").exists() {
            pause().await;
        }
        if let Some(message) = value("--fail-load") {
            fail(&message);
        }
        IS_READY.store(true, Ordering::Relaxed);
    });
    let host = value("--host").unwrap_or_default();
    #[cfg(unix)]
    if !has("--port") {
        let socket = tokio::net::UnixSocket::new_stream()?;
        socket.bind(host)?;
        // llama-server's backlog.
        return axum::serve(socket.listen(5)?, routes).await;
    }
    let port = value("--port").unwrap_or_default();
    let listener = tokio::net::TcpListener::bind(format!("{host}:{port}")).await?;
    // As llama-server does.
    socket2::SockRef::from(&listener).set_tcp_nodelay(true)?;
    axum::serve(listener, routes).await
}

/// Tells of a load that is half done, for a model with the alias `telling`.
async fn progress() -> Result<String, StatusCode> {
    if value("--alias").as_deref() != Some("telling") {
        return Err(StatusCode::NOT_FOUND);
    }
    Ok(format!("data: {}\n\n", json!({"data": {"status": "loading", "progress": {"value": 0.5}}})))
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

/// Waits at the request's `gate`, and notes `gate` and then `finish` or `hangup`.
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

/// Reads a request, with the fields that it carries in `stop`. With `note` among them, it goes
/// into the journal.
fn read_request(uri: &Uri, body: &[u8]) -> Value {
    let mut request: Value = serde_json::from_slice(body).unwrap_or_default();
    let carried = request["stop"][0].as_str().and_then(|word| serde_json::from_str(word).ok());
    if let Some(Value::Object(fields)) = carried {
        if fields.contains_key("note") {
            note("request", json!({"uri": uri.to_string(), "body": request}));
        }
        for (key, value) in fields {
            request[key] = value;
        }
    }
    request
}

/// Answers any route but those that have a handler of their own.
async fn answer(uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let request = read_request(&uri, &body);
    if let Some(line) = request["say"].as_str() {
        eprintln!("{line}");
    }
    if let Some(mib) = request["hold_mib"].as_u64()
        && let Some(memory) = MEMORY.get().and_then(|files| files.first())
        && memory.set_len(mib).is_err()
    {
        fail("the stand-in cannot change what it holds");
    }
    if request["die"] == true {
        fail("the stand-in was told to die");
    }
    if let Some(response) = slot_routes::answer(&uri, &request).await {
        return response;
    }
    if let Some(reply) =
        slot::rewind(&request).await.or_else(|| speed::answer(uri.path(), &request))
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
    let (busy_slot, timings) = slot::read_prompt(&request).await.unzip();
    let timings = timings.unwrap_or(request["timings"].clone());
    let reply = request.get("reply").cloned();
    wait_at_gate(request).await;
    drop(busy_slot);
    if let Some(reply) = reply {
        return (status.unwrap_or_default(), Json(reply)).into_response();
    }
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
