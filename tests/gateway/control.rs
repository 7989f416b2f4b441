//! `ps`, `load`, `unload`, `logs` and `doctor`.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::json;

use crate::support::{CARD, CHAT, Card, Home, Signal, TWO_MODELS, assert_says, eventually};

#[test]
fn the_commands_find_their_gateway_and_need_no_key_on_its_state_folder() {
    let gateway = Home::new(&format!("{TWO_MODELS}fail-load = no such architecture\n"))
        .serve("--api-key sesame");
    for _ in 0..2 {
        assert_says(&gateway.run("load first").1, &["first is loaded after"]);
    }
    assert_eq!(gateway.json("ps")["models"][0]["state"], "loaded");
    for (args, phrase) in [
        ("load b", "no such architecture"),
        ("load c", "'c' not found"),
        ("unload c", "'c' not found"),
        ("load current", "name the model"),
    ] {
        let (code, said) = gateway.run(args);
        assert_eq!(code, 1);
        assert_says(&said, &[phrase, "hint: "]);
    }
    assert_eq!(gateway.run("unload"), (0, "unloaded a\n".to_owned()));
    assert_eq!(gateway.json("ps")["models"][0]["state"], "unloaded");

    let elsewhere =
        format!("ps --state-dir other --port {}", gateway.address.rsplit(':').next().unwrap());
    assert_says(&gateway.run(&elsewhere).1, &["needs its key"]);
    assert_eq!(gateway.run(&format!("{elsewhere} --api-key sesame")).0, 0);
}

#[test]
fn load_tells_its_progress_and_logs_follows_across_a_restart() {
    let mut gateway = Home::new(&format!("{TWO_MODELS}load-gate = go\n")).serve("");
    let mut load =
        gateway.command("load b").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(load.stderr.take().unwrap()).lines();
    assert!(progress.any(|line| line.unwrap().contains("it is loading")));
    gateway.open_gate("go");
    assert!(load.wait().unwrap().success());

    let mut logs = gateway.command("logs -f b").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(logs.stdout.take().unwrap()).lines();
    for line in ["one", "two"] {
        gateway.post(CHAT, json!({"model": "b", "say": line})).assert_ok();
        assert_eq!(lines.next().unwrap().unwrap(), line);
    }
    gateway.signal(Signal::TERM);
    gateway.exit_code();
    gateway.start_again();
    gateway.post(CHAT, json!({"model": "b", "say": "three"})).assert_ok();
    assert_eq!(lines.next().unwrap().unwrap(), "three");
    logs.kill().unwrap();
    logs.wait().unwrap();
}

#[test]
#[cfg(not(target_os = "macos"))]
fn doctor_names_each_fault_with_its_next_step() {
    let verdicts = |home: &Home, args: &str| {
        let checks = home.json(&format!("doctor {args}"))["checks"].take();
        let each = checks.as_array().unwrap().iter().filter(|check| check["status"] != "ok");
        // Whether Windows has counters of GPU memory depends on the machine. Wine has none.
        let each = each.filter(|check| !(cfg!(windows) && check["name"] == "spill"));
        each.map(|check| {
            format!("{} {}", check["name"].as_str().unwrap(), check["status"].as_str().unwrap())
        })
        .collect::<Vec<_>>()
    };
    let home = Home::new(&format!("[*]\ngateway.warm-disk = 1MiB\n{TWO_MODELS}")).with_card(CARD);
    assert_eq!((verdicts(&home, ""), home.run("doctor").0), (vec![], 0));

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    std::thread::spawn(move || taken.incoming().take(2).for_each(drop));
    home.write("models-preset.ini", &format!("{TWO_MODELS}model = gone.gguf\n"));
    home.set_card(Card { is_lost: true, ..CARD });
    let args = format!("--port {port} --state-dir small.gguf/state");
    assert_eq!(
        verdicts(&home, &args),
        ["driver warning", "files error", "port error", "state error"]
    );
    let (code, said) = home.run(&format!("doctor {args} --engine nowhere"));
    assert_eq!(code, 1);
    assert_says(&said, &["nowhere is not on PATH", "small.gguf/state", "hint: stop the program"]);
}

#[test]
fn logs_prints_only_the_last_lines_if_asked() {
    let gateway = Home::new(TWO_MODELS).serve("");
    for line in ["one", "two", "three"] {
        gateway.post(CHAT, json!({"model": "b", "say": line})).assert_ok();
    }
    eventually("the last line is read", || gateway.run("logs b").1.contains("three"));
    assert_eq!(gateway.run("logs -n 2 b"), (0, "two\nthree\n".to_owned()));
    assert_eq!(gateway.run("logs -n 0"), (0, String::new()));
    assert_eq!(gateway.json("logs -n 1")["lines"], json!([{"model": "b", "text": "three"}]));
}

#[test]
fn commands_take_the_running_gateways_preset_and_engine() {
    let home = Home::new("");
    std::fs::remove_file(home.path("models-preset.ini")).unwrap();
    home.write("served.ini", TWO_MODELS);
    home.write(".config/warmbunk/models-preset.ini", "[other]\nmodel = small.gguf\n");
    let gateway = home.serve("--models-preset served.ini");
    // Naming the default engine is the same as naming none.
    let run = |args: &str| gateway.run(&format!("{args} --engine llama-server"));
    assert_says(&run("set first ctx-size 512").1, &["in [a] of", "served.ini"]);
    assert_says(&run("plan a --json").1, &["\"context_length\":512"]);
    assert_says(&run("connect claude-code --port 1").1, &["\"ANTHROPIC_MODEL\": \"a\""]);
    assert_says(&run("add large.gguf").1, &["Added [large]", "served.ini"]);
    eventually("the gateway has it", || gateway.run("ps").1.contains("large"));
    // A new gateway is not about the one that runs, and a preset in the working folder is named.
    #[cfg(target_os = "linux")]
    assert_says(&gateway.run("service --port 1").1, &[".config/warmbunk/models-preset.ini"]);
    gateway.write("models-preset.ini", "[local]\nmodel = small.gguf\n");
    assert_eq!(gateway.check("")["models"][0]["id"], "local");
}

#[test]
#[cfg(not(target_os = "macos"))]
fn doctor_names_the_models_that_ram_holds_back() {
    let preset = "[*]\nm = large.gguf\nc = 4096\n[on-card]\nngl = 99\n[in-ram]\nngl = 0\n";
    let checks = Home::new(preset).with_card(CARD).json("doctor")["checks"].take();
    let speed = checks.as_array().unwrap().iter().find(|check| check["name"] == "speed").unwrap();
    let message = speed["message"].as_str().unwrap();
    assert_says(message, &["GB/s", "the ceiling for 'in-ram' at about"]);
    assert!(!message.contains("on-card") && speed["status"] == "ok", "{speed}");
}
