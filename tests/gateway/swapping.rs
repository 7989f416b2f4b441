//! The queue, evictions, idle timeouts and pins.

use serde_json::json;

use crate::support::*;

#[test]
fn a_swap_waits_for_the_open_answer() {
    let gateway = Home::new(TWO_MODELS).serve("--models-max 1");
    let stream = gateway.open_stream("a");
    let first = gateway.last_pid();
    let waiter = gateway.ask_in_background("b");
    gateway.await_log("b waits for a");
    assert_eq!(gateway.starts(), "a");
    gateway.open_gate("finish");
    assert_eq!(stream.rest(), "data: [DONE]\n\n");
    assert_eq!(waiter.join().unwrap().assert_ok()["model"], "b");
    assert!(!is_alive(first));
}

#[test]
fn requests_share_one_load() {
    let gateway = Home::new(&format!("{TWO_MODELS}load-gate = loaded")).serve("--models-max 1");
    let waiters: Vec<_> = (0..10).map(|_| gateway.ask_in_background("b")).collect();
    gateway.await_waiting("b", 10);
    gateway.open_gate("loaded");
    for waiter in waiters {
        waiter.join().unwrap().assert_ok();
    }
    assert_eq!(gateway.starts(), "b");
}

#[test]
fn a_client_that_leaves_the_queue_causes_no_load() {
    let gateway = Home::new(TWO_MODELS).serve("--models-max 1");
    let stream = gateway.open_stream("a");
    let client = gateway.ask_and_hold(json!({"model": "b"}));
    gateway.await_log("b waits for a");
    drop(client);
    gateway.await_state("b", "unloaded");
    gateway.open_gate("finish");
    stream.rest();
    gateway.ask("a").assert_ok();
    assert_eq!(gateway.starts(), "a");
}

#[test]
fn without_a_limit_or_a_gpu_models_run_side_by_side() {
    let gateway = Home::new(TWO_MODELS).serve("");
    for model in ["a", "b", "a", "b"] {
        assert_eq!(gateway.ask(model).assert_ok()["model"], model);
    }
    assert_eq!(gateway.starts(), "a b");
}

#[test]
fn an_idle_model_goes_after_its_ttl_however_often_it_is_looked_at() {
    let gateway = Home::new(&format!("{TWO_MODELS}gateway.ttl = 1s")).serve("");
    gateway.ask("a").assert_ok();
    gateway.ask("b").assert_ok();
    eventually("b unloads", || gateway.get("/props?model=b").status == 400);
    eventually("b's process ends", || !is_alive(gateway.last_pid()));
    assert_eq!(gateway.state("a"), "loaded");
}

#[test]
#[cfg(unix)]
fn a_request_that_comes_while_its_ttl_stops_the_model_gets_a_new_process() {
    let preset = format!("{TWO_MODELS}gateway.ttl = 1ms\nignore-sigterm = on\nstop-timeout = 1h");
    let gateway = Home::new(&preset).serve("");
    gateway.ask("b").assert_ok();
    let stopping = gateway.last_pid();
    gateway.await_journal("sigterm", 1);
    let waiter = gateway.ask_in_background("b");
    gateway.await_waiting("b", 1);
    signal(stopping, Signal::KILL);
    waiter.join().unwrap().assert_ok();
    assert_eq!(gateway.starts(), "b b");
}

#[test]
fn a_ttl_does_not_run_during_an_answer() {
    let gateway = Home::new(&TWO_MODELS.replace("[a]", "gateway.ttl = 1ms\n[a]")).serve("");
    let stream = gateway.open_stream("a");
    // The same ttl, begun later, runs out.
    gateway.ask("b").assert_ok();
    gateway.await_state("b", "unloaded");
    assert_eq!(gateway.state("a"), "loaded");
    gateway.open_gate("finish");
    assert_eq!(stream.rest(), "data: [DONE]\n\n");
    gateway.await_state("a", "unloaded");
}

#[test]
fn a_pinned_model_stays() {
    let preset = format!("{TWO_MODELS}gateway.pin = on\nload-on-startup = true\n[c]");
    let gateway = Home::new(&preset).serve("--models-max 2");
    gateway.await_state("b", "loaded");
    for model in ["a", "c", "a", "b"] {
        gateway.ask(model).assert_ok();
    }
    assert_eq!(gateway.starts(), "b a c a");

    let full = Home::new(&preset).serve("--models-max 1");
    full.ask("a").assert_error(503, &["the pinned model 'b'"]);
}

#[test]
fn an_engine_that_ignores_sigterm_is_killed_after_its_stop_timeout() {
    let gateway = Home::new(&format!("{TWO_MODELS}ignore-sigterm = on\nstop-timeout = 0.2"))
        .serve("--models-max 1");
    gateway.ask("b").assert_ok();
    let stubborn = gateway.last_pid();
    gateway.ask("a").assert_ok();
    assert!(!is_alive(stubborn));
}

#[test]
fn mixed_arrivals_cost_one_load_a_model_and_none_goes_before_it_has_answered() {
    let preset = "[*]\nmodel = small.gguf\nload-gate = loaded\ngateway.share = off\ngateway.hold = 0\n[a]\n[b]\n[c]\n";
    let gateway = Home::new(preset).serve("--models-max 1");
    let waiting = || {
        gateway.status()["waiting"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["requests"].as_u64().unwrap())
            .sum::<u64>()
    };
    let arrive = |(model, count)| {
        let waiter = gateway.ask_in_background(model);
        eventually("it waits", || waiting() == count);
        (model, waiter)
    };
    let waiters: Vec<_> = "a b a a c a b c".split(' ').zip(1..).map(arrive).collect();
    gateway.open_gate("loaded");
    for (model, waiter) in waiters {
        assert_eq!(waiter.join().unwrap().assert_ok()["model"], model);
    }
    assert_eq!(gateway.starts(), "a b c");
}
