//! Sections that forward to another gateway, or to a hosted API.

mod faults;
mod routes;
// Windows and macOS have verifiers of their own, with other words and rules.
#[cfg(target_os = "linux")]
mod tls;

use reqwest::Method;
use serde_json::json;

use super::scripted::{Scripted, json_response};
use crate::support::*;

/// A gateway with the model `a`, and with the model `b` of `far` as `far`.
fn near(far: &Gateway, lines: &str, args: &str) -> Gateway {
    let url = format!("gateway.url = http://{}/v1", far.address);
    let preset = format!("[a]\nmodel = small.gguf\n[far]\n{url}\ngateway.model = b\n{lines}");
    Home::new(&preset).serve(args)
}

#[test]
fn a_peer_answers_beside_a_local_model_and_is_logged_like_one() {
    let far = Home::new(TWO_MODELS).serve("--api-key far-key");
    let near = near(&far, "gateway.api-key = far-key", "--models-max 1");
    near.ask("a").assert_ok();
    let timings = json!({"cache_n": 2, "prompt_n": 3, "predicted_n": 4});
    near.post(CHAT, json!({"model": "far", "timings": timings})).assert_ok();
    near.post("/infill", json!({"model": "far"})).assert_ok();
    assert_eq!((near.starts(), far.starts()), ("a".into(), "b".into()));
    assert_eq!(near.state("a"), "loaded");

    near.await_log("/infill 200 model=far");
    assert_says(&near.log(), &["prompt=5 reused=2 generated=4"]);
    let shown = ["/metrics", "/models", "/api/status", "/api/logs"].map(|path| near.get(path).text);
    assert_says(&shown[0], &["model=\"far\",status=\"200\"} 2"]);
    assert!(!(shown.concat() + &near.log()).contains("far-key"));
}

#[test]
fn a_client_that_leaves_ends_the_work_on_the_peer() {
    let far = Home::new(TWO_MODELS).serve("");
    let near = near(&far, "", "");
    for (count, stream) in [(1, false), (2, true)] {
        let client = near.ask_and_hold(json!({"model": "far", "stream": stream, "gate": "never"}));
        far.await_journal("gate", count);
        drop(client);
        far.await_journal("hangup", count);
    }
}

#[test]
fn a_stream_gets_heartbeats_while_the_peer_loads_for_longer_than_the_stall_timeout() {
    let far = Home::new(&format!("{TWO_MODELS}load-gate = loaded")).serve("");
    let near = near(&far, "gateway.heartbeat-after = 0\ngateway.stall-timeout = 2s", "");
    let mut stream = near.events(CHAT, Some(json!({"model": "far", "stream": true})));
    assert_eq!([stream.next(), stream.next()], [": keep-alive\n\n"; 2]);
    far.open_gate("loaded");
    assert!(stream.rest().ends_with("data: first\n\ndata: [DONE]\n\n"));
}

#[test]
fn a_reload_and_a_shutdown_let_an_answer_finish() {
    let far = Home::new(TWO_MODELS).serve("");
    let mut near = near(&far, "", "");
    let stream = near.open_stream("far");
    near.write("models-preset.ini", "[a]\nmodel = small.gguf\n");
    near.get("/models?reload=1").assert_ok();
    near.ask("far").assert_error(400, &["not found"]);
    near.signal(Signal::TERM);
    near.await_log("shutting down");
    far.open_gate("finish");
    assert_eq!(stream.rest(), "data: [DONE]\n\n");
    assert_eq!(near.exit_code(), Some(0));
}

#[test]
fn the_end_of_the_time_to_drain_is_an_error_event() {
    let far = Home::new(TWO_MODELS).serve("");
    let mut near = near(&far, "", "--drain-timeout 100ms");
    let stream = near.open_stream("far");
    near.signal(Signal::TERM);
    assert_says(&stream.rest(), &["\"error\"", "'far' was cut off", "shutting down"]);
    assert_eq!(near.exit_code(), Some(0));
}

#[test]
fn the_peer_gets_its_own_key_and_none_of_the_clients() {
    let reply = r#"{"id":"1","model":"org/real"}"#;
    let peer = Scripted::answering(json_response("200 OK\r\nset-cookie: a=b", reply));
    let gateway = peer.behind_gateway(
        "/api/v1/\ngateway.model = org/real\ngateway.api-key = peer-key\nalias = x",
    );
    let secrets = "authorization x-api-key api-key x-goog-api-key cookie proxy-authorization \
        cf-access-jwt-assertion x-auth-token openai-organization referer";
    for (path, target, anthropic_key) in [
        (CHAT, "/api/v1/chat/completions", None),
        ("/v1/messages?model=x&b=%20", "/api/v1/messages?model=org%2Freal&b=%20", Some("peer-key")),
        ("/v/messages", "/api/v1/messages", Some("peer-key")),
    ] {
        let mut request = gateway.request(Method::POST, path).header("anthropic-beta", "kept");
        for name in secrets.split(' ') {
            request = request.header(name, "clients-own");
        }
        let reply = Reply::to(request.json(&json!({"model": "x"})));
        assert_eq!(reply.assert_ok()["model"], "far");
        assert!(!reply.headers.contains_key("set-cookie"));
        let got = peer.last();
        assert_eq!((got.target(), got.text()), (target, r#"{"model":"org/real"}"#));
        assert!(!got.head.contains("clients-own"), "{}", got.head);
        assert_eq!(got.header("authorization"), Some("Bearer peer-key"));
        assert_eq!(got.header("x-api-key"), anthropic_key);
        assert_eq!(got.header("anthropic-beta"), Some("kept"));
        assert_eq!(got.header("host").unwrap(), format!("127.0.0.1:{}", peer.port));
    }
}

#[test]
fn a_peer_is_asked_for_the_sections_name_whatever_the_client_calls_it() {
    let peer = Scripted::answering(json_response("200 OK", "{}"));
    let gateway = peer.behind_gateway("\nalias = other");
    for (path, body) in [
        (CHAT, json!({"model": "other"})),
        (CHAT, json!({"model": "current"})),
        ("/v1/embeddings?model=other", json!({})),
        ("/upstream/far/v1/chat/completions", json!({"model": "dearer"})),
    ] {
        gateway.post(path, body).assert_ok();
        assert_eq!(peer.last().text(), r#"{"model":"far"}"#, "{path}");
    }
}
