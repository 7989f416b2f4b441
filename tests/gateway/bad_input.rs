//! Bad presets, files and requests. Each gets a clear error, and the model that runs is left alone.

use std::io::Read;

use reqwest::Method;
use serde_json::json;

use crate::support::*;

#[test]
fn a_model_that_cannot_load_evicts_nothing() {
    let cases: [(&str, &[&str]); 13] = [
        ("model = absent.gguf", &["models-preset.ini:7: absent.gguf", "No such file"]),
        ("model = cut.gguf", &["cut.gguf is truncated: it has 49%", "download"]),
        ("model = models-preset.ini", &["is not a GGUF file"]),
        ("model = .", &["is not a GGUF file"]),
        ("model = x-00001-of-00002.gguf", &["x-00002-of-00002.gguf"]),
        ("mmproj = absent.gguf", &["absent.gguf"]),
        ("md = cut.gguf", &["truncated"]),
        ("lora = small.gguf,absent.gguf", &["absent.gguf"]),
        ("lora-scaled = small.gguf:1,absent.gguf:0.5", &[": absent.gguf cannot be read"]),
        ("fa = off\nctv = q8_0", &["needs flash attention"]),
        ("spec-type = draft-mtp", &["no MTP layer"]),
        ("reject = invalid cache type", &["rejects its options: invalid cache type"]),
        ("n-cpu-meo = 3", &["models-preset.ini:7", "did you mean `n-cpu-moe`"]),
    ];
    for (line, phrases) in cases {
        let home = Home::new(&format!("{TWO_MODELS}{line}"));
        write_model(&home.path("x-00001-of-00002.gguf"), 0..5, 1);
        write_model(&home.path("cut.gguf"), 0..10, 1);
        std::fs::File::options()
            .write(true)
            .open(home.path("cut.gguf"))
            .unwrap()
            .set_len(5 << 20)
            .unwrap();
        let gateway = home.serve("--models-max 1");
        gateway.ask("a").assert_ok();
        gateway.ask("b").assert_error(400, phrases);
        gateway.post("/models/load", json!({"model": "b"})).assert_error(400, phrases);
        gateway.ask("a").assert_ok();
        assert_eq!(gateway.starts(), "a", "{line}");
    }
}

#[test]
fn files_are_looked_at_again_before_each_load() {
    let gateway = Home::new(&format!("{TWO_MODELS}model = late.gguf")).serve("--models-max 1");
    gateway.ask("b").assert_error(400, &["late.gguf"]);
    write_model(&gateway.path("late.gguf"), 0..10, 1);
    gateway.ask("b").assert_ok();
    gateway.ask("a").assert_ok();
    gateway.write("late.gguf", "GGUF");
    gateway.ask("b").assert_error(400, &["truncated"]);
    assert_eq!(gateway.state("a"), "loaded");
}

#[test]
fn an_unknown_model_is_told_the_nearest_names_in_its_dialect() {
    let gateway = Home::new(&format!("{TWO_MODELS}[qwen3-coder]")).serve("");
    let phrases = ["model 'Qwen3-codr' not found", "nearest names are 'qwen3-coder'"];
    gateway.ask("Qwen3-codr").assert_error(400, &phrases);
    let anthropic = gateway.post("/v1/messages", json!({"model": "Qwen3-codr"}));
    anthropic.assert_error(400, &phrases);
    assert_eq!(anthropic.json()["type"], "error");
    assert!(gateway.ask(&"x".repeat(1 << 20)).text.len() < 1000);
}

#[test]
fn bad_bodies_load_nothing() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let nested = "[".repeat(100_000);
    let cases: [(&[u8], &str); 8] = [
        (b"", "not valid JSON"),
        (b"{\"model\": \"a\"", "not valid JSON"),
        (b"{\"model\": \"a\"} more", "not valid JSON"),
        (b"{\"model\": \"a\", \"x\": \"\xff\"}", "not UTF-8"),
        (nested.as_bytes(), "not valid JSON"),
        (b"[\"a\"]", "model name is missing"),
        (b"{\"model\": 7}", "model name is missing"),
        (b"{\"model\": \"\"}", "model name is missing"),
    ];
    for (body, phrase) in cases {
        Reply::to(gateway.request(Method::POST, CHAT).body(body.to_vec()))
            .assert_error(400, &[phrase]);
    }
    let form = gateway
        .request(Method::POST, CHAT)
        .header("content-type", "multipart/form-data; boundary=x");
    Reply::to(form.body("nonsense")).assert_error(400, &["multipart"]);
    assert_eq!(gateway.starts(), "");
}

#[test]
fn a_body_that_is_announced_too_large_is_refused_before_it_arrives() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let mut status = [0; 12];
    gateway.send_raw("Content-Length: 8000000000", "{").read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[test]
fn unknown_routes_load_nothing() {
    let gateway = Home::new(TWO_MODELS).serve("");
    gateway.post("/api/completions", json!({"model": "a"})).assert_error(404, &["/v1"]);
    gateway.get("/nowhere").assert_error(404, &["GET /nowhere"]);
    assert_eq!(gateway.starts(), "");
}
