//! `warmbunk tune` and `warmbunk bench`, on the stand-in's speeds.

use std::process::{Child, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const PRESET: &str = "models-preset.ini";

/// `a` takes `mib` at `n-cpu-moe = 0`, where the estimate is about 11,000 MiB.
fn home(mib: u64, lines: &str) -> Home {
    let preset = format!(
        "; mine\r\n[a]\r\nm = large.gguf\r\nngl = 99\r\nc = 4096\r\nncmoe  = 9  ; safe\r\nvram-mib = {mib}\r\nexpert-mib = 1000\r\n{lines}"
    );
    Home::new(&preset).with_card(Card { total_mib: 8000, release_ms: 50, ..CARD })
}

fn outcomes(report: &Value) -> Vec<(u64, &str)> {
    let trials = report["trials"].as_array().unwrap().iter();
    trials
        .map(|trial| (trial["n_cpu_moe"].as_u64().unwrap(), trial["outcome"].as_str().unwrap()))
        .collect()
}

#[test]
fn it_finds_either_limit_on_either_side_of_the_estimate_and_writes_only_the_value() {
    for (mib, lines, best, limit) in
        [(13_500, "", 6, "oom"), (13_500, "spills = 1", 6, "spill"), (8_500, "", 1, "oom")]
    {
        let home = home(mib, lines);
        let before = home.read(PRESET);
        let report = home.json("tune a --write");
        assert_eq!(report["best"], best, "{report}");
        assert!(outcomes(&report).contains(&(best - 1, limit)), "{report}");
        assert_eq!(home.read(PRESET), before.replace("= 9  ;", &format!("= {best}  ;")));
        assert!(home.journal("completion").iter().all(|it| it["cache_prompt"] == false));
    }
}

#[test]
fn auto_and_admission_trust_the_result_until_the_context_changes() {
    let home = home(8_500, "");
    home.run("set a ncmoe auto");
    let (code, text) = home.run("tune a");
    assert_eq!(code, 0);
    assert_says(
        &text,
        &[
            "left",
            "─ limit ─",
            "◄ best",
            "1 for prompt, 1 for generation, 1 overall",
            "Set n-cpu-moe = 1",
        ],
    );
    home.run("set a threads 3");
    assert_eq!([&home.plan("")["n_cpu_moe"], &home.plan("a -c 2048")["n_cpu_moe"]], [1, 4]);
    let gateway = home.serve("");
    gateway.ask("a").assert_ok();
    assert!(gateway.values_of("--n-cpu-moe").ends_with(" 1"));
}

#[test]
fn a_dense_model_gets_its_layers_tuned_and_one_that_fits_says_so() {
    let home = Home::new("[a]\nm = dense.gguf\nc = 512\nvram-mib = 10500\nexpert-mib = 1000");
    write_dense_model(&home.path("dense.gguf"));
    let home = home.with_card(Card { total_mib: 8000, ..CARD });
    assert_eq!(home.json("tune a --write")["best"], 8);
    assert_says(&home.read(PRESET), &["n-gpu-layers = 8"]);

    let home = home.with_card(CARD);
    let starts = home.journal("start").len();
    assert_says(&home.run("tune a").1, &["Everything fits"]);
    assert_eq!(home.journal("start").len(), starts + 2);
}

#[test]
fn further_options_are_refined_and_kept_only_if_they_are_faster() {
    let home = home(13_500, "spec-type = draft-dflash\r\n");
    let report = home.json("tune a --also ubatch-size,spec-draft-n-max --write");
    let also = &report["also"];
    assert_eq!(
        [&report["best"], &also["ubatch-size"]["best"], &also["spec-draft-n-max"]["best"]],
        [6, 1024, 3]
    );
    assert_eq!(also["spec-draft-n-max"]["trials"][1]["draft_acceptance"], 0.75);
    assert!(
        home.read(PRESET).contains("ubatch-size = 1024") && !home.read(PRESET).contains("n-max")
    );
}

#[test]
fn if_nothing_loads_it_says_why_and_changes_nothing() {
    for (mib, lines, phrase, most_starts) in
        [(30_000, "", "out of memory", 9), (10_500, "fail-load = no template", "no template", 3)]
    {
        let home = home(mib, lines);
        let before = home.read(PRESET);
        let (code, text) = home.run("tune a --write");
        assert_says(text.split_once("error:").unwrap().1, &[phrase]);
        assert!(
            code == 1 && home.read(PRESET) == before && home.journal("start").len() <= most_starts
        );
    }
}

fn tune_until_it_loads(home: &Home) -> Child {
    let starts = home.journal("start").len();
    let tuner = home
        .command("tune a --write")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    home.await_journal("start", starts + 1);
    tuner
}

#[test]
fn ctrl_c_prints_the_trials_so_far_and_leaves_no_engine_and_no_change() {
    let home = home(13_500, "load-gate = never");
    let before = home.read(PRESET);
    let tuner = tune_until_it_loads(&home);
    eventually("a value that fits is loading", || home.last_start()["fits"] == true);
    signal(tuner.id(), Signal::INT);
    let output = tuner.wait_with_output().unwrap();
    assert_says(&String::from_utf8(output.stdout).unwrap(), &["oom", "Interrupted"]);
    assert!(
        output.status.code() == Some(130)
            && !is_alive(home.last_pid())
            && home.read(PRESET) == before
    );
}

#[test]
fn a_gateway_finishes_its_answers_and_lends_the_card_until_the_tuner_is_gone() {
    let pinned = "load-gate = never\n[b]\nm = small.gguf\nc = 256\ngateway.pin = on";
    let gateway = home(9000, pinned).serve("--api-key secret");
    let post = |body: Value| {
        gateway.request(reqwest::Method::POST, CHAT).bearer_auth("secret").json(&body)
    };
    let open = post(json!({"model": "b", "stream": true, "gate": "finish"})).send().unwrap();
    let mut tuner = std::thread::scope(|scope| {
        let tuner = scope.spawn(|| tune_until_it_loads(&gateway));
        gateway.await_log("reserved for a measurement");
        Reply::to(post(json!({"model": "b"}))).assert_error(503, &["reserved for `warmbunk tune`"]);
        assert_eq!(gateway.starts(), "b");
        gateway.open_gate("finish");
        assert_says(&open.text().unwrap(), &["[DONE]"]);
        tuner.join().unwrap()
    });
    assert_says(&gateway.run("bench").1, &["another `warmbunk tune` or `bench` is running"]);
    tuner.kill().unwrap();
    tuner.wait().unwrap();
    eventually("the pinned model is back", || gateway.starts() == "b a b");
    Reply::to(post(json!({"model": "b"}))).assert_ok();
}

#[test]
fn a_gateway_with_another_state_folder_is_found_by_its_port() {
    let gateway = home(9000, "").serve("--state-dir other --api-key secret");
    let port = gateway.address.rsplit_once(':').unwrap().1;
    assert_says(&gateway.run(&format!("bench --port {port}")).1, &["needs its key", "--api-key"]);
    assert_eq!(gateway.run(&format!("bench --port {port} --api-key secret")).0, 0);
    gateway.await_log("the reservation has ended");
}

#[test]
fn bench_measures_each_combination_and_marks_what_spills_or_does_not_fit() {
    let home = home(13_500, "");
    let rows =
        home.json("bench a --set n-cpu-moe=5,6 --set spills=off,on --depth 1000")["rows"].take();
    let outcomes: Vec<&Value> =
        rows.as_array().unwrap().iter().map(|row| &row["outcome"]).collect();
    assert_eq!(outcomes, ["oom", "spill", "ok", "ok"]);
    assert_eq!(rows[2]["settings"], json!({"n-cpu-moe": "6", "spills": "off"}));
    assert_eq!(
        [&rows[2]["vram"], &rows[2]["depth"], &rows[2]["generation_tps"]],
        [&json!(7500_u64 << 20), &json!(1000), &json!(31.25)]
    );
}

#[test]
fn bench_quotes_a_value_with_commas_in_csv() {
    let text = home(13_500, "").run("bench --set ot=a=CPU,b=CPU; --format csv").1;
    assert_says(&text, &["model,ot,outcome,", "a,\"a=CPU,b=CPU\","]);
}

#[test]
fn bench_refuses_a_mistyped_option_before_any_load() {
    let home = home(13_500, "");
    let (code, text) = home.run("bench --set ctx-siez=1");
    assert_says(&text, &["did you mean `ctx-size`"]);
    assert_eq!(code, 2);
    assert_eq!(home.starts(), "");
}

#[test]
fn a_gateway_that_starts_during_a_measurement_waits_for_its_end() {
    let home = Home::new("[a]\nmodel = small.gguf\nload-on-startup = true\n");
    let lock = std::fs::File::create(home.new_path("state/gateways/measuring")).unwrap();
    lock.lock().unwrap();
    let gateway = home.serve("--state-dir state");
    gateway.ask("a").assert_error(503, &["reserved"]);
    lock.unlock().unwrap();
    gateway.await_state("a", "loaded");
}

fn column(report: &Value, name: &str) -> Value {
    report["rows"].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn an_assumed_context_is_named_and_nothing_is_written_without_it() {
    let home = Home::new("[a]\nm = large.gguf\nngl = 99\nvram-mib = 8500\nexpert-mib = 1000\n")
        .with_card(Card { total_mib: 8000, ..CARD });
    let (code, text) = home.run("tune a --write");
    assert_says(&text, &["warmbunk set a ctx-size 4096"]);
    assert_eq!((code, home.journal("start").len()), (1, 0));

    assert_says(
        &home.run("tune a").1,
        &["assumed 4096", "Set ctx-size = 4096, n-cpu-moe = 1 in [a]."],
    );
    home.run("set a ctx-size 4096");
    home.run("set a ncmoe auto");
    assert_eq!(home.plan("")["n_cpu_moe"], 1);
}

#[test]
fn a_failure_that_names_no_lack_of_memory_is_shown_as_it_is_and_ends_no_search() {
    let crashing = |values| {
        home(10_500, "").with_variable("STAND_IN_CRASH", format!("{values}:vk::DeviceLostError"))
    };
    let home = crashing("1,2,3,4,5");
    let report = home.json("tune a");
    assert_eq!((&report["best"], outcomes(&report)[0].1), (&json!(6), "error"), "{report}");
    assert_says(&home.run("tune a").1, &["n-cpu-moe = 5 failed without naming", "DeviceLostError"]);

    // Where speed does not fall with the value, the search goes on upwards.
    let home = crashing("3,4,5,6,7,8,9,10").with_card(CARD);
    home.run("set a ot exps=CPU");
    assert_says(&home.run("tune a").1, &["although a value with more on the GPU works"]);
}

#[test]
fn cublas_has_words_of_its_own_for_a_lack_of_memory() {
    let report = home(9000, "").json("bench a --set fail-load=CUBLAS_STATUS_ALLOC_FAILED,other");
    assert_eq!(column(&report, "outcome"), json!(["oom", "error"]));
    let report = home(9000, "fail-load = the resource allocation failed").json("bench a");
    assert_eq!(column(&report, "outcome"), json!(["oom"]));
}

#[test]
fn every_layer_count_from_all_upwards_is_the_same_and_needs_no_change() {
    let home = Home::new("[a]\nm = dense.gguf\nc = 512\nngl = 99\nvram-mib = 7500\n");
    write_dense_model(&home.path("dense.gguf"));
    let home = home.with_card(Card { total_mib: 8000, ..CARD });
    let before = home.read(PRESET);
    assert_says(&home.run("tune a --write").1, &["Everything fits", "[a] needs no change."]);
    assert_eq!(home.read(PRESET), before);
    // By the estimate alone it would be refused.
    home.serve("").ask("a").assert_ok();
}

#[test]
fn the_verdict_names_an_option_that_keeps_weights_in_ram() {
    let home = home(7000, "").with_card(CARD);
    home.run("set a ngl 5");
    home.run("set a expert-mib 0");
    let text = home.run("tune a").1;
    assert_says(&text, &["`n-gpu-layers = 5` keeps weights in RAM"]);
    assert!(!text.contains("Everything fits"), "{text}");

    home.run("set a ngl 99");
    home.run("set a ot exps=CPU");
    let before = home.read(PRESET);
    let text = home.run("tune a --write").1;
    assert_says(&text, &["n-cpu-moe had no effect", "`override-tensor = exps=CPU`", "no change"]);
    assert_eq!(home.read(PRESET), before);
}

#[test]
fn after_further_options_the_verdict_and_their_table_name_the_winner() {
    let text = home(13_500, "").run("tune a --also ubatch-size").1;
    assert_says(
        &text,
        &[
            "read 2048 tokens and wrote 128",
            "Before --also",
            "Best of all: n-cpu-moe = 6, ubatch-size = 1024.",
        ],
    );
    let winner = text.lines().rfind(|line| line.ends_with("◄ best")).unwrap();
    assert_eq!(winner.split_whitespace().next(), Some("1024"));
}

#[test]
fn a_slow_row_has_spilled_only_on_a_full_card_and_beside_its_like() {
    // Nearly full at 6, and with the smaller batch half as fast as any with the larger.
    let report = home(13_900, "").json("bench a --set ncmoe=6,7 --set ub=128,512");
    assert_eq!(column(&report, "outcome"), json!(["ok", "ok", "ok", "ok"]));
    // It takes more and is slow, but the card has room.
    let roomy = home(13_500, "").with_card(CARD);
    let report = roomy.json("bench a --set ncmoe=6,7 --set ctk=f32,f16");
    assert_eq!(column(&report, "outcome"), json!(["ok", "ok", "ok", "ok"]));
}

#[test]
fn every_row_fills_the_largest_batch_and_only_one_that_crawls_is_cut_short() {
    let home = home(13_500, "");
    let report = home.json("bench a --set ub=512,2048");
    assert_eq!(column(&report, "prompt_tokens"), json!([2048, 2048]));
    let text = home.run("bench a --set kv-offload=off,on --format csv").1;
    assert_says(&text, &[",read,written,", ",64,8,", ",512,128,"]);
}

#[test]
fn memory_that_does_not_come_back_is_warned_of() {
    let card = Card { release_ms: 3_600_000, ..CARD };
    let (code, text) = home(13_500, "").with_card(card).run("bench a");
    assert_says(&text, &["less free than before this load"]);
    assert_eq!(code, 0);
}

#[test]
fn bench_takes_a_shrunken_context_for_a_spill_but_not_one_that_is_rounded() {
    let report = home(13_500, "").json("bench a --set c=1900 --set real-ctx=1900,1024");
    assert_eq!(column(&report, "outcome"), json!(["ok", "spill"]));
}

#[test]
fn bench_names_what_auto_chose() {
    let home = home(13_500, "");
    let chosen = home.plan("a --n-cpu-moe auto")["n_cpu_moe"].take();
    assert_says(
        &home.run("bench a --set ncmoe=auto").1,
        &[&format!("auto chose n-cpu-moe = {chosen}")],
    );
}

#[test]
fn bench_refuses_an_option_twice() {
    let (code, text) = home(13_500, "").run("bench a --set c=1024 --set ctx-size=2048");
    assert_eq!((code, text.contains("name the same option")), (2, true), "{text}");
}

#[test]
fn an_early_failure_is_in_the_json_and_prints_no_empty_table() {
    let home = home(9000, "");
    assert_says(home.json("tune nope")["error"].as_str().unwrap(), &["nope"]);
    let lock = std::fs::File::create(home.new_path("state/gateways/measuring")).unwrap();
    lock.lock().unwrap();
    assert_says(home.json("bench --state-dir state")["error"].as_str().unwrap(), &["is running"]);
    assert_eq!(home.command("bench --state-dir state").output().unwrap().stdout, b"");
}

#[test]
fn ctrl_c_outranks_an_error_row() {
    let home = home(13_500, "fail-load = no template");
    let mut bench = home.command("bench a --set load-gate=open,never");
    home.open_gate("open");
    let mut bench = bench.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    home.await_journal("start", 2);
    signal(bench.id(), Signal::INT);
    assert_eq!(bench.wait().unwrap().code(), Some(130));
}

#[test]
fn a_preset_that_cannot_be_written_is_found_before_any_trial() {
    let home = home(9000, "");
    home.write("gone.ini", &format!("[a]\nm = {}\nc = 512", home.path("small.gguf").display()));
    // Unlike a folder's mode, this stops root too.
    let preset = std::fs::File::open(home.path("gone.ini")).unwrap();
    std::fs::remove_file(home.path("gone.ini")).unwrap();
    let mut tune = home.command("tune a --write --models-preset /proc/self/fd/0");
    let output = tune.stdin(preset).output().unwrap();
    assert_says(&String::from_utf8_lossy(&output.stderr), &["cannot write"]);
    assert!(home.journal("start").is_empty());
}
