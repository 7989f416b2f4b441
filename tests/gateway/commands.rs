//! `gateway.command`: the stand-in engine as a server of another kind.

#[cfg(target_os = "linux")]
mod containers;
#[cfg(target_os = "linux")]
mod failures;
#[cfg(not(target_os = "macos"))]
mod memory;

use std::net::TcpListener;
use std::path::Path;

use serde_json::json;

use crate::support::*;

/// The stand-in's command line, without its port.
fn server(name: &str) -> String {
    format!("\"{}\" --alias {name} --host 127.0.0.1", stand_in_engine().display())
}

/// The section of a command that takes `flags` too. Lines added to it land in it.
fn section(name: &str, flags: &str) -> String {
    format!("[{name}]\ngateway.command = {} --port ${{PORT}} {flags}\n", server(name))
}

#[test]
fn a_command_takes_turns_with_llama_server_and_finishes_its_answer_first() {
    let preset = format!("[*]\nc = 512\n[a]\nmodel = small.gguf\n{}env.MINE = 1", section("x", ""));
    let gateway =
        Home::new(&preset).with_variable("LLAMA_ARG_HOST", "127.0.0.1").serve("--models-max 1");
    let open = gateway.post_in_background(CHAT, json!({"model": "x", "gate": "go"}));
    gateway.await_journal("gate", 1);
    let start = gateway.last_start();
    assert_eq!(start["args"].as_array().unwrap().len(), 7);
    assert!(start["variables"]["MINE"] == "1" && start["variables"]["LLAMA_ARG_HOST"].is_null());
    let waiting = gateway.ask_in_background("a");
    gateway.await_waiting("a", 1);
    gateway.open_gate("go");
    open.join().unwrap().assert_ok();
    waiting.join().unwrap().assert_ok();
    assert_eq!(gateway.starts(), "x a");
    assert!(!is_alive(gateway.pid_of("x")));
}

#[test]
fn sections_with_one_command_share_its_process_until_one_is_edited() {
    let command = format!("gateway.command = {} --port ${{PORT}}", server("x"));
    let preset = format!(
        "[x]\n{command}\n[cold]\ngateway.force.temperature = 0\ngateway.unlisted\n{command}"
    );
    let gateway = Home::new(&format!("{preset}\n")).serve("");
    for model in ["cold", "x"] {
        gateway.ask(model).assert_ok();
    }
    assert_eq!(gateway.starts(), "x");
    assert_eq!(gateway.get("/models").json()["data"].as_array().unwrap().len(), 1);
    gateway.write("models-preset.ini", &format!("{preset} --spills\n"));
    gateway.get("/models?reload=1").assert_ok();
    gateway.ask("cold").assert_ok();
    assert_eq!(gateway.last_start()["args"][7], "--spills");
}

#[test]
fn sections_with_one_fixed_port_take_turns_and_a_stranger_on_it_evicts_nothing() {
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = stranger.local_addr().unwrap();
    let fixed = |name| format!("{}gateway.url = http://{address}\n", section(name, ""));
    let preset = [fixed("x"), fixed("y"), section("z", "") + "gateway.health = none"];
    let gateway = Home::new(&preset.concat()).serve("");
    gateway.ask("z").assert_ok();
    gateway.ask("x").assert_error(503, &["another program listens on", &address.to_string()]);
    drop(stranger);
    for model in ["x", "y", "x"] {
        assert_eq!(gateway.ask(model).assert_ok()["model"], model);
    }
    assert_eq!((gateway.starts().as_str(), gateway.state("z")), ("z x y x", json!("loaded")));
}

#[test]
fn every_command_works_without_llama_server_and_shows_no_key() {
    let preset = format!(
        "[*]\ntemp = 1\n{}gateway.api-key = secret-1\nenv.HF_TOKEN = secret-2\n\
        [far]\ngateway.url = http://me:secret-3@127.0.0.1:1\n",
        section("x", "--auth-token secret-4 > log")
    );
    let gateway = Home::new(&preset)
        .with_engine(Path::new("no-such-engine"))
        .with_variable("WARMBUNK_LOG", "debug")
        .serve("");
    let said = "secret-1 secret-2 secret-4 said";
    let reply = gateway.post(CHAT, json!({"model": "x", "say": said})).assert_ok();
    assert_eq!(reply["headers"]["authorization"], "Bearer secret-1");
    gateway.await_log("[hidden] [hidden] [hidden] said");
    let mut shown = gateway.log() + &gateway.get("/models").text + &gateway.status().to_string();
    for (command, code, phrase) in [
        ("check", 0, "2 of 2 models usable"),
        ("check --json", 0, r#""kind":"command""#),
        ("list", 0, "a peer at http://127.0.0.1:1"),
        ("plan", 0, "x: a command that"),
        ("export", 0, "[x] is left out"),
        ("doctor x", 0, "no section needs one"),
        ("tune x", 1, "only llama-server's sections"),
        ("bench far", 1, "is a peer"),
        ("set x gateway.api-key secret-5", 0, "Set `gateway.api-key = *"),
        ("remove far", 0, "gateway.url"),
    ] {
        let (found, text) = gateway.run(command);
        assert!(found == code && text.contains(phrase), "{command}: {found} {text}");
        shown += &text;
    }
    assert!(!shown.contains("secret-") && !shown.contains("temp"), "{shown}");
}

#[test]
fn an_edit_of_a_peer_applies_and_a_command_that_becomes_one_is_stopped() {
    let peer = |name, address| format!("[{name}]\ngateway.url = http://{address}\n");
    let far = Home::new("[far]\nmodel = small.gguf").serve("");
    let gateway = Home::new(&(section("x", "") + &peer("far", "127.0.0.1:1"))).serve("");
    gateway.ask("x").assert_ok();
    gateway.write("models-preset.ini", &(peer("x", &far.address) + &peer("far", &far.address)));
    gateway.get("/models?reload=1").assert_ok();
    gateway.ask("far").assert_ok();
    eventually("the command ends", || !is_alive(gateway.last_pid()));
    gateway.post("/models/load", json!({"model": "x"})).assert_ok();
    gateway.post("/models/unload", json!({"model": "x"})).assert_error(400, &["is a peer"]);
    assert!(gateway.entry("x")["status"]["error"].is_null());
}
