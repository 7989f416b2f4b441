//! `warmbunk tune --all`, on the stand-in's speeds.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const PRESET: &str = "models-preset.ini";
/// Makes the model's last block one for MTP.
const HAS_MTP: &str = "override-kv = toy.nextn_predict_layers=int:1\r\n";

/// `a` fits from `n-cpu-moe = 4`. Prompts are fastest from `ubatch-size = 1024`.
fn home(lines: &str) -> Home {
    let preset = format!(
        "; mine\r\n[a]\r\nm = large.gguf\r\nngl = 99\r\nc = 4096\r\nncmoe  = 9  ; safe\r\nvram-mib = 11500\r\nexpert-mib = 1000\r\n{lines}\r\n[b]\r\nm = small.gguf\r\n"
    );
    Home::new(&preset).with_card(Card { total_mib: 8000, ..CARD })
}

fn trials(report: &Value) -> &[Value] {
    report["trials"].as_array().unwrap()
}

fn has_tried(report: &Value, key: &str) -> bool {
    trials(report).iter().any(|trial| trial["changes"].get(key).is_some())
}

fn starts(home: &Home) -> usize {
    home.journal("start").len()
}

#[test]
fn it_writes_only_the_lines_that_gain_and_compares_them_with_before_and_with_fit() {
    let home = home("ctk = q8_0");
    let before = home.read(PRESET);
    let report = home.json("tune a --all --write");
    let ubatch = report["changes"]["ubatch-size"].as_str().unwrap();
    assert!(["1024", "2048"].contains(&ubatch), "{report}");
    assert_eq!(report["changes"], json!({"n-cpu-moe": "4", "ubatch-size": ubatch}));
    let added = format!("ctk = q8_0\r\nubatch-size = {ubatch}");
    assert_eq!(home.read(PRESET), before.replace("= 9  ;", "= 4  ;").replace("ctk = q8_0", &added));

    assert!(starts(&home) <= 20 && trials(&report).len() == starts(&home));
    assert_eq!([&report["best"], &report["as_written"]["n_cpu_moe"]], [4, 9]);
    assert_eq!(report["tuned"]["generation_tps"].as_f64().unwrap().round(), 36.0);
    // The stand-in has no `--fit` of its own.
    assert_eq!(report["plain_fit"]["outcome"], "oom");
    assert!(home.values_of("--cache-type-k").split(' ').all(|kind| kind == "q8_0"));
    assert!(home.values_of("--ctx-size").split(' ').all(|tokens| tokens == "4096"));
    // Drafts are compared with plain loads, so neither is greedy.
    assert!(home.journal("completion").iter().all(|request| request["temperature"].is_null()));
}

#[test]
fn mtp_gets_the_memory_of_a_layer_where_it_gains_and_the_cache_is_left_where_it_loses() {
    let report =
        home(&format!("{HAS_MTP}mtp-percent = 160\r\ncache-percent = 40")).json("tune a --all");
    assert_eq!(report["changes"]["spec-type"], "draft-mtp", "{report}");
    assert_eq!(report["best"], 5, "{report}");
    assert!(has_tried(&report, "moe-cache-mib") && report["changes"]["moe-cache-mib"].is_null());
}

#[test]
fn the_cache_gets_the_memory_of_the_experts_where_it_gains_and_mtp_is_left_where_it_loses() {
    let lines = format!("{HAS_MTP}mtp-percent = 70\r\ncache-percent = 250");
    let report = home(&lines).json("tune a --all --for generation");
    let cache: u64 = report["changes"]["moe-cache-mib"].as_str().unwrap().parse().unwrap();
    assert!(cache > 5000 && report["best"].as_u64() >= Some(9), "{report}");
    assert!(has_tried(&report, "spec-type") && report["changes"]["spec-type"].is_null());
}

