//! Moving in from llama-swap: `import`, `--config`, and its flags and routes.

use std::io::{BufRead, BufReader};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const CONFIG: &str = r#"
macros:
  server: llama-server --port ${PORT} -m small.gguf
models:
  org/a:
    cmd: ${server} -c 256 --hf-token hunter2
    ttl: 300
    aliases: [first]
    filters:
      setParamsByID:
        "${MODEL_ID}:cold": {temperature: 0}
  b:
    cmd: |
      ${server}
      -c 512
"#;

fn home(config: &str) -> Home {
    let home = Home::new("");
    home.write("config.yaml", config);
    home
}

fn running(gateway: &Gateway) -> Vec<Value> {
    let list = gateway.get("/running").assert_ok();
    list["running"].as_array().unwrap().iter().map(|entry| entry["model"].clone()).collect()
}

#[test]
fn a_config_is_served_with_llama_swaps_flags_and_routes() {
    let gateway = home(CONFIG).serve("-config config.yaml -listen 127.0.0.1:1 -watch-config");
    gateway.ask("first").assert_ok();
    gateway.ask("org/a:cold").assert_ok();
    let entry = gateway.get("/running").assert_ok()["running"][0].take();
    assert_eq!((&entry["state"], &entry["ttl"]), (&json!("ready"), &json!(300)));
    assert_says(entry["cmd"].as_str().unwrap(), &["--ctx-size 256", "*******"]);
    assert_eq!(running(&gateway), ["org/a"]);
    assert_eq!(gateway.journal("start").len(), 1);

    // Without groups, one model runs at a time.
    gateway.post(CHAT, json!({"model": "b", "say": "I old"})).assert_ok();
    assert_eq!(running(&gateway), ["b"]);
    eventually("the line is read", || gateway.get("/logs").text == "[b] I old\n");
    let stream = gateway.request(Method::GET, "/logs/stream/b?no-history").send().unwrap();
    gateway.post(CHAT, json!({"model": "b", "say": "I new"})).assert_ok();
    assert_eq!(BufReader::new(stream).lines().next().unwrap().unwrap(), "[b] I new");
    let browser = [("user-agent", "Mozilla/5.0"), ("accept-language", "en")];
    for headers in
        [&[("sec-fetch-site", "cross-site")][..], &[("referer", "http://a.example/")], &browser]
    {
        let request = gateway.request(Method::GET, "/unload");
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        Reply::to(request).assert_error(403, &["POST to /api/models/unload"]);
    }
    assert_eq!(running(&gateway), ["b"]);
    assert_eq!(gateway.get("/unload").text, "OK");
    assert!(running(&gateway).is_empty());

    gateway.ask("first").assert_ok();
    gateway.post("/api/models/unload/nobody", json!({})).assert_error(404, &["not found"]);
    assert_eq!(gateway.post("/api/models/unload/org/a", json!({})).text, "OK");
    assert!(running(&gateway).is_empty());
    assert_eq!(gateway.get("/ui").text, gateway.get("/").text);
    // The other commands find the config through the gateway, and leave it alone.
    std::fs::remove_file(gateway.path("models-preset.ini")).unwrap();
    assert_says(&gateway.run("list").1, &["org/a:cold"]);
    assert_says(&gateway.run("set b c 1").1, &["config.yaml is llama-swap's", "warmbunk import"]);
}

#[test]
fn the_configs_keys_follow_an_edit_and_never_go() {
    let gateway = home(CONFIG).serve("--config config.yaml --host 127.0.0.1");
    let status =
        |key: &str| Reply::to(gateway.request(Method::GET, "/running").bearer_auth(key)).status;
    gateway.write("config.yaml", &format!("{CONFIG}apiKeys: [one]\n"));
    eventually("a key is needed", || status("none") == 401);
    assert_eq!(
        Reply::to(gateway.request(Method::GET, "/running").basic_auth("", Some("one"))).status,
        200
    );
    assert_eq!(gateway.get("/wol-health").text, "OK");
    assert_eq!(gateway.run("ps").0, 0);

    for (edit, complaint) in [
        ("", "its keys have gone"),
        ("apiKeys: ['${env.UNSET}']\n", "config.yaml:16: `${env.UNSET}` is not set"),
        ("apiKeys: [two\n", "not valid YAML"),
    ] {
        gateway.write("config.yaml", &format!("{CONFIG}{edit}"));
        let reload = gateway.request(Method::GET, "/models?reload=1").bearer_auth("one");
        Reply::to(reload).assert_error(400, &[complaint]);
        assert_eq!((status("one"), status("none")), (200, 401));
    }
    gateway.write("config.yaml", &format!("{CONFIG}apiKeys: [two]\n"));
    eventually("the key has changed", || status("two") == 200);
    assert_eq!(status("one"), 401);
}

#[test]
fn an_imported_preset_is_checked_as_its_config_is() {
    let peer = "peers:\n  far: {proxy: 'http://127.0.0.1:1', apiKey: '${env.FAR}', models: [c]}\n";
    let home = home(&format!("{CONFIG}{peer}apiKeys: [open-sesame]\nport: 1\n"));
    let home = home.with_variable("FAR", "far-key");
    let output = home.command("import config.yaml --engine none").output().unwrap();
    let [preset, notes] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success());
    assert_says(
        &notes,
        &["config.yaml:19: `port` is not known", "--api-key-file", "keep its file private"],
    );
    for key in ["open-sesame", "far-key"] {
        assert!(!preset.contains(key) && !notes.contains(key), "{preset}{notes}");
    }
    home.write("models-preset.ini", &preset);
    let models = home.check("")["models"].take();
    assert_eq!(models, home.check("--config config.yaml")["models"]);
    let usable = models.as_array().unwrap().iter().filter(|model| model["usable"] == true);
    assert_eq!(usable.count(), 4);
}

#[test]
fn problems_point_into_the_yaml_and_each_format_is_told_from_the_other() {
    let home = home(&CONFIG.replace("512", "many"));
    let (code, said) = home.run("-validate -config config.yaml -listen :1");
    assert_eq!(code, 1);
    assert_says(&said, &["config.yaml:15:10", "-c many", "2 of 3 models usable"]);
    assert_says(&home.run("check --models-preset config.yaml").1, &["--config", "warmbunk import"]);
    home.write("models-preset.ini", TWO_MODELS);
    assert_says(
        &home.run("check --config models-preset.ini").1,
        &["is a preset", "--models-preset"],
    );
}

#[test]
fn an_engine_that_is_missing_costs_only_its_model() {
    let config = "models:\n  a: {cmd: ./gone/llama-server -m small.gguf}\n  \
        b: {proxy: 'http://127.0.0.1:1'}\n";
    let gateway = home(config).serve("--config config.yaml --host 127.0.0.1 --engine llama-server");
    gateway.ask("a").assert_error(400, &["config.yaml:2", "gone"]);
    assert_eq!(gateway.entry("b")["id"], "b");
}
