//! Engines that fail to load, crash or stop answering.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::support::*;

#[test]
fn a_crash_ends_each_stream_with_an_error_event_in_its_dialect() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let dialects = [
        (CHAT, "data: ", Value::Null),
        ("/v1/messages", "event: error\ndata: ", json!("error")),
        ("/v1/responses", "event: error\ndata: ", json!("error")),
    ];
    let request = json!({"model": "a", "stream": true, "gate": "never", "first": "data: first\n\ndata: {\"ha"});
    let mut streams =
        dialects.clone().map(|(path, ..)| gateway.events(path, Some(request.clone())));
    for stream in &mut streams {
        assert_eq!(stream.next(), "data: first\n\n");
    }
    signal(gateway.last_pid(), Signal::KILL);
    for (mut stream, (_, prefix, kind)) in streams.into_iter().zip(dialects) {
        let event: Value =
            serde_json::from_str(stream.next().strip_prefix(prefix).unwrap()).unwrap();
        assert_eq!(event["type"], kind);
        assert_says(event["error"]["message"].as_str().unwrap(), &["'a' crashed", "SIGKILL"]);
    }
    assert_eq!(gateway.entry("a")["status"]["exit_code"], 137);
    gateway.ask("a").assert_ok();
    assert_eq!(gateway.starts(), "a a");
}

#[test]
fn a_death_between_requests_costs_the_next_one_only_a_load() {
    let gateway = Home::new(TWO_MODELS).serve("");
    for _ in 0..10 {
        gateway.ask("a").assert_ok();
        signal(gateway.last_pid(), Signal::KILL);
    }
}

#[test]
fn a_request_that_crashes_the_engine_is_not_repeated_and_a_loop_backs_off() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let crash = || gateway.post(CHAT, json!({"model": "a", "die": true}));
    crash().assert_error(503, &["'a' crashed", "told to die"]);
    assert_eq!(gateway.starts(), "a");
    eventually("a pause", || crash().text.contains("not started again"));
    gateway.ask("b").assert_ok();
    eventually("the pause ends", || gateway.ask("a").status == 200);
}

#[test]
fn a_failed_load_gives_the_engines_own_reason_to_all_who_waited() {
    let preset = format!("{TWO_MODELS}fail-load = unknown model architecture\nload-gate = go");
    let gateway = Home::new(&preset).serve("");
    let waiters = [gateway.ask_in_background("b"), gateway.ask_in_background("b")];
    gateway.await_waiting("b", 2);
    gateway.open_gate("go");
    for waiter in waiters {
        waiter.join().unwrap().assert_error(
            400,
            &["'b' failed to load (exit status: 1): unknown model architecture;"],
        );
    }
    assert_eq!(gateway.starts(), "b");
    let status = &gateway.entry("b")["status"];
    assert_eq!((&status["failed"], &status["exit_code"]), (&json!(true), &json!(1)));
}

#[test]
fn a_load_that_shows_no_progress_is_given_up() {
    let gateway =
        Home::new(&format!("{TWO_MODELS}load-gate = never\ngateway.load-timeout = 1s")).serve("");
    gateway.ask("b").assert_error(503, &["no progress for 1s", "gateway.load-timeout"]);
    assert!(!is_alive(gateway.pid_of("b")));
}

#[test]
fn an_engine_whose_socket_is_deleted_is_replaced() {
    let gateway = Home::new(TWO_MODELS).serve("");
    gateway.ask("a").assert_ok();
    std::fs::remove_dir_all(&gateway.socket_folders()[0]).unwrap();
    gateway.ask("a").assert_ok();
    assert_eq!(gateway.starts(), "a a");
}

#[test]
fn a_frozen_engine_is_replaced_and_a_request_that_it_never_read_is_answered() {
    let gateway =
        Home::new(&format!("{TWO_MODELS}gateway.stall-timeout = {SILENCE_LIMIT}")).serve("");
    gateway.ask("b").assert_ok();
    let frozen = gateway.last_pid();
    signal(frozen, Signal::STOP);
    gateway.ask("b").assert_ok();
    assert!(!process::children(gateway.pid()).contains(&frozen));
    gateway.await_log("'b' stopped answering");
}

