//! Edits to the preset while the gateway runs.

use serde_json::Value;

use crate::support::*;

const PRESET: &str = "models-preset.ini";

fn context_of_last_start(gateway: &Gateway) -> String {
    let args = gateway.last_start()["args"].as_array().unwrap().clone();
    args.iter()
        .filter_map(Value::as_str)
        .skip_while(|word| *word != "--ctx-size")
        .nth(1)
        .unwrap()
        .to_owned()
}

#[test]
fn a_saved_edit_restarts_only_its_section_after_its_answers() {
    let gateway = Home::new(&format!("{TWO_MODELS}c = 1\n")).serve("");
    gateway.ask("a").assert_ok();
    let stream = gateway.open_stream("b");
    gateway.write(PRESET, &format!("; moved down\n{TWO_MODELS}c = 2\n[new]\n"));
    gateway.await_log("reloaded");
    gateway.ask("new").assert_ok();
    assert_eq!(gateway.starts(), "a b new");
    gateway.open_gate("finish");
    assert_eq!(stream.rest(), "data: [DONE]\n\n");
    gateway.await_journal("start", 4);
    assert_eq!(
        (gateway.starts(), context_of_last_start(&gateway)),
        ("a b new b".into(), "2".into())
    );
}

#[test]
fn names_and_policy_change_without_a_restart_and_a_removed_section_goes() {
    let gateway = Home::new(TWO_MODELS).serve("--models-max 2");
    gateway.ask("a").assert_ok();
    gateway.ask("b").assert_ok();
    let removed = gateway.last_pid();
    gateway.write(
        PRESET,
        "[*]\nmodel = small.gguf\n[a]\nalias = other\ntags = x\ngateway.pin = on\n[c]\n[d]\nc = 256\n",
    );
    gateway.get("/models?reload=1").assert_ok();
    gateway.ask("b").assert_error(400, &["not found"]);
    eventually("b stops", || !is_alive(removed));
    for model in ["c", "d", "other"] {
        gateway.ask(model).assert_ok();
    }
    assert_eq!(gateway.starts(), "a b c d");
}

#[test]
fn a_load_under_way_is_started_again_with_the_edit() {
    let gateway = Home::new(&format!("{TWO_MODELS}load-gate = never\n")).serve("");
    let waiter = gateway.ask_in_background("b");
    gateway.await_journal("start", 1);
    gateway.write(PRESET, &format!("{TWO_MODELS}c = 2\n"));
    waiter.join().unwrap().assert_ok();
    assert_eq!(context_of_last_start(&gateway), "2");
}

#[test]
fn a_new_error_keeps_the_sections_last_good_version_and_says_so() {
    let gateway = Home::new(&format!("{TWO_MODELS}c = 1\n")).serve("");
    let edit = |line: &str| {
        gateway.write(PRESET, &format!("{TWO_MODELS}{line}\n"));
        gateway.get("/models?reload=1").assert_ok();
        gateway.entry("b")["status"]["stale"].as_str().map(str::to_owned)
    };
    for (line, says) in
        [("reject = no way", "no way"), ("c = 32k", "32768"), ("model = late.gguf", "late.gguf")]
    {
        assert_says(&edit(line).unwrap(), &[says]);
        gateway.ask("b").assert_ok();
    }
    assert_says(&gateway.log(), &["[b] keeps its last good version"]);
    assert_eq!((gateway.starts(), context_of_last_start(&gateway)), ("b".into(), "1".into()));
    gateway.add_small_models(&["late.gguf"]);
    gateway.await_journal("start", 2);
    assert!(gateway.entry("b")["status"]["stale"].is_null());
}

#[test]
fn an_emptied_cut_or_missing_file_keeps_everything_and_says_so() {
    let whole = format!("{TWO_MODELS}c = 4096\n");
    let gateway = Home::new(&whole).serve("");
    gateway.ask("b").assert_ok();
    for (text, says) in [
        (Some(""), "no sections"),
        (whole.strip_suffix("96\n"), "middle of a line"),
        (None, "cannot read"),
    ] {
        match text {
            Some(text) => gateway.write(PRESET, text),
            None => std::fs::remove_file(gateway.path(PRESET)).unwrap(),
        }
        gateway.await_log(says);
        gateway.get("/models?reload=1").assert_error(400, &["last good version", says]);
        assert_says(gateway.get("/models").assert_ok()["stale"].as_str().unwrap(), &[says]);
        gateway.ask("b").assert_ok();
    }
    gateway.write(PRESET, &whole);
    eventually("the file is taken again", || gateway.get("/models").assert_ok()["stale"].is_null());
    assert_eq!(gateway.starts(), "b");
}

#[test]
fn a_repaired_section_serves() {
    let gateway = Home::new(&format!("{TWO_MODELS}nope = 1\n")).serve("");
    gateway.ask("b").assert_error(400, &["nope"]);
    gateway.write(PRESET, TWO_MODELS);
    eventually("the failure is forgotten", || gateway.entry("b")["status"]["failed"].is_null());
    gateway.ask("b").assert_ok();
}

#[test]
#[cfg(unix)]
fn sighup_looks_for_new_models_and_is_announced() {
    let home = Home::new("");
    home.add_small_models(&["models/one.gguf"]);
    let gateway = home.serve("--models-dir models");
    let mut events = gateway.events("/models/sse", None);
    gateway.add_small_models(&["models/two.gguf"]);
    gateway.signal(Signal::HUP);
    assert_eq!(events.next(), "data: {\"event\":\"models_reload\",\"model\":\"*\"}\n\n");
    gateway.ask("two").assert_ok();
}
