//! One file, several builds.

mod config_file;

use std::io::Write;

use crate::support::*;

#[test]
fn a_section_picks_its_engine_and_variables() {
    let preset = "[*]\nm = small.gguf\nno-mmap = on\nenv.SHARED = 1\n[plain]\n[wrong]\nfork-only = on\n\
        [forked]\ngateway.engine = ./fork\nfork-only = on\nenv.OWN = 2\nenv.LLAMA_API_KEY = x\n\
        [lost]\ngateway.engine = ./absent\n";
    let gateway = Home::new(preset).with_fork().serve("");
    gateway.ask("forked").assert_ok();
    let start = gateway.last_start();
    assert_says(
        &start["args"].to_string(),
        &["fork\",", "\"--fork-only\",\"--load-mode\",\"none\""],
    );
    let variables =
        ["SHARED", "OWN", "LLAMA_API_KEY"].map(|name| start["variables"][name].as_str());
    assert_eq!(variables, [Some("1"), Some("2"), None]);

    gateway.ask("plain").assert_ok();
    assert_says(&gateway.last_start()["args"].to_string(), &["--no-mmap"]);
    assert!(gateway.last_start()["variables"]["OWN"].is_null());
    gateway.ask("wrong").assert_error(400, &["unknown option `fork-only`", "gateway.engine"]);
    gateway.ask("lost").assert_error(400, &["models-preset.ini:14", "absent does not exist"]);
}

#[test]
fn an_engines_options_are_cached_until_it_changes_or_the_cache_is_unusable() {
    let home = Home::new(TWO_MODELS).with_wrapper_script();
    let helps_after_a_check = || {
        assert_eq!(home.run("check --state-dir state").0, 0);
        home.journal("help").len()
    };
    assert_eq!([helps_after_a_check(), helps_after_a_check()], [1, 1]);
    assert!(
        std::process::Command::new("touch").arg(home.path("wrapper")).status().unwrap().success()
    );
    assert_eq!([helps_after_a_check(), helps_after_a_check()], [2, 2]);

    let cached = home.path("state/engines").read_dir().unwrap().next().unwrap().unwrap().path();
    let later_format =
        std::fs::read_to_string(&cached).unwrap().replace("\"format\":1", "\"format\":2");
    std::fs::write(&cached, later_format).unwrap();
    assert_eq!(helps_after_a_check(), 3);
    std::fs::File::options().append(true).open(&cached).unwrap().write_all(b"damage").unwrap();
    assert_eq!(helps_after_a_check(), 4);
    assert_eq!(home.run("check --state-dir small.gguf/impossible").0, 0);
}

#[test]
fn the_all_in_one_binary_is_an_engine_named_or_found_on_path() {
    let home = Home::new(&format!("{TWO_MODELS}gateway.engine = ./llama serve\n"));
    let usage = "echo 'Usage: llama <command>'; echo '  serve  HTTP API server'";
    let serve = format!("shift; exec '{}' \"$@\"", stand_in_engine().display());
    home.write_script("llama", &format!("case $1 in serve) {serve};; *) {usage};; esac"));
    let folder = home.path("");
    let gateway = home.with_variable("PATH", folder).serve("--engine llama-server");
    for model in ["a", "b"] {
        gateway.ask(model).assert_ok();
        assert_eq!(gateway.entry(model)["status"]["args"][1], "serve");
    }
}

#[test]
fn an_engine_that_the_file_names_for_all_needs_none_on_path() {
    for preset in ["[*]\ngateway.engine = ./fork\n[a]\n", "[a]\ngateway.engine = ./fork\n"] {
        let home = Home::new(&format!("{preset}model = small.gguf\n")).with_fork();
        assert_says(&home.run("check --engine mistyped").1, &["mistyped is not on PATH"]);
        home.serve("--engine llama-server").ask("a").assert_ok();
    }
}

#[test]
fn an_engine_that_hangs_costs_only_its_section_and_only_until_it_answers() {
    let home = Home::new(TWO_MODELS);
    let wait = "until [ -e answers ]; do /bin/sleep 0.05; done";
    home.write_script("slow", &format!("{wait}\nexec '{}' \"$@\"", stand_in_engine().display()));
    let gateway = home.serve("");
    gateway.write("models-preset.ini", &format!("{TWO_MODELS}[c]\n[d]\ngateway.engine = ./slow\n"));
    gateway.get("/models?reload=1").assert_ok();
    gateway.ask("c").assert_ok();
    gateway.ask("d").assert_error(503, &["./slow does not answer"]);
    gateway.open_gate("answers");
    eventually("it serves", || gateway.ask("d").status == 200);
}
