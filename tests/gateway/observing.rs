//! What the gateway shows of itself: status, logs, metrics, the dashboard and the engines' pages.

use reqwest::Method;
use serde_json::json;

use crate::support::{CARD, CHAT, Card, Home, Reply, TWO_MODELS, assert_says, eventually};

const LARGE_PAIR: &str =
    "[*]\nmodel = large.gguf\nngl = 99\nvram-mib = 10500\ngateway.share = off\n[a]\n[b]\n";

#[test]
fn the_status_shows_who_holds_the_card_who_waits_and_who_went() {
    let gateway = Home::new(LARGE_PAIR).with_card(Card { other_mib: 1000, ..CARD }).serve("");
    let stream = gateway.open_stream("a");
    let waiter = gateway.ask_in_background("b");
    eventually("b waits for a", || {
        gateway.status()["waiting"][0]["reason"] == "a is having its turn"
    });
    let status = gateway.status();
    let card = &status["devices"][0];
    assert_eq!(card["models"], json!([{"id": "a", "bytes": 10_500_u64 << 20}]));
    assert_eq!((&card["other"], &card["free"]), (&json!(1000_u64 << 20), &json!(4500_u64 << 20)));
    assert_eq!(status["models"][0]["open_requests"], 1);
    assert_eq!(status["models"][1]["fit"]["fits"], true);
    assert_says(&gateway.run("ps").1, &["Pretend GPU", "10.3 GiB", "a is having its turn"]);

    gateway.open_gate("finish");
    stream.rest();
    waiter.join().unwrap().assert_ok();
    let timeline = &gateway.status()["timeline"];
    assert_eq!(timeline[0]["reason"], "stopped to make room for b");
    assert!(timeline[1]["ready"].is_number() && timeline[1]["end"].is_null());
    eventually("b is measured", || {
        gateway
            .get("/metrics")
            .text
            .contains("actual_memory_bytes{model=\"b\",device=\"CUDA0\"} 11010048000")
    });
    assert_says(
        &gateway.get("/metrics").text,
        &[
            "warmbunk_evictions_total{model=\"a\"} 1",
            "warmbunk_loads_total{model=\"b\"} 1",
            "warmbunk_predicted_memory_bytes{model=\"b\"",
        ],
    );
}

#[test]
fn each_request_leaves_one_line_one_row_and_its_counts_but_not_its_prompt() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let timings = json!({"cache_n": 30, "prompt_n": 10, "prompt_ms": 100, "predicted_n": 5, "predicted_ms": 250});
    gateway
        .post(CHAT, json!({"model": "first", "prompt": "my diary", "timings": timings}))
        .assert_ok();
    gateway.ask("made\nup").assert_error(400, &["not found"]);
    drop(gateway.open_stream("a"));
    gateway.await_log(" 499 model=a");

    let status = gateway.status();
    let log = gateway.log();
    let metrics = gateway.get("/metrics").text;
    let rows = status["requests"].as_array().unwrap();
    assert_eq!(rows.iter().map(|row| &row["status"]).collect::<Vec<_>>(), [200, 400, 499]);
    assert_eq!((&rows[0]["reused_tokens"], &rows[0]["generation_tps"]), (&json!(30), &json!(20.0)));
    assert_eq!(log.matches("POST /v1/chat/completions").count(), 3);
    assert_says(&log, &["prompt=40 reused=30 generated=5", r"'made\nup'"]);
    assert_says(
        &metrics,
        &[
            "requests_total{model=\"a\",status=\"200\"} 1",
            "reused_tokens_total{model=\"a\"} 30",
            "wait_seconds_count{model=\"a\"} 2",
        ],
    );
    assert!(!metrics.contains("made") && !format!("{status}{log}").contains("diary"));
}

#[test]
fn engine_logs_leave_out_debug_lines_and_tokens() {
    let gateway = Home::new(&format!("{TWO_MODELS}hf-token = hf_secret\n")).serve("");
    for (model, line) in
        [("a", "I from a"), ("b", "D my diary\ngoes on"), ("b", "W bad token hf_secret")]
    {
        gateway.post(CHAT, json!({"model": model, "say": line})).assert_ok();
    }
    eventually("both are there", || gateway.get("/api/logs").assert_ok()["next"] == 2);
    assert_eq!(gateway.run("logs"), (0, "[a] I from a\n[b] W bad token [hidden]\n".to_owned()));
    assert_eq!(gateway.run("logs first").1, "I from a\n");
    assert_eq!(gateway.get("/api/logs?after=1").assert_ok()["lines"].as_array().unwrap().len(), 1);
}

