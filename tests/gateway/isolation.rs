//! One section's trouble stays its own, and nothing that can hang runs on the thread of the streams.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn home(preset: &str) -> Home {
    let home = Home::new(preset).with_variable("LD_PRELOAD", stand_in_disk());
    home.add_small_models(&["nas/far.gguf", "d/near.gguf"]);
    home
}

#[test]
fn a_dead_mount_costs_its_section_a_503_and_the_others_nothing() {
    let preset = "[a]\nmodel = small.gguf\nc = 256\n[far]\nmodel = nas/far.gguf\n";
    let mut gateway = home(preset).serve("--models-max 1");
    let stream = gateway.open_stream("a");
    gateway.open_gate("mount-is-dead");
    let stuck = gateway.ask_in_background("far");
    gateway.write("models-preset.ini", &format!("{preset}[new]\nmodel = d/near.gguf\nc = 512\n"));
    gateway.await_log("3 models");
    assert_eq!(gateway.entry("new")["context_length"], 512);
    gateway.open_gate("finish");
    assert_says(&stream.rest(), &["[DONE]"]);
    gateway.ask("new").assert_ok();
    stuck.join().unwrap().assert_error(503, &["files do not answer", "nas/far.gguf", "mount"]);
    assert_eq!(gateway.state("new"), "loaded");

    std::fs::remove_file(gateway.path("mount-is-dead")).unwrap();
    eventually("it serves again", || gateway.ask("far").status == 200);
    gateway.open_gate("mount-is-dead");
    gateway.signal(Signal::HUP);
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code(), Some(0));
}

#[test]
fn a_folder_that_stops_answering_keeps_its_models_and_holds_up_no_edit() {
    let gateway = home("[a]\nmodel = small.gguf\n").serve("--models-dir nas");
    gateway.open_gate("mount-is-dead");
    gateway.write("models-preset.ini", "[b]\nmodel = small.gguf\n");
    gateway.await_log("reloaded");
    gateway.ask("b").assert_ok();
    assert_eq!(gateway.state("far"), "unloaded");
}

#[test]
fn a_state_folder_that_stops_answering_stops_no_model() {
    let gateway = home(TWO_MODELS).serve("--state-dir nas/state --models-max 1");
    gateway.ask("a").assert_ok();
    gateway.open_gate("mount-is-dead");
    for model in ["b", "a"] {
        gateway.ask(model).assert_ok();
    }
}

#[test]
fn the_thread_of_the_streams_touches_no_file_and_starts_no_process() {
    let preset = "[*]\nnp = 1\nngl = 99\nvram-mib = 300\n[a]\nmodel = small.gguf\n[b]\nmodel = d/near.gguf\n";
    let gateway = home(preset).with_card(CARD).serve("--models-max 1 --models-dir d");
    gateway.get("/health").assert_ok();
    gateway.write("audit", &gateway.pid().to_string());
    let mut messages = vec![json!({"content": "word ".repeat(600)})];
    for model in ["a", "b", "a"] {
        messages.push(json!({"content": "Go on."}));
        gateway.post(CHAT, json!({"model": model, "messages": messages})).assert_ok();
    }
    gateway.await_log("from a saved conversation");
    gateway.write("models-preset.ini", &format!("{preset}c = 512\n[c]\nmodel = absent.gguf\n"));
    for path in ["/models?reload=1", "/api/status", "/metrics", "/props?model=a", "/api/logs"] {
        assert_eq!(gateway.get(path).status, 200, "{path}");
    }
    gateway.post("/slots/0?action=erase", json!({"model": "a"}));
    gateway.post(CHAT, json!({"model": "b", "die": true}));
    gateway.ask("c").assert_error(400, &["absent.gguf"]);
    assert_eq!(std::fs::read_to_string(gateway.path("audited")).unwrap_or_default(), "");

    // The audit does see this thread: it removes the gateway's own files when all is over.
    gateway.signal(Signal::TERM);
    eventually("the last calls are noted", || gateway.path("audited").exists());
}
