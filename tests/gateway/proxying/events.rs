//! What a stream's events count for, how a stream fails, and clients that are slow to read one.

use std::io::Read;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const RESPONSES: &str = "/v1/responses";
const CREATED: &str = "event: response.created\ndata: {\"response\":{\"id\":\"resp_engine\"}}\n\n";
const PROGRESS: &str = "data: {\"prompt_progress\":{\"total\":9,\"processed\":1}}\n\n";

fn last_request(gateway: &Gateway) -> Value {
    eventually("it is logged", || gateway.status()["requests"] != json!([]));
    gateway.status()["requests"].as_array().unwrap().last().unwrap().clone()
}

fn last_event(stream: &str) -> Value {
    serde_json::from_str(stream.rsplit_once("data: ").unwrap().1).unwrap()
}

#[test]
fn pings_do_not_hide_the_counts_in_anthropics_first_event() {
    let usage = json!({"cache_read_input_tokens": 9, "input_tokens": 3, "output_tokens": 0});
    let deltas = "event: content_block_delta\ndata: {}\n\n:\n\n".repeat(9);
    let end = "event: message_delta\ndata: {\"output_tokens\":5}\n\n";
    let last = format!("event: message_start\ndata: {usage}\n\n{deltas}{end}{}", ":\n\n".repeat(9));
    for bytewise in [false, true] {
        let gateway = Home::new(TWO_MODELS).serve("");
        let request = json!({"model": "a", "stream": true, "first": ":\n\n", "gate": "go", "last": last, "bytewise": bytewise});
        let mut stream = gateway.events("/v1/messages", Some(request));
        assert_eq!(stream.next(), ":\n\n");
        gateway.open_gate("go");
        assert_eq!(stream.rest(), last);
        let row = last_request(&gateway);
        let counts = [&row["prompt_tokens"], &row["reused_tokens"], &row["generated_tokens"]];
        assert_eq!(counts, [12, 9, 5]);
    }
}

#[test]
fn neither_a_ping_nor_progress_is_a_first_token() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let first = format!(":\n\n{PROGRESS}");
    let request = json!({"model": "a", "stream": true, "first": first, "gate": "never"});
    let mut stream = gateway.events(CHAT, Some(request));
    assert_eq!(stream.next() + &stream.next(), first);
    drop(stream);
    assert_eq!(last_request(&gateway)["first_token_ms"], Value::Null);
}

// Wine cannot tell the CPU time of another process.
#[test]
#[cfg(unix)]
fn an_engine_that_only_pings_has_stalled() {
    let gateway =
        Home::new(&format!("{TWO_MODELS}gateway.stall-timeout = {SILENCE_LIMIT}")).serve("");
    for ping in [":\n\n", PROGRESS] {
        let request = json!({"model": "b", "stream": true, "ping": ping, "gate": "never"});
        let stream = gateway.events(CHAT, Some(request)).rest();
        assert_says(&stream, &[&ping.repeat(2), "data: {\"error\"", "stall-timeout"]);
    }
}

#[test]
fn a_response_is_created_once_even_after_a_ping() {
    let preset = format!("{TWO_MODELS}load-gate = loaded\ngateway.heartbeat-after = 10ms");
    for bytewise in [false, true] {
        let gateway = Home::new(&preset).serve("");
        let last = format!(":\n\n{CREATED}{}", CREATED.replace("created", "completed"));
        let request = json!({"model": "b", "stream": true, "first": ":\n\n", "gate": "go", "last": last, "bytewise": bytewise});
        let mut stream = gateway.events(RESPONSES, Some(request));
        let created = last_event(&stream.next());
        gateway.open_gate("loaded");
        while stream.next() != ":\n\n" {}
        gateway.open_gate("go");
        let rest = stream.rest();
        assert!(!rest.contains("response.created"), "{rest}");
        assert_eq!(last_event(&rest)["response"]["id"], created["response"]["id"]);
    }
}

#[test]
fn the_engines_pings_do_not_put_off_the_heartbeats_that_codex_needs() {
    let gateway = Home::new(&format!("{TWO_MODELS}gateway.heartbeat-after = 1s")).serve("");
    let request =
        json!({"model": "b", "stream": true, "first": CREATED, "ping": ":\n\n", "gate": "never"});
    let mut stream = gateway.events(RESPONSES, Some(request));
    assert!((0..200).any(|_| stream.next().starts_with("event: response.in_progress")));
}