#[test]
fn a_token_in_a_malformed_line_is_shown_nowhere() {
    let gateway = Home::new(&format!("{TWO_MODELS}ctx-size = 2048 --hf-token sesame\n")).serve("");
    gateway.await_log("ctx-size");
    for shown in [
        gateway.get("/api/status").text,
        gateway.get("/models").text,
        gateway.ask("b").text,
        gateway.log(),
        gateway.run("check").1,
    ] {
        assert!(!shown.contains("sesame"), "{shown}");
    }
}

#[test]
fn the_dashboard_is_whole_and_needs_no_key_but_its_data_does() {
    let gateway = Home::new(TWO_MODELS).serve("--api-key sesame");
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/api/dashboard");
    for file in std::fs::read_dir(folder)
        .unwrap()
        .map(Result::unwrap)
        .filter(|it| it.file_name() != "mod.rs")
    {
        let reply = gateway.get(&format!("/assets/{}", file.file_name().display()));
        assert_eq!(reply.text, std::fs::read_to_string(file.path()).unwrap());
    }
    assert!(gateway.get("/").headers.contains_key("content-security-policy"));
    for path in ["/api/status", "/api/logs", "/metrics", "/upstream/a/", "/assets/none.js"] {
        assert_eq!(gateway.get(path).status, 401, "{path}");
    }
}

#[test]
fn a_models_own_page_loads_it_unless_another_site_asks() {
    let gateway = Home::new(&format!("{TWO_MODELS}[org/c]\n")).serve("");
    let from_elsewhere =
        gateway.request(Method::GET, "/upstream/a/").header("sec-fetch-site", "cross-site");
    Reply::to(from_elsewhere).assert_error(400, &["not loaded"]);
    gateway.get("/upstream/a/props").assert_error(400, &["not loaded"]);
    gateway.get("/upstream/nobody/").assert_error(404, &["'nobody' not found"]);
    assert_eq!(gateway.starts(), "");

    assert_eq!(gateway.get("/upstream/first").assert_ok()["uri"], "/");
    for path in ["/upstream/org/c/v1/completions?x=1", "/upstream/org%2Fc/v1/completions?x=1"] {
        let echo = gateway.post(path, json!({"model": "b"})).assert_ok();
        assert_eq!(
            (&echo["model"], &echo["uri"]),
            (&json!("org/c"), &json!("/v1/completions?x=1"))
        );
    }
    gateway.post("/upstream/a/%73lots/0?action=erase", json!({})).assert_error(400, &["no slots"]);
}

#[test]
fn a_browsers_password_opens_only_a_models_own_page() {
    let gateway = Home::new(TWO_MODELS).serve("--api-key sesame");
    let with_password =
        |method, path| gateway.request(method, path).basic_auth("me", Some("sesame"));
    assert_says(
        gateway.get("/upstream/a/").headers["www-authenticate"].to_str().unwrap(),
        &["Basic"],
    );
    assert!(
        Reply::to(with_password(Method::GET, "/upstream/a/")).assert_ok()["headers"]["authorization"]
            .is_null()
    );
    assert_eq!(Reply::to(with_password(Method::GET, "/api/status")).status, 401);
    let forged = with_password(Method::POST, "/upstream/a/completion")
        .header("origin", "https://site.example");
    assert_eq!(Reply::to(forged.body("{}")).status, 401);
}

#[test]
fn a_scrape_leaves_an_idle_card_asleep_and_the_dashboard_reads_it() {
    let gateway = Home::new(LARGE_PAIR).with_card(CARD).serve("");
    gateway.write("readings", "");
    assert_eq!(["/metrics", "/models", "/health"].map(|path| gateway.get(path).status), [200; 3]);
    assert_eq!(gateway.read("readings"), "");
    gateway.status();
    assert_eq!(gateway.read("readings"), ".");
}

#[test]
fn a_get_under_upstream_loads_under_llama_swaps_config_or_on_request() {
    let home = Home::new("");
    home.write("config.yaml", "models:\n  a:\n    cmd: llama-server -m small.gguf\n");
    let gateway = home.serve("--config config.yaml --host 127.0.0.1");
    for path in ["/upstream/a/metrics", "/upstream/a/bundle.js", "/upstream/a/props?autoload=false"]
    {
        gateway.get(path).assert_error(400, &["not loaded"]);
    }
    gateway.get("/upstream/a/props").assert_ok();
    Home::new(TWO_MODELS).serve("").get("/upstream/a/props?autoload=true").assert_ok();
}
