//! How fast a stream passes, and how long each chunk takes.

use std::io::BufRead;
use std::time::{Instant, SystemTime};

use serde_json::{Value, json};

use crate::peers::Peer;
use crate::support::{CHAT, Home, stand_in_engine};
use crate::wire::{read_head, request, send};
use crate::{Sample, interleaved};

const CHUNKS: u32 = 50_000;

/// Asks for a stream of `count` chunks, and calls `take` with the JSON of each.
fn each_chunk(address: &str, count: u32, mut body: Value, mut take: impl FnMut(&str)) {
    body["model"] = json!("a");
    body["stream"] = json!(true);
    body["chunks"] = json!(count);
    let mut reply = send(address, &request(CHAT, &body));
    let mut line = String::new();
    let mut seen = 0;
    read_head(&mut reply);
    while line != "data: [DONE]\n" {
        line.clear();
        assert!(reply.read_line(&mut line).unwrap() > 0);
        if line.starts_with("data: {") {
            take(&line["data: ".len()..]);
            seen += 1;
        }
    }
    // nginx may frame one event as two chunks.
    assert!(seen > count * 9 / 10);
}

/// Prints the chunks a second and each chunk's delay, beside the bare stand-in and nginx.
pub fn run() {
    let gateway = Home::new("[a]\nmodel = small.gguf\n").serve("");
    let bare = Peer::engine(stand_in_engine(), &gateway, &[]);
    let nginx = Peer::nginx(&gateway, &bare);
    let sides =
        [("stand-in", &bare.address), ("nginx", &nginx.address), ("warmbunk", &gateway.address)];
    for (title, is_burst) in [("a write each", false), ("in bursts", true)] {
        let rates: [Sample; 3] = interleaved(21, |side| {
            let start = Instant::now();
            each_chunk(sides[side].1, CHUNKS, json!({"burst": is_burst}), |_| ());
            f64::from(CHUNKS) / start.elapsed().as_secs_f64()
        });
        println!("chunks a second, {title}");
        for ((name, _), rate) in sides.iter().zip(&rates) {
            println!("  {name:<10} {:>9.0}", rate.median());
        }
        println!("  warmbunk passes {:.2} of nginx's", rates[2].median() / rates[1].median());
    }
    println!("delay of a chunk, 5 ms after the last: median ms, p99 ms");
    for (name, address) in sides {
        let mut delays = Vec::new();
        each_chunk(address, 500, json!({"pause_ms": 5}), |chunk| {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as f64;
            let sent = serde_json::from_str::<Value>(chunk).unwrap()["sent"].as_f64().unwrap();
            delays.push((now - sent) / 1000.0);
        });
        let delays = Sample::new(delays);
        println!("  {name:<10} {:>9.3} {:>9.3}", delays.median(), delays.p99());
    }
}
