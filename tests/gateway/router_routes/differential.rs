//! The gateway beside llama-server's own router, on one command line, preset, folder and cache.
//! Each exception here is a row of the table in `docs/moving.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;

use reqwest::Method;
use serde_json::{Value, json};

use crate::gateway_downloads::{stall_halfway, with_toy_hub};
use crate::support::bare::{self, BareEngine};
use crate::support::hub::StandInHub;
use crate::support::*;

const COMMAND_LINE: &str = "--models-dir d --models-max 1 --top-k 7 --offline";
const PRESET: &str = "[*]\nc = 512\nthreads = 1\ngateway.share = off\n\
    [plain]\nmodel = d/loose.gguf\nalias = first,second\ntags = x,y\nno-warmup = true\n\
    [qwen3:8b]\nmodel = d/loose.gguf\ntemp = 0.3\n\
    [org/repo:UD-Q4_K_XL]\nhf = org/repo:Q4_K_XL\nc = 768\n\
    [loose]\nnp = 2\n\
    [sleepy]\nmodel = d/loose.gguf\nsleep-idle-seconds = 1\n";

fn both() -> (Gateway, Router) {
    let home = Home::new(PRESET).with_engine(real_engine());
    home.write("router.ini", &PRESET.replace("gateway.share = off\n", ""));
    let commit = "0123456789abcdef0123456789abcdef01234567";
    home.write("hub/models--org--repo/refs/main", commit);
    let snapshot = format!("hub/models--org--repo/snapshots/{commit}");
    for file in [
        "d/loose.gguf".to_owned(),
        "d/set/x-Q4_0.gguf".to_owned(),
        format!("{snapshot}/x-UD-Q4_K_XL.gguf"),
        format!("{snapshot}/Q8/x-Q8_0.gguf"),
    ] {
        symlink(real_model(), home.new_path(&file)).unwrap();
    }
    write_projector(&home.path("d/set/mmproj-F16.gguf"), "vision");
    let router = Router::start_with(&home, "router.ini", COMMAND_LINE);
    (home.serve(COMMAND_LINE), router)
}

/// Every path to a field, such as `/data/status/value`. An array's items count as one.
fn fields(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(fields).collect(),
        Value::Object(members) => (members.iter())
            .flat_map(|(key, member)| {
                let below = fields(member).into_iter().chain([String::new()]);
                below.map(move |path| format!("/{key}{path}"))
            })
            .collect(),
        _ => BTreeSet::new(),
    }
}

/// A model's flags with their values, but for those that give it its name and address.
fn options(entry: &Value) -> BTreeMap<String, String> {
    let words = entry["status"]["args"].as_array().unwrap().iter().skip(1);
    let line = words.map(|word| format!(" {}", word.as_str().unwrap())).collect::<String>();
    let flags = line.split(" --").skip(1).map(|flag| flag.split_once(' ').unwrap_or((flag, "")));
    let own = ["host", "port", "alias", "log-colors"];
    let others = flags.filter(|(flag, _)| !own.contains(flag));
    others.map(|(flag, value)| (flag.to_owned(), value.replace("./", ""))).collect()
}

#[test]
fn every_model_of_the_router_is_listed_with_its_options_and_fields() {
    let (gateway, router) = both();
    let theirs = router.models().unwrap()["data"].take();
    let ours = gateway.get("/models").assert_ok()["data"].take();
    let mut matched = BTreeSet::new();
    for model in theirs.as_array().unwrap() {
        let id = &model["id"];
        let answers_to_it =
            |it: &&Value| it["id"] == *id || it["aliases"].as_array().unwrap().contains(id);
        let own = ours.as_array().unwrap().iter().find(answers_to_it).expect("a name is missing");
        matched.insert(own["id"].to_string());
        let is_merged_here = *id == "org/repo:Q4_K_XL" && options(model)["ctx-size"] == "512";
        if is_merged_here {
            // An older router does not see that the section means this cached model.
            continue;
        }
        assert_eq!(options(own), options(model), "{id}");
        assert_eq!(Vec::from_iter(fields(model).difference(&fields(own))), [""; 0], "{id}");
        for key in
            ["object", "owned_by", "tags", "architecture", "source", "can_remove", "sidecars"]
        {
            assert!(model.get(key).is_none_or(|value| *value == own[key]), "{model}\n{own}");
        }
    }
    assert_eq!(matched.len(), ours.as_array().unwrap().len());
}

