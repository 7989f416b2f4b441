//! `POST` and `DELETE /models`.

use reqwest::Method;
use serde_json::{Value, json};

use crate::gateway_downloads::{await_partial, blobs, stall_halfway, with_toy_hub};
use crate::support::hub::REPO;
use crate::support::*;

const NAME: &str = "maker/Toy-GGUF:Q4_K_M";

fn delete(gateway: &Gateway, model: &str) -> Reply {
    Reply::to(gateway.request(Method::DELETE, &format!("/models?model={model}")))
}

fn download(gateway: &Gateway, order: Value) {
    let mut events = gateway.events("/models/sse", None);
    gateway.post("/models", order).assert_ok();
    while !events.next().contains("download_finished") {}
}

fn ids(gateway: &Gateway) -> Vec<String> {
    let list = gateway.get("/models").assert_ok();
    let entries = list["data"].as_array().unwrap().iter();
    entries.map(|entry| entry["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_model_comes_with_its_sidecars_and_goes_unless_it_is_in_use() {
    let preset = format!("[mine]\nhf = {NAME}\nc = 512\n[local]\nmodel = small.gguf\n");
    let (home, hub) = with_toy_hub(&preset);
    write_projector(&home.path("eye.gguf"), "vision");
    write_model(&home.path("draft.gguf"), 0..10, 2);
    hub.add("mmproj-F16.gguf", &home.path("eye.gguf"));
    hub.add("mtp-Toy-Q4_K_M.gguf", &home.path("draft.gguf"));
    let gateway = home.serve("");
    download(&gateway, json!({"model": NAME}));
    assert_eq!(gateway.entry(NAME)["sidecars"], json!(["mmproj"]));
    download(&gateway, json!({"model": NAME, "sidecars": ["mtp", "eagle3"]}));
    assert_eq!(gateway.entry(NAME)["sidecars"], json!(["mmproj", "mtp"]));

    gateway.ask("mine").assert_ok();
    delete(&gateway, NAME).assert_error(400, &["in use", "'mine'"]);
    delete(&gateway, &format!("{NAME}&sidecar=mmproj")).assert_error(400, &["in use"]);
    for was_there in [true, false] {
        let reply = delete(&gateway, &format!("{NAME}&sidecar=mtp")).assert_ok();
        assert_eq!(reply, json!({"success": was_there}));
    }
    for section in ["mine", "local"] {
        delete(&gateway, section).assert_error(400, &["not removable"]);
    }
    assert_eq!(blobs(&gateway).len(), 2);

    gateway.post("/models/unload", json!({"model": "mine"})).assert_ok();
    gateway.await_state("mine", "unloaded");
    delete(&gateway, NAME).assert_ok();
    assert_eq!(ids(&gateway), ["local", "mine"]);
    assert_eq!(blobs(&gateway).len(), 0);
    assert_eq!(gateway.read("models-preset.ini"), preset);
}

#[test]
fn a_paused_download_outlasts_a_restart_and_can_be_deleted_or_resumed() {
    let (home, hub) = with_toy_hub("[a]\nmodel = small.gguf\n");
    write_projector(&home.path("eye.gguf"), "vision");
    hub.add("mmproj-F16.gguf", &home.path("eye.gguf"));
    stall_halfway(&hub);
    let mut gateway = home.serve("");
    let order = json!({"model": NAME});
    let mut events = gateway.events("/models/sse", None);
    gateway.post("/models", order.clone()).assert_ok();
    eventually("the projector is whole", || blobs(&gateway).len() == 2);
    await_partial(&gateway);
    assert_eq!(gateway.state(NAME), "downloading");
    gateway.post("/models", order.clone()).assert_error(400, &["already downloading"]);
    gateway.ask(NAME).assert_error(503, &["still downloading"]);
    gateway.post("/models/unload", order.clone()).assert_ok();
    assert_eq!(gateway.state(NAME), "incomplete");
    while !events.next().contains(r#"{"data":{"stopped":true},"event":"download_failed""#) {}
    drop(events);

    gateway.post("/models", order.clone()).assert_ok();
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code(), Some(0));
    gateway.start_again();
    assert_eq!(
        gateway.get(&format!("/models/{NAME}")).assert_ok()["status"]["value"],
        "incomplete"
    );
    gateway.post("/models", order.clone()).assert_ok();
    delete(&gateway, NAME).assert_ok();
    assert_eq!(ids(&gateway), ["a"]);
    assert_eq!(blobs(&gateway).len(), 0);

    hub.state().stall_after = None;
    download(&gateway, order);
    gateway.ask(NAME).assert_ok();
}

#[test]
fn without_a_preset_the_last_model_can_go_and_come_back() {
    let (home, _hub) = with_toy_hub(TWO_MODELS);
    let mut gateway = home.serve("");
    download(&gateway, json!({"model": NAME}));
    gateway.signal(Signal::TERM);
    gateway.exit_code();
    std::fs::remove_file(gateway.path("models-preset.ini")).unwrap();
    gateway.start_again();
    delete(&gateway, NAME).assert_ok();
    assert_eq!(ids(&gateway), [""; 0]);
    download(&gateway, json!({"model": NAME}));
    assert_eq!(ids(&gateway), [NAME]);
}

#[test]
fn a_bad_order_or_a_damaged_file_adds_no_model() {
    let (home, hub) = with_toy_hub(&format!("[{REPO}:F16]\nmodel = small.gguf\n"));
    let gateway = home.serve("");
    for (order, phrase) in [
        (json!({}), "non-empty"),
        (json!({"model": 1}), "JSON"),
        (json!({"model": "../small.gguf"}), "USER/REPO"),
        (json!({"model": "maker/Typo"}), "cannot list"),
        (json!({"model": format!("{REPO}:Q2_K")}), "choose one of"),
        (json!({"model": format!("{REPO}:F16")}), "already exists"),
        (json!({"model": NAME, "sidecars": ["lora"]}), "unknown sidecar 'lora'"),
    ] {
        gateway.post("/models", order).assert_error(400, &[phrase]);
    }
    gateway.post("/models", json!({"model": "x".repeat(20_000)})).assert_error(413, &["16 KiB"]);
    delete(&gateway, "").assert_error(400, &["non-empty"]);
    delete(&gateway, "../small.gguf").assert_error(404, &["not found"]);

    hub.state().files.get_mut("Toy-Q4_K_M.gguf").unwrap().1 = "0".repeat(64);
    let mut events = gateway.events("/models/sse", None);
    gateway.post("/models", json!({"model": NAME})).assert_ok();
    while !events.next().contains("download_failed") {}
    let status = gateway.entry(NAME)["status"].to_string();
    assert_says(&status, &["incomplete", "published digest"]);
    assert_eq!(blobs(&gateway).len(), 0);
}

#[test]
fn without_a_key_only_this_machines_programs_and_own_pages_may_ask() {
    let statuses = |gateway: &Gateway, name: &str, value: &str| {
        [Method::POST, Method::DELETE].map(|method| {
            Reply::to(gateway.request(method, "/models").header(name, value).body("{}")).status
        })
    };
    // An order that gets in is then refused for its empty name.
    let (allowed, forbidden) = ([400; 2], [403; 2]);
    let gateway = Home::new(TWO_MODELS).serve("--cors-origins *");
    assert_eq!(statuses(&gateway, "origin", &format!("http://{}", gateway.address)), allowed);
    for (name, value) in [
        ("origin", "http://localhost:3000"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("host", "rebound.example"),
        ("x-forwarded-for", "192.0.2.1"),
    ] {
        assert_eq!(statuses(&gateway, name, value), forbidden, "{name}: {value}");
    }
    let gateway = Home::new(TWO_MODELS).serve("--api-key secret");
    assert_eq!(statuses(&gateway, "x-api-key", "wrong"), [401; 2]);
    assert_eq!(statuses(&gateway, "x-api-key", "secret"), allowed);
}

#[test]
fn the_hub_and_the_token_are_those_that_every_section_has() {
    let (home, hub) = with_toy_hub("");
    hub.state().gate = Some("hf_secret".to_owned());
    let preset = format!("[*]\nenv.MODEL_ENDPOINT = {}\n[a]\nmodel = small.gguf\n", hub.url);
    home.write("models-preset.ini", &preset);
    let home = home.with_variable("HF_ENDPOINT", "http://127.0.0.1:1");
    let gateway = home.serve("--hf-token hf_secret");
    download(&gateway, json!({"model": REPO}));
    assert_eq!(ids(&gateway), ["a", NAME]);
}
