//! A section whose `hf-repo` is not cached: the gateway sizes it, fetches it, and then loads it.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use walkdir::WalkDir;

use crate::support::hub::{REPO, StandInHub};
use crate::support::*;

/// The size of `small.gguf`, but for its header.
pub const WEIGHTS: u64 = 10 << 20;

/// A home whose hub has `small.gguf` as `Q4_K_M`, and `large.gguf` as `F16`.
pub fn with_toy_hub(preset: &str) -> (Home, StandInHub) {
    let hub = StandInHub::start();
    let home = Home::new(preset).with_hub(&hub);
    hub.add("Toy-Q4_K_M.gguf", &home.path("small.gguf"));
    hub.add("Toy-F16.gguf", &home.path("large.gguf"));
    (home, hub)
}

/// Makes the hub stall once it has sent about half of the weights.
pub fn stall_halfway(hub: &StandInHub) {
    hub.state().stall_after = Some(WEIGHTS / 2);
}

/// The files in the cache's `blobs` folders, whole or partial.
pub fn blobs(home: &Home) -> Vec<PathBuf> {
    let paths = WalkDir::new(home.path("hub")).into_iter().flatten().map(|entry| entry.into_path());
    paths.filter(|path| path.parent().unwrap().ends_with("blobs")).collect()
}

/// Waits until a partial file holds something, and returns it.
pub fn await_partial(home: &Home) -> PathBuf {
    let is_partial = |path: &PathBuf| {
        path.extension().is_some() && path.metadata().is_ok_and(|about| about.len() > 0)
    };
    eventually("something has arrived", || blobs(home).iter().any(is_partial));
    blobs(home).into_iter().find(is_partial).unwrap()
}

/// Lets a stalled download go on, and forgets what the hub has seen.
fn release(hub: &StandInHub) {
    let mut state = hub.state();
    state.stall_after = None;
    state.requests.clear();
}

