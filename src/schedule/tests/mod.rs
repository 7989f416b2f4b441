//! Tests of one decision at a time. The simulation covers their combinations.

mod bench;
mod keep_alive;
mod memory;
mod turns;

use super::messages::{Demand, ModelProfile, PoolReading, Refusal, Urgency};
use super::release::RELEASE_TIMEOUT;
use super::*;
use crate::base::devices::{Need, Ram, RamClaim};
use crate::base::error::Error;
use crate::base::units::Size;
use bench::{Bench, Driver, IMPATIENT, gib, kind_of};

fn two_large() -> Bench {
    Bench::new(None, &[("a", 10, 11), ("b", 10, 11)])
}

#[test]
fn requests_for_one_model_share_a_load_that_outlives_its_first_caller() {
    let mut bench = two_large();
    assert_eq!(bench.ask("a"), "spawn a");
    assert_eq!(bench.ask("b") + &bench.ask("a") + &bench.ask("a") + &bench.leave(1), "");
    assert_eq!(bench.ready("a"), "grant 3, grant 4, drain a");
}

#[test]
fn a_busy_model_drains_and_later_requests_for_it_wait_their_turn() {
    let mut bench = two_large();
    bench.busy("a");
    assert_eq!(bench.ask("b"), "drain a");
    assert_eq!(bench.ask("a"), "");
    assert_eq!(bench.leave(1), "stop a");
    assert_eq!(bench.exit("a"), "spawn b");
    assert_eq!(bench.ready("b"), "grant 2, drain b");
}

#[test]
fn a_waiter_that_leaves_costs_nothing() {
    let mut bench = Bench::new(None, &[("a", 6, 6), ("b", 6, 6), ("big", 14, 14)]);
    bench.idle("a");
    bench.busy("b");
    assert_eq!(bench.ask("big"), "drain b");
    assert_eq!(bench.ask("a"), "");
    assert_eq!(bench.leave(3), "grant 4");
    assert_eq!(bench.leave(2) + &bench.leave(4) + &bench.wait(60), "");
}

#[test]
fn a_load_waits_for_the_memory_and_no_longer() {
    for driver in [Driver::PerProcess, Driver::NoProcesses] {
        let mut bench = Bench { driver, foreign: gib(1), ..two_large() };
        bench.idle("a");
        assert_eq!(bench.ask("b"), "stop a");
        assert_eq!(bench.exit_keeping_memory("a", None) + &bench.wait(2), "");
        bench.release("a");
        assert!(bench.scheduler.next_deadline().unwrap() <= bench.now + Duration::from_millis(10));
        assert_eq!(bench.wait(1), "spawn b");
    }
}

#[test]
fn memory_that_never_comes_back_ends_in_a_refusal() {
    let mut bench = two_large();
    bench.idle("a");
    bench.ask("b");
    bench.exit_keeping_memory("a", None);
    assert_eq!(bench.wait(RELEASE_TIMEOUT.as_secs()), "refuse 2 MemoryHeld");
}

#[test]
fn a_sample_from_before_an_exit_is_not_believed() {
    let mut bench = two_large();
    bench.idle("a");
    bench.ask("b");
    bench.now += Duration::from_secs(2);
    assert_eq!(bench.scheduler.handle(bench.now, Event::Tick), [Action::Sample(Urgency::Deciding)]);
    assert_eq!(bench.exit_keeping_memory("a", None), "");
    let empty = PoolReading { capacity: gib(16), free: gib(16), ..PoolReading::default() };
    assert_eq!(bench.send(Event::Sampled([("card".into(), empty)].into())), "");
}

#[test]
fn as_few_go_as_will_do_the_idle_and_least_recently_used_first() {
    let models = [("s", 2, 2), ("t", 2, 2), ("m", 5, 5), ("n", 5, 5), ("x", 6, 6), ("y", 3, 3)];
    let loaded = || {
        let mut bench = Bench::new(None, &models);
        for model in ["s", "t", "m", "n"] {
            bench.idle(model);
        }
        bench
    };
    assert_eq!(loaded().ask("y"), "stop s");
    assert_eq!(loaded().ask("x"), "stop m");
    let mut bench = loaded();
    assert_eq!(bench.ask("m") + &bench.ask("n"), "grant 5grant 6");
    assert_eq!(bench.ask("x"), "stop s, stop t");
}

