//! Loads whose engine prints where it has put the 10,000 MiB of weights.

use serde_json::Value;

use super::{await_degraded, restart};
use crate::support::*;

/// The section places the weights.
const BY_SECTION: &str = "ngl = 99";
/// `--fit` places them.
const BY_FIT: &str = "";

/// Loads `a`, whose engine prints `weights_mib` and whose process holds `held_mib` of the card.
fn load(lines: &str, weights_mib: u64, held_mib: u64) -> Gateway {
    let preset = format!(
        "[a]\nmodel = large.gguf\nc = 4096\nweights-mib = {weights_mib}\nvram-mib = {held_mib}\n{lines}"
    );
    let gateway = Home::new(&preset).with_card(CARD).serve("");
    gateway.ask("a").assert_ok();
    gateway
}

/// Asserts that `a` is not degraded once the card has been read after its load.
#[track_caller]
fn assert_healthy(gateway: &Gateway) {
    gateway.await_log("a takes");
    assert_eq!(gateway.entry("a")["status"].get("degraded"), None);
}

/// The card's part of the plan, once all that the gateway has learnt is on disk.
fn planned_after_a_restart(gateway: &mut Gateway) -> Value {
    restart(gateway);
    gateway.plan("a")["devices"][0].take()
}

#[test]
fn printed_sizes_replace_the_estimate() {
    for placement in [BY_SECTION, BY_FIT] {
        let mut gateway = load(placement, 10_000, 10_500);
        assert_healthy(&gateway);
        let card = planned_after_a_restart(&mut gateway);
        assert_eq!(card["compute"], 70 << 20, "{card}");
        assert_eq!(card["basis"]["compute"], "measured");
    }
}

#[test]
fn less_than_half_of_the_weights_on_the_gpu_is_degraded_and_not_learnt() {
    for (placement, cause) in [
        (BY_SECTION, "its backend cannot hold some of them"),
        (BY_FIT, "--fit found too little VRAM free"),
    ] {
        let mut gateway = load(placement, 4096, 4600);
        await_degraded(&gateway, "a", &["only 4.0 GiB of its 9.8 GiB of weights", cause]);
        assert_eq!(planned_after_a_restart(&mut gateway)["basis"]["compute"], "estimated");
    }
}

#[test]
fn weights_that_are_all_in_ram_are_degraded() {
    for (placement, cause) in [
        (BY_SECTION, "the engine could not start the GPU"),
        (BY_FIT, "--fit found too little free"),
    ] {
        let gateway = load(&format!("{placement}\nbuffer-type = CPU_Mapped"), 10_000, 0);
        await_degraded(&gateway, "a", &["holds no VRAM and runs on the CPU", cause]);
    }
}

#[test]
fn a_load_that_fit_has_squeezed_a_little_is_neither_degraded_nor_learnt() {
    for (placement, basis) in [(BY_SECTION, "measured"), (BY_FIT, "estimated")] {
        let mut gateway = load(placement, 8000, 8500);
        assert_healthy(&gateway);
        assert_eq!(planned_after_a_restart(&mut gateway)["basis"]["compute"], basis);
    }
}

#[test]
fn one_buffer_for_all_devices_is_not_taken_for_none_on_this_one() {
    assert_healthy(&load(&format!("{BY_SECTION}\nbuffer-type = Meta()"), 10_000, 10_500));
}

#[test]
fn the_drivers_figure_is_compared_with_the_printed_weights_and_not_the_planned() {
    let spilled = load(BY_SECTION, 6144, 2048);
    await_degraded(&spilled, "a", &["at most 2.0 GiB on Pretend GPU for 6.0 GiB of weights"]);
    assert_healthy(&load(BY_SECTION, 6144, 4096));
}
