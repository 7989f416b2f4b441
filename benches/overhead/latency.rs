//! The time that a request takes beyond the engine's own.

use serde_json::{Value, json};

use crate::peers::Peer;
use crate::support::{Home, Router, real_engine, real_model, stand_in_engine};
use crate::wire::{request, timed};
use crate::{Sample, interleaved};

/// A route whose body the stand-in reads without parsing it. To the gateway it is a turn like any
/// other.
const TURN: &str = "/completions";

/// An agent's history: source code, full of escapes, in messages of 1 kB.
pub fn conversation(kilobytes: usize) -> Value {
    let message =
        json!({"role": "user", "content": "fn main() {\n    println!(\"hi\");\n}\n".repeat(25)});
    json!({"messages": vec![message; kilobytes], "tokens": [1], "model": "a"})
}

/// Prints the samples, and returns what each adds to the first one's median.
fn report<const N: usize>(title: &str, names: [&str; N], samples: &[Sample; N]) -> [f64; N] {
    println!("{title:<22} median ms    p99 ms  added ms");
    let added = samples.each_ref().map(|sample| sample.median() - samples[0].median());
    for ((name, sample), added) in names.iter().zip(samples).zip(added) {
        println!("  {name:<20} {:>9.3} {:>9.3} {added:>9.3}", sample.median(), sample.p99());
    }
    added
}

/// Compares with the router and nginx on a route that runs no model. It uses the real engine, since
/// the router can start no other.
pub fn beside_the_router() {
    let model = real_model().to_str().unwrap();
    let gateway = Home::new(&format!("[a]\nmodel = {model}\nc = 2048\nt = 1\n"))
        .with_engine(real_engine())
        .serve("");
    let bare = Peer::engine(real_engine(), &gateway, &["-m", model, "-c", "2048", "-t", "1"]);
    let nginx = Peer::nginx(&gateway, &bare);
    let router = Router::start(&gateway, "models-preset.ini");
    let addresses = [&bare.address, &nginx.address, &router.address, &gateway.address];
    for (kilobytes, rounds) in [(1, 2000), (400, 400)] {
        let request = request("/detokenize", &conversation(kilobytes));
        let samples = interleaved(rounds, |side| timed(addresses[side], &request));
        let [_, nginx, router, ours] =
            report(&format!("{kilobytes} kB"), ["engine", "nginx", "router", "warmbunk"], &samples);
        println!(
            "  warmbunk adds {:.2} of the router's, and {:.2} of nginx's",
            ours / router,
            ours / nginx
        );
    }
}

/// Compares with nginx for prompts of several sizes, with all that warm return does for a turn.
pub fn by_size_of_prompt() {
    let gateway = Home::new("[a]\nmodel = small.gguf\n").serve("");
    let bare = Peer::engine(stand_in_engine(), &gateway, &[]);
    let nginx = Peer::nginx(&gateway, &bare);
    let addresses = [&bare.address, &nginx.address, &gateway.address];
    for (kilobytes, rounds) in [(1, 5000), (400, 1000), (4000, 100), (40_000, 20)] {
        let request = request(TURN, &conversation(kilobytes));
        let samples = interleaved(rounds, |side| timed(addresses[side], &request));
        let [_, nginx, ours] =
            report(&format!("{kilobytes} kB"), ["stand-in", "nginx", "warmbunk"], &samples);
        println!(
            "  warmbunk adds {:.2} of nginx's, and {:.2} ms a MB",
            ours / nginx,
            ours * 1e6 / request.len() as f64
        );
    }
}

/// Compares a preset of 10 sections with one of 1,000.
pub fn by_number_of_sections() {
    let gateways = [10, 1000].map(|count| {
        let others: String =
            (1..count).map(|number| format!("[m{number}]\nc = {}\n", 1000 + number)).collect();
        Home::new(&format!("[*]\nmodel = small.gguf\n{others}[a]\n")).serve("")
    });
    let request = request(TURN, &conversation(1));
    let samples = interleaved(5000, |side| timed(&gateways[side].address, &request));
    report("1 kB", ["10 sections", "1,000 sections"], &samples);
    println!("  1,000 take {:.2} of the time of 10", samples[1].median() / samples[0].median());
}
