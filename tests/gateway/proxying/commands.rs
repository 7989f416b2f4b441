//! Which requests load a section with `gateway.command`, and what its server gets.

use reqwest::Method;
use reqwest::blocking::multipart::{Form, Part};
use serde_json::json;

use crate::support::*;

/// A gateway with room for one of the model `a` and the command `other`.
fn serve(lines: &str) -> Gateway {
    let program = stand_in_engine().display();
    let command = format!("\"{program}\" --alias other --host 127.0.0.1 --port ${{PORT}}");
    let preset = format!("[a]\nmodel = small.gguf\n[other]\ngateway.command = {command}\n{lines}");
    Home::new(&preset).serve("--models-max 1")
}

#[test]
fn a_route_of_any_kind_of_server_loads_a_command() {
    let gateway = serve("");
    let sound = || Form::new().part("file", Part::bytes(&b"RIFF"[..])).text("model", "other");
    for request in [
        gateway.request(Method::POST, "/v1/audio/transcriptions").multipart(sound()),
        gateway.request(Method::POST, "/inference").multipart(sound()),
        gateway.request(Method::POST, "/v1/rerank").json(&json!({"model": "other"})),
        gateway.request(Method::POST, "/sdapi/v1/txt2img").json(&json!({"model": "Other:latest"})),
        gateway.request(Method::GET, "/v1/audio/voices?model=other"),
        gateway.request(Method::PUT, "/upstream/other/settings").body("plain text"),
    ] {
        assert_eq!(Reply::to(request).assert_ok()["model"], "other");
        gateway.ask("a").assert_ok();
    }
    assert_eq!(gateway.starts(), ["other a"; 6].join(" "));
}

#[test]
fn a_static_file_another_site_or_a_scraper_loads_nothing() {
    let gateway = serve("");
    let from_elsewhere = gateway.request(Method::GET, "/upstream/other/");
    Reply::to(from_elsewhere.header("sec-fetch-site", "cross-site"))
        .assert_error(409, &["'other'"]);
    gateway.get("/upstream/other/assets/app.JS").assert_error(409, &["not loaded"]);
    gateway.get("/metrics?model=other").assert_error(400, &["not loaded"]);
    assert_eq!(gateway.starts(), "");
    for path in ["/upstream/other/", "/upstream/other/assets/app.js", "/metrics?model=other"] {
        gateway.get(path).assert_ok();
    }
}

#[test]
fn a_command_gets_the_alias_that_was_asked_for_and_its_own_key() {
    let gateway = serve("alias = tts-1\ngateway.api-key = own-key\n");
    let request = gateway.request(Method::POST, CHAT).json(&json!({"model": "tts-1"}));
    let request = request.bearer_auth("clients-own").header("cookie", "clients-own");
    let echo = Reply::to(request).assert_ok();
    assert_eq!(echo["body"], r#"{"model":"tts-1"}"#);
    assert_eq!(echo["headers"]["authorization"], "Bearer own-key");
    assert!(!echo.to_string().contains("clients-own"), "{echo}");
    assert_eq!(gateway.ask("current").assert_ok()["body"], r#"{"model":"other"}"#);
}

#[test]
fn a_stream_is_not_resumable_and_ends_with_its_client() {
    let gateway = serve("");
    let body = json!({"model": "other", "stream": true, "gate": "never"}).to_string();
    let headers = format!("X-Conversation-Id: 1\r\nContent-Length: {}", body.len());
    let client = gateway.send_raw(&headers, &body);
    gateway.await_journal("gate", 1);
    drop(client);
    gateway.await_journal("hangup", 1);
    gateway.ask("a").assert_ok();
}
