//! Many clients and many faults at once. `WARMBUNK_SOAK=100000 cargo test --release --test soak --
//! --nocapture` is the long run; `WARMBUNK_FIRST_SEED` chooses the requests and the faults.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout)]

mod clients;
mod faults;
#[allow(dead_code, unused_imports)]
#[path = "../gateway/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use serde_json::json;
use support::{CARD, Gateway, Home, eventually, process};

const CLIENTS: u64 = 24;
const ROUNDS: u64 = 10;
/// The gateway is killed only in these first ones, so that the rest show whether one process grows.
const ROUNDS_WITH_RESTARTS: u64 = 4;

/// The first three take turns. `small` and `variant` share a process.
const MODELS: [&str; 6] = ["a", "b", "c", "small", "variant", "brief"];
const PRESET: &str = "\
[*]
ngl = 99
gateway.hold = 2ms
gateway.patience = 20ms
gateway.heartbeat-after = 200ms
gateway.stall-timeout = 500ms
gateway.load-timeout = 1s
gateway.warm-disk = 1GiB
stop-timeout = 500ms
model = large.gguf
vram-mib = 10500
[a]
c = 8192
[b]
c = 16384
[c]
c = 12288
[small]
model = small.gguf
vram-mib = 500
temp = 0.1
[variant]
model = small.gguf
vram-mib = 500
temp = 0.9
[brief]
model = small.gguf
vram-mib = 600
gateway.ttl = 10ms
";

/// What the clients and the faults share.
struct World {
    gateway: RwLock<Gateway>,
    /// Counts the gateway's deaths and restarts, so it is odd while the gateway is down.
    generation: AtomicU64,
    requests_left: AtomicU64,
    counts: Mutex<BTreeMap<&'static str, u64>>,
}

impl World {
    fn count(&self, what: &'static str, amount: u64) {
        *self.counts.lock().entry(what).or_default() += amount;
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn every_request_ends_well_and_nothing_is_left_behind() {
    let requests = setting("WARMBUNK_SOAK", 3000);
    let seed = setting("WARMBUNK_FIRST_SEED", 1);
    let world = World {
        gateway: RwLock::new(Home::new(PRESET).with_card(CARD).serve("")),
        generation: AtomicU64::new(0),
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
    let counts = world.counts.lock();
    println!("{counts:#?}");
    let first = at_rest[ROUNDS_WITH_RESTARTS as usize + 1];
    let last = at_rest[ROUNDS as usize - 1];
    assert!(last.0 <= first.0 && last.1 < first.1 + 4.0, "it grows: {at_rest:?}");
    assert!(
        counts["answered"] > requests / 2
            && counts["loads"] > requests / 100
            && counts["conversations restored"] > 0,
        "too little was tried"
    );
}

/// Checks that every model serves again, and then leaves nothing behind. Returns the gateway's
/// descriptors and its resident MiB.
fn come_to_rest(world: &World) -> (usize, f64) {
    let gateway = world.gateway.read();
    for model in MODELS {
        eventually(&format!("{model} serves again"), || gateway.ask(model).status == 200);
    }
    eventually("no child is left", || {
        for model in &MODELS {
            gateway.post("/models/unload", json!({"model": model}));
        }
        process::children(gateway.pid()).is_empty()
    });
    let starts = gateway.journal("start");
    for pid in starts.iter().map(|start| start["pid"].as_u64().unwrap()) {
        let command = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        assert!(
            !String::from_utf8_lossy(&command).contains(gateway.path("").to_str().unwrap()),
            "engine {pid} is left"
        );
    }
    world.count("loads", starts.len() as u64);
    world.count("conversations restored", gateway.journal("restore").len() as u64);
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
