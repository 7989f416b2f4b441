//! Signals: draining open answers, stopping engines, and leaving nothing behind.

use std::io::Read;
use std::net::TcpStream;
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use serde_json::json;

use crate::support::*;

#[test]
fn sigterm_finishes_answers_refuses_waiters_and_leaves_nothing() {
    let mut gateway = Home::new(TWO_MODELS).serve("--models-max 1");
    let listener = gateway.events("/models/sse", None);
    let stream = gateway.open_stream("a");
    let waiter = gateway.ask_in_background("b");
    gateway.await_log("b waits for a");
    gateway.signal(Signal::TERM);
    waiter.join().unwrap().assert_error(503, &["shutting down"]);
    gateway.open_gate("finish");
    assert_eq!(stream.rest(), "data: [DONE]\n\n");
    assert_eq!(gateway.exit_code(), Some(0));
    assert_says(&listener.rest(), &["unloaded"]);
    assert!(!is_alive(gateway.last_pid()));
    assert!(gateway.socket_folders().is_empty());
}

#[test]
fn the_deadline_or_a_second_signal_ends_an_answer_with_an_error() {
    for (args, is_impatient) in [("--drain-timeout 200ms", false), ("--drain-timeout 1h", true)] {
        let mut gateway = Home::new(TWO_MODELS).serve(args);
        let stream = gateway.open_stream("a");
        gateway.signal(Signal::INT);
        gateway.await_log("shutting down");
        if is_impatient {
            gateway.signal(Signal::INT);
        }
        assert_says(&stream.rest(), &["\"error\"", "stopped before it had answered"]);
        assert_eq!(gateway.exit_code(), Some(0));
    }
}

#[test]
#[cfg(unix)]
fn an_engine_that_will_not_stop_cannot_hold_up_the_exit() {
    let home = Home::new(&format!("{TWO_MODELS}ignore-sigterm = on\nstop-timeout = 1h"));
    let mut gateway = home.with_wrapper_script().serve("--drain-timeout 0");
    gateway.ask("b").assert_ok();
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code(), Some(0));
    assert_says(&gateway.log(), &["killing the engines"]);
    eventually("the engine dies", || !is_alive(gateway.last_pid()));
}

#[test]
fn sigterm_calls_off_a_load() {
    let mut gateway =
        Home::new(&format!("{TWO_MODELS}load-gate = never\nload-on-startup = 1")).serve("");
    gateway.await_journal("start", 1);
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code(), Some(0));
    assert!(!is_alive(gateway.last_pid()));
}

#[test]
fn sigkill_takes_the_children_along_even_behind_a_wrapper_script() {
    for home in [Home::new(TWO_MODELS), Home::new(TWO_MODELS).with_wrapper_script()] {
        let gateway = home.serve("");
        gateway.ask("a").assert_ok();
        #[cfg(unix)]
        {
            use rustix::process::{Pid, getpgid};
            let group = getpgid(Pid::from_raw(gateway.last_pid() as i32)).unwrap();
            assert_eq!(group.as_raw_pid() as u32, gateway.pid_of("a"));
        }
        assert!(is_alive(gateway.last_pid()));
        gateway.signal(Signal::KILL);
        eventually("the engine dies", || !is_alive(gateway.last_pid()));
    }
}

#[test]
#[cfg(unix)]
fn the_socket_folder_is_private_and_a_killed_gateways_is_cleared_away() {
    let mut gateway = Home::new(TWO_MODELS).serve("");
    gateway.ask("a").assert_ok();
    let stale = gateway.socket_folders().remove(0);
    assert_eq!(stale.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    gateway.signal(Signal::KILL);
    assert_eq!(gateway.exit_code(), None);
    gateway.start_again();
    assert!(!stale.exists());
    gateway.ask("a").assert_ok();
}

/// A gateway that has been told to stop, and a connection on which a large reply has begun.
fn stopped_amid_a_large_reply(args: &str) -> (Gateway, TcpStream) {
    let gateway = Home::new(TWO_MODELS).serve(args);
    // The stand-in sends the request back, and no socket's buffer holds this much.
    let connection = gateway.ask_and_hold(json!({"model": "a", "text": "x".repeat(12 << 20)}));
    connection.peek(&mut [0]).unwrap();
    gateway.signal(Signal::TERM);
    gateway.await_log("shutting down");
    (gateway, connection)
}

#[test]
fn a_slow_client_has_until_the_deadline_to_read_a_large_reply() {
    let (mut gateway, mut connection) = stopped_amid_a_large_reply("--drain-timeout 1h");
    // Longer than any of the fixed waits of a shutdown.
    std::thread::sleep(Duration::from_secs(7));
    let mut reply = String::new();
    connection.read_to_string(&mut reply).unwrap();
    assert!(reply.matches('x').count() >= 12 << 20, "{} bytes", reply.len());
    assert_eq!(gateway.exit_code(), Some(0));
}

#[test]
fn a_client_that_does_not_read_cannot_hold_up_the_exit() {
    let (mut gateway, _connection) = stopped_amid_a_large_reply("--drain-timeout 200ms");
    assert_eq!(gateway.exit_code(), Some(0));
    assert_says(&gateway.log(), &["clients have not read all"]);
}