#[test]
fn the_sections_own_drafter_and_cache_are_turned_off_if_they_lose() {
    let own = "md = small.gguf\r\nspec-type = draft-mtp\r\nmoe-cache-mib = 2000\r\n";
    let home = home(&format!("{own}mtp-percent = 50\r\ncache-percent = 30"));
    let report = home.json("tune a --all --write");
    assert_eq!(report["error"], Value::Null);
    assert_says(&home.read(PRESET), &["moe-cache-mib = 0\r\n", "spec-type = none\r\n"]);
    let written = home.read(PRESET);
    assert!(!written.contains("draft-mtp") && !written.contains("md = small"), "{written}");
    assert_eq!(home.run("check").0, 0);
}

#[test]
fn drafts_gain_nothing_from_an_answer_that_repeats_itself() {
    let report = home("").with_variable("STAND_IN_LOOPS", "1").json("tune a --all");
    assert!(
        has_tried(&report, "spec-type") && report["changes"]["spec-type"].is_null(),
        "{report}"
    );
}

#[test]
fn what_alters_answers_is_tried_only_if_asked() {
    let home = home("ctk = f32");
    assert!(!has_tried(&home.json("tune a --all"), "cache-type-k"));
    let report = home.json("tune a --all --try cache-type-k=f16");
    assert_eq!(report["changes"]["cache-type-k"], "f16", "{report}");
}

#[test]
fn the_text_ends_with_before_and_after_and_write_then_reuses_the_loads() {
    let home = home("");
    let (code, text) = home.run("tune a --all");
    assert_says(
        &text,
        &["◄ best", "\nas written", "\nplain --fit", "\ntuned", "+", "load 2 of at most 20"],
    );
    assert_says(&text, &["Set n-cpu-moe = 4, ubatch-size = "]);
    let loads = starts(&home);
    assert_says(&home.run("tune a --all --write").1, &["Wrote n-cpu-moe = 4"]);
    assert_eq!((code, starts(&home)), (0, loads));
    assert_says(&home.run("tune a --all --write").1, &["not resumed", "[a] needs no change"]);
}

/// Makes every load from the third on wait until the gate `go` opens.
fn with_third_load_held(home: Home) -> Home {
    let count = "[ \"$(grep -c '\"what\":\"start\"' journal 2>/dev/null)\" = 2 ]";
    let held = format!("if {count} && [ ! -e go ]; then touch loads-are-slow; fi");
    home.write_script("holding", &format!("{held}\nexec {} \"$@\"", stand_in_engine().display()));
    let script = home.path("holding");
    home.with_engine(&script)
}

fn let_loads_go(home: &Home) {
    home.open_gate("go");
    std::fs::remove_file(home.path("loads-are-slow")).unwrap();
}

#[test]
fn after_ctrl_c_it_resumes_unless_something_has_changed() {
    type Change = fn(&Home);
    let changes: [(&str, Change, u64); 5] = [
        ("", |_| {}, 2),
        ("--fresh", |_| {}, 0),
        ("", |home| drop(home.run("set a ctx-size 2048")), 0),
        ("", |home| write_model(&home.path("large.gguf"), 0..10, 999), 0),
        ("", |home| home.set_card(Card { total_mib: 8000, other_mib: 900, ..CARD }), 0),
    ];
    for (flag, change, resumed) in changes {
        let home = with_third_load_held(home(""));
        let before = home.read(PRESET);
        let mut command = home.command("tune a --all --write");
        let tuner = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        eventually("a load is held", || {
            home.path("loads-are-slow").exists()
                && starts(&home) >= 3
                && home.last_start()["fits"] == true
        });
        signal(tuner.id(), Signal::INT);
        let output = tuner.wait_with_output().unwrap();
        assert_says(&String::from_utf8(output.stdout).unwrap(), &["as written", "Interrupted"]);
        assert!(output.status.code() == Some(130) && !is_alive(home.last_pid()));
        assert_eq!(home.read(PRESET), before);

        let_loads_go(&home);
        change(&home);
        let earlier = starts(&home);
        let report = home.json(&format!("tune a --all {flag}"));
        assert_eq!([&report["resumed"], &report["finished"]], [&json!(resumed), &json!(true)]);
        assert_eq!(starts(&home) - earlier + resumed as usize, trials(&report).len());
    }
}

