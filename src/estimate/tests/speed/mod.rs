//! Forecasts of speed: on toy models here, and against published figures in `published`.

mod learning;
mod published;

use std::sync::Arc;

use super::fixtures::{Case, case, hybrid, tensor, toy};
use crate::estimate::Model;
use crate::estimate::speed::bandwidth::{Bandwidths, RamBandwidth};
use crate::estimate::speed::forecast::{GenerationSpeed, Limit, forecast};
use crate::estimate::speed::record::SpeedRecord;
use crate::estimate::speed::work::{Reads, SectionWork};
use crate::gguf::Meta;

const CARD: &str = "an imagined card";

fn work_of(case: &Case) -> SectionWork {
    SectionWork::new(&case.estimator()).unwrap()
}

/// The work of a section on one card with room for anything.
fn work(model: &Model, lines: &str) -> SectionWork {
    work_of(&case(model, lines, &[200_000]))
}

fn machine(gpu: f64, ram: f64) -> Bandwidths {
    Bandwidths { gpus: [(CARD.to_owned(), Some(gpu))].into(), ram: RamBandwidth::Nominal(ram) }
}

fn estimate(work: &SectionWork, depth: u64, machine: &Bandwidths) -> GenerationSpeed {
    forecast(work, depth, machine, &SpeedRecord::default()).unwrap().generation
}

/// The MiB of one part that a token reads of each card in use, and then of RAM.
fn mib(work: &SectionWork, depth: u64, part: fn(&Reads) -> f64) -> Vec<f64> {
    let work = work.at(depth);
    let all = work.gpus.iter().map(|(_, reads)| reads).chain([&work.host]);
    all.map(|reads| part(reads) / f64::from(1 << 20)).collect()
}

fn weights(model: &Model, lines: &str) -> Vec<f64> {
    mib(&work(model, lines), 0, |reads| reads.weights)
}

/// A toy model whose tokens use a quarter of its experts.
fn sparse(more: &[(&str, Meta)]) -> Model {
    let experts = [("expert_count", Meta::Number(8)), ("expert_used_count", Meta::Number(2))];
    toy(&[&experts, more].concat())
}

#[test]
fn a_token_reads_its_share_of_the_experts_wherever_they_are() {
    let mut model = sparse(&[]);
    assert_eq!(weights(&model, "ngl = 99"), [145.0, 0.0]);
    assert_eq!(weights(&model, "n-cpu-moe = 3"), [70.0, 75.0]);
    assert_eq!(weights(&model, "override-tensor = exps=CPU"), [45.0, 100.0]);
    assert_eq!(weights(&model, "ngl = 2"), [40.0, 105.0]);
    assert_eq!(weights(&model, "ngl = 0"), [145.0]);
    Arc::make_mut(&mut model.header).tensors.push(tensor("blk.0.ffn_up_shexp.weight", 8));
    assert_eq!(weights(&model, "n-cpu-moe = 3"), [78.0, 75.0]);
}

#[test]
fn tied_embeddings_are_read_and_mtp_blocks_are_not() {
    let mut tied = sparse(&[]);
    Arc::make_mut(&mut tied.header).tensors.remove(1);
    assert_eq!(weights(&tied, "ngl = 99"), [147.0, 0.0]);
    let with_mtp = sparse(&[("nextn_predict_layers", Meta::Number(1))]);
    assert_eq!(weights(&with_mtp, "ngl = 99"), [110.0, 0.0]);
}

#[test]
fn depth_costs_only_what_each_block_attends_to() {
    let cache = |model: &Model, lines| mib(&work(model, lines), 4096, |reads| reads.cache);
    assert_eq!(cache(&toy(&[]), "ngl = 99"), [64.0, 0.0]);
    assert_eq!(cache(&hybrid(&[]), "ngl = 99"), [48.0, 0.0]);
    let sliding = toy(&[
        ("attention.sliding_window", Meta::Number(256)),
        ("attention.sliding_window_pattern", Meta::Number(4)),
    ]);
    assert_eq!(cache(&sliding, "ngl = 99"), [19.0, 0.0]);
    // Two heads share each key, and a processor goes over it for both.
    assert_eq!(cache(&toy(&[]), "ngl = 99, kv-offload = false"), [0.0, 128.0]);
}

#[test]
fn several_cards_take_turns_and_fit_moves_what_has_no_room() {
    let two = work_of(&case(&sparse(&[]), "ngl = 99, tensor-split = 3/2", &[9000, 9000]));
    assert_eq!(mib(&two, 0, |reads| reads.weights), [105.0, 40.0, 0.0]);
    let one = work(&sparse(&[]), "ngl = 99");
    let speed = |work| estimate(work, 0, &machine(400.0, 50.0)).expected;
    assert_eq!(speed(&two), speed(&one));
    let squeezed = work_of(&case(&sparse(&[]), "c = 256, fit-target = 0", &[800]));
    assert!(squeezed.at(0).host.weights > 0.0);
}

#[test]
fn the_limit_is_what_takes_most_of_the_time() {
    let limit =
        |lines, depth| estimate(&work(&toy(&[]), lines), depth, &machine(400.0, 50.0)).limit;
    assert_eq!(limit("ngl = 99", 0), Limit::Gpu);
    assert_eq!(limit("n-cpu-moe = 2", 0), Limit::Ram);
    assert_eq!(limit("ngl = 99", 100_000), Limit::Depth);
}

#[test]
fn faster_memory_is_faster_and_no_range_is_over_twofold() {
    let split = work(&toy(&[]), "n-cpu-moe = 2");
    let mut slower = 0.0;
    for ram in [1.0, 12.8, 34.0, 51.2, 89.6, 140.0, 460.0, 20_000.0] {
        let GenerationSpeed { expected, low, high, .. } = estimate(&split, 0, &machine(400.0, ram));
        assert!(slower < expected && low < expected && expected < high && high <= 2.0 * low);
        slower = expected;
    }
}

#[test]
fn an_unknown_card_names_the_flag_and_an_encoder_has_no_speed() {
    let unknown = Bandwidths { gpus: [(CARD.to_owned(), None)].into(), ..machine(1.0, 50.0) };
    let on = |lines| forecast(&work(&toy(&[]), lines), 0, &unknown, &SpeedRecord::default());
    assert!(on("ngl = 99").unwrap_err().next_step.contains("--gpu-bandwidth"));
    assert!(on("ngl = 0").is_ok());
    let encoder = toy(&[("attention.causal", Meta::Number(0))]);
    assert!(SectionWork::new(&case(&encoder, "", &[]).estimator()).is_none());
}

#[test]
fn a_header_of_nonsense_still_gives_a_finite_speed() {
    for key in ["expert_count", "expert_used_count", "attention.head_count_kv", "embedding_length"]
    {
        for number in [0, u64::MAX] {
            let work = work(&sparse(&[(key, Meta::Number(number))]), "ngl = 2, c = 512");
            let speed = estimate(&work, 1 << 24, &machine(400.0, 50.0));
            assert!(speed.low > 0.0 && speed.high.is_finite(), "{key} = {number}");
        }
    }
}
