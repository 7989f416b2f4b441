//! A request takes at most three times its body, whatever its shape.

use reqwest::Method;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;

use crate::support::*;

const BODY: usize = 12 << 20;
/// The stand-in does not keep what it is sent here.
const ROUTE: &str = "/completions";

/// A figure of `/proc/PID/status`, in bytes.
fn memory(gateway: &Gateway, field: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() * 1024
}

/// A gateway that dies if it takes three bodies more than it has now. `variant` is loaded.
fn capped_gateway() -> Gateway {
    let preset =
        "[*]\nmodel = small.gguf\n[a]\n[variant]\ntemp = 0\nchat-template-kwargs = {\"a\": 1}";
    let gateway = Home::new(preset).serve("");
    gateway.post(ROUTE, json!({"model": "variant", "prompt": "x".repeat(1 << 20)})).assert_ok();
    let cap = Some((memory(&gateway, "VmData:") + 3 * BODY) as u64);
    let pid = Pid::from_raw(gateway.pid() as i32);
    prlimit(pid, Resource::Data, Rlimit { current: cap, maximum: cap }).unwrap();
    gateway
}

/// `pattern`, with its `*` replaced by as many of `unit` as make a body.
fn fill(pattern: &str, unit: &str) -> String {
    pattern.replace('*', &unit.repeat(BODY / unit.len()))
}

#[test]
fn no_shape_of_json_takes_three_times_its_size() {
    let long_string = format!("\"{}\",", "x".repeat(32));
    for (pattern, unit, status) in [
        (r#"{"model":"variant","prompt":"*"}"#, "text", 200),
        (r#"{"model":"variant","prompt":"*"}"#, r"\n", 200),
        (r#"{"model":"nobody","prompt":[*""]}"#, r#""","#, 400),
        (r#"{"model":"variant","prompt":[*""]}"#, &long_string, 200),
        (r#"{"model":"variant","prompt":[*1]}"#, "1,", 200),
        (r#"{"model":"variant","messages":[*{}]}"#, r#"{"role":"user","content":"ok"},"#, 200),
        (r#"{*"model":"variant"}"#, r#""key":0,"#, 200),
        (r#"{"model":"variant","chat_template_kwargs":{*"b":0}}"#, r#""key":0,"#, 200),
        (r#"{"model":"variant","\n*":0}"#, "key", 200),
        (r#"{"model":"variant","id_slot":"\n*"}"#, "slot", 200),
        (r#"{"model":"\n*"}"#, "name", 400),
        (r#"{"model":"variant","prompt":*"#, "[", 400),
    ] {
        let gateway = capped_gateway();
        let reply = Reply::to(gateway.request(Method::POST, ROUTE).body(fill(pattern, unit)));
        assert_eq!(reply.status, status, "{pattern} of {unit}: {}", reply.text);
    }
    let gateway = capped_gateway();
    let ids = fill(r#"{"conversation_ids":[*""]}"#, r#""an id of no stream","#);
    assert_eq!(
        Reply::to(gateway.request(Method::POST, "/v1/streams/lookup").body(ids)).assert_ok(),
        json!([])
    );
}

#[test]
fn nor_does_a_form_or_a_body_of_unknown_length() {
    let model = "--x\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n";
    for (pattern, status) in [
        (
            format!(
                "--x\r\nContent-Disposition: form-data; name=\"*\"\r\n\r\n\r\n{model}a\r\n--x--"
            ),
            200,
        ),
        (format!("{model}*\r\n--x--"), 400),
    ] {
        let gateway = capped_gateway();
        let request = gateway.request(Method::POST, ROUTE).body(fill(&pattern, "text"));
        let request = request.header("content-type", "multipart/form-data; boundary=x");
        assert_eq!(Reply::to(request).status, status);
    }
    let gateway = capped_gateway();
    let body = std::io::Cursor::new(fill(r#"{"model":"variant","prompt":"*"}"#, "text"));
    Reply::to(gateway.request(Method::POST, ROUTE).body(reqwest::blocking::Body::new(body)))
        .assert_ok();
}

#[test]
fn a_prompts_text_counts_beside_its_body() {
    let gateway = Home::new(&format!("{TWO_MODELS}load-gate = go"))
        .serve("--max-body 1MiB --max-buffered 1MiB");
    gateway.ask("a").assert_ok();
    let _waiting = gateway.ask_and_hold(json!({"model": "b", "prompt": "x".repeat(450_000)}));
    eventually("it waits", || gateway.status()["waiting"][0]["requests"] == 1);
    let other = json!({"model": "a", "user": "x".repeat(200_000)});
    gateway.post(CHAT, other).assert_error(503, &["--max-buffered"]);
}
