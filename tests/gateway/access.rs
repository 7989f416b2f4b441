//! Who may use the gateway: keys, origins and host names.

mod listeners;
mod tls;
mod tools;

use reqwest::Method;
use serde_json::json;

use crate::support::*;

fn ask_with(gateway: &Gateway, header: &str, value: impl AsRef<[u8]>) -> Reply {
    let value = value.as_ref();
    Reply::to(
        gateway.request(Method::POST, CHAT).header(header, value).json(&json!({"model": "a"})),
    )
}

#[test]
fn a_key_guards_everything_but_health() {
    let home = Home::new(TWO_MODELS);
    home.write("keys", "# mine\r\nthree\r\n");
    let gateway = home.serve("--api-key one,two --api-key-file keys");
    gateway.get("/health").assert_ok();
    gateway.get("/models").assert_error(401, &["Invalid API Key"]);
    for wrong in ["", "on", "# mine"] {
        ask_with(&gateway, "x-api-key", wrong).assert_error(401, &["Invalid API Key"]);
    }
    assert_eq!(gateway.starts(), "");
    for (header, value) in [("authorization", "Bearer two"), ("x-api-key", "three")] {
        assert!(ask_with(&gateway, header, value).assert_ok()["headers"].get(header).is_none());
    }
}

#[test]
fn no_secret_or_listening_option_reaches_a_childs_command_line() {
    let home = Home::new(&format!("{TWO_MODELS}hf-token = secret\napi-key = secret\nport = 9"));
    let home = home.with_variable("LLAMA_API_KEY", "secret").with_variable("LLAMA_ARG_PORT", "9");
    let gateway = home.with_variable("LLAMA_ARG_CTX_SIZE", "8").serve("");
    Reply::to(
        gateway.request(Method::POST, CHAT).bearer_auth("secret").json(&json!({"model": "b"})),
    )
    .assert_ok();
    let start = gateway.last_start();
    assert!(!format!("{} {}", start["args"], gateway.log()).contains("secret"));
    let variable = |name: &str| start["variables"][name].as_str();
    assert_eq!((variable("LLAMA_API_KEY"), variable("LLAMA_ARG_PORT")), (None, None));
    assert_eq!((variable("HF_TOKEN"), variable("LLAMA_ARG_CTX_SIZE")), (Some("secret"), Some("8")));
}

#[test]
fn without_a_key_only_local_and_listed_pages_get_in() {
    let gateway = Home::new(TWO_MODELS).serve("--cors-origins https://chat.example");
    for origin in ["https://other.example", "http://localhost.other.example", "null"] {
        ask_with(&gateway, "origin", origin).assert_error(403, &["--cors-origins"]);
    }
    ask_with(&gateway, "host", "other.example")
        .assert_error(403, &["--cors-origins http://other.example"]);
    assert_eq!(gateway.starts(), "");

    ask_with(&gateway, "host", "chat.example").assert_ok();
    for origin in
        ["https://chat.example", "http://localhost:3000", "http://[::1]:3000", "app://obsidian.md"]
    {
        let reply = ask_with(&gateway, "origin", origin);
        let allowed: Vec<_> = reply.headers.get_all("access-control-allow-origin").iter().collect();
        assert_eq!((reply.status, allowed), (200, vec![&origin.parse().unwrap()]));
    }
    let preflight = gateway.request(Method::OPTIONS, CHAT).header("origin", "https://chat.example");
    let reply = Reply::to(preflight.header("access-control-request-method", "POST"));
    assert_eq!(reply.headers["access-control-allow-methods"], "POST");
}

#[test]
fn an_own_page_counts_only_under_a_name_that_no_other_site_could_have() {
    let gateway = Home::new(TWO_MODELS).serve("--cors-origins https://chat.example");
    for (name, status) in [("192.168.1.5", 200), ("chat.example:81", 403)] {
        let request = gateway.request(Method::POST, CHAT).body(r#"{"model": "a"}"#);
        let request = request.header("host", name).header("origin", format!("http://{name}"));
        assert_eq!(Reply::to(request).status, status, "{name}");
    }
}

#[test]
fn a_container_may_call_by_the_name_of_its_host() {
    let gateway = Home::new(TWO_MODELS).serve("");
    for (host, status) in [
        ("host.docker.internal:8080", 200),
        ("host.containers.internal", 200),
        ("gpu-box:8080", 200),
        ("host.docker.internal.example", 403),
        ("not a host", 403),
    ] {
        assert_eq!(ask_with(&gateway, "host", host).status, status, "{host}");
    }
}

#[test]
fn a_key_may_have_any_letter_in_either_encoding_that_clients_use() {
    let gateway = Home::new(TWO_MODELS).serve("--api-key clé,ключ");
    ask_with(&gateway, "authorization", "Bearer ключ").assert_ok();
    ask_with(&gateway, "x-api-key", "clé").assert_ok();
    ask_with(&gateway, "authorization", b"Bearer cl\xe9").assert_ok();
    ask_with(&gateway, "x-api-key", "clè").assert_error(401, &["Invalid API Key"]);
}

#[test]
fn a_source_of_keys_that_gives_none_is_reported() {
    let by_flag = Home::new(TWO_MODELS).serve("--api-key=");
    let by_variable = Home::new(TWO_MODELS).with_variable("LLAMA_API_KEY", " ").serve("");
    for gateway in [by_flag, by_variable] {
        assert_says(&gateway.log(), &["LLAMA_API_KEY is empty", "NO API KEY"]);
    }
    let home = Home::new(TWO_MODELS);
    home.write("keys", "# none yet\n");
    assert_says(&home.serve("--api-key one --api-key-file keys").log(), &["keys holds no key"]);
}

#[test]
fn check_shows_no_token() {
    let home =
        Home::new(&format!("{TWO_MODELS}hf-token = sesame\nhf-token sesame\nhft = 'sesame'"));
    for args in ["check", "check --json", "check --json -hft sesame"] {
        let (_, said) = home.run(args);
        assert!(said.contains("hf-token") && !said.contains("sesame"), "{said}");
    }
}

#[test]
fn the_cors_flags_shape_a_preflight() {
    let gateway = Home::new(TWO_MODELS)
        .serve("--cors-origins * --cors-methods GET,POST --cors-headers * --no-cors-credentials");
    let preflight = gateway.request(Method::OPTIONS, CHAT).header("origin", "https://chat.example");
    let reply = Reply::to(preflight.header("access-control-request-method", "DELETE"));
    for (name, value) in [("methods", "GET,POST"), ("headers", "*"), ("credentials", "false")] {
        assert_eq!(reply.headers[format!("access-control-allow-{name}")], value);
    }
}

#[test]
fn the_origin_localhost_means_the_gateways_own_pages_only() {
    let gateway = Home::new(TWO_MODELS).serve("--cors-origins localhost");
    ask_with(&gateway, "origin", format!("http://{}", gateway.address)).assert_ok();
    ask_with(&gateway, "origin", "http://localhost:3000").assert_error(403, &["--cors-origins"]);
    ask_with(&gateway, "sec-fetch-site", "cross-site").assert_error(403, &["--cors-origins"]);
}
