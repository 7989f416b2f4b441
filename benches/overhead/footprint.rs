//! Memory, and what the gateway does when nobody asks for anything.

use std::io::BufRead;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::support::{CARD, CHAT, Gateway, Home, TWO_MODELS, process};
use crate::wire::{read_head, request, send, timed};

const STREAMS: usize = 1000;
const WATCHED: Duration = Duration::from_secs(30);

/// Prints the gateway's resident memory under several loads.
pub fn memory() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let gateway = Home::new(TWO_MODELS).serve("");
    let report =
        |when: &str| println!("  {:>6.1} MiB {when}", process::resident_mib(gateway.pid()));
    let turn = request("/completions", &crate::latency::conversation(400));
    (0..1000).for_each(|_| _ = timed(&gateway.address, &turn));
    gateway.status();
    report("after 1,000 requests of 400 kB");
    for kilobytes in [1, 400] {
        let body = json!({"model": "a", "stream": true, "chunks": 1000, "pause_ms": 250, "user": "x".repeat(kilobytes * 1000)});
        let request = request(CHAT, &body);
        let open = |_| {
            let mut stream = send(&gateway.address, &request);
            read_head(&mut stream);
            stream
        };
        let mut streams: Vec<_> = (0..STREAMS).map(open).collect();
        for stream in &mut streams {
            assert!(stream.read_line(&mut String::new()).unwrap() > 0);
        }
        report(&format!("with {STREAMS} open streams, from requests of {kilobytes} kB"));
    }
    let largest = request("/completions", &crate::latency::conversation(40_000));
    timed(&gateway.address, &largest);
    std::thread::sleep(Duration::from_secs(1));
    report("after those, and one request of 40 MB");
}

/// Prints the CPU time and the readings of the card of a gateway that has no requests.
pub fn idle() {
    let serve = || Home::new("[a]\nmodel = small.gguf\nngl = 99\n").with_card(CARD).serve("");
    let gateways = [("nothing loaded", serve()), ("a model loaded", serve())];
    for (_, gateway) in &gateways {
        gateway.ask("a").assert_ok();
    }
    gateways[0].1.post("/models/unload", json!({"model": "a"})).assert_ok();
    // Until the threads that served those have retired.
    std::thread::sleep(Duration::from_secs(12));
    let begin = |(_, gateway): &(&str, Gateway)| {
        gateway.write("readings", "");
        process::cpu_time(gateway.pid())
    };
    let before = gateways.each_ref().map(begin);
    std::thread::sleep(WATCHED);
    for ((state, gateway), before) in gateways.iter().zip(before) {
        let share = (process::cpu_time(gateway.pid()) - before).div_duration_f64(WATCHED) * 100.0;
        println!(
            "  {state}: {share:.3}% of a core, and {} readings of the card in {WATCHED:?}",
            gateway.read("readings").len()
        );
    }
}
