//! The gateway's share of a cold start and of a swap: all that takes longer than doing it by hand.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::peers::Peer;
use crate::support::{CARD, CHAT, Home, eventually, process, stand_in_engine};
use crate::wire::{request, timed};
use crate::{Sample, interleaved};

const PRESET: &str =
    "[*]\nmodel = large.gguf\nngl = 99\nvram-mib = 10500\n[a]\nc = 4096\n[b]\nc = 8192\n";

fn ask(address: &str, model: &str) -> f64 {
    timed(address, &request(CHAT, &json!({"model": model})))
}

/// Stops `running` if there is one, starts another, and returns the milliseconds to its first
/// answer.
fn by_hand(home: &Home, running: &mut Option<Peer>) -> f64 {
    let start = Instant::now();
    *running = None;
    let engine = running.insert(Peer::spawn_engine(stand_in_engine(), home, &[]));
    while TcpStream::connect(&engine.address).is_err() {
        std::thread::sleep(Duration::from_micros(50));
    }
    ask(&engine.address, "a");
    start.elapsed().as_secs_f64() * 1000.0
}

fn report(title: &str, [bare, ours]: [Sample; 2]) {
    println!(
        "  {title:<11} by hand {:.1} ms (p99 {:.1}), warmbunk {:.1} ms (p99 {:.1}): its share is {:.1} ms",
        bare.median(),
        bare.p99(),
        ours.median(),
        ours.p99(),
        ours.median() - bare.median()
    );
}

/// Prints the gateway's share of a cold start and of a swap.
pub fn run() {
    let gateway = Home::new(PRESET).with_card(CARD).serve("");
    let mut running = None;
    let cold = interleaved(100, |side| {
        running = None;
        gateway.post("/models/unload", json!({"model": "a"}));
        eventually("it has gone", || process::children(gateway.pid()).is_empty());
        std::thread::sleep(Duration::from_millis(20));
        if side == 0 { by_hand(&gateway, &mut running) } else { ask(&gateway.address, "a") }
    });
    report("cold start", cold);
    ask(&gateway.address, "a");
    let mut models = ["b", "a"].into_iter().cycle();
    let swap = interleaved(100, |side| match side {
        0 => by_hand(&gateway, &mut running),
        _ => ask(&gateway.address, models.next().unwrap()),
    });
    report("swap", swap);
}
