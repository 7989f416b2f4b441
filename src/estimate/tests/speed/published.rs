//! The forecast against published measurements. To see the figures:
//!
//! ```sh
//! cargo test --lib speed::published -- --nocapture
//! ```
#![allow(clippy::print_stdout)]

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{estimate, machine, work};
use crate::base::units::Size;
use crate::estimate::Model;
use crate::estimate::speed::bandwidth::Bandwidths;
use crate::estimate::speed::cost::{Constants, Cost, FITTED};
use crate::estimate::speed::forecast::forecast;
use crate::estimate::speed::record::{SpeedRecord, Timing};
use crate::estimate::speed::work::TokenWork;
use crate::gguf::{Header, Meta, Tensor};

fn table<Row: DeserializeOwned>(text: &str) -> Vec<Row> {
    let mut builder = csv::ReaderBuilder::new();
    let mut reader = builder.delimiter(b'\t').comment(Some(b'#')).from_reader(text.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0
}

/// A row of `models.tsv`.
#[derive(Deserialize)]
struct Outline {
    model: String,
    blocks: u64,
    attention_blocks: u64,
    key_width: u64,
    embedding_gb: f64,
    output_gb: f64,
    experts_gb: f64,
    experts_used: u64,
    experts: u64,
    file_gb: f64,
}

/// A model with the outline that `models.tsv` has under `name`.
pub fn model(name: &str) -> Model {
    let outlines: Vec<Outline> = table(include_str!("models.tsv"));
    let outline = outlines.iter().find(|outline| outline.model == name).unwrap();
    let mut header = Header::default();
    header.metadata.insert("general.architecture".into(), Meta::Text("outline".into()));
    for (key, number) in [
        ("block_count", outline.blocks),
        ("context_length", 32_768),
        ("embedding_length", outline.key_width),
        ("attention.head_count", 1),
        ("expert_count", outline.experts),
        ("expert_used_count", outline.experts_used),
        // Those of Qwen3-Next and Qwen3.5, the only recurrent models here.
        ("ssm.inner_size", 4096),
        ("ssm.state_size", 128),
    ] {
        header.metadata.insert(format!("outline.{key}"), Meta::Number(number));
    }
    let mut add = |name: &str, gb: f64| {
        if gb > 0.0 {
            header.tensors.push(Tensor::new(format!("{name}.weight"), Size((gb * 1e9) as u64), 1));
        }
    };
    add("token_embd", outline.embedding_gb);
    add("output", outline.output_gb);
    let dense_gb = outline.file_gb - outline.embedding_gb - outline.output_gb - outline.experts_gb;
    for block in 0..outline.blocks {
        let attends = (block + 1) % (outline.blocks / outline.attention_blocks) == 0;
        let part = if attends { "attn_output" } else { "ssm_out" };
        add(&format!("blk.{block}.{part}"), dense_gb / outline.blocks as f64);
        add(&format!("blk.{block}.ffn_up_exps"), outline.experts_gb / outline.blocks as f64);
    }
    Model { header: header.into(), ..Model::default() }
}

/// A row of `speeds.tsv`.
#[derive(Deserialize)]
struct Published {
    author: String,
    card: String,
    gpu_gb_s: f64,
    ram_gb_s: Option<f64>,
    model: String,
    options: String,
    depth: u64,
    generation_tps: f64,
}

/// A published speed, ready to be forecast.
struct Run {
    machine: String,
    bandwidths: Bandwidths,
    work: TokenWork,
    tps: f64,
    /// The factor from the expected speed to either end of its range.
    side: f64,
}

impl Run {
    fn new(row: Published) -> Self {
        let bandwidths = machine(row.gpu_gb_s, row.ram_gb_s.unwrap_or(1.0));
        let section = work(&model(&row.model), &row.options);
        let speed = estimate(&section, row.depth, &bandwidths);
        Self {
            machine: format!("{} {}", row.author, row.card),
            work: section.at(row.depth),
            tps: row.generation_tps,
            side: speed.high / speed.expected,
            bandwidths,
        }
    }

    /// The forecast over the published speed.
    fn ratio(&self, constants: &Constants) -> f64 {
        1.0 / Cost::new(&self.work, &self.bandwidths, constants).total() / self.tps
    }
}

fn runs() -> Vec<Run> {
    table(include_str!("speeds.tsv")).into_iter().map(Run::new).collect()
}

fn constants([gpu_share, gpu_block, gpu_expert_block, ram_share]: [f64; 4]) -> Constants {
    Constants { gpu_share, gpu_block, gpu_expert_block, ram_share }
}

/// The constants that suit `runs` best, by a pattern search from round numbers.
///
/// The loss is quadratic in errors under a tenth and linear above, so that no outlier decides. A
/// machine with n rows weighs as much as √n with one.
fn fit(runs: &[&Run]) -> Constants {
    let rows_of = |run: &&Run| runs.iter().filter(|other| other.machine == run.machine).count();
    let weights: Vec<f64> = runs.iter().map(|run| (rows_of(run) as f64).sqrt().recip()).collect();
    let loss = |values| -> f64 {
        let errors = runs.iter().map(|run| run.ratio(&constants(values)).ln().hypot(0.1));
        errors.zip(&weights).map(|(error, weight)| error * weight).sum()
    };
    let mut best = [0.5, 1e-4, 1e-4, 0.5];
    let mut least = loss(best);
    let mut step: f64 = 0.5;
    while step > 0.002 {
        let before = least;
        for (index, sign) in (0..4).flat_map(|index| [(index, 1.0), (index, -1.0)]) {
            let mut tried = best;
            tried[index] *= (sign * step).exp();
            let tried_loss = loss(tried);
            if tried_loss < least {
                best = tried;
                least = tried_loss;
            }
        }
        if least == before {
            step /= 2.0;
        }
    }
    constants(best)
}

#[test]
fn the_constants_are_those_that_the_published_speeds_give() {
    let runs = runs();
    let fitted = fit(&Vec::from_iter(&runs));
    println!("{fitted:?}");
    for run in &runs {
        assert!((run.ratio(&fitted) / run.ratio(&FITTED) - 1.0).abs() < 0.02, "{fitted:?}");
    }
}

#[test]
fn a_machine_that_is_left_out_of_the_fit_is_forecast_within_15_percent() {
    let runs = runs();
    let machines: BTreeSet<&String> = runs.iter().map(|run| &run.machine).collect();
    let mut results = Vec::new();
    for machine in &machines {
        let (own, others): (Vec<&Run>, Vec<&Run>) =
            runs.iter().partition(|run| run.machine == **machine);
        let constants = fit(&others);
        results.extend(own.into_iter().map(|run| (run, run.ratio(&constants))));
    }
    let summarise = |name: &str, is_chosen: fn(&Run) -> bool| {
        let chosen: Vec<_> = results.iter().filter(|(run, _)| is_chosen(run)).collect();
        let errors = || chosen.iter().map(|(_, ratio)| (ratio - 1.0).abs());
        let inside = chosen.iter().filter(|(run, ratio)| ratio.ln().abs() <= run.side.ln()).count();
        println!(
            "{name}: median error {:.1}%, worst {:.0}%, {inside} of {} inside their range",
            100.0 * median(errors()),
            100.0 * errors().fold(0.0, f64::max),
            chosen.len()
        );
        (median(errors()), inside as f64 / chosen.len() as f64)
    };
    println!("leaving out each of {} machines:", machines.len());
    summarise("all on the GPU", |run| run.work.host.weights == 0.0);
    summarise("with weights in RAM", |run| run.work.host.weights > 0.0);
    let (error, coverage) = summarise("all", |_| true);
    assert!(error <= 0.15 && coverage >= 0.8);
    assert!(runs.iter().all(|run| run.side.powi(2) <= 2.0));
}

/// A row of `sweeps.tsv`.
#[derive(Deserialize)]
struct SweepPoint {
    card: String,
    gpu_gb_s: f64,
    n_cpu_moe: u64,
    generation_tps: f64,
}

/// The errors at the other points of a sweep, after one load at `measured`.
fn errors_after(measured: &SweepPoint, sweep: &[SweepPoint], ram: f64) -> Vec<f64> {
    let model = model("qwen3-30b-a3b-q4_k_xl");
    let work_at = |point: &SweepPoint| work(&model, &format!("n-cpu-moe = {}", point.n_cpu_moe));
    let mut record = SpeedRecord::default();
    let timing = Timing { generation_tps: Some(measured.generation_tps), ..Timing::default() };
    record.learn(&work_at(measured), timing);
    let error = |point: &SweepPoint| {
        let said = forecast(&work_at(point), 0, &machine(point.gpu_gb_s, ram), &record).unwrap();
        (said.generation.expected / point.generation_tps - 1.0).abs()
    };
    sweep.iter().filter(|point| point.n_cpu_moe != measured.n_cpu_moe).map(error).collect()
}

#[test]
fn one_load_gives_most_of_a_sweep_within_8_percent() {
    let points: Vec<SweepPoint> = table(include_str!("sweeps.tsv"));
    for sweep in points.chunk_by(|one, next| one.card == next.card) {
        let mut errors = Vec::new();
        for ram in [38.4, 51.2, 89.6] {
            errors.extend(sweep.iter().flat_map(|measured| errors_after(measured, sweep, ram)));
        }
        let pairs = errors.len();
        let within = errors.iter().filter(|error| **error <= 0.08).count();
        let worst = errors.iter().copied().fold(0.0, f64::max);
        println!(
            "{}: median error {:.1}%, worst {:.1}%, {within} of {pairs} within 8%",
            sweep[0].card,
            100.0 * median(errors),
            100.0 * worst
        );
        assert!(4 * within >= 3 * pairs && worst <= 0.1);
    }
}
