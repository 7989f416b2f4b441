//! llama.cpp's own `config.ini`, on the real engine. Older builds do not read it, so each test
//! compares the gateway with what the engine does.

use serde_json::json;

use crate::support::*;

const CONFIG: &str = ".config/llama.cpp/config.ini";

fn home(config: &str, lines: &str) -> Home {
    let preset = format!("[a]\nmodel = {}\nthreads = 1\n{lines}", real_model().display());
    let home = Home::new(&preset).with_engine(real_engine());
    home.write(CONFIG, config);
    home
}

/// The context that is listed before the load, and the one that the engine then has.
fn contexts(gateway: &Gateway) -> [serde_json::Value; 2] {
    let listed = gateway.entry("a")["context_length"].take();
    gateway.post("/tokenize", json!({"model": "a", "content": "Hi"})).assert_ok();
    [
        listed,
        gateway.get("/props?model=a").assert_ok()["default_generation_settings"]["n_ctx"].take(),
    ]
}

#[test]
fn its_options_count_below_the_sections() {
    for (config, lines) in [
        ("[*]\nctx-size = 2048\nparallel = 2\n", "fit = off"),
        ("c = 1024\n[*]\nctx-size = 2048\nnp = 1\n[other]\nc = 256\n", "fit = off"),
        ("[*]\nctx-size = 2048\nnp = 4\n", "c = 1024\nenv.LLAMA_ARG_N_PARALLEL = 2"),
        ("[*]\nctx-size = 2048\n", "fit = off\nnp = 1\nenv.XDG_CONFIG_HOME = ~/elsewhere"),
    ] {
        let [listed, real] = contexts(&home(config, lines).serve(""));
        assert_eq!(listed, real, "{config}");
    }
}

#[test]
fn an_edit_applies_while_serving() {
    let gateway = home("[*]\nctx-size = 512\n", "fit = off\nnp = 1").serve("");
    gateway.entry("a");
    gateway.write(CONFIG, "[*]\nctx-size = 1024\n");
    gateway.await_log("reloaded");
    gateway.get("/models?reload=1").assert_ok();
    let [listed, real] = contexts(&gateway);
    assert_eq!(listed, real);
}

#[test]
fn its_address_and_alias_do_not_hide_a_child() {
    let config = "[*]\napi-prefix = /llama\nport = 1\nhost = 127.0.0.9\nalias = A\nc = 512\n";
    let gateway = home(config, "").serve("");
    let question = json!({"model": "a", "prompt": "Hi", "max_tokens": 1});
    assert_eq!(gateway.post("/v1/completions", question).assert_ok()["model"], "a");
}

#[test]
fn its_keys_guard_the_gateway_as_they_guard_the_router() {
    for config in ["[*]\nc = 512\napi-key = other,secret\n", "c = 512\napi-key-file = keys\n"] {
        let home = home(config, "");
        home.write("keys", "other\nsecret\n");
        let router = Router::start(&home, "models-preset.ini");
        let gateway = home.serve("");
        for key in ["secret", "wrong"] {
            let [ours, theirs] = [&gateway.address, &router.address].map(|address| {
                let client = reqwest::blocking::Client::builder().no_proxy().timeout(TIMEOUT);
                let request = client.build().unwrap().post(format!("http://{address}/tokenize"));
                Reply::to(request.bearer_auth(key).json(&json!({"model": "a", "content": "Hi"})))
            });
            assert_eq!(ours.status, theirs.status, "{key}: {}", ours.text);
            assert!(key == "wrong" || ours.status == 200);
        }
    }
}
