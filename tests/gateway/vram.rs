//! Admission through the real NVML code, on the pretend card.

#[cfg(target_os = "linux")]
mod changes;
mod two_cards;

use crate::support::*;

/// `large.gguf` has 10,000 MiB of weights, and 160 MiB of cache at this context.
const PRESET: &str = "[*]\nmodel = large.gguf\nngl = 99\nc = 4096\nvram-mib = 10600\ngateway.share = off\n\
    [a]\n[b]\n[light]\nn-cpu-moe = 7\nvram-mib = 3600\n";

fn assert_all_fitted(gateway: &Gateway) {
    assert!(gateway.journal("start").iter().all(|start| start["fits"] == true));
}

#[test]
fn a_swap_waits_until_the_driver_shows_the_memory_back() {
    for hides_processes in [false, true] {
        let card = Card { release_ms: 700, other_mib: 500, hides_processes, ..CARD };
        let gateway = Home::new(PRESET).with_card(card).serve("");
        for model in ["a", "b", "a"] {
            gateway.ask(model).assert_ok();
        }
        assert_eq!(gateway.starts(), "a b a");
        assert_all_fitted(&gateway);
    }
}

#[test]
fn models_that_fit_stay_together_and_only_one_makes_room() {
    let gateway = Home::new(PRESET).with_wrapper_script().with_card(CARD).serve("");
    for model in ["light", "a", "light", "a", "b", "light"] {
        gateway.ask(model).assert_ok();
    }
    assert_eq!(gateway.starts(), "light a b");
    assert_all_fitted(&gateway);
}

#[test]
fn too_large_a_model_is_told_what_would_fit_and_evicts_nothing() {
    let preset =
        format!("{PRESET}[huge]\nc = 200000\n[lighter]\nc = 200000\nctk = q4_0\nctv = q4_0");
    let gateway = Home::new(&preset).with_card(CARD).serve("");
    gateway.ask("a").assert_ok();
    let phrases =
        ["need 17.4 GiB", "Pretend GPU has 15.6 GiB", "n-cpu-moe = 5", "ctx-size = 65536"];
    gateway.ask("huge").assert_error(400, &phrases);
    assert_eq!(gateway.state("a"), "loaded");
    gateway.ask("lighter").assert_ok();
}

#[test]
fn another_program_is_named_and_evicts_nothing() {
    let gateway = Home::new(PRESET).with_card(CARD).serve("");
    gateway.ask("light").assert_ok();
    gateway.set_card(Card { other_mib: 8192, ..CARD });
    gateway.ask("a").assert_error(503, &[&format!("(pid {OTHER_PID}, 8.0 GiB)")]);
    assert_eq!(gateway.state("light"), "loaded");
    gateway.set_card(CARD);
    gateway.ask("a").assert_ok();
}

#[test]
fn a_model_is_not_refused_on_an_estimate() {
    let gateway = Home::new(PRESET).with_card(Card { total_mib: 10_700, ..CARD }).serve("");
    gateway.ask("light").assert_ok();
    gateway.ask("a").assert_ok();
    assert_eq!(gateway.state("light"), "unloaded");
}

#[test]
fn a_declared_need_replaces_the_estimate() {
    let preset = "[*]\nmodel = large.gguf\nngl = 99\n[a]\ngateway.vram = 1GiB\n\
        [unchecked]\ngateway.vram = 0\n[greedy]\ngateway.vram = 9GiB";
    let gateway = Home::new(preset).with_card(Card { total_mib: 4000, ..CARD }).serve("");
    gateway.ask("a").assert_ok();
    gateway.ask("unchecked").assert_ok();
    gateway.ask("greedy").assert_error(400, &["gateway.vram declares 9.0 GiB"]);
    assert_eq!(gateway.state("a"), "loaded");
}

#[test]
fn inherited_variables_and_later_shards_count() {
    let home = Home::new("[a]\nmodel = x-00001-of-00002.gguf\nc = 256");
    write_model(&home.path("x-00001-of-00002.gguf"), 0..5, 1000);
    write_model(&home.path("x-00002-of-00002.gguf"), 5..10, 1000);
    let home = home.with_variable("LLAMA_ARG_N_GPU_LAYERS", "99");
    let gateway = home.with_card(Card { total_mib: 8000, ..CARD }).serve("");
    gateway.ask("a").assert_error(400, &["need 9.8 GiB"]);
}

#[test]
fn while_nvml_fails_the_card_takes_one_model_at_a_time() {
    let gateway = Home::new(PRESET).with_card(CARD).serve("");
    gateway.ask("light").assert_ok();
    gateway.set_card(Card { is_lost: true, ..CARD });
    gateway.ask("a").assert_ok();
    assert_eq!(gateway.state("light"), "unloaded");
    gateway.set_card(CARD);
    gateway.ask("light").assert_ok();
    assert_eq!(gateway.state("a"), "loaded");
}

#[test]
fn without_the_nvml_library_the_gateway_runs_all_the_same() {
    let home = Home::new(PRESET).with_card(CARD);
    home.write("library", "not a library");
    std::fs::rename(home.path("library"), home.path(system::NVML)).unwrap();
    let gateway = home.serve("");
    gateway.ask("light").assert_ok();
    gateway.ask("a").assert_ok();
    assert_eq!(gateway.state("light"), "unloaded");
}
