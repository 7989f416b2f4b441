//! Many clients and many faults at once. `WARMBUNK_SOAK=100000 cargo test --release --test soak --
//! --nocapture` is the long run; `WARMBUNK_FIRST_SEED` chooses the requests and the faults.
//! `WARMBUNK_SOAK_ENGINE` names a llama-server to run in place of the stand-ins.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout)]

mod clients;
mod faults;
mod ollama;
mod real;
mod setup;
#[allow(dead_code, unused_imports)]
#[path = "../gateway/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use serde_json::json;
use setup::{MODELS, Setup};
use support::{CHAT, Gateway, eventually, process};

const CLIENTS: u64 = 24;
const ROUNDS: u64 = 10;
/// The gateway is killed only in these first ones, so that the rest show whether one process grows.
const ROUNDS_WITH_RESTARTS: u64 = 4;

/// What the clients and the faults share.
struct World {
    gateway: RwLock<Gateway>,
    preset: String,
    peer: Mutex<Gateway>,
    /// Whether the engines are llama-server's.
    is_real: bool,
    /// Counts the gateway's deaths and restarts, so it is odd while the gateway is down.
    generation: AtomicU64,
    /// The ids of the processes that killed gateways have started.
    engines_of_the_killed: Mutex<Vec<u32>>,
    requests_left: AtomicU64,
    counts: Mutex<BTreeMap<&'static str, u64>>,
}

impl World {
    fn count(&self, what: &'static str, amount: u64) {
        *self.counts.lock().entry(what).or_default() += amount;
    }

    /// Counts what the log of a gateway that is about to go says of its loads.
    fn count_loads(&self, gateway: &Gateway) {
        let log = gateway.log();
        assert!(!log.contains("panicked"));
        let loads =
            log.lines().filter_map(|line| line.split_once("INFO loading ")?.1.split_once(" (pid "));
        let pids: Vec<u32> =
            loads.map(|(_, rest)| rest.split(')').next().unwrap().parse().unwrap()).collect();
        self.count("loads", pids.len() as u64);
        self.engines_of_the_killed.lock().extend(pids);
        self.count(
            "conversations restored",
            log.matches("from a saved conversation").count() as u64,
        );
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn every_request_ends_well_and_nothing_is_left_behind() {
    let requests = setting("WARMBUNK_SOAK", 3000);
    let seed = setting("WARMBUNK_FIRST_SEED", 1);
    let engine = setup::real_engine();
    let Setup { gateway, peer, preset } = setup::start(engine.as_deref());
    let world = World {
        gateway: RwLock::new(gateway),
        preset,
        peer: Mutex::new(peer),
        is_real: engine.is_some(),
        generation: AtomicU64::new(0),
        engines_of_the_killed: Mutex::default(),
        requests_left: AtomicU64::new(0),
        counts: Mutex::default(),
    };
    let start = Instant::now();
    let mut seeds = fastrand::Rng::with_seed(seed);
    let mut at_rest = Vec::new();
    for round in 0..ROUNDS {
        world.requests_left.store(requests / ROUNDS, SeqCst);
        std::thread::scope(|scope| {
            for _ in 0..CLIENTS {
                let world = &world;
                let dice = seeds.fork();
                scope.spawn(move || clients::run(world, dice));
            }
            faults::run(&world, seeds.fork(), round < ROUNDS_WITH_RESTARTS);
        });
        let (descriptors, mib) = come_to_rest(&world);
        println!(
            "round {round}, after {:.0?}: {descriptors} descriptors, {mib:.1} MiB",
            start.elapsed()
        );
        at_rest.push((descriptors, mib));
    }
    world.count_loads(&world.gateway.read());
    let counts = world.counts.lock();
    println!("{counts:#?}");
    let first = at_rest[ROUNDS_WITH_RESTARTS as usize + 1];
    let last = at_rest[ROUNDS as usize - 1];
    assert!(last.0 <= first.0 && last.1 < first.1 + 4.0, "it grows: {at_rest:?}");
    assert!(
        counts["answered"] > requests / 2
            && counts["loads"] > requests / 100
            && counts["conversations restored"] > 0
            && ["answered: command", "answered: peer", "answered: Ollama"]
                .iter()
                .all(|kind| counts[kind] > 0),
        "too little was tried"
    );
}

/// Checks that every model serves again, and then leaves nothing behind. Returns the gateway's
/// descriptors and its resident MiB.
fn come_to_rest(world: &World) -> (usize, f64) {
    let gateway = world.gateway.read();
    let unload_all = || {
        for model in MODELS {
            gateway.post("/models/unload", json!({"model": model}));
        }
    };
    for model in MODELS {
        let messages = json!([{"role": "user", "content": "Hi"}]);
        let request = json!({"model": model, "messages": messages, "max_tokens": 1});
        eventually(&format!("{model} serves again"), || {
            let serves = gateway.post(CHAT, request.clone()).status == 200;
            if !serves {
                // After a failed load, it would not be allowed to evict for half a minute.
                unload_all();
            }
            serves
        });
    }
    eventually("no child is left", || {
        unload_all();
        process::children(gateway.pid()).is_empty()
    });
    for pid in world.engines_of_the_killed.lock().drain(..) {
        let command = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        assert!(
            !String::from_utf8_lossy(&command).contains(gateway.path("").to_str().unwrap()),
            "engine {pid} is left"
        );
    }
    gateway.write("journal", "");
    let [sockets] = &gateway.socket_folders()[..] else {
        panic!("a killed gateway's socket folder is left")
    };
    eventually("only its marker is in the socket folder", || {
        sockets.read_dir().unwrap().count() == 1
    });
    assert!(!gateway.log().contains("panicked"));
    // A connection or a file may be open for a moment longer.
    let look = |_| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        process::descriptors(gateway.pid())
    };
    ((0..10).map(look).min().unwrap(), process::resident_mib(gateway.pid()))
}
