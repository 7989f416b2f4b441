//! The routes of llama-server's router: listing, loading and unloading models.

mod differential;
mod downloads;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_list_has_the_routers_fields_and_no_token() {
    let gateway =
        Home::new(&format!("{TWO_MODELS}tags = y, x\nc = 8\nalias = bee\nhf-token = secret"))
            .serve("");
    let mut entry = gateway.entry("b");
    assert!(entry["created"].take().is_u64());
    let args = json!([
        stand_in_engine(),
        "--alias",
        "b",
        "--tags",
        "y, x",
        "--ctx-size",
        "8",
        "--model",
        "small.gguf"
    ]);
    let preset = "[b]\ntags = y, x\nctx-size = 8\nmodel = small.gguf\n\n";
    let expected = json!({
        "id": "b", "aliases": ["bee"], "tags": ["x", "y"], "object": "model", "owned_by": "llamacpp", "source": "preset", "can_remove": false, "created": null, "context_length": 256,
        "status": {"value": "unloaded", "args": args, "preset": preset},
        "architecture": {"input_modalities": ["text"], "output_modalities": ["text"]},
    });
    assert_eq!(entry, expected);
    assert_eq!(gateway.get("/v1/models").assert_ok()["data"][0]["id"], "a");
    assert_eq!(gateway.get("/health").assert_ok(), json!({"status": "ok"}));
    assert_eq!(gateway.get("/props").assert_ok()["role"], "router");
}

#[test]
fn load_and_unload_answer_at_once_and_are_announced() {
    let gateway = Home::new(&format!("{TWO_MODELS}load-gate = loaded")).serve("");
    let mut events = gateway.events("/models/sse", None);
    let mut next = || -> Value {
        serde_json::from_str(events.next().strip_prefix("data: ").unwrap()).unwrap()
    };
    let order = |path, model| gateway.post(path, json!({"model": model}));

    assert_eq!(order("/models/load", "b").assert_ok(), json!({"success": true}));
    assert_eq!(gateway.state("b"), "loading");
    assert_eq!(
        next(),
        json!({"model": "b", "event": "model_status", "data": {"status": "loading"}})
    );
    order("/models/load", "b").assert_error(400, &["model is already running"]);
    gateway.open_gate("loaded");
    assert_eq!(next()["data"]["status"], "loaded");

    let stream = gateway.open_stream("b");
    assert_eq!(order("/models/unload", "b").assert_ok(), json!({"success": true}));
    gateway.open_gate("finish");
    assert_eq!(stream.rest(), "data: [DONE]\n\n");
    let data = json!({"status": "unloaded", "exit_code": 0});
    assert_eq!(next(), json!({"model": "b", "event": "status_change", "data": data}));

    order("/models/unload", "b").assert_error(400, &["model is not running"]);
    order("/models/unload", "nope").assert_error(400, &["not found"]);
    order("/models/load", "nope").assert_error(404, &["not found"]);
}

#[test]
fn status_requests_reach_a_loaded_model_and_load_no_other() {
    let gateway = Home::new(TWO_MODELS).serve("--models-max 1");
    gateway.ask("a").assert_ok();
    for path in ["/props", "/slots", "/metrics", "/lora-adapters"] {
        assert_eq!(gateway.get(&format!("{path}?model=first")).assert_ok()["model"], "a");
        gateway
            .get(&format!("{path}?model=b&autoload=true"))
            .assert_error(400, &["model is not loaded"]);
    }
    gateway.get("/slots").assert_error(400, &["?model="]);
    assert_eq!(gateway.starts(), "a");
}

#[test]
fn without_autoload_only_an_order_loads() {
    let preset = format!("{TWO_MODELS}load-gate = loaded");
    let by_variable = Home::new(&preset).with_variable("LLAMA_ARG_MODELS_AUTOLOAD", "0").serve("");
    for gateway in [Home::new(&preset).serve("--no-models-autoload"), by_variable] {
        gateway.ask("b").assert_error(400, &["model is not loaded"]);
        gateway.post("/models/load", json!({"model": "b"})).assert_ok();
        gateway.ask("b").assert_error(503, &["Loading model"]);
        gateway.open_gate("loaded");
        gateway.await_state("b", "loaded");
        gateway.ask("b").assert_ok();
        gateway.post("/tokenize?autoload=true", json!({"model": "a"})).assert_ok();
    }
}

#[test]
fn a_loads_progress_reaches_a_client_that_subscribes_during_it() {
    let gateway = Home::new("[telling]\nmodel = small.gguf\nload-gate = never").serve("");
    gateway.post("/models/load", json!({"model": "telling"})).assert_ok();
    let mut events = gateway.events("/models/sse", None);
    assert!((0..3).any(|_| events.next().contains(r#""progress":{"value":0.5}"#)));
}
