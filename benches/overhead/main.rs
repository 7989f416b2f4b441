//! What the gateway costs, beside the bare engine, nginx and llama-server's router:
//! `cargo bench --bench overhead`, followed by `-- NAME` for one part.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod footprint;
mod latency;
mod ollama;
mod peers;
mod streaming;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/gateway/support/mod.rs"]
mod support;
mod swapping;
mod wire;

const PARTS: [(&str, fn()); 8] = [
    ("latency", latency::beside_the_router),
    ("prompts", latency::by_size_of_prompt),
    ("sections", latency::by_number_of_sections),
    ("streaming", streaming::run),
    ("ollama", ollama::run),
    ("swapping", swapping::run),
    ("memory", footprint::memory),
    ("idle", footprint::idle),
];

/// Measurements, from the lowest to the highest.
struct Sample(Vec<f64>);

impl Sample {
    fn new(mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        Self(times)
    }

    fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    fn p99(&self) -> f64 {
        self.0[self.0.len() * 99 / 100]
    }
}

/// Measures `N` sides for so many rounds, after one to warm up. They take turns in a shuffled
/// order, so that the machine's changing load affects all alike.
fn interleaved<const N: usize>(
    rounds: usize,
    mut measure: impl FnMut(usize) -> f64,
) -> [Sample; N] {
    let mut times: [Vec<f64>; N] = std::array::from_fn(|_| Vec::new());
    let mut dice = fastrand::Rng::with_seed(1);
    let mut order: [usize; N] = std::array::from_fn(|side| side);
    for _ in 0..=rounds {
        dice.shuffle(&mut order);
        for side in &order {
            times[*side].push(measure(*side));
        }
    }
    times.map(|mut times| Sample::new(times.split_off(1)))
}

fn main() {
    let chosen: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, run) in PARTS
        .into_iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name))
    {
        println!("\n== {name}");
        run();
    }
}
