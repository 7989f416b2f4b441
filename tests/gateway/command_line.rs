//! The flags and variables of `warmbunk serve`.

use serde_json::json;

use crate::support::*;

#[test]
fn a_start_that_cannot_work_says_what_to_do() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port_in_use = format!("--port {}", taken.local_addr().unwrap().port());
    let cases: [(&str, i32, &[&str]); 13] = [
        (&port_in_use, 1, &["already in use", "another --port"]),
        ("--engine llama-server", 1, &["not on PATH", "conda-forge"]),
        ("--engine ./small.gguf", 1, &["not an executable file", "--engine"]),
        ("--engine /bin/true", 1, &["lists no llama-server options"]),
        ("--models-preset absent.ini", 1, &["cannot read absent.ini"]),
        ("--models-preset large.gguf", 1, &["is a model, not a preset"]),
        ("--api-key-file /dev/null", 1, &["holds no key"]),
        ("check --api-prefix /x", 2, &["does not take `--api-prefix`", "`warmbunk serve`"]),
        ("--api-prefix /a?b", 2, &["such as /llm"]),
        ("--host ,", 2, &["such as 127.0.0.1"]),
        ("--path small.gguf", 1, &["small.gguf is not a folder", "--path"]),
        ("--ctx-sise 8", 2, &["did you mean `ctx-size`"]),
        ("--port many", 2, &["--port"]),
    ];
    let home = Home::new(TWO_MODELS);
    for (args, status, phrases) in cases {
        let (code, output) = home.run(args);
        assert_eq!(code, status, "{args}: {output}");
        assert_says(&output, phrases);
    }
    std::fs::remove_file(home.path("models-preset.ini")).unwrap();
    assert_says(&home.run("serve").1, &["no preset file at", "/etc/warmbunk", "--models-preset"]);
}

#[test]
fn other_flags_apply_to_every_section() {
    let gateway = Home::new(&format!("{TWO_MODELS}c = 1\ntemp = 1\ngateway.warm = off"))
        .serve("-c 2 --models-max=1 --no-mmap -np -1");
    gateway.ask("b").assert_ok();
    let args = gateway.last_start()["args"].as_array().unwrap().clone();
    let expected =
        "--no-mmap --temperature 1 --ctx-size 2 --model small.gguf --parallel -1 --alias b --host";
    assert_eq!(args[1..args.len() - 1], expected.split(' ').collect::<Vec<_>>());
}

#[test]
fn the_routers_spellings_and_empty_variables_are_taken() {
    let mut home = Home::new(TWO_MODELS);
    for name in [
        "LLAMA_ARG_SSL_KEY_FILE",
        "LLAMA_ARG_SSL_CERT_FILE",
        "LLAMA_ARG_API_PREFIX",
        "LLAMA_ARG_STATIC_PATH",
        "LLAMA_ARG_REUSE_PORT",
    ] {
        home = home.with_variable(name, "");
    }
    let gateway = home.serve("--models_max -1 --models-memory-margin 1024 --no_models_autoload");
    assert_eq!(gateway.get("/props").assert_ok()["models_autoload"], false);
}

#[test]
fn paths_are_found_beside_the_preset_and_in_the_home_folder() {
    let home = Home::new("");

    std::fs::remove_file(home.path("models-preset.ini")).unwrap();
    home.write(".config/warmbunk/models-preset.ini", "[a]\nm = near.gguf\n[b]\nm = ~/small.gguf");
    write_model(&home.path(".config/warmbunk/near.gguf"), 0..10, 1);
    let gateway = home.serve("");
    gateway.ask("a").assert_ok();
    gateway.ask("b").assert_ok();
}

#[test]
fn a_model_on_the_command_line_is_the_only_one_and_answers_to_any_name() {
    let home = Home::new(TWO_MODELS);
    let (code, output) = home.run("-m absent.gguf --port 0");
    assert_eq!(code, 1);
    assert_says(&output, &["absent.gguf cannot be read"]);

    let gateway = home.serve("-m ./small.gguf -c 512");
    // It loads without being asked.
    gateway.await_journal("start", 1);
    let listed = gateway.get("/v1/models").assert_ok()["data"].clone();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert_eq!(listed[0]["id"], "./small.gguf");
    for name in ["./small.gguf", "a", "gpt-4o", "current"] {
        gateway.ask(name).assert_ok();
    }
    let unnamed = json!({"messages": [{"role": "user", "content": "hi"}]});
    gateway.post("/v1/chat/completions", unnamed).assert_ok();
    assert_eq!(gateway.starts(), "./small.gguf");
    assert_eq!(gateway.values_of("--ctx-size"), "512");
}

#[test]
fn that_model_needs_no_preset_and_takes_its_first_alias_for_a_name() {
    let home = Home::new("");
    std::fs::remove_file(home.path("models-preset.ini")).unwrap();
    let gateway = home.serve("--alias zeta,beta --model small.gguf");
    gateway.ask("zeta").assert_ok();
    assert_eq!(gateway.starts(), "beta");
}
