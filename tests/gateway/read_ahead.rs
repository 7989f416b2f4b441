//! Reading the next model's files and conversation while it waits.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde_json::json;

use crate::support::*;

/// The weights of `cold.gguf`, in MiB.
const WEIGHTS: u64 = 40;

/// Sections `a` and `b`, each with its own added lines. `b` has `cold.gguf`, whose weights are on
/// the disk and not in the cache.
fn home(in_a: &str, in_b: &str) -> Home {
    let home = Home::new(&format!(
        "[*]\ngateway.hold = off\ngateway.patience = 1h\n\
        [a]\nmodel = small.gguf\n{in_a}\n[b]\nmodel = cold.gguf\n{in_b}"
    ));
    write_cold_model(&home.path("cold.gguf"));
    home
}

fn write_cold_model(path: &Path) {
    write_model(path, 0..10, WEIGHTS / 10);
    let file = File::options().write(true).open(path).unwrap();
    let weights = vec![1; (WEIGHTS << 20) as usize];
    file.write_all_at(&weights, file.metadata().unwrap().len() - (WEIGHTS << 20)).unwrap();
    drop_from_cache(path);
}

fn drop_from_cache(path: &Path) {
    let file = File::open(path).unwrap();
    file.sync_all().unwrap();
    rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
}