#[test]
fn nothing_is_evicted_for_a_model_that_cannot_load() {
    let mut bench = Bench::new(Some(1), &[("a", 4, 5), ("b", 12, 13)]);
    bench.idle("a");
    assert_eq!(bench.ask("missing"), "refuse 2 Failed");
    bench.foreign = gib(6);
    assert_eq!(bench.ask("b"), "refuse 3 MemoryHeld");
    bench.foreign = Size::ZERO;
    assert_eq!(bench.ask("b"), "stop a");
}

#[test]
fn a_model_whose_estimate_alone_overshoots_is_tried_alone() {
    let mut bench = Bench::new(None, &[("a", 1, 1), ("b", 15, 17)]);
    bench.idle("a");
    assert_eq!(bench.ask("b"), "stop a");
    assert_eq!(bench.exit_keeping_memory("a", None), "");
    bench.release("a");
    assert_eq!(bench.wait(1), "spawn b");
}

#[test]
fn a_card_of_unknown_memory_takes_one_model_but_any_that_skip_the_check() {
    let mut bench = Bench::new(None, &[("a", 1, 1), ("b", 1, 1), ("unchecked", 0, 0)]);
    bench.driver = Driver::Failing;
    bench.idle("a");
    bench.idle("unchecked");
    assert_eq!(bench.ask("b"), "stop a");
    assert_eq!(bench.exit("a"), "spawn b");
}

#[test]
fn growth_that_the_driver_does_not_attribute_is_no_ground_for_a_refusal() {
    let mut bench = Bench::new(None, &[("a", 4, 5), ("b", 16, 17)]);
    bench.driver = Driver::NoProcesses;
    bench.idle("a");
    bench.held.insert(bench.instances["a"], gib(5));
    assert_eq!(bench.ask("b") + ", " + &bench.exit("a"), "stop a, spawn b");
}

#[test]
fn a_model_left_to_fit_takes_what_pinned_ones_leave_unless_that_is_the_lesser_part() {
    for (pinned, outcome) in [(2, "spawn elastic"), (9, "refuse 2 Pinned")] {
        let mut bench = Bench::new(None, &[("a", pinned, pinned), ("elastic", 0, 20)]);
        bench.profile("a").pin = true;
        bench.idle("a");
        assert_eq!(bench.ask("elastic"), outcome);
    }
}

#[test]
fn a_sleeping_engine_keeps_its_room() {
    let mut bench = two_large();
    bench.idle("a");
    bench.held.insert(bench.instances["a"], gib(1));
    assert_eq!(bench.ask("b"), "stop a");
}

#[test]
fn a_pinned_model_yields_only_to_an_unload() {
    for (models_max, refusal) in [(None, "MemoryHeld"), (Some(1), "Pinned")] {
        let mut bench = Bench { scheduler: Scheduler::new(models_max), ..two_large() };
        bench.profile("a").pin = true;
        bench.profile("a").ttl = Some(Duration::from_secs(1));
        bench.idle("a");
        assert_eq!(bench.ask("b") + &bench.wait(9), format!("refuse 2 {refusal}"));
        assert_eq!(bench.send(Event::Unload("a".into())), "stop a");
        assert_eq!(bench.ask("b") + &bench.exit("a"), "spawn b");
    }
}

#[test]
fn the_ttl_counts_from_the_end_of_the_last_answer() {
    let mut bench = two_large();
    bench.profile("a").ttl = Some(Duration::from_secs(60));
    bench.busy("a");
    assert_eq!(bench.wait(100) + &bench.leave(1) + &bench.wait(59), "");
    assert_eq!(bench.wait(1), "stop a");
    assert_eq!(bench.ask("a") + &bench.exit("a"), "spawn a");
}

#[test]
fn with_nothing_loaded_nothing_is_polled() {
    let mut bench = two_large();
    bench.idle("a");
    bench.crash("a");
    assert_eq!(bench.scheduler.next_deadline(), None);
}

#[test]
fn failed_loads_back_off_until_the_model_changes() {
    let mut bench = two_large();
    for request in 1..=2 {
        assert_eq!(bench.ask("a"), "spawn a");
        assert_eq!(bench.crash("a"), format!("refuse {request} Failed"));
    }
    assert_eq!(bench.ask("a"), "refuse 3 BackingOff");
    assert_eq!(bench.wait(2) + &bench.ask("a"), "spawn a");
    bench.crash("a");
    assert_eq!(bench.wait(2) + &bench.ask("a"), "refuse 5 BackingOff");
    bench.profile("a").revision += 1;
    assert_eq!(bench.ask("a"), "spawn a");
}

