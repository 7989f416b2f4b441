//! The routes behind the dashboard. `tests/dashboard/` has the page itself.

mod fit;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::hub::{REPO, StandInHub};
use crate::support::*;

const MIB: u64 = 1 << 20;
const LARGE: &str = "[a]\nmodel = large.gguf\nngl = 99\nc = 4096\n";

#[test]
fn other_settings_are_planned_as_plan_does_and_change_nothing() {
    let gateway = Home::new(LARGE).with_card(CARD).serve("");
    let tried =
        gateway.get("/api/plan?model=a&n-cpu-moe=9&n-cpu-moe=4&cache-type-k=q8_0").assert_ok();
    let planned = gateway.plan("a --set n-cpu-moe=4 --set cache-type-k=q8_0");
    assert_eq!(tried["devices"], planned["devices"]);
    assert_eq!(tried["devices"][0]["weights"], 6000 * MIB);
    assert_eq!(tried["lines"], json!(["n-cpu-moe = 4", "cache-type-k = q8_0"]));
    assert_eq!(tried["commands"][0], "warmbunk set a n-cpu-moe 4");
    assert_eq!(
        (gateway.read("models-preset.ini").as_str(), gateway.starts().as_str()),
        (LARGE, "")
    );
}

#[test]
fn moving_experts_turns_cpu_moe_off_and_is_not_offered_where_it_does_nothing() {
    let gateway = Home::new(&format!("{LARGE}cmoe = true\n")).with_card(CARD).serve("");
    let tried = gateway.get("/api/plan?model=a&n-cpu-moe=4").assert_ok();
    assert_eq!(tried["devices"][0]["weights"], 6000 * MIB);
    assert_eq!(tried["lines"], json!(["n-cpu-moe = 4", "cpu-moe = false"]));
    for command in tried["commands"].as_array().unwrap() {
        assert_eq!(gateway.run(command.as_str().unwrap().trim_start_matches("warmbunk ")).0, 0);
    }
    assert_eq!(gateway.plan("a")["devices"], tried["devices"]);

    let gateway = Home::new(&format!("{LARGE}ot = exps=CPU\n")).with_card(CARD).serve("");
    assert_eq!(gateway.get("/api/plan?model=a").assert_ok()["controls"]["n_cpu_moe"], Value::Null);
}

#[test]
fn only_a_few_numbers_and_words_can_be_tried() {
    let gateway = Home::new(LARGE).serve("--ctx-size 512");
    for query in ["gateway.command=x", "gateway.engine=x", "env.A=1", "mmproj=x", "c=1"] {
        gateway.get(&format!("/api/plan?model=a&{query}")).assert_error(400, &["cannot be tried"]);
    }
    for query in
        ["ctx-size=0", "ctx-size=1%0Amodel%3Dx", "ctx-size=99999999999", "n-gpu-layers=auto"]
    {
        gateway.get(&format!("/api/plan?model=a&{query}")).assert_error(400, &["a number from"]);
    }
    gateway.get("/api/plan?model=a&cache-type-k=x").assert_error(400, &["one of f16"]);
    let tried = gateway.get("/api/plan?model=a&ctx-size=1024&n-gpu-layers=1").assert_ok();
    assert_eq!(tried["overridden"], json!(["ctx-size"]));
}

#[test]
fn the_new_routes_need_the_key_and_refuse_other_sites() {
    let hub = StandInHub::start();
    let paths = ["room", "conversations", "draining", "plan?model=a", "chat-pass"];
    let of_hub = ["hub/search?q=toy", "hub/quants?repo=maker/Toy-GGUF"];
    let locked = Home::new(LARGE).with_hub(&hub).serve("--api-key sesame");
    let open = Home::new(LARGE).with_hub(&hub).serve("");
    let with = |path: &str, name: &str, value: &str| {
        Reply::to(open.request(Method::GET, &format!("/api/{path}")).header(name, value)).status
    };
    for path in paths.into_iter().chain(of_hub) {
        assert_eq!(locked.get(&format!("/api/{path}")).status, 401, "{path}");
        assert_eq!(with(path, "origin", "https://site.example"), 403, "{path}");
    }
    assert_eq!(of_hub.map(|path| with(path, "sec-fetch-site", "cross-site")), [403; 2]);
    assert!(hub.state().requests.is_empty());
}

