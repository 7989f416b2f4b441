//! Two agents that take turns, through warmbunk, through llama-server's router, and on engines that
//! never stop: `cargo bench --bench replay`.
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `WARMBUNK_TEST_ENGINE` | that of `scripts/get-engine` | the llama-server |
//! | `WARMBUNK_BENCH_MODEL` | a tiny `qwen35` model | a GGUF file |
//! | `WARMBUNK_BENCH_TOKENS` | 8000 | the length of each agent's system prompt |
//! | `WARMBUNK_BENCH_SECONDS` | 50 | the time after which a side gets no more requests |
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod session;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/gateway/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use session::{MODELS, Step};
use support::bare::{BareEngine, client, section};
use support::dialect::Answer;
use support::tiny::{self, Kind};
use support::{Home, Router, real_engine};

/// The tokens of context beyond the system prompt, which hold the tool and the history.
const HISTORY_TOKENS: usize = 6144;

/// What one request cost.
struct Cost {
    /// The tokens of its prompt that the engine read.
    read: u64,
    /// The milliseconds to its first token.
    first_token: f64,
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

/// The middle value, or NaN if there is none.
fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// Sends the steps one after another, each to its agent's address, until the time is up.
fn replay(steps: &[Step], addresses: [&str; 2]) -> Vec<Cost> {
    let limit = Duration::from_secs(setting("WARMBUNK_BENCH_SECONDS", 50) as u64);
    let begun = Instant::now();
    let cost = |step: &Step| {
        let start = Instant::now();
        let mut answer = Answer::default();
        let mut first_token = None;
        for event in step.request.events(addresses[step.agent]) {
            answer.add(&event);
            if !answer.text.is_empty() {
                first_token.get_or_insert_with(|| milliseconds_since(start));
            }
        }
        assert!(answer.read > 0, "the reply has no token counts: {answer:?}");
        // A reply that is only the start of a tool call has no text.
        let first_token = first_token.unwrap_or_else(|| milliseconds_since(start));
        Cost { read: answer.read, first_token }
    };
    steps.iter().take_while(|_| begun.elapsed() < limit).map(cost).collect()
}

/// The milliseconds from an engine's start until it is ready.
fn bare_load(home: &Home, lines: &str) -> f64 {
    let start = Instant::now();
    let _engine = BareEngine::start(home, lines);
    milliseconds_since(start)
}

/// How many tokens the engine's model makes of one of a tiny model's.
fn density(engine: &BareEngine) -> f64 {
    let text = tiny::text(&mut fastrand::Rng::with_seed(0), 2000);
    let request = client().post(format!("http://{}/tokenize", engine.address));
    let reply: Value = request.json(&json!({"content": text})).send().unwrap().json().unwrap();
    reply["tokens"].as_array().unwrap().len() as f64 / 2000.0
}

/// Prints a side's figures, and their ratios to the never-stopping engines' on the same requests.
fn report(name: &str, steps: &[Step], costs: &[Cost], never_stopped: &[Cost], load: f64) {
    let count = costs.len().min(never_stopped.len());
    let read = |costs: &[Cost]| costs[..count].iter().map(|cost| cost.read).sum::<u64>();
    let returns = || (0..count).filter(|place| steps[*place].is_a_return);
    let ideal = |place: usize| load + never_stopped[place].first_token;
    println!(
        "{name:<12} {count:>8} {:>7} {:>11} {:>7.3} {:>11.0} ms {:>7.2}",
        returns().count(),
        read(costs),
        read(costs) as f64 / read(never_stopped) as f64,
        median(returns().map(|place| costs[place].first_token)),
        median(returns().map(|place| costs[place].first_token / ideal(place))),
    );
}

fn main() {
    let tokens = setting("WARMBUNK_BENCH_TOKENS", 8000);
    let home = Home::new("").with_engine(real_engine());
    let mut lines = format!("ctx-size = {}\n", tokens + HISTORY_TOKENS);
    if let Some(model) = std::env::var_os("WARMBUNK_BENCH_MODEL") {
        lines += &format!("model = {}", std::path::absolute(model).unwrap().display());
    } else {
        tiny::write(&home.path("tiny.gguf"), Kind::Hybrid, 1);
        lines += "model = tiny.gguf\nthreads = 1";
    }
    // The sections differ in their context, so that they do not share a process.
    let other = format!("{lines}\nctx-size = {}", tokens + HISTORY_TOKENS + 256);
    home.write("models-preset.ini", &(section(MODELS[0], &lines) + &section(MODELS[1], &other)));

    let engines = [&lines, &other].map(|lines| BareEngine::start(&home, lines));
    let steps = session::generate(tokens, density(&engines[0]));
    let never_stopped = replay(&steps, [&engines[0].address, &engines[1].address]);
    drop(engines);
    let load = median((0..7).map(|_| bare_load(&home, &lines)));
    let steps = &steps[..never_stopped.len()];

    let router = Router::start(&home, "models-preset.ini");
    let routed = replay(steps, [&router.address; 2]);
    drop(router);

    let gateway = home.serve("--models-max 1");
    let ours = replay(steps, [&gateway.address; 2]);

    println!("System prompts of {tokens} tokens. A bare load takes {load:.0} ms.\n");
    println!("             requests returns tokens read   ratio    first token   ratio");
    let ideal: Vec<Cost> = never_stopped
        .iter()
        .map(|cost| Cost { read: cost.read, first_token: load + cost.first_token })
        .collect();
    for (name, costs) in [("ideal", &ideal), ("warmbunk", &ours), ("router", &routed)] {
        report(name, steps, costs, &never_stopped, load);
    }
    println!(
        "\nThe ideal is an engine that never stops, plus a bare load before each first token.\n\
        First tokens are medians over the returns: an agent's requests that follow a swap."
    );
}