#[test]
fn crashes_back_off_unless_answers_come_between_them() {
    let mut bench = two_large();
    for _ in 0..10 {
        bench.idle("a");
        bench.crash("a");
    }
    for _ in 0..3 {
        bench.busy("a");
        bench.crash("a");
    }
    assert_eq!(bench.ask("a"), "refuse 14 BackingOff");
}

#[test]
fn a_model_that_just_failed_to_load_does_not_evict_again() {
    let mut bench = two_large();
    bench.ask("b");
    bench.crash("b");
    bench.idle("a");
    assert_eq!(bench.ask("b"), "refuse 3 BackingOff");
    assert_eq!(bench.wait(30) + &bench.ask("b"), "stop a");
}

#[test]
fn preloads_fill_the_card_in_order_and_evict_nothing() {
    let mut bench = Bench::new(None, &[("a", 10, 11), ("b", 10, 11), ("c", 2, 3)]);
    let asked = ["a", "b", "c"].map(|model| bench.demand(model, Demand::Preload));
    assert_eq!(asked, ["accept 1, spawn a", "accept 2", "accept 3"]);
    assert_eq!(bench.ready("a"), "refuse 2 NoRoom, spawn c");
}

#[test]
fn without_autoload_a_request_is_told_the_state() {
    let mut bench = two_large();
    assert_eq!(bench.demand("a", Demand::UseIfLoaded), "refuse 1 NotLoaded");
    assert_eq!(bench.demand("a", Demand::Load), "accept 2, spawn a");
    assert_eq!(bench.demand("a", Demand::UseIfLoaded), "refuse 3 Loading");
    assert_eq!(bench.demand("a", Demand::Load), "refuse 4 AlreadyRunning");
    assert_eq!(bench.ready("a") + &bench.demand("a", Demand::UseIfLoaded), "grant 5");
}

#[test]
fn a_download_takes_no_room_and_is_followed_by_the_load() {
    let mut bench = Bench { scheduler: Scheduler::new(Some(1)), ..two_large() };
    let real = std::mem::replace(
        bench.profile("b"),
        ModelProfile { only_downloads: true, ..ModelProfile::default() },
    );
    assert_eq!(bench.ask("b"), "spawn b");
    bench.idle("a");
    *bench.profile("b") = real;
    assert_eq!(bench.ready("b"), "stop b");
    assert_eq!(bench.exit("b"), "stop a");
    assert_eq!(bench.exit("a") + ", " + &bench.ready("b"), "spawn b, grant 1");
}

#[test]
fn an_edit_restarts_a_model_after_its_answers_or_only_changes_its_policy() {
    let changed = |needs_restart, ttl| Event::Changed {
        model: "a".into(),
        needs_restart,
        pin: false,
        ttl,
        turns: IMPATIENT,
    };
    let mut bench = two_large();
    bench.busy("a");
    assert_eq!(bench.send(changed(true, None)) + &bench.ask("a"), "");
    assert_eq!(bench.leave(1) + ", " + &bench.exit("a"), "stop a, spawn a");
    assert_eq!(bench.ready("a") + &bench.leave(2), "grant 2");
    assert_eq!(bench.send(changed(false, Some(Duration::from_secs(5)))), "");
    assert_eq!(bench.wait(5), "stop a");
}

#[test]
fn unloading_calls_off_a_load() {
    let mut bench = two_large();
    bench.ask("a");
    assert_eq!(bench.send(Event::Unload("a".into())), "refuse 1 Unloaded, stop a");
    assert_eq!(bench.ready("a") + &bench.exit("a"), "");
}

#[test]
fn shutdown_refuses_waiters_and_cuts_answers_only_at_its_deadline() {
    let mut bench = two_large();
    bench.busy("a");
    bench.ask("b");
    let grace = Duration::from_secs(60);
    assert_eq!(bench.send(Event::Shutdown { grace }), "refuse 2 ShuttingDown");
    assert_eq!(bench.ask("a") + &bench.wait(59), "refuse 3 ShuttingDown");
    assert_eq!(bench.wait(1), "stop a");
    assert!(!bench.scheduler.is_finished());
    bench.exit("a");
    assert!(bench.scheduler.is_finished());
}
