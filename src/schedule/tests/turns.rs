//! Holds and patience.

use super::*;
use crate::schedule::messages::{RequestEnding, TurnPolicy};

/// `a` is busy with request 1 for client 1, and `b` does not fit beside it.
fn taking_turns(patience: Option<u64>) -> Bench {
    let mut bench = two_large();
    let turns =
        TurnPolicy { hold: Duration::from_secs(2), patience: patience.map(Duration::from_secs) };
    bench.profile("a").turns = turns;
    bench.profile("b").turns = turns;
    bench.client = Some(ClientId(1));
    bench.busy("a");
    bench
}

fn ask_as(bench: &mut Bench, client: Option<u64>, model: &str) -> String {
    bench.client = client.map(ClientId);
    bench.ask(model) + &bench.wait(1)
}

#[test]
fn a_model_is_held_for_its_clients_next_turn_and_longer_after_a_tool_call() {
    for (ending, seconds) in [(RequestEnding::Answered, 2), (RequestEnding::CalledTool, 10)] {
        let mut bench = taking_turns(None);
        assert_eq!(ask_as(&mut bench, None, "b") + &bench.leave(1), "defer a");
        assert_eq!(ask_as(&mut bench, Some(1), "a"), "grant 3");
        assert_eq!(
            bench.send(Event::Left { request: RequestId(3), ending }) + &bench.wait(seconds - 1),
            ""
        );
        assert_eq!(bench.wait(1), "stop a");
    }
}

#[test]
fn no_hold_applies_to_the_clients_own_request_or_a_later_one_or_after_it_has_left() {
    let mut bench = taking_turns(None);
    assert_eq!(ask_as(&mut bench, Some(1), "b") + ", " + &bench.leave(1), "defer a, stop a");

    let mut bench = taking_turns(None);
    assert_eq!(bench.leave(1) + &ask_as(&mut bench, Some(2), "b"), "stop a");

    let mut bench = taking_turns(None);
    ask_as(&mut bench, Some(2), "b");
    assert_eq!(
        bench.send(Event::Left { request: RequestId(1), ending: RequestEnding::Abandoned }),
        "stop a"
    );
}

#[test]
fn patience_counts_from_the_waiters_arrival_and_includes_the_hold() {
    let mut bench = taking_turns(Some(5));
    bench.wait(100);
    ask_as(&mut bench, None, "b");
    assert_eq!(bench.wait(3) + &bench.leave(1), "");
    assert!(bench.scheduler.next_deadline().unwrap() <= bench.now + Duration::from_secs(1));
    assert_eq!(bench.wait(1), "stop a");
}

#[test]
fn by_default_patience_is_four_round_trips_from_when_the_model_was_ready() {
    for (load, patience) in [(1, 30), (10, 80), (60, 180)] {
        let mut bench = two_large();
        bench.profile("a").turns = TurnPolicy::default();
        assert_eq!(bench.ask("a") + &bench.ask("b") + &bench.wait(load), "spawn a");
        assert_eq!(bench.ready("a") + &bench.wait(patience - 1), "grant 1, defer a");
        assert_eq!(bench.wait(2), "drain a");
    }
}

#[test]
fn an_inspection_that_hangs_keeps_its_place_only_briefly() {
    let mut bench = Bench::new(None, &[("a", 4, 4), ("stuck", 4, 4)]);
    bench.hanging = Some("stuck".into());
    assert_eq!([bench.ask("stuck"), bench.ask("a")], ["", ""]);
    assert_eq!(bench.wait(1), "spawn a");
}

#[test]
fn a_model_is_inspected_again_before_a_long_drain_ends_in_an_eviction() {
    let mut bench = two_large();
    let open = bench.busy("a");
    assert_eq!(bench.ask("b"), "drain a");
    bench.wait(5);
    bench.profiles.remove("b");
    assert_eq!(bench.leave(open), "refuse 2 Failed");
    assert_eq!(bench.ask("a"), "grant 3");
}

#[test]
fn a_victim_serves_again_if_that_second_inspection_hangs() {
    let mut bench = two_large();
    let open = bench.busy("a");
    bench.ask("b");
    bench.wait(5);
    bench.hanging = Some("b".into());
    assert_eq!([bench.leave(open), bench.ask("a")], ["", ""]);
    assert_eq!(bench.wait(1), "grant 3");
}