#[test]
fn every_failure_of_a_responses_stream_ends_in_response_failed() {
    let preset = format!("{TWO_MODELS}load-gate = loaded\ngateway.heartbeat-after = 10ms");
    let gateway = Home::new(&preset).serve("");
    let assert_fails = |stream: String, code: &str, message: &str| {
        let failed = last_event(&stream);
        assert_eq!(
            [&failed["type"], &failed["response"]["error"]["code"]],
            ["response.failed", code]
        );
        assert_says(failed["response"]["error"]["message"].as_str().unwrap(), &[message]);
        // OpenAI's SDK raises on an event that has `error` at its top.
        let (before, _) = stream.rsplit_once("event: response.failed").unwrap();
        assert!(last_event(before)["error"].is_object(), "{stream}");
        failed["response"]["id"].clone()
    };

    let request = json!({"model": "b", "stream": true, "status": 400});
    let mut refused = gateway.events(RESPONSES, Some(request));
    let created = last_event(&refused.next());
    gateway.open_gate("loaded");
    let id = assert_fails(refused.rest(), "context_length_exceeded", "too long");
    assert_eq!(id, created["response"]["id"]);

    let error = "data: {\"error\":{\"code\":400,\"message\":\"bad tool\"}}\n\n";
    let request = json!({"model": "a", "stream": true, "first": CREATED, "last": error});
    let id =
        assert_fails(gateway.events(RESPONSES, Some(request)).rest(), "invalid_prompt", "bad tool");
    assert_eq!(id, "resp_engine");

    let request = json!({"model": "a", "stream": true, "first": CREATED, "gate": "never"});
    let mut crashing = gateway.events(RESPONSES, Some(request));
    crashing.next();
    signal(gateway.pid_of("a"), Signal::KILL);
    assert_fails(crashing.rest(), "server_error", "crashed");
}

/// A stream of 20 MB, which no socket's buffer holds, after a prompt long enough to be kept.
fn flood(gateway: &Gateway) -> reqwest::blocking::Response {
    let request = json!({"model": "a", "prompt": "x".repeat(2000), "chunks": 200, "burst": true, "tag": "x".repeat(100_000)});
    gateway.request(Method::POST, CHAT).json(&request).send().unwrap()
}

fn assert_whole(mut flood: reqwest::blocking::Response) {
    let mut text = String::new();
    flood.read_to_string(&mut text).unwrap();
    assert_eq!(text.matches("\"number\"").count(), 200);
    assert!(text.ends_with("data: [DONE]\n\n"));
}

#[test]
fn a_client_that_stops_reading_holds_neither_the_slot_nor_the_model() {
    let gateway = Home::new(&TWO_MODELS.replace("[a]", "[a]\nnp = 1")).serve("--models-max 1");
    let paused = flood(&gateway);
    gateway.ask("a").assert_ok();
    gateway.ask("b").assert_ok();
    assert_eq!(gateway.state("a"), "unloaded");
    assert_whole(paused);
}

#[test]
fn without_room_for_its_backlog_a_stream_waits_for_its_client_and_others_are_served() {
    let gateway = Home::new(TWO_MODELS).serve("--max-body 1MiB --max-buffered 2MiB");
    let paused = flood(&gateway);
    gateway.post(CHAT, json!({"model": "b", "user": "x".repeat(300_000)})).assert_ok();
    assert_eq!(gateway.status()["models"][0]["open_requests"], 1);
    assert_whole(paused);
}

#[test]
fn a_resumable_request_can_be_stopped_while_its_model_loads() {
    let gateway = Home::new(&format!("{TWO_MODELS}load-gate = never")).serve("");
    let request = gateway.request(Method::POST, CHAT).header("x-conversation-id", "c::b");
    let request = request.json(&json!({"model": "b", "stream": true}));
    let waiting = std::thread::spawn(|| Reply::to(request));
    gateway.await_state("b", "loading");
    let address = "/v1/stream?conv_id=c%3A%3Ab";
    gateway.get(address).assert_error(503, &["model is loading"]);
    assert_eq!(Reply::to(gateway.request(Method::DELETE, address)).status, 204);
    waiting.join().unwrap().assert_error(400, &["cancelled by a stop"]);
    gateway.get(address).assert_error(404, &["stream is unknown or has expired"]);
}
