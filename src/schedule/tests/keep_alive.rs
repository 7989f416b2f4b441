//! A client's wish for how long its model stays.

use super::*;
use crate::schedule::messages::KeepAlive;

fn keep(bench: &mut Bench, seconds: Option<u64>) -> String {
    let keep_alive = seconds.map(Duration::from_secs).map_or(KeepAlive::Forever, KeepAlive::For);
    bench.send(Event::KeepAlive("a".into(), keep_alive))
}

fn seconds_left(bench: &Bench) -> Option<u64> {
    bench.scheduler.time_left(bench.now)["a"].map(|left| left.as_secs_f64().round() as u64)
}

#[test]
fn it_replaces_the_ttl_from_now_until_the_instance_stops() {
    let mut bench = two_large();
    bench.profile("a").ttl = Some(Duration::from_secs(60));
    bench.idle("a");
    assert_eq!(bench.wait(50) + &keep(&mut bench, Some(20)) + &bench.wait(19), "");
    assert_eq!(seconds_left(&bench), Some(1));
    assert_eq!(bench.wait(1), "stop a");
    bench.exit("a");
    bench.idle("a");
    assert_eq!(seconds_left(&bench), Some(60));
}

#[test]
fn zero_waits_for_the_open_answers() {
    let mut bench = two_large();
    let request = bench.busy("a");
    assert_eq!(keep(&mut bench, Some(0)) + &bench.wait(100), "");
    assert_eq!(bench.leave(request), "stop a");
}

#[test]
fn forever_outlasts_the_ttl_but_not_a_swap() {
    let mut bench = two_large();
    bench.profile("a").ttl = Some(Duration::from_secs(1));
    bench.idle("a");
    assert_eq!(keep(&mut bench, None) + &bench.wait(1000), "");
    assert_eq!(seconds_left(&bench), None);
    assert_eq!(bench.ask("b"), "stop a");
}

#[test]
fn a_pin_wins() {
    let mut bench = two_large();
    bench.profile("a").pin = true;
    bench.idle("a");
    assert_eq!(keep(&mut bench, Some(0)) + &bench.wait(1000), "");
    assert_eq!(seconds_left(&bench), None);
}