/// The number after `name` in a file of `/proc`.
fn figure(path: &str, name: &str) -> u64 {
    let text = fs::read_to_string(path).unwrap();
    let rest = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// All that the gateway has read so far, in MiB.
fn mib_read(gateway: &Gateway) -> u64 {
    figure(&format!("/proc/{}/io", gateway.pid()), "rchar:") >> 20
}

/// Has `b` wait for an answer of `a`, runs `meanwhile`, and lets both finish.
fn wait_for_a(gateway: &Gateway, meanwhile: impl FnOnce()) {
    let stream = gateway.open_stream("a");
    let waiter = gateway.ask_in_background("b");
    gateway.await_log("b waits for a");
    meanwhile();
    gateway.open_gate("finish");
    stream.rest();
    waiter.join().unwrap().assert_ok();
}

/// Waits until `b` has passed its checks, and waits for the load of `a`.
fn await_checks_of_b(gateway: &Gateway) {
    eventually("b waits for the load", || {
        gateway.status()["waiting"].to_string().contains("a is loading first")
    });
}

#[track_caller]
fn assert_nothing_was_read(gateway: &Gateway) {
    assert!(mib_read(gateway) < WEIGHTS / 4, "{} MiB were read", mib_read(gateway));
}

#[test]
fn the_weights_are_read_once_while_another_model_answers() {
    let gateway = home("", "").serve("--models-max 1");
    wait_for_a(&gateway, || {
        gateway.await_log("read 40 MiB of b's files ahead");
        assert!(mib_read(&gateway) >= WEIGHTS);
        assert_eq!(gateway.starts(), "a");
    });
    assert_eq!(gateway.log().matches(" ahead in ").count(), 1);
}

#[test]
fn a_model_on_a_card_is_read_too() {
    let lines = "ngl = 99\ngateway.vram = 10GiB\nvram-mib = 10000";
    let gateway = home(lines, lines).with_card(CARD).serve("");
    wait_for_a(&gateway, || gateway.await_log("read 40 MiB of b's files ahead"));
}

#[test]
fn the_conversation_of_each_waiting_request_is_read() {
    let gateway = home("", "np = 1").serve("--models-max 1");
    let chat = |topic: &str, turns: usize| {
        let messages = vec![json!({"content": topic.repeat(3000)}); turns];
        json!({"model": "b", "messages": messages})
    };
    for topic in ["x", "y"] {
        gateway.post(CHAT, chat(topic, 1)).assert_ok();
    }
    let stream = gateway.open_stream("a");
    for entry in fs::read_dir(gateway.path(".local/state/warmbunk/warm")).unwrap() {
        drop_from_cache(&entry.unwrap().path());
    }
    let conversations_read = || gateway.log().matches("of a conversation with b ahead").count();
    let first = gateway.post_in_background(CHAT, chat("x", 2));
    eventually("the first is read", || conversations_read() == 1);
    let others = ["z", "y"].map(|topic| gateway.post_in_background(CHAT, chat(topic, 2)));
    eventually("the second is read", || conversations_read() == 2);
    gateway.open_gate("finish");
    stream.rest();
    for waiter in others.into_iter().chain([first]) {
        waiter.join().unwrap().assert_ok();
    }
    assert_eq!(conversations_read(), 2);
}

#[test]
fn nothing_is_read_for_a_model_that_is_refused() {
    for (in_a, in_b) in [("gateway.pin = on", ""), ("", "reject = no such option")] {
        let gateway = home(in_a, in_b).serve("--models-max 1");
        let _stream = gateway.open_stream("a");
        for _ in 0..3 {
            assert_ne!(gateway.ask("b").status, 200);
        }
        assert_nothing_was_read(&gateway);
        assert!(!gateway.log().contains(" ahead in "));
    }
}

#[test]
fn nothing_is_read_if_it_is_off_or_would_not_help() {
    for lines in [
        "gateway.read-ahead = off",
        "gateway.engine = ./fork\nload-mode = dio",
        "numa = distribute",
    ] {
        let gateway = home("", lines).with_fork().serve("--models-max 1");
        wait_for_a(&gateway, || gateway.await_waiting("b", 1));
        assert_nothing_was_read(&gateway);
        assert!(!gateway.log().contains(" ahead in "), "{lines}");
    }
}

#[test]
fn nothing_is_read_beside_a_model_whose_weights_fill_ram() {
    let home = home("", "");
    let ram_mib = figure("/proc/meminfo", "MemTotal:") >> 10;
    write_model(&home.path("small.gguf"), 0..10, ram_mib / 10 + 1);
    let gateway = home.serve("--models-max 1");
    wait_for_a(&gateway, || gateway.await_log("RAM has no more room beside the running models"));
    assert_says(&gateway.log(), &["read 0 MiB of b's files ahead"]);
    assert_nothing_was_read(&gateway);
}

#[test]
fn a_load_under_way_has_the_disk_to_itself() {
    let gateway = home("load-gate = loaded", "").serve("--models-max 1");
    let _first = gateway.ask_and_hold(json!({"model": "a", "gate": "finish"}));
    gateway.await_journal("start", 1);
    let _second = gateway.ask_and_hold(json!({"model": "b"}));
    await_checks_of_b(&gateway);
    assert_nothing_was_read(&gateway);
    gateway.open_gate("loaded");
    gateway.await_log("read 40 MiB of b's files ahead");
    let log = gateway.log();
    assert!(log.find("a is ready").unwrap() < log.find("b's files ahead").unwrap());
}

#[test]
fn a_dead_mount_holds_up_nobody_and_a_waiter_that_leaves_stops_the_reading() {
    let home = Home::new(
        "[*]\ngateway.patience = 1h\n[a]\nmodel = small.gguf\nload-gate = loaded\n\
        [b]\nmodel = nas/cold.gguf\n",
    );
    write_cold_model(&home.new_path("nas/cold.gguf"));
    let gateway = home.with_variable("LD_PRELOAD", stand_in_disk()).serve("--models-max 1");
    let _first = gateway.ask_and_hold(json!({"model": "a", "gate": "finish"}));
    gateway.await_journal("start", 1);
    let second = gateway.ask_and_hold(json!({"model": "b"}));
    await_checks_of_b(&gateway);
    gateway.write("mount-is-dead", "");
    gateway.open_gate("loaded");
    gateway.await_log("b waits for a");
    gateway.ask("a").assert_ok();

    drop(second);
    gateway.await_state("b", "unloaded");
    fs::remove_file(gateway.path("mount-is-dead")).unwrap();
    gateway.ask("a").assert_ok();
    assert_nothing_was_read(&gateway);

    let _third = gateway.ask_and_hold(json!({"model": "b"}));
    gateway.await_log("read 40 MiB of b's files ahead");
    assert_eq!(gateway.log().matches(" ahead in ").count(), 1);
}
