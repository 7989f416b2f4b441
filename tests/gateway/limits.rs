//! What one client may take of the gateway.

mod memory;

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::{CHAT, Home, SILENCE_LIMIT, TWO_MODELS, assert_says, eventually};

fn reply_of(mut connection: TcpStream) -> String {
    let mut reply = Vec::new();
    let _ = connection.read_to_end(&mut reply);
    String::from_utf8(reply).unwrap()
}

#[test]
fn a_body_is_limited_whether_its_length_is_announced_or_not() {
    let gateway = Home::new(TWO_MODELS).serve("--max-body 0.001MiB");
    assert_says(&reply_of(gateway.send_raw("Content-Length: 2000", "{")), &[" 413 ", "--max-body"]);
    let chunks = format!("258\r\n{}\r\n", "x".repeat(600)).repeat(2);
    assert_says(&reply_of(gateway.send_raw("Transfer-Encoding: chunked", &chunks)), &[" 413 "]);
    gateway.ask("a").assert_ok();
}

#[test]
fn waiting_requests_are_limited_in_number_and_in_bytes_until_they_are_served() {
    let gateway = Home::new(&format!("{TWO_MODELS}load-gate = go\n"))
        .serve("--max-queue 2 --max-body 1MiB --max-buffered 1MiB");
    gateway.ask("a").assert_ok();
    let large = |model| json!({"model": model, "user": "x".repeat(600_000)});
    let await_waiters = |count: u64| {
        eventually("they wait", || gateway.status()["waiting"][0]["requests"] == count)
    };
    let first = gateway.ask_and_hold(large("b"));
    await_waiters(1);
    gateway.post(CHAT, large("a")).assert_error(503, &["--max-buffered"]);
    let second = gateway.ask_in_background("b");
    await_waiters(2);
    gateway.ask("b").assert_error(503, &["--max-queue"]);
    gateway.ask("a").assert_ok();

    drop(first);
    await_waiters(1);
    gateway.post(CHAT, large("a")).assert_ok();
    gateway.open_gate("go");
    second.join().unwrap().assert_ok();
}

#[test]
fn a_sender_that_stalls_is_dropped_but_a_long_answer_is_not() {
    let gateway = Home::new(TWO_MODELS).serve(&format!("--sender-timeout {SILENCE_LIMIT}"));
    let stream = gateway.open_stream("a");
    let mut in_its_headers = TcpStream::connect(&gateway.address).unwrap();
    in_its_headers.write_all(b"POST / HTTP/1.1\r\nHo").unwrap();
    assert_says(
        &reply_of(gateway.send_raw("Content-Length: 20", "{")),
        &[" 408 ", "--sender-timeout"],
    );
    assert!(!reply_of(in_its_headers).contains(" 200 "));
    gateway.open_gate("finish");
    assert_eq!(stream.rest(), "data: [DONE]\n\n");
}