#[test]
fn an_engine_that_is_healthy_but_does_no_work_for_its_client_is_replaced() {
    let gateway =
        Home::new(&format!("{TWO_MODELS}gateway.stall-timeout = {SILENCE_LIMIT}")).serve("");
    let stream =
        gateway.events(CHAT, Some(json!({"model": "b", "chunks": 1, "pause_ms": 600_000})));
    assert_says(&stream.rest(), &["'b' stopped answering", "gateway.stall-timeout"]);
    gateway.ask("b").assert_ok();
}

#[test]
fn an_engine_is_not_blamed_for_a_client_that_pauses() {
    let preset =
        TWO_MODELS.replace("[a]", &format!("gateway.stall-timeout = {SILENCE_LIMIT}\n[a]"));
    let gateway = Home::new(&preset).serve("--max-body 1MiB --max-buffered 4MiB");
    // Far more than the gateway and the sockets hold, so that the engine has to wait.
    let request = json!({"model": "b", "chunks": 2000, "tag": "x".repeat(12_000)});
    let unread = gateway.events(CHAT, Some(request));
    // The pause lasts until the same limit has run out twice for an engine that is to blame.
    for _ in 0..2 {
        let stalled =
            gateway.events(CHAT, Some(json!({"model": "a", "stream": true, "gate": "never"})));
        assert_says(&stalled.rest(), &["'a' stopped answering"]);
    }
    gateway.await_open_requests("b", 1);
    assert!(unread.rest().ends_with("data: [DONE]\n\n"));
}

#[test]
fn a_pipe_in_place_of_the_preset_or_a_state_file_stops_nothing() {
    let pipe = |path: &Path| {
        std::fs::remove_file(path).unwrap();
        mkfifoat(CWD, path, Mode::RWXU).unwrap();
    };
    let mut gateway = Home::new(TWO_MODELS).serve("");
    gateway.ask("a").assert_ok();
    gateway.signal(Signal::KILL);
    gateway.exit_code();
    let state = WalkDir::new(gateway.path(".local/state")).into_iter().map(Result::unwrap);
    let files: Vec<_> = state.filter(|entry| entry.file_type().is_file()).collect();
    assert!(files.len() >= 3, "{files:?}");
    for file in &files {
        pipe(file.path());
    }
    gateway.start_again();
    gateway.ask("a").assert_ok();

    pipe(&gateway.path("models-preset.ini"));
    gateway.await_log("not reloaded");
    std::fs::remove_file(gateway.path("models-preset.ini")).unwrap();
    gateway.write("models-preset.ini", &format!("{TWO_MODELS}[c]\n"));
    eventually("the next edit applies", || gateway.ask("c").status == 200);
}

#[test]
fn a_death_halfway_through_a_reply_is_a_proper_error() {
    let gateway = Home::new(TWO_MODELS).serve("");
    gateway.post(CHAT, json!({"model": "a", "cut": true})).assert_error(503, &["'a' crashed"]);
}

#[test]
fn a_burst_beyond_the_engines_backlog_is_answered() {
    let gateway = Home::new(&format!("{TWO_MODELS}load-gate = go")).serve("");
    let waiters: Vec<_> = (0..60).map(|_| gateway.ask_in_background("b")).collect();
    gateway.await_waiting("b", 60);
    gateway.open_gate("go");
    for waiter in waiters {
        waiter.join().unwrap().assert_ok();
    }
}

#[test]
fn a_log_that_nobody_reads_stops_nothing() {
    let home = Home::new(TWO_MODELS);
    let mut gateway = home.command("serve --port 0").stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(gateway.stderr.take().unwrap()).lines();
    let address =
        log.find_map(|line| Some(line.ok()?.split_once("listening on ")?.1.to_owned())).unwrap();
    let client = reqwest::blocking::Client::builder().no_proxy().timeout(TIMEOUT).build().unwrap();
    // Far more than a pipe holds.
    let ask = |_| client.post(format!("{address}/{}", "x".repeat(200))).body("{}").send().is_ok();
    let has_answered_all = (0..1000).all(ask);
    gateway.kill().unwrap();
    gateway.wait().unwrap();
    assert!(has_answered_all);
}
