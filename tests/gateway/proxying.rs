//! Requests and replies on their way between a client and an engine.

mod commands;
mod events;
mod filters;
mod peers;
#[cfg(target_os = "linux")]
mod real_streams;
mod refusals;
mod scripted;

use std::io::Read;

use reqwest::Method;
use reqwest::blocking::multipart::{Form, Part};
use serde_json::json;

use crate::support::*;

#[test]
fn any_post_reaches_its_model_untouched() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let body = "{ \"tools\": [{\"model\": \"b\"}], \"x\": 1.50, \"model\": \"f\\u0069rst\" }\n";
    for path in [CHAT, "/v1/messages?beta=true", "/infill", "/v1/rerank", "/a/later/route"] {
        let request = gateway.request(Method::POST, path).header("anthropic-version", "1");
        let echo = Reply::to(request.body(body)).assert_ok();
        assert_eq!(
            (&echo["model"], &echo["uri"], &echo["body"]),
            (&json!("a"), &json!(path), &json!(body))
        );
        assert_eq!(echo["headers"]["anthropic-version"], "1");
    }
    assert_eq!(gateway.starts(), "a");
}

#[test]
fn a_form_or_the_query_can_name_the_model() {
    let home = Home::new(&format!("{TWO_MODELS}mmproj = ear.gguf"));
    write_projector(&home.path("ear.gguf"), "audio");
    let gateway = home.serve("");
    let form = Form::new()
        .part("file", Part::bytes(&b"RIFF name=\"model\""[..]).file_name("x.wav"))
        .text("model", "b");
    let echo = Reply::to(gateway.request(Method::POST, "/v1/audio/transcriptions").multipart(form))
        .assert_ok();
    assert_eq!(echo["model"], "b");
    assert_says(echo["body"].as_str().unwrap(), &["x.wav", "RIFF"]);
    assert_eq!(
        gateway.post("/lora-adapters?model=a", json!([{"id": 0}])).assert_ok()["model"],
        "a"
    );
}

#[test]
fn a_post_needs_no_body_where_the_engine_needs_none() {
    let gateway = Home::new(&format!("{TWO_MODELS}slot-save-path = .")).serve("");
    let post = |path| Reply::to(gateway.request(Method::POST, path));
    post("/v1/chat/completions?model=a").assert_error(400, &["it is empty"]);
    assert_eq!(post("/slots/0?action=erase&model=b").assert_ok()["n_erased"], 0);
    assert_eq!(gateway.starts(), "b");
}

#[test]
fn one_model_is_described_under_its_name_however_that_is_escaped() {
    let gateway = Home::new(&format!("{TWO_MODELS}[org/c:Q4]")).serve("");
    for path in ["/v1/models/org/c:Q4", "/models/org%2Fc%3AQ4"] {
        assert_eq!(gateway.get(path).assert_ok()["id"], "org/c:Q4");
    }
    gateway.get("/v1/models/nobody").assert_error(404, &["not found"]);
}

#[test]
fn a_reply_names_a_section_that_has_a_comma() {
    let preset =
        "[*]\nmodel = small.gguf\n[x, y]\nc = 512\n[q, cold]\ntemp = 0\n[q, hot]\ntemp = 1";
    let gateway = Home::new(preset).serve("");
    for name in ["x, y", "q, cold", "q, hot"] {
        assert_eq!(gateway.ask(name).assert_ok()["model"], name);
    }
}

#[test]
fn a_large_request_that_expects_continue_keeps_the_engines_status() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let body = json!({"padding": "x".repeat(3 << 20), "status": 422, "model": "a"}).to_string();
    let headers =
        format!("Expect: 100-continue\r\nConnection: close\r\nContent-Length: {}", body.len());
    let mut reply = String::new();
    gateway.send_raw(&headers, &body).read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 422"), "{}", &reply[..80]);
    assert!(reply.len() > body.len() && !reply.contains("\"expect\""));
}

#[test]
fn a_client_that_leaves_closes_its_connection_to_the_engine() {
    let gateway = Home::new(TWO_MODELS).serve("--models-max 1");
    for (count, stream) in [(1, false), (2, true)] {
        let client = gateway.ask_and_hold(json!({"model": "a", "stream": stream, "gate": "never"}));
        gateway.await_journal("gate", count);
        drop(client);
        gateway.await_journal("hangup", count);
    }
    gateway.ask("b").assert_ok();
}

#[test]
fn an_engine_without_unix_sockets_gets_a_loopback_port() {
    let gateway = Home::new(TWO_MODELS).with_variable("STAND_IN_WITHOUT_SOCKETS", "1").serve("");
    gateway.ask("a").assert_ok();
    assert_says(&gateway.last_start()["args"].to_string(), &["\"127.0.0.1\",\"--port\""]);
}

#[test]
fn a_long_or_escaped_name_finds_its_model() {
    let name = "a-name-of-more-than-thirty-two-letters-é";
    let gateway = Home::new(&format!("{TWO_MODELS}[{name}]\n")).serve("");
    let body = format!(
        r#"{{"user": "{}", "model": "{}"}}"#,
        "\\\"".repeat(99),
        name.replace('é', "\\u00e9")
    );
    assert_eq!(
        Reply::to(gateway.request(reqwest::Method::POST, CHAT).body(body)).assert_ok()["model"],
        name
    );
}