#[test]
fn each_request_gets_the_routers_status_headers_and_fields() {
    let (gateway, router) = both();
    let chat =
        json!({"model": "first", "max_tokens": 2, "messages": [{"role": "user", "content": "Hi"}]});
    let text = json!({"model": "plain", "content": "Hi", "prompt": "Hi", "input": "Hi", "max_tokens": 1, "max_output_tokens": 16});
    let requests = [
        ("/health", None),
        ("/props", None),
        (CHAT, Some(chat.clone())),
        ("/v1/messages", Some(chat.clone())),
        ("/v1/messages/count_tokens", Some(chat.clone())),
        ("/apply-template", Some(chat)),
        ("/v1/completions", Some(text.clone())),
        ("/v1/responses", Some(text.clone())),
        ("/tokenize", Some(text.clone())),
        ("/v1/embeddings", Some(text.clone())),
        ("/v1/rerank", Some(text.clone())),
        ("/v1/nothing", Some(text)),
        ("/v1/models", None),
        ("/props?model=plain", None),
        ("/slots?model=plain", None),
        ("/lora-adapters?model=plain", None),
        ("/props?model=loose&autoload=false", None),
        ("/props?model=unknown", None),
        (CHAT, Some(json!({"model": "unknown"}))),
        (CHAT, Some(json!({}))),
        ("/models/load", Some(json!({"model": "plain"}))),
        ("/models/load", Some(json!({"model": "unknown"}))),
        ("/models/unload", Some(json!({"model": "loose"}))),
        ("/models/unload", Some(json!({"model": "plain"}))),
    ];
    let mut differences = Vec::new();
    for (path, body) in requests {
        let [ours, theirs] = [&gateway.address, &router.address].map(|address| {
            let client = reqwest::blocking::Client::builder().no_proxy().timeout(TIMEOUT);
            let method = if body.is_some() { Method::POST } else { Method::GET };
            let request =
                client.build().unwrap().request(method, format!("http://{address}{path}"));
            let request = request.header("origin", "http://localhost:3000");
            Reply::to(request.body(body.as_ref().map(Value::to_string).unwrap_or_default()))
        });
        if ours.status != theirs.status {
            differences.push(format!("{path}: {} for {}", ours.status, theirs.status));
            continue;
        }
        let of_the_connection = ["connection", "content-length", "keep-alive", "transfer-encoding"];
        for name in theirs.headers.keys().filter(|it| !of_the_connection.contains(&it.as_str())) {
            let own = ours.headers.get(name);
            let value = &theirs.headers[name];
            if own != Some(value) && !(name == "server" && path == "/health") {
                differences.push(format!("{path}: {name} is {own:?}, not {value:?}"));
            }
        }
        for field in fields(&theirs.json()).difference(&fields(&ours.json())) {
            differences.push(format!("{path}: no {field}"));
        }
    }
    assert_eq!(differences, [""; 0]);
}

#[test]
fn a_load_and_a_sleep_are_announced_as_the_router_announces_them() {
    let (gateway, router) = both();
    let load = json!({"model": "sleepy"});
    let mut events = gateway.events("/models/sse", None);
    gateway.post("/models/load", load.clone()).assert_ok();
    while !events.next().contains(r#""status":"sleeping""#) {}
    assert_eq!(gateway.state("sleepy"), "sleeping");
    gateway
        .post("/v1/completions", json!({"model": "sleepy", "prompt": "Hi", "max_tokens": 1}))
        .assert_ok();
    assert_says(&events.next(), &[r#""status":"loaded""#]);

    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    client.post(format!("http://{}/models/load", router.address)).json(&load).send().unwrap();
    eventually("the router's model sleeps too", || {
        router.models().unwrap()["data"].to_string().contains(r#""value":"sleeping""#)
    });
}

/// What a client sees of the server at `address` while it starts, pauses, resumes and deletes a
/// download.
fn course_of_a_download(address: &str, hub: &StandInHub) -> Vec<Value> {
    let name = "maker/Toy-GGUF:Q4_K_M";
    let request =
        |method, path: &str| bare::client().request(method, format!("http://{address}{path}"));
    let send = |method, path: &str, body: Value| {
        let reply = Reply::to(request(method, path).json(&body));
        json!([reply.status, reply.json()["success"]])
    };
    let listed = || {
        let list = Reply::to(request(Method::GET, "/models")).assert_ok();
        let mut entries = list["data"].as_array().unwrap().iter();
        let entry = entries.find(|entry| entry["id"] == name).cloned().unwrap_or_default();
        json!([entry["status"]["value"], entry["source"], entry["can_remove"], entry["sidecars"]])
    };
    let mut lines = BufReader::new(request(Method::GET, "/models/sse").send().unwrap()).lines();
    let mut next_event = |kind: &str| loop {
        let line = lines.next().unwrap().unwrap();
        let event: Value =
            serde_json::from_str(line.trim_start_matches("data:")).unwrap_or_default();
        if event["event"] == kind {
            break event;
        }
    };
    let order = json!({"model": name});
    hub.state().sent = 0;
    stall_halfway(hub);
    let mut seen = vec![
        send(Method::POST, "/models", json!({})),
        send(Method::POST, "/models", json!({"model": name, "sidecars": ["lora"]})),
        send(Method::POST, "/models", json!({"model": "maker/Toy-GGUF:Q2_K"})),
        send(Method::POST, "/models", order.clone()),
        next_event("model_status"),
        json!(fields(&next_event("download_progress"))),
        send(Method::POST, "/models", order.clone()),
        listed(),
    ];
    // The router notices a pause only when bytes arrive.
    std::thread::scope(|scope| {
        let pause = scope.spawn(|| send(Method::POST, "/models/unload", order.clone()));
        eventually("it is paused", || {
            *hub.state().stall_after.as_mut().unwrap() += 4096;
            pause.is_finished()
        });
        seen.push(pause.join().unwrap());
    });
    seen.extend([next_event("download_failed"), listed()]);
    hub.state().stall_after = None;
    seen.extend([
        send(Method::POST, "/models", order.clone()),
        next_event("download_finished"),
        listed(),
        send(Method::DELETE, &format!("/models?model={name}&sidecar=mtp"), order.clone()),
        send(Method::DELETE, &format!("/models?model={name}"), order),
        next_event("model_remove"),
        listed(),
    ]);
    seen
}

#[test]
fn a_download_takes_the_course_that_it_takes_in_the_router() {
    // The older router has no downloads.
    if !crate::accuracy::is_current() {
        return;
    }
    let (home, hub) = with_toy_hub("[a]\nmodel = small.gguf\n");
    let variables = format!("env.HF_ENDPOINT = {}\nenv.LLAMA_CACHE = theirs", hub.url);
    let router = BareEngine::start(&home, &variables);
    let gateway = home.with_engine(real_engine()).serve("");
    let [ours, theirs] =
        [&gateway.address, &router.address].map(|address| course_of_a_download(address, &hub));
    assert_eq!(ours, theirs);
}
