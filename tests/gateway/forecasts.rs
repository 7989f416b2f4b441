//! Forecasts of speed, and what refines them.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Two dense models on the card, of 10,000 and of 5,000 MiB.
const PRESET: &str = "[*]\nngl = 99\nc = 4096\n[whole]\nmodel = large.gguf\nvram-mib = 10500\n[half]\nmodel = half.gguf\nvram-mib = 5500\n";

fn home() -> Home {
    let home = Home::new(PRESET).with_card(CARD);
    write_model(&home.path("half.gguf"), 0..10, 500);
    home
}

/// The same, with a driver that reports 448 GB/s.
fn home_with_known_card() -> Home {
    let home = home();
    home.write("bus-width", "256");
    home
}

fn status_of(gateway: &Gateway, model: &str) -> Value {
    let status = gateway.status();
    status["models"].as_array().unwrap().iter().find(|entry| entry["id"] == model).unwrap().clone()
}

fn speed_of(gateway: &Gateway, model: &str) -> Value {
    status_of(gateway, model)["generation_tps"].take()
}

#[track_caller]
fn assert_near(speed: &Value, basis: &str, tps: f64) {
    assert_eq!(speed["basis"], basis, "{speed}");
    assert!((speed["expected"].as_f64().unwrap() / tps - 1.0).abs() < 0.06, "{speed}");
}

fn answer_at(gateway: &Gateway, model: &str, tps: f64, count: usize) {
    let timings =
        json!({"prompt_n": 200, "prompt_ms": 250, "predicted_n": 101, "predicted_ms": 1e5 / tps});
    for _ in 0..count {
        gateway.post(CHAT, json!({"model": model, "timings": timings})).assert_ok();
    }
}

fn restart(gateway: &mut Gateway) {
    gateway.signal(Signal::TERM);
    gateway.exit_code();
    gateway.start_again();
}

#[test]
fn the_status_forecasts_from_the_drivers_bandwidth_and_then_from_replies() {
    let mut gateway = home_with_known_card().serve("");
    // 10.5 GB at 72% of 448 GB/s, and ten blocks.
    assert_near(&speed_of(&gateway, "whole"), "estimated", 30.0);
    assert_eq!(speed_of(&gateway, "whole")["limit"], "gpu");
    assert_eq!(status_of(&gateway, "whole")["prompt_tps"], Value::Null);

    answer_at(&gateway, "whole", 24.0, 3);
    assert_near(&speed_of(&gateway, "whole"), "measured", 24.0);
    restart(&mut gateway);
    assert_near(&speed_of(&gateway, "whole"), "measured", 24.0);
    assert_near(&speed_of(&gateway, "half"), "measured", 48.0);
    assert_eq!(status_of(&gateway, "whole")["prompt_tps"], 800.0);
    assert_eq!(status_of(&gateway, "half")["prompt_tps"], Value::Null);
}

#[test]
fn a_model_far_below_its_forecast_from_the_start_is_degraded_and_teaches_nothing() {
    let gateway = home_with_known_card().serve("");
    answer_at(&gateway, "whole", 4.0, 2);
    assert_eq!(status_of(&gateway, "whole").get("degraded"), None);
    answer_at(&gateway, "whole", 4.0, 1);
    gateway.await_log("model 'whole' is degraded");
    let whole = status_of(&gateway, "whole");
    assert_says(whole["degraded"].as_str().unwrap(), &["4.0 tokens/s", "about 30", "throttled"]);
    assert_near(&whole["generation_tps"], "estimated", 30.0);

    answer_at(&gateway, "whole", 28.0, 1);
    gateway.await_log("usual speed again");
    assert_near(&speed_of(&gateway, "whole"), "measured", 28.0);
}

#[test]
fn a_guess_raises_no_alarm_and_the_gateway_never_measures_ram() {
    let on_unknown_card = home().serve("");
    assert_eq!(speed_of(&on_unknown_card, "whole"), Value::Null);
    let on_unknown_ram = Home::new("[whole]\nmodel = large.gguf\nc = 4096").serve("");
    assert_says(&speed_of(&on_unknown_ram, "whole").to_string(), &["RAM's speed is assumed"]);
    for gateway in [on_unknown_card, on_unknown_ram] {
        answer_at(&gateway, "whole", 0.5, 4);
        assert_near(&speed_of(&gateway, "whole"), "measured", 0.5);
        assert_eq!(status_of(&gateway, "whole").get("degraded"), None);
        assert!(!gateway.path(".local/state/warmbunk/bandwidths").exists());
    }
}

#[test]
fn replies_that_overlap_teach_nothing() {
    let gateway = home_with_known_card().serve("");
    let stream = gateway.open_stream("whole");
    answer_at(&gateway, "whole", 20.0, 3);
    assert_near(&speed_of(&gateway, "whole"), "estimated", 30.0);
    drop(stream);
}

#[test]
fn the_first_format_of_the_record_opens_and_a_damaged_one_counts_as_absent() {
    let mut gateway = home_with_known_card().serve("");
    answer_at(&gateway, "whole", 24.0, 1);
    restart(&mut gateway);
    let mut files = gateway.path(".local/state/warmbunk/speeds").read_dir().unwrap();
    let file = files.next().unwrap().unwrap().path();
    let reads = |weights: f64, blocks: u32| json!({"weights": weights, "cache": 0.0, "blocks": blocks, "expert_blocks": 0});
    let series = json!({
        "setup": {"model": "llama 8000000000", "settings": 1, "threads": null, "boosters": []},
        "depth_class": 0,
        "samples": [{"work": {"gpus": [["Pretend GPU", reads(8e9, 10)]], "host": reads(0.0, 0)}, "tps": 47.0}],
        "prompt": {"tokens": 512, "tps": 900.0},
    });
    let record = json!({"format": 1, "content": {"series": [series]}});
    std::fs::write(&file, record.to_string()).unwrap();
    assert_near(&speed_of(&gateway, "whole"), "measured", 35.0);
    std::fs::write(&file, "{\"format\": 1, \"cont").unwrap();
    assert_near(&speed_of(&gateway, "whole"), "estimated", 30.0);
}

#[test]
fn ram_is_measured_only_when_a_forecast_needs_it_and_then_remembered() {
    let home = Home::new("[whole]\nmodel = large.gguf\nc = 4096");
    let folder = home.path(".local/state/warmbunk/bandwidths");
    home.plan("--ram-bandwidth 51.2");
    home.plan("--vram 24GiB --gpu-bandwidth 448 -ngl 99");
    assert!(!folder.exists());

    assert_eq!(home.plan("")["generation_tps"]["limit"], "ram");
    let file = folder.read_dir().unwrap().next().unwrap().unwrap().path();
    let mut record: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    record["content"]["bandwidth"] = json!(150.0);
    std::fs::write(&file, record.to_string()).unwrap();
    // 10.5 GB at 70% of 150 GB/s.
    assert_near(&home.plan("")["generation_tps"], "estimated", 10.0);
    assert_near(&speed_of(&home.serve(""), "whole"), "estimated", 10.0);
}

#[test]
fn an_imagined_machine_learns_nothing_from_this_one() {
    let mut gateway = home_with_known_card().serve("");
    answer_at(&gateway, "whole", 20.0, 1);
    restart(&mut gateway);
    assert_near(&gateway.plan("whole")["generation_tps"], "measured", 20.0);
    for machine in ["--gpu-bandwidth 448", "--ram-bandwidth 50", "--ram 999GiB"] {
        assert_near(
            &gateway.plan(&format!("whole {machine}"))["generation_tps"],
            "estimated",
            30.0,
        );
    }
}
