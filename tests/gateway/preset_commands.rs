//! `check`, `export`, `init` and `set`.

#[cfg(unix)]
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::support::*;

const PRESET: &str = "models-preset.ini";

fn card(total_mib: u64) -> Card {
    Card { total_mib, ..Card::default() }
}

#[test]
fn check_reports_every_problem_and_each_models_arguments() {
    let home = Home::new(&format!(
        "{TWO_MODELS}model = absent.gguf\n  c = 32k ; x\nport = 1\nchat-template-file = no"
    ));
    let report = home.check("");
    let usable =
        json!({"id": "a", "aliases": ["first"], "usable": true, "args": ["--model", "small.gguf"]});
    assert_eq!((&report["models"][0], &report["models"][1]["usable"]), (&usable, &json!(false)));
    let problems = report["diagnostics"].as_array().unwrap().iter();
    let places: Vec<Value> =
        problems.map(|p| json!([p["line"], p["section"], p["severity"]])).collect();
    assert_eq!(
        json!(places),
        json!([[7, "b", "error"], [8, "b", "error"], [9, "b", "warning"], [10, "b", "error"]])
    );

    let (code, output) = home.run("check");
    let shown = "error: `c` needs a number, not `32k`\n --> ./models-preset.ini:8:7\n  |\n\
        8 |   c = 32k ; x\n  |       ^^^ in [b]\n  |\n  = hint: write it out, such as `32768`\n";
    assert_says(&output.replace(std::path::MAIN_SEPARATOR, "/"), &[shown, "1 of 2 models usable"]);
    assert_eq!(code, 1);
    assert_eq!(Home::new(TWO_MODELS).run("check"), (0, "2 of 2 models usable\n".to_owned()));
}

#[test]
fn too_large_a_file_is_refused() {
    let home = Home::new(&";\n".repeat(3 << 20));
    assert_eq!(home.run("check").0, 1);
    assert_says(&home.check("")["diagnostics"][0].to_string(), &["over 4 MiB"]);
}

#[test]
#[cfg(not(target_os = "macos"))]
fn auto_is_resolved_for_a_load_and_for_an_export() {
    let preset =
        "[a]\nm = large.gguf\nngl = 99\nc = 4096\nn-cpu-moe = auto\nenv.X = 1\n[bad]\nnope = 1\n";
    let home = Home::new(preset).with_card(card(8000));
    let (code, output) = home.run("export");
    let section = "[a]\nctx-size = 4096\nmodel = large.gguf\nn-cpu-moe = 4\nn-gpu-layers = 99\n\n";
    assert!(output.starts_with(section), "{output}");
    assert_says(&output, &["[a] loses env.X", "[bad] is left out"]);
    assert_eq!(code, 1);

    let gateway = home.serve("");
    gateway.set_card(Card { other_mib: 3000, ..card(8000) });
    gateway.ask("a").assert_ok();
    assert_says(&gateway.last_start()["args"].to_string(), &["\"--n-cpu-moe\",\"7\""]);
}

#[test]
#[cfg(not(target_os = "macos"))]
fn init_sizes_each_model_and_overwrites_nothing() {
    let home = Home::new("").with_card(card(8000));
    home.add_small_models(&["d/tiny #1.gguf"]);
    write_model(&home.path("d/big.gguf"), 0..10, 1000);
    home.write("d/broken.gguf", "GGUF");
    assert_says(&home.run("init d").1, &["Wrote 2 models"]);
    let written = home.read(PRESET);
    assert_says(
        &written,
        &["n-cpu-moe = auto\n", "; broken is left out", "All of it fits into the 7.8 GiB"],
    );
    assert_eq!(home.run("check").0, 0);

    assert_says(&home.run("init d").1, &["exists already"]);
    assert_eq!(home.read(PRESET), written);
    std::fs::create_dir(home.path("empty")).unwrap();
    assert_says(&home.run("init empty --models-preset other.ini").1, &["holds no usable model"]);
    let gateway = home.serve("");
    gateway.ask("big").assert_ok();
    gateway.ask("tiny #1").assert_ok();
}

#[test]
#[cfg(unix)]
fn set_writes_through_a_link_keeps_the_mode_and_refuses_a_mistake() {
    let home = Home::new(&format!("{TWO_MODELS}ctx_size:  1 ; mine\n"));
    std::fs::set_permissions(home.path(PRESET), std::fs::Permissions::from_mode(0o640)).unwrap();
    symlink(PRESET, home.path("link.ini")).unwrap();
    let said = "Set `ctx_size = 2` in [b] of link.ini. It had `ctx_size = 1`.\n";
    assert_eq!(home.run("set b c 2 --models-preset link.ini"), (0, said.to_owned()));
    for (args, says) in [
        ("b c 32k", "32768"),
        ("first n-cpu-meo 1", "`n-cpu-moe`"),
        ("z c 1", "not found"),
        ("b m absent.gguf", "absent.gguf"),
        ("b #c 1", "cannot be written"),
    ] {
        let (code, output) = home.run(&format!("set {args}"));
        assert_eq!(code, 1);
        assert_says(&output, &[says]);
    }
    assert_eq!(home.read(PRESET), format!("{TWO_MODELS}ctx_size:  2 ; mine\n"));
    assert_eq!(home.path(PRESET).metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn set_removes_a_key_in_every_spelling_and_no_other() {
    let home = Home::new(
        "[a]\r\nc = 1\r\n-m small.gguf --ctx-size 2 -ngl 3\r\nCtx_Size: 3 ; x\r\n[b]\r\n",
    );
    assert_says(&home.run("set a ctx-size --unset").1, &["Removed `", "from [a]"]);
    let left = "[a]\r\n-m small.gguf -ngl 3\r\n[b]\r\n";
    assert_eq!(home.read(PRESET), left);
    for (args, code, says) in [
        ("a c --unset", 1, "does not set `c`"),
        ("a model --unset", 1, "no model is set"),
        ("a c", 2, "VALUE"),
    ] {
        let outcome = home.run(&format!("set {args}"));
        assert_eq!(outcome.0, code, "{args}");
        assert_says(&outcome.1, &[says]);
    }
    assert_eq!(home.read(PRESET), left);
    let (_, said) = home.run("set * hf-token hf_secretsecretsecret");
    assert!(said.starts_with("Set") && !said.contains("secret"), "{said}");
    assert_eq!(home.read(PRESET), format!("{left}\r\n[*]\r\nhf-token = hf_secretsecretsecret\r\n"));
}

#[test]
fn a_key_of_another_program_leads_to_ours() {
    for (line, hint) in [
        ("ctx = 8", "`ctx-size`"),
        ("num_ctx = 8", "`ctx-size`"),
        ("ubatch = 8", "`ubatch-size`"),
        ("ttl = 300", "`gateway.ttl`"),
        ("keep_alive = 5m", "`gateway.ttl`"),
        ("pin = true", "`gateway.pin`"),
        ("aliases = x", "`alias`"),
        ("env = CUDA_VISIBLE_DEVICES=0", "`env.NAME = value`"),
        ("healthCheckTimeout = 60", "`gateway.load-timeout`"),
    ] {
        let report = Home::new(&format!("{TWO_MODELS}{line}\n")).check("");
        assert_says(report["diagnostics"][0]["hint"].as_str().unwrap(), &[hint]);
    }
    let home = Home::new(TWO_MODELS);
    assert_says(&home.run("serve --config-file x.yaml").1, &["--models-preset FILE", "llama-swap"]);
    assert_says(&home.run("serve --ttl 300").1, &["`gateway.ttl = ...` on a line of the preset"]);
}
