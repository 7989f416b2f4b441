//! What a load teaches: its real size, a lack of memory, and that a model runs badly.

mod buffer_sizes;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const LARGE: &str = "[*]\nmodel = large.gguf\nngl = 99\nc = 4096\n";

fn restart(gateway: &mut Gateway) {
    gateway.signal(Signal::TERM);
    gateway.exit_code();
    gateway.start_again();
}

#[test]
fn a_measured_model_fits_where_its_estimate_did_not_even_after_a_restart() {
    let preset = format!("{LARGE}[a]\nvram-mib = 10300\n[b]\nmodel = small.gguf\nvram-mib = 5400");
    let mut gateway = Home::new(&preset).with_card(CARD).serve("");
    gateway.ask("b").assert_ok();
    gateway.ask("a").assert_ok();
    assert_eq!(gateway.state("b"), "unloaded");
    gateway.await_log("a takes 10.1 GiB of CUDA0");
    restart(&mut gateway);
    assert_eq!(gateway.plan("a")["devices"][0]["basis"]["reserve"], "measured");
    gateway.ask("b").assert_ok();
    gateway.ask("a").assert_ok();
    assert_eq!(gateway.state("b"), "loaded");
    assert_eq!(gateway.plan("a -c 2048")["devices"][0]["basis"]["reserve"], "estimated");
}

#[test]
fn the_first_format_of_a_record_opens_and_a_damaged_one_counts_as_absent() {
    let mut gateway = Home::new(&format!("{LARGE}[a]\nvram-mib = 10300")).with_card(CARD).serve("");
    gateway.ask("a").assert_ok();
    restart(&mut gateway);
    let record = gateway
        .path(".local/state/warmbunk/loads")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let seen = json!({"buffers": {"weights": 1, "context": 2, "compute": 3}, "process": 1 << 20});
    let load = json!({"devices": {"GPU-pretend-0": seen}, "context_length": 7, "speeds": {"generation 2 0 0": [9.5]}});
    let content = json!({"loads": {"0": load}, "shortage": null, "second_opinion": null});
    std::fs::write(&record, json!({"format": 1, "content": content}).to_string()).unwrap();
    let plan = gateway.plan("");
    assert_eq!([&plan["devices"][0]["total"], &plan["context_length"]], [65 << 20, 7]);
    std::fs::write(&record, "{\"format\": 1, \"cont").unwrap();
    assert_eq!(gateway.plan("")["devices"][0]["basis"]["reserve"], "estimated");
}

#[test]
fn a_load_that_runs_out_of_memory_is_tried_alone_and_from_then_on_at_once() {
    let preset = format!("{LARGE}[a]\nvram-mib = 14000\n[b]\nmodel = small.gguf\nvram-mib = 3000");
    let gateway = Home::new(&preset).with_card(CARD).serve("");
    for model in ["b", "a", "b", "a"] {
        gateway.ask(model).assert_ok();
    }
    assert_eq!(gateway.starts(), "b a a b a");
    let fitted: Vec<Value> =
        gateway.journal("start").iter().map(|start| start["fits"].clone()).collect();
    assert_eq!(fitted, [true, false, true, true, true]);
}

#[test]
fn what_ran_out_of_memory_alone_evicts_no_more() {
    let preset = format!("{LARGE}[a]\nvram-mib = 17000\n[b]\nmodel = small.gguf\nvram-mib = 300");
    let mut gateway = Home::new(&preset).with_card(CARD).serve("");
    gateway.ask("a").assert_error(503, &["cudaMalloc failed: out of memory", "lower ctx-size"]);
    restart(&mut gateway);
    gateway.ask("b").assert_ok();
    gateway.ask("a").assert_error(503, &["ran out of memory with 15.6 GiB free"]);
    assert_eq!(gateway.starts(), "a b");
}

#[test]
fn auto_follows_the_memory_of_the_moment_and_steps_up_after_running_out() {
    let preset = format!("{LARGE}[a]\nn-cpu-moe = auto\nvram-mib = 12500\nexpert-mib = 1000");
    let gateway = Home::new(&preset).with_card(Card { other_mib: 6800, ..CARD }).serve("");
    gateway.ask("a").assert_ok();
    assert_eq!(gateway.values_of("--n-cpu-moe"), "3 4");
    gateway.await_log("a takes");
    for other_mib in [6800, 9000, 0] {
        gateway.post("/models/unload", json!({"model": "a"})).assert_ok();
        gateway.await_state("a", "unloaded");
        gateway.set_card(Card { other_mib, ..CARD });
        gateway.ask("a").assert_ok();
    }
    assert_eq!(gateway.values_of("--n-cpu-moe"), "3 4 4 6 0");
}

fn await_degraded(gateway: &Gateway, model: &str, phrases: &[&str]) {
    gateway.await_log(&format!("model '{model}' is degraded"));
    assert_says(gateway.entry(model)["status"]["degraded"].as_str().unwrap(), phrases);
    assert_says(&gateway.get("/api/status").text, phrases);
}

#[test]
fn a_model_without_vram_or_with_a_shrunken_context_is_degraded() {
    let preset = "[*]\nmodel = large.gguf\n[cpu]\nngl = 99\nc = 512\n[short]\nvram-mib = 10500\nreal-ctx = 1024";
    for hides_processes in [false, true] {
        let gateway = Home::new(preset).with_card(Card { hides_processes, ..CARD }).serve("");
        gateway.ask("cpu").assert_ok();
        await_degraded(&gateway, "cpu", &["no VRAM", "fallen back to the CPU"]);
        assert_eq!(gateway.plan("cpu")["devices"][0]["basis"]["reserve"], "estimated");
        gateway.ask("short").assert_ok();
        await_degraded(&gateway, "short", &["--fit shrank its context from 4096 to 1024"]);
        assert_eq!(gateway.entry("short")["context_length"], 1024);
    }
    let gateway = Home::new(preset).serve("");
    gateway.ask("cpu").assert_ok();
    await_degraded(&gateway, "cpu", &["the engine lists no GPU"]);
}

#[test]
fn a_lasting_fall_in_speed_is_degraded_until_it_passes() {
    let mut gateway = Home::new(&format!("{LARGE}[a]\nvram-mib = 10500")).with_card(CARD).serve("");
    let answer_at = |gateway: &Gateway, speed: u64, count| {
        let timings = json!({"predicted_n": 100, "predicted_ms": 100_000 / speed});
        (0..count).for_each(|_| {
            drop(gateway.post(CHAT, json!({"model": "a", "timings": timings})).assert_ok())
        });
    };
    answer_at(&gateway, 40, 4);
    assert_eq!(gateway.entry("a")["status"].get("degraded"), None);
    restart(&mut gateway);
    gateway.set_card(Card { other_mib: 5400, ..CARD });
    answer_at(&gateway, 10, 3);
    await_degraded(&gateway, "a", &["fallen to 10.0 tokens/s from a usual 40.0", "is full"]);
    answer_at(&gateway, 40, 1);
    gateway.await_log("usual speed again");
    assert_eq!(gateway.entry("a")["status"].get("degraded"), None);
}
