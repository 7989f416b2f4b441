//! RAM, the cost of an eviction, and loads that run out of memory.

use super::*;
use crate::schedule::messages::ModelProfile;

/// No GPU and 16 GiB of RAM. Each model with its private and its mapped GiB, and its file.
fn without_gpu(models: &[(&str, u64, u64, u64)]) -> Bench {
    let mut bench = Bench::new(None, &[]);
    bench.ram = Some(Ram { total: gib(16), available: gib(16), free_swap: Size::ZERO });
    for &(name, private, mapped, file) in models {
        let ram = RamClaim { private: Need::exact(gib(private)), mapped: gib(mapped), file };
        bench.profiles.insert(name.into(), ModelProfile { ram, ..ModelProfile::default() });
    }
    bench
}

#[test]
fn ram_is_a_pool_in_which_one_file_counts_once() {
    let mut bench = without_gpu(&[("a", 1, 10, 1), ("same", 1, 10, 1), ("other", 1, 10, 2)]);
    assert_eq!(bench.ask("a") + ", " + &bench.ask("same"), "spawn a, spawn same");
    bench.ready("a");
    bench.ready("same");
    assert_eq!(bench.leave(1) + &bench.leave(2) + &bench.ask("other"), "stop a, stop same");
    assert_eq!(bench.exit("a") + &bench.exit("same"), "spawn other");
}

#[test]
fn mapped_weights_beyond_ram_still_run_and_leave_room_for_a_small_model() {
    let mut bench = without_gpu(&[("giant", 1, 100, 1), ("small", 0, 1, 2)]);
    bench.idle("small");
    bench.idle("giant");
}

#[test]
fn ram_that_other_programs_hold_evicts_nothing() {
    let mut bench = without_gpu(&[("a", 1, 0, 1), ("b", 10, 0, 2)]);
    bench.idle("a");
    bench.ram.as_mut().unwrap().available = gib(4);
    assert_eq!(bench.ask("b"), "refuse 2 RamHeld");
    bench.ram.as_mut().unwrap().free_swap = gib(8);
    assert_eq!(bench.ask("b"), "stop a");
}

#[test]
fn the_victim_is_quick_to_load_again_or_long_forgotten() {
    for (idle, outcome) in [(0, "stop quick"), (7200, "stop slow")] {
        let mut bench = Bench::new(None, &[("slow", 6, 6), ("quick", 6, 6), ("new", 6, 6)]);
        bench.ask("slow");
        bench.wait(20);
        bench.ready("slow");
        bench.leave(1);
        bench.wait(idle);
        bench.idle("quick");
        assert_eq!(bench.ask("new"), outcome);
    }
}

#[test]
fn a_load_that_runs_out_of_memory_is_tried_once_more_alone() {
    let mut bench = Bench::new(None, &[("a", 4, 4), ("b", 8, 8)]);
    bench.idle("a");
    assert_eq!(bench.ask("b"), "spawn b");
    assert_eq!(bench.run_out_of_memory("b"), "stop a");
    assert_eq!(bench.exit("a"), "spawn b");
    assert_eq!(bench.run_out_of_memory("b"), "refuse 2 Failed");
}

#[test]
fn a_retry_that_has_become_smaller_evicts_nothing() {
    let mut bench = Bench::new(None, &[("a", 4, 4), ("b", 8, 8)]);
    bench.idle("a");
    bench.ask("b");
    bench.profile("b").claim = [("card".into(), Need::exact(gib(7)))].into();
    assert_eq!(bench.run_out_of_memory("b"), "spawn b");
}

#[test]
fn what_ran_out_of_memory_alone_evicts_only_if_more_can_be_had() {
    let mut bench = Bench { foreign: gib(2), ..two_large() };
    bench.profile("b").free_at_last_oom = Some([("card".into(), gib(14))].into());
    bench.idle("a");
    assert_eq!(bench.ask("b"), format!("refuse 2 {}", kind_of(&Refusal::OutOfMemory(gib(14)))));
    bench.foreign = gib(1);
    assert_eq!(bench.ask("b"), "stop a");
}

#[test]
fn a_model_keeps_the_room_that_it_is_known_to_grow_into() {
    let mut bench = Bench::new(None, &[("a", 8, 8), ("b", 8, 8)]);
    bench.profile("a").known_peaks = [("card".into(), gib(8) + Size::mib(400))].into();
    bench.idle("a");
    assert_eq!(bench.ask("b"), "stop a");
}

#[test]
fn a_load_that_runs_out_of_memory_on_an_empty_card_is_repeated_only_if_it_shrinks() {
    let mut bench = Bench::new(None, &[("a", 9, 9)]);
    assert_eq!(bench.ask("a"), "spawn a");
    for smaller in [8, 7, 6] {
        bench.profile("a").claim = [("card".into(), Need::exact(gib(smaller)))].into();
        assert_eq!(bench.run_out_of_memory("a"), "spawn a");
    }
    assert_eq!(bench.run_out_of_memory("a"), "refuse 1 Failed");
}

#[test]
fn a_margin_evicts_others_and_refuses_nothing() {
    let mut bench = Bench::new(None, &[("a", 7, 7), ("b", 7, 7), ("whole", 16, 16)]);
    bench.scheduler.keep_free(gib(3));
    bench.idle("a");
    assert_eq!(bench.ask("b"), "stop a");
    assert_eq!(bench.exit("a"), "spawn b");
    bench.ready("b");
    bench.leave(2);
    assert_eq!(bench.ask("whole"), "stop b");
    assert_eq!(bench.exit("b"), "spawn whole");
}

#[test]
fn what_a_server_allocates_for_a_request_is_its_own_and_what_comes_while_it_idles_is_not() {
    for driver in [Driver::PerProcess, Driver::NoProcesses] {
        let mut bench = Bench { driver, ..Bench::new(None, &[("lazy", 1, 16), ("b", 12, 12)]) };
        bench.profile("lazy").allocates_on_demand = true;
        let request = bench.busy("lazy");
        let lazy = bench.instances["lazy"];
        bench.held.insert(lazy, gib(9));
        bench.leave(request);
        bench.foreign = gib(2);
        bench.wait(5);
        assert_eq!(bench.scheduler.measurements(), [(lazy, [("card".into(), gib(9))].into())]);
        assert_eq!(bench.ask("b"), "stop lazy");
    }
}

#[test]
fn a_server_that_allocates_on_demand_keeps_all_that_it_is_known_to_grow_to() {
    let mut bench = Bench::new(None, &[("lazy", 1, 9), ("b", 8, 8)]);
    bench.profile("lazy").allocates_on_demand = true;
    bench.profile("lazy").known_peaks = [("card".into(), gib(9))].into();
    bench.idle("lazy");
    assert_eq!(bench.ask("b"), "stop lazy");
}
