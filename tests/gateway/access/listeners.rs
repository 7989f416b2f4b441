//! Several hosts, Unix sockets, a shared port, a prefix and static files.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Child;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// A gateway that [`Gateway`] cannot talk to, since it has no plain TCP port. Dropping it kills it.
pub struct Process(Child);

impl Process {
    pub fn start(home: &Home, args: &str) -> Self {
        let log = File::create(home.path("log")).unwrap();
        let mut process = Self(home.command(&format!("serve {args}")).stderr(log).spawn().unwrap());
        eventually("the gateway listens", || {
            let log = home.read("log");
            assert!(process.0.try_wait().unwrap().is_none(), "it exited: {log}");
            log.split_once("listening on").is_some_and(|(_, rest)| rest.contains('\n'))
        });
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The whole answer to a chat request for the model `a`.
pub fn ask_over(mut stream: impl Read + Write) -> String {
    let body = r#"{"model": "a"}"#;
    let headers = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {}", body.len());
    write!(stream, "POST {CHAT} HTTP/1.1\r\n{headers}\r\n\r\n{body}").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn record(home: &Home) -> Value {
    let mut files = std::fs::read_dir(home.path(".local/state/warmbunk/gateways")).unwrap();
    let path = files.find_map(|entry| {
        let path = entry.unwrap().path();
        (path.extension()? == "json").then_some(path)
    });
    serde_json::from_slice(&std::fs::read(path.unwrap()).unwrap()).unwrap()
}

#[test]
fn every_listed_host_is_served_and_found_by_the_commands() {
    let mut gateway = Home::new(TWO_MODELS).serve("--host 127.0.0.1,127.0.0.2,a.sock,127.0.0.1");
    gateway.ask("a").assert_ok();
    gateway.address = gateway.address.replace("127.0.0.1", "127.0.0.2");
    gateway.ask("a").assert_ok();
    assert_says(&ask_over(UnixStream::connect(gateway.path("a.sock")).unwrap()), &["200 OK"]);
    for args in ["", "--host 127.0.0.2", "--host a.sock", "--host a.sock --state-dir other"] {
        assert_eq!(gateway.json(&format!("ps {args}"))["models"][0]["state"], "loaded", "{args}");
    }
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code(), Some(0));
    assert!(!gateway.path("a.sock").exists());
}

#[test]
fn only_a_socket_that_nothing_listens_on_is_replaced() {
    let home = Home::new(TWO_MODELS);
    home.write("notes.sock", "mine");
    let first = Process::start(&home, "--host a.sock");
    for (path, phrase) in [
        ("a.sock", "stop the program"),
        ("notes.sock", "is no socket"),
        ("absent/a.sock", "a folder that exists"),
        (&format!("{}.sock", "a".repeat(120)), "at most 107 bytes"),
    ] {
        let (code, said) = home.run(&format!("serve --host {path}"));
        assert_eq!(code, 1, "{said}");
        assert_says(&said, &[phrase]);
    }
    assert_eq!(home.read("notes.sock"), "mine");
    drop(first);
    assert!(home.path("a.sock").exists());
    let _second = Process::start(&home, "--host a.sock");
    assert_says(&ask_over(UnixStream::connect(home.path("a.sock")).unwrap()), &["200 OK"]);
    assert_says(&home.run("unload").1, &["unloaded a"]);
}

#[test]
fn the_control_port_takes_only_the_key_in_the_state_folder() {
    let home = Home::new(TWO_MODELS);
    let _gateway = Process::start(&home, "--host a.sock");
    // These fields are all that an earlier warmbunk reads.
    let record = record(&home);
    assert_eq!(record["format"], 1);
    let url = format!("http://{}/api/status", record["content"]["address"].as_str().unwrap());
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    Reply::to(client.get(&url)).assert_error(401, &["Invalid API Key"]);
    Reply::to(client.get(&url).bearer_auth(record["content"]["key"].as_str().unwrap())).assert_ok();
}

#[test]
fn a_record_with_only_an_address_and_a_key_is_read() {
    let gateway = Home::new(TWO_MODELS).serve("--api-key sesame");
    let content = json!({"address": gateway.address, "key": "sesame"});
    gateway.write("other/gateways/a.json", &json!({"format": 1, "content": content}).to_string());
    let file = File::open(gateway.path("other/gateways/a.json")).unwrap();
    file.lock().unwrap();
    assert_eq!(gateway.json("ps --state-dir other --host 127.0.0.1")["models"][0]["id"], "a");
}

#[test]
fn two_gateways_share_a_port_if_both_ask_to() {
    let first = Home::new(TWO_MODELS).serve("--reuse-port");
    let port = first.address.rsplit_once(':').unwrap().1;
    assert_says(&first.run(&format!("serve --port {port}")).1, &["already in use"]);
    let home = Home::new(TWO_MODELS).with_variable("LLAMA_ARG_REUSE_PORT", "1");
    let second = home.serve(&format!("--port {port}"));
    drop(first);
    second.ask("a").assert_ok();
}

#[test]
fn a_prefix_stands_before_every_route() {
    let mut gateway = Home::new(TWO_MODELS).serve("--api-prefix /llm/");
    gateway.address = gateway.address.strip_suffix("/llm").unwrap().to_owned();
    gateway.post(&format!("/llm{CHAT}"), json!({"model": "a"})).assert_ok();
    for outside in ["/v1/models", "/llmx/v1/models", "/"] {
        gateway.get(outside).assert_error(404, &["point clients at /llm/v1"]);
    }
    // Both are redirected to a path with a final slash, and the client follows.
    for path in ["/llm", "/llm/upstream/a"] {
        let response = gateway.request(Method::GET, path).send().unwrap();
        assert_eq!(response.url().path(), format!("{path}/"));
    }
    gateway.get("/llm/api/status").assert_ok();

    let port = gateway.address.rsplit_once(':').unwrap().1;
    for args in [format!("--port {port}"), format!("--port {port} --state-dir x --api-prefix llm")]
    {
        assert_eq!(gateway.json(&format!("ps {args}"))["models"][0]["state"], "loaded");
        let url = format!("http://{}/llm/v1", gateway.address);
        assert_says(&gateway.run(&format!("connect opencode {args}")).1, &[&url]);
    }
}

#[test]
fn static_files_take_the_dashboards_place_but_not_the_apis() {
    let home = Home::new(TWO_MODELS);
    for name in ["index.html", "notes.txt", "models", "assets/app.js"] {
        home.write(&format!("www/{name}"), name);
    }
    let gateway = home.serve("--path www --api-key sesame");
    let get = |path: &str| Reply::to(gateway.request(Method::GET, path).bearer_auth("sesame"));
    assert_eq!(gateway.get("/").text, "index.html");
    assert_eq!(gateway.get("/notes.txt").status, 401);
    assert_eq!(get("/notes.txt").text, "notes.txt");
    assert_eq!(get("/assets/app.js").text, "assets/app.js");
    assert_eq!(get("/models").assert_ok()["data"][0]["id"], "a");
    assert_eq!(get("/_app/..%2f..%2fmodels-preset.ini").status, 404);
    assert_says(&get("/dashboard").text, &["assets/style.css"]);
}