#[test]
fn requests_share_one_download_that_evicts_nothing_and_outlasts_the_load_timeout() {
    let (home, hub) = with_toy_hub(&format!(
        "[a]\nmodel = small.gguf\n[b]\nhf = {REPO}\ngateway.load-timeout = 1s\ngateway.heartbeat-after = 1s\n"
    ));
    stall_halfway(&hub);
    let gateway = home.serve("--models-max 1");
    gateway.ask("a").assert_ok();
    let mut events = gateway.events("/models/sse", None);
    let waiter = gateway.ask_in_background("b");
    await_partial(&gateway);
    let mut stream =
        gateway.events(CHAT, Some(json!({"model": "b", "stream": true, "gate": "finish"})));
    assert!(stream.next().starts_with(':'));
    assert_eq!(gateway.state("b"), "downloading");
    assert_says(&gateway.run("ps").1, &["it is downloading: ", "% of 10"]);
    gateway.ask("a").assert_ok();
    assert_eq!(gateway.starts(), "a");

    gateway.open_gate("finish");
    release(&hub);
    waiter.join().unwrap().assert_ok();
    assert_says(&stream.rest(), &["[DONE]"]);
    assert_eq!(gateway.starts(), "a b");
    assert!(hub.state().sent < WEIGHTS * 3 / 2);
    while !events.next().contains("download_progress") {}
    while !events.next().contains(r#""event":"download_finished","model":"b""#) {}
}

#[test]
fn what_cannot_load_is_refused_without_a_download() {
    let (home, hub) = with_toy_hub(&format!(
        "[*]\nngl = 99\nfit = off\n[large]\nhf = {REPO}:F16\n[flag]\nhf = {REPO}\nreject = no\n\
         [quant]\nhf = {REPO}:Q2_K\n[typo]\nhf = maker/Typo\n\
         [away]\nhf = {REPO}\nenv.HF_ENDPOINT = http://127.0.0.1:1\n\
         [offline]\nhf = {REPO}\nenv.HF_HUB_OFFLINE = 1\n\
         [old-offline]\nhf = {REPO}\nenv.LLAMA_OFFLINE = 1\n"
    ));
    let gateway = home.with_card(Card { total_mib: 8000, ..CARD }).serve("");
    gateway.ask("offline").assert_error(400, &["offline"]);
    gateway.ask("old-offline").assert_error(400, &["offline"]);
    gateway.ask("away").assert_error(503, &["127.0.0.1:1 cannot be reached"]);
    assert_eq!(hub.state().requests, []);
    gateway.ask("large").assert_error(400, &["of VRAM", "n-cpu-moe"]);
    gateway.ask("flag").assert_error(400, &["rejects its options"]);
    gateway.ask("quant").assert_error(400, &["has no `Q2_K`", "Q4_K_M, F16"]);
    gateway.ask("typo").assert_error(400, &["cannot list maker/Typo"]);
    assert_eq!(blobs(&gateway).len(), 0);
    assert_eq!(gateway.starts(), "");
}

#[test]
fn the_sections_token_and_cache_are_used_and_its_draft_is_fetched() {
    let (home, hub) = with_toy_hub(&format!(
        "[stranger]\nhf = {REPO}\n[member]\nhf = {REPO}\nhf-token = hf_secret\n\
         spec-type = draft-mtp\nenv.LLAMA_CACHE = ~/other\n"
    ));
    hub.state().gate = Some("hf_secret".to_owned());
    let mut gateway = home.serve("");
    gateway.ask("stranger").assert_error(400, &["gated"]);
    gateway.ask("member").assert_ok();
    assert_eq!(blobs(&gateway).len(), 0);

    // The weights are cached by now, and only the draft is missing.
    write_model(&gateway.path("draft.gguf"), 0..10, 2);
    hub.add("mtp-Toy-Q4_K_M.gguf", &gateway.path("draft.gguf"));
    gateway.signal(Signal::TERM);
    gateway.exit_code();
    gateway.start_again();
    gateway.ask("member").assert_ok();
    let folder = gateway.path("other/models--maker--Toy-GGUF/blobs");
    assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
    assert!(!gateway.log().contains("hf_secret"));
}

#[test]
fn a_local_model_waits_for_its_draft_from_the_hub() {
    let (home, hub) = with_toy_hub(&format!("[a]\nmodel = small.gguf\nhf-repo-draft = {REPO}\n"));
    stall_halfway(&hub);
    // The stand-in engine lacks that option.
    let gateway = home.with_engine(real_engine()).serve("");
    gateway.post("/models/load", json!({"model": "a"})).assert_ok();
    await_partial(&gateway);
    assert_eq!(gateway.state("a"), "downloading");
    assert!(!gateway.log().contains("(pid"));
}

#[test]
fn an_unload_an_edit_and_a_shutdown_each_leave_it_to_be_resumed() {
    let preset = format!("[b]\nhf = {REPO}\n");
    let (home, hub) = with_toy_hub(&preset);
    stall_halfway(&hub);
    let mut gateway = home.serve("");
    let waiter = gateway.ask_in_background("b");
    let partial = await_partial(&gateway);
    gateway.post("/models/unload", json!({"model": "b"})).assert_ok();
    waiter.join().unwrap().assert_error(503, &["unloaded"]);
    gateway.await_state("b", "unloaded");

    let waiter = gateway.ask_in_background("b");
    gateway.await_state("b", "downloading");
    gateway.write("models-preset.ini", &format!("{preset}c = 512\n"));
    eventually("it is begun anew", || gateway.log().matches("MiB for b").count() == 3);
    gateway.signal(Signal::TERM);
    waiter.join().unwrap().assert_error(503, &["shutting down"]);
    assert_eq!(gateway.exit_code(), Some(0));

    let kept = partial.metadata().unwrap().len();
    release(&hub);
    gateway.start_again();
    gateway.ask("b").assert_ok();
    assert!(kept > 0 && !gateway.log().contains("downloading 10"));
    let same =
        fs::read(&blobs(&gateway)[0]).unwrap() == fs::read(gateway.path("small.gguf")).unwrap();
    assert!(same);
}

#[test]
fn a_damaged_download_is_an_error_that_the_status_keeps() {
    let (home, hub) = with_toy_hub(&format!("[b]\nhf = {REPO}\n"));
    hub.state().files.get_mut("Toy-Q4_K_M.gguf").unwrap().1 = "0".repeat(64);
    let gateway = home.serve("");
    gateway.ask("b").assert_error(400, &["model 'b'", "Toy-Q4_K_M.gguf", "published digest"]);
    assert_eq!(gateway.entry("b")["status"]["failed"], true);
    assert_eq!(blobs(&gateway).len(), 0);
}

#[test]
fn only_three_run_at_once() {
    let sections = (0..4).map(|number| format!("[m{number}]\nhf = {REPO}\nc = 25{number}\n"));
    let (home, hub) = with_toy_hub(&sections.collect::<String>());
    stall_halfway(&hub);
    let gateway = home.serve("");
    // The first leaves the header in the state folder, so the others need none from a stalled hub.
    let mut waiters = vec![gateway.ask_in_background("m0")];
    await_partial(&gateway);
    waiters.extend(["m1", "m2", "m3"].map(|model| gateway.ask_in_background(model)));
    eventually("one is queued, and two wait for the first's file", || {
        let reasons = gateway.status()["waiting"].to_string();
        reasons.contains("waits for others") && reasons.matches("the same file").count() == 2
    });
    release(&hub);
    for waiter in waiters {
        waiter.join().unwrap().assert_ok();
    }
    assert!(hub.state().sent < WEIGHTS * 3 / 2);
}

#[test]
fn the_thread_of_the_streams_touches_no_file_for_a_download() {
    let (home, _hub) = with_toy_hub(&format!("[b]\nhf = {REPO}\n"));
    let gateway = home.with_variable("LD_PRELOAD", stand_in_disk()).serve("");
    gateway.get("/health").assert_ok();
    gateway.write("audit", &gateway.pid().to_string());
    let name = format!("{REPO}:Q4_K_M");
    gateway.post("/models", json!({"model": name})).assert_ok();
    gateway.await_state(&name, "unloaded");
    let delete = gateway.request(reqwest::Method::DELETE, &format!("/models?model={name}"));
    Reply::to(delete).assert_ok();
    gateway.ask("b").assert_ok();
    assert_eq!(fs::read_to_string(gateway.path("audited")).unwrap_or_default(), "");
}

#[test]
fn the_real_engine_loads_what_was_fetched_without_asking_the_hub() {
    let hub = StandInHub::start();
    hub.add("Smol-Q8_0.gguf", real_model());
    let preset = format!("[*]\nc = 256\nthreads = 1\nhf = {REPO}\n[a]\n[offline]\noffline = on\n");
    let gateway = Home::new(&preset).with_hub(&hub).with_engine(real_engine()).serve("");
    let complete = |model| {
        gateway.post("/v1/completions", json!({"model": model, "prompt": "Hi", "max_tokens": 1}))
    };
    complete("offline").assert_error(400, &["offline"]);
    assert_eq!(hub.state().requests, []);
    complete("a").assert_ok();
    // The engine would begin with the repository's refs, which warmbunk never asks for.
    assert!(!hub.state().requests.iter().any(|(target, _)| target.ends_with("/refs")));

    hub.state().requests.clear();
    gateway.post("/models/unload", json!({"model": "a"})).assert_ok();
    gateway.await_state("a", "unloaded");
    complete("a").assert_ok();
    complete("offline").assert_ok();
    assert_eq!(hub.state().requests, []);
    assert!(!gateway.entry("a")["status"]["args"].to_string().contains("--offline"));
}

#[test]
fn the_real_engine_fetches_a_model_url_itself() {
    let hub = StandInHub::start();
    hub.state().extra.insert("/smol.gguf".to_owned(), real_model().to_owned());
    let url = format!("{}/smol.gguf", hub.cdn_url);
    let preset = format!("[a]\nc = 256\nthreads = 1\nmodel-url = {url}\n");
    let gateway = Home::new(&preset).with_hub(&hub).with_engine(real_engine()).serve("");
    let request = json!({"model": "a", "prompt": "Hi", "max_tokens": 1});
    gateway.post("/v1/completions", request).assert_ok();
    assert_says(&gateway.log(), &["downloading a (pid", " loading a (pid"]);
}
