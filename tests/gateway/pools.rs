//! Memory that is not an NVIDIA card's: RAM, other GPUs, and `rpc` workers.

use std::net::TcpListener;

use crate::support::*;

#[test]
fn weights_larger_than_ram_take_turns_if_mapped_and_are_refused_if_not() {
    let home = Home::new(
        "[a]\nmodel = a.gguf\n[b]\nmodel = b.gguf\n[whole]\nmodel = a.gguf\nmmap = false",
    );
    for name in ["a.gguf", "b.gguf"] {
        // Nearly 10 TiB, which exceeds the RAM and swap of any machine that runs this.
        write_model(&home.path(name), 0..10, 1_000_000);
    }
    let gateway = home.serve("");
    gateway.ask("a").assert_ok();
    gateway.await_log("so it will wait for the disk");
    gateway.ask("b").assert_ok();
    assert_eq!(gateway.state("a"), "unloaded");
    gateway.ask("whole").assert_error(400, &["of RAM", "no-mmap"]);
    assert_eq!(gateway.state("b"), "loaded");
}

#[test]
fn a_prompt_cache_beyond_ram_is_a_warning_and_takes_no_room() {
    let gateway =
        Home::new("[*]\nmodel = small.gguf\ncache-ram = 99999999\n[a]\n[b]\nc = 256").serve("");
    gateway.ask("a").assert_ok();
    gateway.ask("b").assert_ok();
    assert_eq!(gateway.state("a"), "loaded");
    assert_says(&gateway.log(), &["set `cache-ram = "]);
}

#[test]
fn any_other_gpu_is_read_through_the_engine() {
    let preset = "[*]\nmodel = large.gguf\nngl = 99\nc = 4096\nvram-mib = 10600\ngateway.share = off\n[a]\n[b]\n\
        [small]\nmodel = small.gguf\nvram-mib = 300\n[huge]\nc = 200000";
    let home = Home::new(preset).with_variable("STAND_IN_DEVICE", "Vulkan0: Another GPU");
    let gateway = home.with_card(Card { release_ms: 300, ..CARD }).serve("");
    for model in ["small", "a", "b", "small"] {
        gateway.ask(model).assert_ok();
    }
    assert_eq!(gateway.starts(), "small a b");
    assert!(gateway.journal("start").iter().all(|start| start["fits"] == true));
    gateway.ask("huge").assert_error(400, &["Another GPU has 15.6 GiB"]);
}

#[test]
fn unified_memory_allows_a_small_overshoot_with_a_warning() {
    let preset = "[*]\nmodel = large.gguf\nngl = 99\nc = 4096\nenv.GGML_CUDA_ENABLE_UNIFIED_MEMORY = 1\n\
        [a]\n[huge]\nc = 100000";
    let gateway = Home::new(preset).with_card(Card { total_mib: 10_000, ..CARD }).serve("");
    gateway.ask("a").assert_ok();
    assert_says(&gateway.log(), &["overshoots the card"]);
    gateway.ask("huge").assert_error(400, &["need 13.6 GiB"]);
}

#[test]
fn a_worker_is_a_pool_and_nothing_is_evicted_while_it_is_down() {
    let worker = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = worker.local_addr().unwrap().to_string();
    let preset = format!(
        "[*]\nmodel = large.gguf\nngl = 99\nc = 4096\n[far]\nrpc = {address}\n[near]\nncmoe = 8"
    );
    let gateway =
        Home::new(&preset).with_card(Card { total_mib: 8000, ..CARD }).serve("--models-max 1");
    let devices = gateway.plan("far")["devices"].take();
    assert_eq!([&devices[0]["name"], &devices[1]["name"]], ["RPC0", "CUDA0"]);
    gateway.ask("far").assert_ok();
    gateway.ask("near").assert_ok();
    drop(worker);
    gateway.ask("far").assert_error(503, &[&format!("rpc worker {address} is down")]);
    assert_eq!(gateway.state("near"), "loaded");
}

#[test]
fn models_take_turns_under_metals_limit_and_keep_their_experts() {
    let preset = "[*]\nngl = 99\nc = 256\nncmoe = auto\nvram-mib = 1\n[a]\nmodel = a.gguf\n\
        [b]\nmodel = b.gguf\n[small]\nmodel = small.gguf\n[over]\nmodel = over.gguf";
    let home = Home::new(preset).with_variable("STAND_IN_DEVICE", "MTL0: Apple M4");
    for (name, mib) in [("a.gguf", 60), ("b.gguf", 60), ("over.gguf", 120)] {
        write_model(&home.path(name), 0..10, mib);
    }
    let gateway = home.with_card(Card { total_mib: 1100, ..CARD }).serve("");
    for model in ["a", "b", "small"] {
        gateway.ask(model).assert_ok();
    }
    assert_eq!([gateway.state("a"), gateway.state("b")], ["unloaded", "loaded"]);
    gateway.ask("over").assert_ok();
    assert!(!gateway.last_start()["args"].to_string().contains("cpu-moe"));
}
