//! The scheduler in a seeded world on a virtual clock: slow and failing loads, crashes, late
//! release, other programs, and clients that leave. The world keeps its own books, and checks
//! every action against them.

mod agents;
mod checks;
mod scenario;
mod world;

use std::collections::BTreeMap;

use scenario::Scenario;
use world::World;

#[test]
fn every_seed_keeps_the_promises() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("WARMBUNK_FIRST_SEED").unwrap_or(0);
    let mut counts: BTreeMap<&str, u64> = BTreeMap::new();
    for seed in first..first + number("WARMBUNK_SEEDS").unwrap_or(400) {
        let run = std::panic::catch_unwind(|| World::new(Scenario::new(seed)).run());
        let happened = run.unwrap_or_else(|_| panic!("seed {seed} broke a promise"));
        for what in happened {
            *counts.entry(what).or_default() += 1;
        }
    }
    // A world in which nothing goes wrong would prove nothing.
    for what in [
        "eviction",
        "drain",
        "deferral",
        "reservation",
        "ttl",
        "crash in mid-answer",
        "failed load",
        "back-off",
        "memory held",
        "RAM held",
        "ran out of memory",
        "tried alone",
        "shared a card",
        "waited for release",
        "left the queue",
        "cut at the deadline",
    ] {
        assert!(counts.contains_key(what), "no seed had: {what}; saw {counts:?}");
    }
}
