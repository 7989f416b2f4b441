//! The faults that are caused while the clients run. Each fault lasts a moment, and is then mended.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use walkdir::WalkDir;

use crate::support::{CARD, Card, Gateway, process};
use crate::{PRESET, World};

const STATE: &str = ".local/state/warmbunk";
const REQUESTS_BETWEEN: u64 = 100;

type Fault = fn(&Gateway, &mut Rng);

const FAULTS: [(&str, Fault); 8] = [
    ("fault: an engine is killed", |gateway, dice| signal_an_engine(gateway, dice, Signal::KILL)),
    ("fault: an engine hangs", |gateway, dice| signal_an_engine(gateway, dice, Signal::STOP)),
    ("fault: loads are slow", |gateway, dice| {
        with_file(gateway, "loads-are-slow", || linger(dice, 300))
    }),
    ("fault: memory is released late", |gateway, dice| {
        with_card(gateway, dice, Card { release_ms: 100, ..CARD })
    }),
    ("fault: another program takes VRAM", |gateway, dice| {
        with_card(gateway, dice, Card { other_mib: 7000, ..CARD })
    }),
    ("fault: NVML fails", |gateway, dice| with_card(gateway, dice, Card { is_lost: true, ..CARD })),
    ("fault: the preset is rewritten", rewrite_preset),
    ("fault: the disk is full", fill_disk),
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
            dice.shuffle(&mut deck);
            if may_restart {
                restart(world, &mut dice);
            }
        }
        let (name, fault) = deck.pop().unwrap();
        fault(&world.gateway.read(), &mut dice);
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
fn rewrite_preset(gateway: &Gateway, dice: &mut Rng) {
    let edited = PRESET.replace("c = 8192", &format!("c = {}", 256 * dice.u32(24..32)));
    for text in [String::new(), PRESET.replace("c = 16384", "c = plenty"), edited] {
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

/// Kills the gateway, damages some of its files as a power cut would, and starts it again.
fn restart(world: &World, dice: &mut Rng) {
    let mut gateway = world.gateway.write();
    world.generation.fetch_add(1, SeqCst);
    gateway.signal(Signal::KILL);
    gateway.exit_code();
    assert!(!gateway.log().contains("panicked"));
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
