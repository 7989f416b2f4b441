//! The status, `plan` and a load agree on what fits, however the memory changes.

use serde_json::{Value, json};

use crate::support::*;

/// `a` is sure to need 10,160 MiB of VRAM, and is estimated at about 11,000.
const PRESET: &str = "[*]\nmodel = large.gguf\nngl = 99\nc = 4096\ngateway.share = off\n\
    [a]\n[b]\nvram-mib = 9000\n";

fn first(gateway: &Gateway) -> Value {
    gateway.status()["models"][0].take()
}

/// Asserts the verdict of the status and of `plan`, and that a load is refused only if they say so.
#[track_caller]
fn assert_all_say(gateway: &Gateway, verdict: &str) {
    eventually(verdict, || first(gateway)["fit"]["verdict"] == verdict);
    assert_eq!(gateway.plan("a")["verdict"], verdict);
    let load = gateway.post("/models/load", json!({"model": "a"}));
    assert_eq!(load.status != 200, verdict == "refused", "{}", load.text);
    if load.status == 200 {
        gateway.post("/models/unload", json!({"model": "a"}));
        gateway.await_state("a", "unloaded");
    }
}

#[test]
fn another_program_takes_and_frees_the_card() {
    let gateway = Home::new(PRESET).with_card(CARD).serve("");
    gateway.set_card(Card { other_mib: 8000, ..CARD });
    assert_all_say(&gateway, "refused");
    assert_says(first(&gateway)["error"].as_str().unwrap(), &["needs at least"]);
    gateway.set_card(Card { other_mib: 5500, ..CARD });
    assert_eq!(first(&gateway)["error"], Value::Null);
    assert_all_say(&gateway, "tight");
    gateway.set_card(CARD);
    assert_all_say(&gateway, "fits");
}

#[test]
fn a_gpu_that_only_the_engine_can_read_is_followed_too() {
    let home = Home::new(PRESET).with_variable("STAND_IN_DEVICE", "Vulkan0: Another GPU");
    let gateway = home.with_card(CARD).serve("");
    gateway.set_card(Card { other_mib: 8000, ..CARD });
    assert_all_say(&gateway, "refused");
    gateway.set_card(CARD);
    assert_all_say(&gateway, "fits");
}

#[test]
fn an_evictable_model_counts_as_room_and_a_pinned_one_does_not() {
    for (pin, verdict) in [("off", "fits"), ("on", "refused")] {
        let gateway = Home::new(&format!("{PRESET}gateway.pin = {pin}")).with_card(CARD).serve("");
        gateway.ask("b").assert_ok();
        eventually("b fits beside itself", || gateway.status()["models"][1]["fit"]["fits"] == true);
        assert_all_say(&gateway, verdict);
    }
}

#[test]
fn plan_and_a_refusal_blame_other_programs_beside_a_pin_even_if_the_driver_names_none() {
    let card = Card { other_mib: 5000, hides_processes: true, ..CARD };
    let gateway = Home::new(&format!("{PRESET}gateway.pin = on")).with_card(CARD).serve("");
    gateway.ask("b").assert_ok();
    gateway.set_card(card);
    gateway.ask("a").assert_error(503, &["the pinned model 'b', other programs"]);
    assert_says(&gateway.run("plan a").1, &["other programs and the pinned b leave"]);
}

#[test]
fn the_speed_is_that_of_the_offload_that_a_load_would_get_now() {
    let home = Home::new("[a]\nmodel = large.gguf\nngl = 99\nc = 4096\nn-cpu-moe = auto\n");
    home.write("bus-width", "256");
    let gateway = home.with_card(CARD).serve("");
    gateway.set_card(Card { other_mib: 10_000, ..CARD });
    let planned = gateway.get("/api/plan?model=a").assert_ok();
    assert_eq!(planned["n_cpu_moe"], 6);
    assert!(planned["generation_tps"].is_object(), "{planned}");
    eventually("they agree", || first(&gateway)["generation_tps"] == planned["generation_tps"]);
}

#[test]
fn pins_that_fill_models_max_leave_no_room() {
    let preset = "[*]\nmodel = small.gguf\ngateway.share = off\n[a]\n[b]\ngateway.pin = on\n";
    let gateway = Home::new(preset).serve("--models-max 1");
    gateway.ask("b").assert_ok();
    assert_all_say(&gateway, "refused");
    assert_eq!(first(&gateway)["fit"]["reason"], "it has no room beside the pinned b");
}

#[test]
fn ram_counts_although_a_gpu_is_used() {
    let home =
        Home::new("[a]\nmodel = small.gguf\nngl = 99\nc = 100000000\nkv-offload = off\nub = 1");
    let gateway = home.with_card(CARD).serve("");
    assert_all_say(&gateway, "refused");
    let fit = first(&gateway)["fit"].take();
    assert!(fit["need"].as_u64() < fit["available"].as_u64(), "{fit}");
    assert_says(fit["reason"].as_str().unwrap(), &["of RAM"]);
}

#[test]
fn a_section_that_fit_cuts_down_fits_with_the_context_that_it_would_get() {
    let preset = "[a]\nmodel = large.gguf\noverride-kv = toy.context_length=int:1000000";
    let gateway = Home::new(preset).with_card(Card { other_mib: 8000, ..CARD }).serve("");
    eventually("it fits", || first(&gateway)["fit"]["fits"] == true);
    let fit = first(&gateway)["fit"].take();
    assert_eq!(fit["context_length"], 4096);
    assert_says(fit["cut"].as_str().unwrap(), &["move experts of 5 layers"]);
}

#[test]
fn each_remedy_makes_it_fit() {
    for (keys, count) in
        [("c = 4096\nmodel = dense.gguf", 1), ("c = 131072\nmodel = large.gguf", 2)]
    {
        let home = Home::new(&format!("[a]\nngl = 99\n{keys}"));
        write_dense_model(&home.path("dense.gguf"));
        let total_mib = if count == 1 { 8000 } else { 12_000 };
        let gateway = home.with_card(Card { total_mib, ..CARD }).serve("");
        eventually("it is refused", || first(&gateway)["fit"]["verdict"] == "refused");
        let remedies = first(&gateway)["fit"]["remedies"].take();
        assert_eq!(remedies.as_array().unwrap().len(), count, "{remedies}");
        for remedy in remedies.as_array().unwrap() {
            let pairs = remedy.as_object().unwrap().iter();
            let set: String = pairs
                .map(|(key, value)| format!(" --set {key}={}", value.as_str().unwrap()))
                .collect();
            assert_eq!(gateway.plan(&format!("a{set}"))["fits"], true, "{remedy}");
        }
    }
}

#[test]
fn the_error_for_a_missing_file_goes_when_the_file_comes() {
    let gateway = Home::new("[a]\nmodel = late.gguf\n").serve("");
    gateway.ask("a").assert_error(400, &["late.gguf"]);
    assert_says(first(&gateway)["error"].as_str().unwrap(), &["late.gguf"]);
    assert_eq!(first(&gateway)["fit"], Value::Null);
    gateway.add_small_models(&["late.gguf"]);
    eventually("the error goes", || first(&gateway)["error"].is_null());
}
