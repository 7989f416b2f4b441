//! A machine that changes while the gateway runs.

use serde_json::json;

use super::PRESET;
use crate::support::*;

#[test]
fn a_driver_that_is_late_at_boot_is_taken_on() {
    let gateway = Home::new(PRESET).serve("");
    gateway.set_card(Card { total_mib: 8000, ..CARD });
    eventually("the card is seen", || gateway.status()["devices"] != json!([]));
    gateway.ask("a").assert_error(400, &["Pretend GPU has 7.8 GiB"]);
    gateway.ask("light").assert_ok();
}

#[test]
fn a_replaced_engine_is_asked_for_its_devices_again() {
    let home = Home::new(&format!("{PRESET}[huge]\nc = 200000")).with_card(CARD);
    let run = format!("exec '{}' \"$@\"", stand_in_engine().display());
    home.write_script("engine", &format!("[ \"$1\" = --list-devices ] && exit\n{run}"));
    let engine = home.path("engine");
    let gateway = home.with_engine(&engine).serve("");
    gateway.await_log("the engine does not list the Pretend GPU");
    gateway.write_script("engine", &run);
    gateway.get("/models?reload=1").assert_ok();
    gateway.ask("huge").assert_error(400, &["Pretend GPU has 15.6 GiB"]);
}

#[test]
fn the_listed_fit_follows_other_programs_and_not_our_own_models() {
    let gateway = Home::new(PRESET).with_card(CARD).serve("");
    let fits = || gateway.status()["models"][0]["fit"]["fits"].take();
    eventually("it fits the empty card", || fits() == true);
    gateway.set_card(Card { other_mib: 8000, ..CARD });
    eventually("it no longer fits", || fits() == false);
    gateway.set_card(CARD);
    gateway.ask("b").assert_ok();
    eventually("it fits in the place of another model", || fits() == true);
}

#[test]
fn the_driver_is_closed_while_idle_and_opened_again_for_a_load() {
    let gateway = Home::new(PRESET).with_card(CARD).serve("");
    let maps = || std::fs::read_to_string(format!("/proc/{}/maps", gateway.pid())).unwrap();
    gateway.status();
    assert!(maps().contains("nvml"));
    eventually("the library is closed", || !maps().contains("nvml"));
    gateway.set_card(Card { other_mib: 8000, ..CARD });
    gateway.ask("a").assert_error(503, &["7.8 GiB"]);
}

#[test]
fn a_failing_llama_fit_params_is_not_run_again() {
    let preset = "[a]\nmodel = large.gguf\nngl = 99\noverride-kv = toy.attention.novel=int:1";
    let home = Home::new(preset).with_card(CARD).with_wrapper_script();
    home.write_script("llama-fit-params", "echo >> asked\nexit 1");
    let gateway = home.serve("");
    gateway.ask("a").assert_ok();
    eventually("it is forecast", || !gateway.status()["models"][0]["fit"].is_null());
    assert_eq!(gateway.read("asked"), "\n");
}

#[test]
fn unified_memory_is_on_or_off_alike_for_the_estimate_and_for_every_build() {
    const VARIABLE: &str = "GGML_CUDA_ENABLE_UNIFIED_MEMORY";
    let preset = format!(
        "{PRESET}[off]\nc = 200000\nenv.{VARIABLE} = 0\n[on]\nc = 200000\nenv.{VARIABLE} = true\n\
        [small]\nenv.{VARIABLE} = 0\n"
    );
    let gateway = Home::new(&preset).with_card(CARD).serve("");
    gateway.ask("off").assert_error(400, &["Pretend GPU has 15.6 GiB"]);
    for (model, passed) in [("on", json!("1")), ("small", json!(null))] {
        gateway.ask(model).assert_ok();
        assert_eq!(gateway.last_start()["variables"][VARIABLE], passed);
    }
}

#[test]
fn auto_steps_up_until_the_load_fits() {
    let preset = "[a]\nmodel = large.gguf\nngl = 99\nc = 4096\nn-cpu-moe = auto\n\
        vram-mib = 19500\nexpert-mib = 1000";
    let gateway = Home::new(preset).with_card(CARD).serve("");
    gateway.ask("a").assert_ok();
    let tried = gateway.values_of("--n-cpu-moe");
    let tried: Vec<u64> = tried.split(' ').map(|value| value.parse().unwrap()).collect();
    assert!(tried.len() > 2 && tried.is_sorted_by(|a, b| a < b), "{tried:?}");
}