#[test]
fn the_hub_is_searched_and_its_quants_are_those_of_plan() {
    let hub = StandInHub::start();
    let home = Home::new("").with_hub(&hub).with_card(CARD);
    hub.add("Toy-Q2_K.gguf", &home.path("small.gguf"));
    hub.add("Toy-Q8_0.gguf", &home.path("large.gguf"));
    let gateway = home.serve("");
    let found = |words: &str| gateway.get(&format!("/api/hub/search?q={words}")).assert_ok();
    assert_eq!(found("toy")["repositories"][0]["id"], REPO);
    assert_eq!(found("https://huggingface.co/a/b/tree/main")["repositories"][0]["id"], "a/b");
    gateway.get("/api/hub/search?q=+").assert_error(400, &["1 to 500"]);
    gateway.get("/api/hub/quants?repo=no/such").assert_error(404, &["cannot list no/such"]);

    let listed = gateway.get(&format!("/api/hub/quants?repo={REPO}")).assert_ok();
    let planned = gateway.json(&format!("plan {REPO}"));
    assert_eq!(listed["recommended"], format!("{REPO}:Q8_0"));
    for field in ["id", "fits", "devices", "chosen"] {
        assert_eq!(listed["models"][1][field], planned["models"][1][field], "{field}");
    }
}

#[test]
fn a_pass_opens_only_chat_pages_and_goes_no_further() {
    let gateway = Home::new(TWO_MODELS).serve("--api-key sesame");
    let issued = Reply::to(gateway.request(Method::GET, "/api/chat-pass").bearer_auth("sesame"));
    let cookie = format!("a=1; warmbunk-pass-80={}", issued.assert_ok()["pass"].as_str().unwrap());
    let with = |path, cookie: &str| gateway.request(Method::GET, path).header("cookie", cookie);
    let echo = Reply::to(with("/upstream/a/", &cookie)).assert_ok();
    assert!(!echo.to_string().contains("warmbunk-pass"), "{echo}");
    for refused in [
        with("/api/status", &cookie),
        with("/upstream/a/", "warmbunk-pass-80="),
        with("/upstream/a/", &cookie).header("sec-fetch-site", "same-site"),
    ] {
        assert_eq!(Reply::to(refused).status, 401);
    }
}

#[test]
fn a_shared_process_has_a_log_under_its_own_name() {
    let gateway =
        Home::new("[*]\nmodel = small.gguf\n[a]\ntemp = 0.1\n[b]\ntemp = 0.9\n").serve("");
    gateway.post(CHAT, json!({"model": "b", "say": "I hello"})).assert_ok();
    assert_eq!(gateway.status()["models"][1]["process"], "a+");
    let lines = |query| gateway.get(&format!("/api/logs?{query}")).assert_ok()["lines"].take();
    eventually("the line is there", || lines("model=a%2B")[0]["text"] == "I hello");
    assert_eq!([lines("process=a%2B"), lines("process=a")], [lines("model=b"), json!([])]);
}

#[test]
fn every_request_shows_the_model_that_it_named_and_why_it_failed() {
    let gateway = Home::new(TWO_MODELS).serve("");
    gateway.post("/models/load", json!({"model": "a"})).assert_ok();
    gateway.ask("nobody");
    gateway.post(CHAT, json!({"model": "a", "stream": true, "status": 400}));
    eventually("all are listed", || gateway.status()["requests"][2] != Value::Null);
    let rows = gateway.status()["requests"].take();
    assert_eq!([&rows[0]["named"], &rows[1]["named"], &rows[2]["model"]], ["a", "nobody", "a"]);
    assert_eq!(rows[2]["error"], "the prompt exceeds the context");
}

#[test]
fn saved_conversations_are_listed_without_their_text_even_after_a_restart() {
    let mut gateway = Home::new(TWO_MODELS).serve("");
    let messages = json!([{"role": "user", "content": "my diary ".repeat(300)}]);
    gateway.post(CHAT, json!({"model": "a", "messages": messages})).assert_ok();
    let first = |gateway: &Gateway| gateway.get("/api/conversations").json()["models"][0].take();
    eventually("it is in a slot", || first(&gateway)["conversations"][0]["in_engine"] == true);
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code(), Some(0));
    gateway.start_again();

    let saved = first(&gateway);
    let file = &saved["conversations"][0];
    assert_eq!([&saved["model"], &file["tokens"]], [&json!("a"), &json!(2707)]);
    assert_eq!([&file["in_engine"], &saved["spared_seconds"]], [&json!(false), &Value::Null]);
    assert!(!saved.to_string().contains("diary"));
}
