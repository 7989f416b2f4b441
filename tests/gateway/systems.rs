//! What each system does in its own way: reaching the engines, finding a gateway, and ending one.

use crate::support::*;

#[test]
fn run_finds_its_own_gateway_and_stops_it_in_good_order() {
    let home = Home::new(TWO_MODELS);
    let (_, output) = home.run("run a Hello");
    assert_eq!(home.starts(), "a", "{output}");
    assert!(!is_alive(home.last_pid()));
    // A gateway that is killed leaves its record.
    let records = home.path(".local/state/warmbunk/gateways").read_dir().unwrap();
    let names: Vec<_> = records.map(|record| record.unwrap().file_name()).collect();
    assert_eq!(names, ["measuring"]);
}

#[test]
#[cfg(windows)]
fn each_engine_has_a_port_and_a_key_of_its_own() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let key_of = |model| {
        let reply = gateway.ask(model);
        let start = gateway.last_start();
        let key = start["variables"]["LLAMA_API_KEY"].as_str().unwrap().to_owned();
        assert_eq!(reply.assert_ok()["headers"]["authorization"], format!("Bearer {key}"));
        assert!(key.len() == 32 && !start["args"].to_string().contains(&key));
        key
    };
    assert_ne!(key_of("a"), key_of("b"));
    assert_eq!(gateway.values_of("--host"), "127.0.0.1 127.0.0.1");
}

#[test]
#[cfg(windows)]
fn a_logoff_saves_conversations_and_waits_only_briefly_for_answers() {
    let mut gateway = Home::new(&format!("{TWO_MODELS}np = 1")).serve("--drain-timeout 1h");
    let messages = [serde_json::json!({"content": "x".repeat(3000)})];
    gateway.post(CHAT, serde_json::json!({"model": "b", "messages": messages})).assert_ok();
    let stream = gateway.open_stream("a");
    system::end_session_of(gateway.pid());
    assert_says(&stream.rest(), &["stopped before it had answered"]);
    assert_eq!(gateway.exit_code(), Some(0));
    assert_says(&gateway.log(), &["open answers get 2s"]);
    assert_eq!(gateway.journal("save").len(), 1);
}

#[test]
#[cfg(windows)]
fn a_missing_dll_is_named_as_the_cause() {
    let home = Home::new(TWO_MODELS);
    home.write("broken.cmd", &format!("@exit {}\r\n", 0xC000_0135_u32 as i32));
    let (code, output) = home.run("check --engine ./broken.cmd");
    assert_says(&output, &["a DLL that it needs is missing", "0xC0000135", "cudart"]);
    assert_eq!(code, 1);
}

#[test]
#[cfg(windows)]
fn paths_have_variables_and_drives_and_a_scaled_one_loses_its_colon() {
    let preset = "[a]\r\nmodel = \"%USERPROFILE%\\my models\\a.gguf\"\r\n\
        --lora-scaled \"~\\my models\\lora.gguf:0.5\" ^\r\n-c 256";
    let home = Home::new(preset);
    home.add_small_models(&["my models/a.gguf"]);
    write_adapter(&home.path("my models/lora.gguf"));
    let gateway = home.serve("");
    gateway.ask("a").assert_ok();
    assert!(gateway.values_of("--model").ends_with(r"\my models\a.gguf"));
    let scaled = gateway.values_of("--lora-scaled");
    assert!(scaled.ends_with(r"\lora.gguf:0.5") && scaled.matches(':').count() == 1, "{scaled}");
}

#[test]
#[cfg(not(target_os = "linux"))]
fn a_service_is_installed_for_the_user() {
    let home = Home::new(TWO_MODELS).with_variable("USERNAME", "me");
    let (code, output) = home.run("service --install --models-max 3");
    let (tool, file) = if cfg!(windows) {
        ("schtasks /Create", ".local/state/Programs/warmbunk/service/warmbunk-serve.cmd")
    } else {
        ("launchctl bootstrap", "Library/LaunchAgents/warmbunk.plist")
    };
    assert_eq!(code, 0, "{output}");
    assert_says(&output, &[tool]);
    assert_says(&home.read(file), &["serve", "--models-max=3"]);
    assert_eq!(home.run("service --system").0, 2);
}

#[test]
#[cfg(windows)]
fn an_engine_beside_warmbunk_is_found() {
    let home = Home::new(TWO_MODELS);
    system::provide(stand_in_engine(), &home.new_path("my tools/llama-server.exe"));
    let program = home.path("my tools/warmbunk.exe");
    system::provide(env!("CARGO_BIN_EXE_warmbunk").as_ref(), &program);
    let mut command = std::process::Command::new(program);
    system::confine(command.env_clear(), &home.path(""));
    let output = command.arg("check").current_dir(home.path("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
#[cfg(windows)]
fn set_changes_a_preset_that_another_program_holds_open() {
    use std::os::windows::fs::OpenOptionsExt;
    const SHARES_ALL_BUT_DELETION: u32 = 3;
    let home = Home::new(&format!("{TWO_MODELS}c = 4096\n"));
    let mut options = std::fs::File::options();
    options.read(true).share_mode(SHARES_ALL_BUT_DELETION);
    let _holder = options.open(home.path("models-preset.ini")).unwrap();
    assert_eq!(home.run("set b c 2").0, 0);
    assert_eq!(home.read("models-preset.ini"), format!("{TWO_MODELS}c = 2\n"));
}