#[test]
fn a_load_that_outlasts_the_budget_is_given_up() {
    let home = home("load-gate = go");
    let (code, text) = home.run("tune a --all --write --budget 2s");
    assert_says(&text, &["the budget ran out before any load", "longer --budget"]);
    assert!(
        code == 1
            && home
                .journal("start")
                .iter()
                .all(|start| !is_alive(start["pid"].as_u64().unwrap() as u32))
    );
}

#[test]
fn a_damaged_record_is_no_record() {
    let home = home("");
    let first = home.json("tune a --all --state-dir state");
    let file = home.path("state/searches").read_dir().unwrap().next().unwrap().unwrap().path();
    let mut record: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    assert_eq!(record["format"], 1);
    record["content"]["space"]["levers"][0] = json!([]);
    std::fs::write(&file, record.to_string()).unwrap();
    let again = home.json("tune a --all --state-dir state --write");
    assert_eq!([&again["resumed"], &again["best"]], [&json!(0), &first["best"]]);
}

#[test]
fn bad_flags_are_refused_before_any_load() {
    let home = home("");
    for (flags, phrase) in [
        ("--all --budget 0", "from 1s to 7d"),
        ("--all --budget -5m", "from 1s to 7d"),
        ("--all --budget 100y", "from 1s to 7d"),
        ("--all --budget NaN", "from 1s to 7d"),
        ("--all --budget soon", "such as 90s"),
        ("--budget 5m", "--all"),
        ("--all --also threads", "cannot be used with"),
        ("--all --try ctx-siez=1", "did you mean `ctx-size`"),
        ("--all --try ub=64", "the search sets itself"),
        ("--all --try c=512 --try ctx-size=256", "name the same option"),
    ] {
        let (code, text) = home.run(&format!("tune a {flags}"));
        assert_says(&text, &[phrase]);
        assert_eq!((code, starts(&home)), (2, 0), "{flags}");
    }
}

#[test]
fn if_nothing_loads_it_says_why_soon_and_changes_nothing() {
    for (lines, phrase) in
        [("fail-load = no template", "no template"), ("vram-mib = 30000", "out of memory")]
    {
        let home = home(lines);
        let before = home.read(PRESET);
        let (code, text) = home.run("tune a --all --write");
        assert_says(text.split_once("error:").unwrap().1, &[phrase]);
        assert!(code == 1 && home.read(PRESET) == before && starts(&home) <= 5, "{text}");
    }
}

#[test]
fn a_dense_model_and_a_machine_without_a_gpu_are_searched_too() {
    let home =
        Home::new("[a]\nm = dense.gguf\nc = 4096\nngl = 2\nvram-mib = 10500\nexpert-mib = 1000");
    write_dense_model(&home.path("dense.gguf"));
    let on_cpu = home.json("tune a --all");
    assert_eq!([&on_cpu["best"], &on_cpu["changes"]], [&Value::Null, &json!({})], "{on_cpu}");
    let report = home.with_card(Card { total_mib: 8000, ..CARD }).json("tune a --all");
    assert_eq!(report["changes"]["n-gpu-layers"], "8", "{report}");
    assert!(!has_tried(&report, "moe-cache-mib"));
}

#[test]
fn the_trials_of_tune_and_bench_teach_the_forecast() {
    for command in ["bench a", "tune a --all"] {
        let home = home("");
        home.run(command);
        let speed = home.plan("a")["generation_tps"].take();
        assert_eq!(speed["basis"], "measured", "{command}");
        // The stand-in takes 38 ms for a token at this offload.
        assert!((speed["expected"].as_f64().unwrap() * 0.038 - 1.0).abs() < 0.1, "{speed}");
    }
}
