//! Servers that are no descendants of the gateway, and that only `gateway.stop` ends.

use super::*;
use crate::support::process::children;

/// A pretend docker. `run` stays for as long as it is let, and `start` exits at once. The server
/// ends with the test's folder, even if the test fails.
fn with_docker(preset: &str) -> Home {
    let home = Home::new(preset);
    let script = format!(
        r#"verb=$1; shift
        if [ $verb = stop ]; then echo "$NAME" >> stops; exec kill $(cat pid); fi
        setsid -f sh -c '"$@" & echo $! > pid; while [ -e pid ] && kill -0 $!; do sleep 0.1; done; kill $!' - \
            {} "$@" > /dev/null 2>&1
        if [ $verb = run ]; then exec sleep 600; fi"#,
        server("x")
    );
    home.write_script("docker", &script);
    home.with_variable("PATH", std::env::var_os("PATH").unwrap())
}

fn container(verb: &str, flags: &str) -> String {
    format!(
        "[a]\nmodel = large.gguf\nngl = 99\nc = 4096\nvram-mib = 10600\n\
        [x]\ngateway.command = ./docker {verb} --port ${{PORT}} {flags}\n\
        gateway.stop = ./docker stop\nenv.NAME = x\n"
    )
}

fn stops(home: &Home) -> usize {
    std::fs::read_to_string(home.path("stops")).unwrap_or_default().matches("x\n").count()
}

#[test]
fn a_container_is_measured_and_stopped_at_eviction_and_at_shutdown() {
    for verb in ["run", "start"] {
        let mut gateway =
            with_docker(&container(verb, "--vram-mib 9000")).with_card(CARD).serve("");
        for model in ["x", "a", "x"] {
            gateway.ask(model).assert_ok();
        }
        assert!(gateway.journal("start").iter().all(|start| start["fits"] == true));
        gateway.await_log("it has been seen to take 8.8 GiB");
        gateway.signal(Signal::TERM);
        assert_eq!((gateway.exit_code(), stops(&gateway)), (Some(0), 2));
        eventually("the server ends", || !is_alive(gateway.last_pid()));
    }
}

#[test]
fn a_silent_container_is_not_hung_but_one_that_has_gone_is_noticed() {
    let gateway =
        with_docker(&(container("start", "") + "gateway.stall-timeout = 100ms")).serve("");
    let open = gateway.post_in_background(CHAT, json!({"model": "x", "gate": "go"}));
    // A llama-server that is silent as long is replaced, which shows that enough time has passed.
    gateway.await_journal("gate", 1);
    let pid = gateway.last_pid();
    let witness = Home::new("[a]\nmodel = small.gguf\ngateway.stall-timeout = 500ms").serve("");
    witness.post(CHAT, json!({"model": "a", "gate": "never"})).assert_error(503, &[]);
    gateway.open_gate("go");
    open.join().unwrap().assert_ok();
    signal(pid, Signal::KILL);
    gateway.await_state("x", "unloaded");
}

#[test]
fn a_failed_load_is_stopped_and_a_stop_that_hangs_is_given_up() {
    let preset = container("run", "--load-gate never")
        + &format!("gateway.load-timeout = {SILENCE_LIMIT}\n");
    let hanging = section("y", "") + "gateway.stop = sleep 600\nstop-timeout = 0\n";
    let gateway = with_docker(&(preset + &hanging)).serve("");
    gateway.ask("x").assert_error(503, &["failed to load"]);
    assert_eq!(stops(&gateway), 1);
    gateway.ask("y").assert_ok();
    gateway.post("/models/unload", json!({"model": "y"})).assert_ok();
    gateway.await_state("y", "unloaded");
    assert!(gateway.log().contains("has not ended within") && !is_alive(gateway.last_pid()));
}

#[test]
fn a_killed_gateways_container_is_stopped_by_its_guardian_or_else_by_the_next_gateway() {
    let mut gateway = with_docker(&container("run", "")).serve("");
    for kills_guardian in [false, true] {
        gateway.ask("x").assert_ok();
        let (pid, before) = (gateway.last_pid(), stops(&gateway));
        if kills_guardian {
            let is_guardian = |pid: &u32| {
                let words = std::fs::read_to_string(format!("/proc/{pid}/cmdline"));
                words.is_ok_and(|words| words.contains("warmbunk-guardian"))
            };
            let guardian = children(gateway.pid()).into_iter().find(is_guardian).unwrap();
            signal(guardian, Signal::KILL);
            eventually("the guardian ends", || !is_alive(guardian));
        }
        gateway.signal(Signal::KILL);
        gateway.exit_code();
        if !kills_guardian {
            eventually("the server ends", || !is_alive(pid));
        }
        gateway.start_again();
        // It answers only once it has seen to what was left.
        gateway.status();
        eventually("the server ends", || !is_alive(pid));
        assert_eq!(stops(&gateway), before + 1);
    }
}

#[test]
fn another_gateway_leaves_a_living_ones_container_alone() {
    let gateway = with_docker(&container("run", "")).serve("");
    gateway.ask("x").assert_ok();
    let failing = container("run", "").replace("./docker run", "false");
    let other = with_docker(&failing)
        .serve(&format!("--state-dir {}", gateway.path(".local/state/warmbunk").display()));
    other.ask("x").assert_error(400, &["failed to load"]);
    assert_eq!((stops(&other), stops(&gateway)), (0, 0));
}

#[test]
fn a_silent_load_goes_on_for_as_long_as_it_takes_more_of_the_card() {
    let limit = format!("gateway.load-timeout = {SILENCE_LIMIT}\n");
    let preset = container("start", "--load-gate go") + &limit;
    let gateway = with_docker(&preset).with_card(CARD).serve("");
    let loading = gateway.ask_in_background("x");
    gateway.await_journal("start", 1);
    // A load that begins later, on a machine without a card, fails once the limit has passed.
    let other = Home::new(&(section("y", "--load-gate never") + &limit)).serve("");
    let witness = other.ask_in_background("y");
    let start = std::time::Instant::now();
    eventually("the limit has passed", || {
        let other_mib = (start.elapsed().as_millis() as u64 / 5).min(15_000);
        gateway.set_card(Card { other_mib, ..CARD });
        witness.is_finished()
    });
    gateway.open_gate("go");
    loading.join().unwrap().assert_ok();
}
