//! `gateway.strip`, `gateway.default` and `gateway.force`, and `/v/` before a route.

use serde_json::{Value, json};

use crate::support::*;

/// The body that the engine has got.
fn sent(gateway: &Gateway, path: &str, body: Value) -> Value {
    serde_json::from_str(gateway.post(path, body).assert_ok()["body"].as_str().unwrap()).unwrap()
}

#[test]
fn filters_come_before_a_variants_defaults_and_share_its_process() {
    let preset = "[*]\nmodel = small.gguf\n[plain]\ntemp = 0.1\n[filtered]\ntemp = 0.5\n\
        gateway.strip = temperature, a.b\ngateway.force.a.c = [1]\ngateway.default.user = me\n\
        gateway.model = other";
    let gateway = Home::new(preset).serve("");
    let ask = |model| json!({"model": model, "temperature": 2, "a": {"b": 1, "c": 2, "d": 3}});
    assert_eq!(sent(&gateway, CHAT, ask("plain")), ask("plain"));
    let expected =
        json!({"model": "other", "temperature": 0.5, "a": {"c": [1], "d": 3}, "user": "me"});
    assert_eq!(sent(&gateway, CHAT, ask("filtered")), expected);
    assert_eq!(sent(&gateway, CHAT, json!({"model": "filtered", "user": "you"}))["user"], "you");
    assert_eq!(sent(&gateway, "/upstream/filtered/own", json!({"x": 1})), json!({"x": 1}));
    assert_eq!(gateway.journal("start").len(), 1);
}

#[test]
fn the_gateway_goes_by_the_request_as_it_is_after_the_filters() {
    let lines = "gateway.force.stream = true\ngateway.heartbeat-after = 0\nload-gate = never";
    let gateway = Home::new(&format!("{TWO_MODELS}{lines}")).serve("");
    assert_eq!(gateway.events(CHAT, Some(json!({"model": "b"}))).next(), ": keep-alive\n\n");
}

#[test]
fn llama_server_gets_a_route_without_a_version_and_none_of_other_servers() {
    let gateway = Home::new(TWO_MODELS).serve("");
    for path in ["/v1/images/generations", "/inference", "/v/audio/translations"] {
        gateway.post(path, json!({"model": "a"})).assert_error(404, &[path, "gateway.command"]);
    }
    gateway.get("/v1/audio/voices?model=a").assert_error(404, &["no route"]);
    assert_eq!(gateway.starts(), "");
    let echo = gateway.post("/v/messages?a=1", json!({"model": "a"})).assert_ok();
    assert_eq!(echo["uri"], "/v1/messages?a=1");
    assert_eq!(gateway.post("/v/messages", json!({"model": "nobody"})).json()["type"], "error");
}
