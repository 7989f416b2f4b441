//! The faults that are caused while the clients run. Each fault lasts a moment, and is then mended.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use walkdir::WalkDir;

use crate::World;
use crate::support::{CARD, Card, Gateway, process};

const STATE: &str = ".local/state/warmbunk";
const REQUESTS_BETWEEN: u64 = 100;

type Fault = fn(&World, &Gateway, &mut Rng);

const FAULTS: [(&str, Fault); 5] = [
    ("fault: an engine is killed", |_, gateway, dice| {
        signal_an_engine(gateway, dice, Signal::KILL)
    }),
    ("fault: an engine hangs", |_, gateway, dice| signal_an_engine(gateway, dice, Signal::STOP)),
    ("fault: the preset is rewritten", rewrite_preset),
    ("fault: the disk is full", |_, gateway, dice| fill_disk(gateway, dice)),
    ("fault: the peer goes down", restart_peer),
];

/// The faults that need the stand-in engine and its card.
const STAND_IN_FAULTS: [(&str, Fault); 4] = [
    ("fault: loads are slow", |_, gateway, dice| {
        with_file(gateway, "loads-are-slow", || linger(dice, 300))
    }),
    ("fault: memory is released late", |_, gateway, dice| {
        with_card(gateway, dice, Card { release_ms: 100, ..CARD })
    }),
    ("fault: another program takes VRAM", |_, gateway, dice| {
        with_card(gateway, dice, Card { other_mib: 7000, ..CARD })
    }),
    ("fault: NVML fails", |_, gateway, dice| {
        with_card(gateway, dice, Card { is_lost: true, ..CARD })
    }),
];

/// Causes faults in a shuffled order until the round's requests are nearly used up.
pub fn run(world: &World, mut dice: Rng, may_restart: bool) {
    let mut due = world.requests_left.load(SeqCst);
    let mut deck = Vec::new();
    while due > REQUESTS_BETWEEN / 2 {
        due = due.saturating_sub(dice.u64(..2 * REQUESTS_BETWEEN));
        while world.requests_left.load(SeqCst) > due {
            sleep(Duration::from_millis(2));
        }
        if deck.is_empty() {
            deck.extend(FAULTS);
            if !world.is_real {
                deck.extend(STAND_IN_FAULTS);
            }
            dice.shuffle(&mut deck);
            if may_restart {
                restart(world, &mut dice);
            }
        }
        let (name, fault) = deck.pop().unwrap();
        fault(world, &world.gateway.read(), &mut dice);
        world.count(name, 1);
    }
}

fn linger(dice: &mut Rng, most_ms: u64) {
    sleep(Duration::from_millis(dice.u64(..most_ms)));
}

fn signal_an_engine(gateway: &Gateway, dice: &mut Rng, signal: Signal) {
    let is_engine = |pid: &u32| {
        fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| String::from_utf8_lossy(&line).contains("--alias"))
    };
    let engines: Vec<u32> =
        process::children(gateway.pid()).into_iter().filter(is_engine).collect();
    if let Some(pid) = dice.choice(engines) {
        let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
    }
}

fn with_file(gateway: &Gateway, name: &str, meanwhile: impl FnOnce()) {
    gateway.write(name, "");
    meanwhile();
    fs::remove_file(gateway.path(name)).unwrap();
}

fn with_card(gateway: &Gateway, dice: &mut Rng, card: Card) {
    gateway.set_card(card);
    linger(dice, 200);
    gateway.set_card(CARD);
}

/// Empties the preset, breaks it, and then makes it sound again with a change.
fn rewrite_preset(world: &World, gateway: &Gateway, dice: &mut Rng) {
    let edited = world.preset.replace("c = 8192", &format!("c = {}", 256 * dice.u32(25..32)));
    for text in [String::new(), world.preset.replace("c = 16384", "c = plenty"), edited] {
        gateway.write("models-preset.ini", &text);
        gateway.signal(Signal::HUP);
        linger(dice, 50);
    }
}

/// Has the engine's saves cut short, and keeps the gateway from writing its records.
fn fill_disk(gateway: &Gateway, dice: &mut Rng) {
    let records = gateway.path(STATE).join("loads");
    let _ = fs::remove_dir_all(&records).and_then(|()| fs::write(&records, ""));
    with_file(gateway, "disk-is-full", || linger(dice, 300));
    let _ = fs::remove_file(records);
}

/// Kills the peer, and starts it again after a moment.
fn restart_peer(world: &World, _: &Gateway, dice: &mut Rng) {
    let mut peer = world.peer.lock();
    peer.signal(Signal::KILL);
    peer.exit_code();
    assert!(!peer.log().contains("panicked"));
    linger(dice, 200);
    peer.start_again_on_its_port();
}

/// Kills the gateway, damages some of its files as a power cut would, and starts it again.
fn restart(world: &World, dice: &mut Rng) {
    let mut gateway = world.gateway.write();
    world.generation.fetch_add(1, SeqCst);
    gateway.signal(Signal::KILL);
    gateway.exit_code();
    world.count_loads(&gateway);
    for file in WalkDir::new(gateway.path(STATE)).into_iter().flatten() {
        let Some(mut bytes) = fs::read(file.path()).ok().filter(|bytes| !bytes.is_empty()) else {
            continue;
        };
        let place = dice.usize(..bytes.len());
        match dice.u8(..4) {
            0 => bytes.truncate(place),
            1 => bytes[place] = dice.u8(..),
            _ => continue,
        }
        let _ = fs::write(file.path(), bytes);
    }
    gateway.start_again();
    world.generation.fetch_add(1, SeqCst);
    world.count("fault: the gateway is killed", 1);
}
