//! Names, lists, and `keep_alive`.

use std::time::{Duration, SystemTime};

use gguf_rs_lib::format::{Metadata, MetadataValue};

use super::*;

/// Sends a request without content, and returns its `done_reason`.
fn keep(gateway: &Gateway, model: &str, keep_alive: Value) -> Value {
    let request = json!({"model": model, "keep_alive": keep_alive});
    gateway.post("/api/generate", request).assert_ok()["done_reason"].take()
}

/// How long the one loaded model stays, by `/api/ps`.
fn time_left(gateway: &Gateway) -> Duration {
    let list = gateway.get("/api/ps").assert_ok();
    let expiry = humantime::parse_rfc3339(list["models"][0]["expires_at"].as_str().unwrap());
    expiry.unwrap().duration_since(SystemTime::now()).unwrap()
}

#[test]
fn every_listed_name_leads_to_its_section_in_both_apis() {
    let sections = ["Plain", "plain", "qwen3:8b", "u/Repo:Q4_0", "x", "x:latest", "y:latest"];
    let preset: String = sections.iter().map(|name| format!("[{name}]\n")).collect();
    let preset = format!("[*]\nmodel = small.gguf\n{preset}[hidden]\ngateway.unlisted = true\n");
    let gateway = Home::new(&preset).serve("");
    let listed = names(&gateway, "/api/tags");
    assert_eq!(
        listed,
        ["Plain:latest", "plain:latest", "qwen3:8b", "u/Repo:Q4_0", "x", "x:latest", "y:latest"]
    );
    let others = [
        ("QWEN3:8B", "qwen3:8b"),
        ("Y", "y:latest"),
        ("hf.co/u/repo:UD-Q4_0", "u/Repo:Q4_0"),
        ("hf.co/u/Repo:latest", "u/Repo:Q4_0"),
        ("hidden:latest", "hidden"),
    ];
    for (name, section) in listed.iter().map(String::as_str).zip(sections).chain(others) {
        let shown = gateway.post("/api/show", json!({"name": name})).assert_ok();
        assert_eq!(shown["model_info"]["general.basename"], section);
        assert_eq!(gateway.ask(name).assert_ok()["model"], section);
    }
    assert_fails(&gateway.post("/api/show", json!({"model": "qwen3"})), 404, &["'qwen3:8b'"]);
}

#[test]
fn show_tells_what_the_section_serves_without_loading_it() {
    let home = Home::new(
        "[a]\nmodel = able.gguf\nmmproj = eyes.gguf\nc = 1024\ntemp = 0.5\n\
         [own]\nmodel = small.gguf\nchat-template-file = own.jinja\n\
         [embeds]\nmodel = small.gguf\nembeddings = true\n[lost]\nmodel = missing.gguf\n",
    );
    let mut metadata = Metadata::new();
    let template = "{{ tools }}<think>";
    metadata.insert("tokenizer.chat_template".into(), MetadataValue::String(template.into()));
    metadata.insert("general.file_type".into(), MetadataValue::U32(15));
    write_model_with(&home.path("able.gguf"), metadata);
    write_projector(&home.path("eyes.gguf"), "vision");
    home.write("own.jinja", "{{ tools }}");
    let gateway = home.serve("");
    let show = |model| gateway.post("/api/show", json!({"model": model})).assert_ok();
    let shown = show("a");
    assert_eq!(shown["capabilities"], json!(["completion", "tools", "vision", "thinking"]));
    assert_eq!(
        [&shown["parameters"], &shown["template"]],
        ["num_ctx 1024\ntemperature 0.5", template]
    );
    assert_eq!(shown["model_info"]["toy.context_length"], 1024);
    assert_eq!(shown["details"]["quantization_level"], "Q4_K_M");
    assert_eq!(show("own")["capabilities"], json!(["completion", "tools"]));
    assert_eq!(show("embeds")["capabilities"], json!(["embedding"]));
    assert_eq!(show("lost")["capabilities"][0], "completion");

    let listed = &gateway.get("/api/tags").assert_ok()["models"][0];
    assert_eq!(listed["size"], gateway.path("able.gguf").metadata().unwrap().len());
    assert_eq!(listed["digest"].as_str().unwrap().len(), 64);
    assert_eq!((gateway.starts(), names(&gateway, "/api/ps")), (String::new(), vec![]));
}

#[test]
fn keep_alive_sets_the_idle_time_and_never_holds_up_a_swap() {
    let gateway = Home::new(&format!("{TWO_MODELS}gateway.ttl = 10m")).serve("--models-max 1");
    let minutes = || time_left(&gateway).as_secs().div_ceil(60);
    assert_eq!(keep(&gateway, "b", Value::Null), "load");
    assert_eq!(names(&gateway, "/api/ps"), ["b:latest"]);
    assert!((9..=10).contains(&minutes()));
    keep(&gateway, "b", json!("1h"));
    assert!((59..=60).contains(&minutes()));
    keep(&gateway, "b", json!(-1));
    assert!(minutes() > 50 * 365 * 24 * 60);

    keep(&gateway, "a", json!("50ms"));
    gateway.await_state("a", "unloaded");
    assert_eq!(keep(&gateway, "b", json!(0)), "unload");
    assert_eq!(gateway.starts(), "b a");
}

#[test]
fn keep_alive_0_cuts_no_answer_and_yields_to_a_pin() {
    let gateway = Home::new(&format!("{TWO_MODELS}gateway.pin = true")).serve("");
    let mut open = lines(&gateway, "/api/chat", gated("a"));
    open.next().unwrap();
    for model in ["b", "a"] {
        let request = steered(model, json!({"first": event(json!({"content": "Hi"}))}));
        let last = lines(&gateway, "/api/chat", merged(request, json!({"keep_alive": 0}))).last();
        assert_eq!(last.unwrap()["done_reason"], "stop");
    }
    assert_eq!(names(&gateway, "/api/ps"), ["a:latest", "b:latest"]);
    gateway.open_gate("finish");
    assert_eq!(open.last().unwrap()["done_reason"], "stop");
    gateway.await_state("a", "unloaded");
    assert_eq!(keep(&gateway, "b", json!(0)), "load");
    assert_eq!(names(&gateway, "/api/ps"), ["b:latest"]);
}
