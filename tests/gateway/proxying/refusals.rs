//! Requests that cannot work are refused before they cost a load.

use std::fs::File;

use gguf_rs_lib::format::{GGUFHeader, Metadata, MetadataValue};
use reqwest::Method;
use reqwest::blocking::multipart::Form;
use serde_json::json;

use crate::support::*;

fn write_header(home: &Home, name: &str, architecture: &str, key: &str) {
    let mut metadata = Metadata::new();
    metadata.insert("general.architecture".into(), MetadataValue::String(architecture.into()));
    metadata.insert(key.into(), MetadataValue::String("kev".into()));
    let mut file = File::create(home.path(name)).unwrap();
    GGUFHeader::new(0, metadata.len() as u64).write_to(&mut file).unwrap();
    metadata.write_to(&mut file).unwrap();
    file.set_len(1024).unwrap();
}

#[test]
fn an_unknown_route_loads_a_model_only_when_asked_to() {
    let gateway = Home::new(TWO_MODELS).serve("--models-max 1");
    gateway.ask("a").assert_ok();
    let mistakes =
        ["//v1/chat/completions", "/v1/v1/messages", "/v1/chat/completions/", "/v1/infill"];
    for path in mistakes {
        for body in [json!({"model": "b"}), json!({"model": "nobody"}), json!({})] {
            gateway.post(path, body).assert_error(404, &[path, "?autoload=true"]);
        }
    }
    assert_eq!(gateway.starts(), "a");
    gateway.post("/later", json!({"model": "a"})).assert_ok();
    gateway.post("/later?autoload=true", json!({"model": "b"})).assert_ok();
    gateway.post("/upstream/a/later", json!({})).assert_ok();
    assert_eq!(gateway.starts(), "a b a");
}

#[test]
fn what_the_engine_would_refuse_evicts_nothing() {
    let sections = "[embeds]\nembeddings = true\npooling = none\n[encoder]\nmodel = bert.gguf\n\
        [sees]\nmmproj = vision.gguf";
    let home = Home::new(&format!("{TWO_MODELS}{sections}"));
    write_header(&home, "bert.gguf", "nomic-bert", "general.name");
    write_header(&home, "vision.gguf", "clip", "general.name");
    let gateway = home.serve("--models-max 1");
    gateway.ask("a").assert_ok();
    for (model, path, status, phrase) in [
        ("b", "/v1/embeddings", 501, "embeddings = true"),
        ("b", "/upstream/b/%65mbedding", 501, "embeddings = true"),
        ("embeds", "/v1/rerank", 501, "reranking = true"),
        ("embeds", "/v1/embeddings", 400, "pooling"),
        ("encoder", CHAT, 500, "cannot generate"),
        ("encoder", "/v1/messages", 500, "cannot generate"),
        ("b", "/v1/audio/speech", 501, "mmproj"),
        ("b", "/v1/systemone", 501, "decision model"),
        ("b", "/props", 501, "props = true"),
        ("b", "/v1/chat/completions/control", 400, "not loaded"),
    ] {
        gateway.post(path, json!({"model": model})).assert_error(status, &[phrase]);
    }
    for (path, key, part) in [
        (CHAT, "messages", "image_url"),
        ("/v1/messages", "messages", "image"),
        ("/v1/responses", "input", "input_image"),
    ] {
        let request = json!({"model": "b", key: [{"role": "user", "content": [{"type": part}]}]});
        gateway.post(path, request).assert_error(500, &["image input is not supported", "mmproj"]);
    }
    for model in ["b", "sees"] {
        let request = gateway.request(Method::POST, "/v1/audio/transcriptions");
        Reply::to(request.multipart(Form::new().text("model", model)))
            .assert_error(501, &["mmproj"]);
    }
    assert_eq!(gateway.starts(), "a");
}

#[test]
fn what_may_work_is_left_to_the_engine() {
    let sections = "[inherits]\nenv.LLAMA_ARG_EMBEDDINGS = 1\n[decides]\nmodel = decision.gguf\n\
        [ranks]\nembeddings = true\npooling = rank";
    let home = Home::new(&format!("{TWO_MODELS}{sections}"));
    write_header(&home, "decision.gguf", "toy", "toy.decision.type");
    let gateway = home.serve("--models-max 1");
    for (model, path) in [
        ("inherits", "/v1/embeddings"),
        ("decides", "/embedding"),
        ("ranks", "/rerank"),
        ("inherits", CHAT),
    ] {
        assert_eq!(gateway.post(path, json!({"model": model})).assert_ok()["model"], model);
    }
}

#[test]
fn hidden_slots_stay_hidden_however_the_route_is_spelt() {
    let by_variable = Home::new(TWO_MODELS).with_variable("LLAMA_ARG_ENDPOINT_SLOTS", "0");
    for home in [Home::new(&format!("{TWO_MODELS}no-slots = true")), by_variable] {
        let gateway = home.serve("");
        gateway.ask("b").assert_ok();
        for path in ["/slots?model=b", "/upstream/b/slots", "/upstream/b/%73lots"] {
            gateway.get(path).assert_error(400, &["does not show its slots"]);
        }
        // llama-server reads `%u0073` as `s`, but not once its `%` is escaped.
        assert_eq!(gateway.get("/upstream/b/%u0073lots").assert_ok()["uri"], "/%25u0073lots");
    }
}
