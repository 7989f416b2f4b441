//! The sections of commands and peers.

use serde_json::json;

use super::*;
use crate::config::Section;
use crate::config::server::ServerKind;

fn section(lines: &str) -> Section {
    let mut merged = preset(&format!("[a]\n{lines}"));
    assert_eq!(merged.diagnostics, [], "{lines}");
    merged.sections.remove(0)
}

#[test]
fn a_command_keeps_what_would_end_another_value() {
    for (written, command) in [
        ("= s ${PORT} a#b c;d ; note", "s ${PORT} a#b c;d"),
        (r#"= s ${PORT} '{"a": " #"}' "b ; c" # it's"#, r#"s ${PORT} '{"a": " #"}' "b ; c""#),
        (r#"= s ${PORT} "a \" # b""#, r#"s ${PORT} "a \" # b""#),
        (r#"= "s ${PORT}" ; note"#, "s ${PORT}"),
        (r#"= "/my apps/s" ${PORT} "a""#, r#""/my apps/s" ${PORT} "a""#),
        ("llama-server --port ${PORT}", "llama-server --port ${PORT}"),
        (
            "= \\\n  s \\ ; why\n  # --off \\\n  --port ${PORT} ^\n  -m x\ntags = t",
            "s --port ${PORT} -m x",
        ),
        ("= s ${PORT} \\\n[b]\nm = x", "s ${PORT}"),
    ] {
        let found = section(&format!("gateway.command {written}")).policy.server.command.unwrap();
        assert_eq!(found.text, command);
    }
}

#[test]
fn a_command_is_set_and_removed_with_all_of_its_lines() {
    let file = b"[a]\ngateway.command = s \\\n  ${PORT}\n[b]\n";
    let set = |key, value| String::from_utf8(edit::set(file, "a", key, value, &table()).unwrap());
    assert_eq!(set("gateway.command", "t 'x #'").unwrap(), "[a]\ngateway.command = t 'x #'\n[b]\n");
    assert_eq!(
        set("tags", "t").unwrap(),
        "[a]\ngateway.command = s \\\n  ${PORT}\ntags = t\n[b]\n"
    );
    assert_eq!(edit::unset(file, "a", "gateway.command", &table()).unwrap(), b"[a]\n[b]\n");
}

#[test]
fn a_field_keeps_its_spelling_and_its_type() {
    let lines = "m = x\nGateway.Force.Top_P = 0.5\ngateway.force.a.b = \"5\" ; text\n\
        gateway.default.stop = [\"#\", \" ;\"]\ngateway.default.effort = high\ngateway.strip = n, a.c";
    let rewrite = section(lines).policy.rewrite;
    assert_eq!(json!(Vec::from_iter(rewrite.force)), json!([[["Top_P"], 0.5], [["a", "b"], "5"]]));
    let defaults = json!([[["effort"], "high"], [["stop"], ["#", " ;"]]]);
    assert_eq!(json!(Vec::from_iter(rewrite.default)), defaults);
    assert_eq!(rewrite.strip, [vec!["n"], vec!["a", "c"]]);
}

#[test]
fn other_servers_inherit_no_option_but_their_tags() {
    let text = "[*]\nc = 8\nonly-in-a-fork = 1\ntags = t\n[a]\ngateway.command = s ${PORT}\nalias = z\n\
        [b]\ngateway.url = https://me:pw@host/base/?key=k\ngateway.api-key = x#y";
    let merged = preset(text);
    assert_eq!(merged.diagnostics, []);
    let [command, peer] = &merged.sections[..] else { panic!() };
    assert_eq!(
        [command.policy.kind(), peer.policy.kind()],
        [ServerKind::Command, ServerKind::Peer]
    );
    assert_eq!(command.aliases, ["z"]);
    assert_eq!(command.options.args(), ["--tags", "t"]);
    assert_eq!(peer.policy.server.summary().unwrap(), "https://host/base");
    assert_eq!(peer.policy.server.api_key.as_ref().unwrap().expose(), "x#y");
    assert!(!format!("{peer:?}").contains("x#y") && !format!("{peer:?}").contains("me:pw"));
    assert!(parse(text.as_bytes()).has_only_other_servers());
    assert!(!parse(format!("{text}\n[c]\nm = x").as_bytes()).has_only_other_servers());
}

#[test]
fn each_mistake_is_one_problem_at_its_line() {
    use Severity::{Error, Warning};
    const COMMAND: &str = "gateway.command = s ${PORT}";
    const PEER: &str = "gateway.url = http://host";
    for (first, second, severity, words) in [
        ("", "gateway.command = s", Error, "not told where to listen"),
        ("", "gateway.command = s ${PORT} ${PID}", Error, "not known before"),
        ("", "gateway.command = s ${PORT} > log", Warning, "no shell"),
        ("", "gateway.url = host:80", Error, "starts with neither"),
        ("", "gateway.url = http://me:pw@host:port", Error, "invalid port"),
        ("", "gateway.url = http://host:${PORT}", Error, "means nothing without"),
        (COMMAND, "gateway.health = health", Error, "not a value"),
        (COMMAND, "c = 8", Warning, "no effect beside"),
        (COMMAND, "--threads 8", Warning, "no effect beside"),
        (COMMAND, "gateway.warm = false", Warning, "no effect beside"),
        (COMMAND, "gateway.helth = /", Error, "unknown option"),
        (PEER, "gateway.api-key = Bearer k", Error, "has a space"),
        (PEER, "gateway.ttl = 5", Warning, "on a peer"),
        (PEER, "gateway.strip = a b", Error, "names no field"),
        (PEER, "gateway.force.model = b", Error, "cannot be changed"),
        (PEER, "gateway.default.a", Error, "has no value"),
        ("m = x", "gateway.stop = s", Warning, "without `gateway.command`"),
    ] {
        let problems = preset(&format!("[a]\n{first}\n{second}")).diagnostics;
        let [problem] = &problems[..] else { panic!("{second}: {problems:?}") };
        assert_eq!((problem.severity, problem.line()), (severity, Some(3)), "{second}");
        assert!(problem.message.contains(words), "{problem:?}");
    }
}
