//! What differs on builds from the second half of 2026.

use super::*;
use crate::llama::flags::FlagTable;
use crate::llama::options::{Options, Value};

/// The options that tell such a build, and those that these tests set.
const OPTIONS: [&str; 11] = [
    "sse-ping-interval",
    "kv-unified-per-slot",
    "mmproj-device",
    "lazy-mode",
    "spec-draft-n-ubatch",
    "ctx-size",
    "parallel",
    "n-gpu-layers",
    "n-cpu-moe",
    "cache-type-k",
    "device",
];

fn current(model: &Model, pairs: &[(&str, &str)], cards: &[u64]) -> Case {
    let lines = OPTIONS.map(|key| format!("{:<40}text\n", format!("--{key} N")));
    let flags = FlagTable::from_help(&lines.concat());
    let mut options = Options::default();
    for (key, value) in pairs {
        options.set(&flags.find(key).unwrap().flag, Value::Text((*value).to_owned()), None);
    }
    Case { settings: Settings::new(&options, &flags, false), ..case(model, "", cards) }
}

#[test]
fn an_mtp_file_caches_its_one_block_and_may_refuse_a_model() {
    let mut file = (*hybrid(&[("nextn_predict_layers", Meta::Number(1))]).header).clone();
    file.tensors = vec![tensor("blk.3.nextn.eh_proj.weight", 30)];
    let model = Model { draft: Some(file.into()), ..hybrid(&[]) };
    let case = current(&model, &[("ctx-size", "4096"), ("n-gpu-layers", "99")], &[9000]);
    // Three blocks of history, the file's one, and four states for each of four slots.
    assert_eq!(case.mib(|usage| usage.context)[0], 48 + 16 + 16);
    assert_eq!(case.certain_mib(), [445 + 30 + 80]);
}

#[test]
fn a_large_table_of_embeddings_stays_on_disk() {
    for (mib, mode, in_ram) in
        [(5000, "auto", 7), (4000, "auto", 4007), (4000, "on", 7), (5000, "off", 5007)]
    {
        let mut model = toy(&[]);
        Arc::make_mut(&mut model.header).tensors.push(tensor("per_layer_token_embd.weight", mib));
        assert_eq!(
            current(&model, &[("lazy-mode", mode)], &[9000]).mib(|usage| usage.weights)[1],
            in_ram
        );
        assert_eq!(case(&model, "", &[9000]).mib(|usage| usage.weights)[1], 7 + mib);
    }
}

#[test]
fn a_list_of_recurrent_layers_leaves_the_context_certain() {
    let listed = hybrid(&[("attention.recurrent_layers", Meta::Numbers(vec![1, 0, 0, 0]))]);
    assert_eq!(context_of(&listed, "c = 4096, np = 2"), (50, 50));
}

#[test]
fn the_projector_follows_device_only_on_a_build_that_says_so() {
    let projector = Header { tensors: vec![tensor("v.blk.0.x", 900)], ..Header::default() };
    let model = Model { projector: Some(projector.into()), ..toy(&[]) };
    let weights = |case: Case| case.mib(|usage| usage.weights);
    assert_eq!(weights(current(&model, &[("device", "CUDA1")], &[9000; 2])), [0, 1345, 7]);
    assert_eq!(weights(current(&model, &[("device", "none")], &[9000; 2])), [0, 0, 1352]);
    assert_eq!(weights(case(&model, "dev = CUDA1", &[9000; 2])), [900, 445, 7]);
}

#[test]
fn a_card_reserves_room_for_borrowed_weights_and_a_converted_cache_but_a_worker_does_not() {
    let reserve = |pairs: &[(&str, &str)], memory_source| {
        let pinned = [("ctx-size", "65536"), ("n-gpu-layers", "99")];
        let mut case = current(&toy(&[]), &[&pinned, pairs].concat(), &[9000]);
        case.devices[0].memory_source = memory_source;
        case.mib(|usage| usage.reserve)[0] - 768
    };
    let options: [&[_]; 3] = [&[], &[("cache-type-k", "q8_0")], &[("n-cpu-moe", "2")]];
    assert_eq!(options.map(|pairs| reserve(pairs, MemorySource::Driver)), [0, 128, 80]);
    assert_eq!(options.map(|pairs| reserve(pairs, MemorySource::Worker)), [0, 0, 0]);
}

#[test]
fn cards_that_hold_the_whole_model_keep_four_copies_of_their_inputs() {
    let compute = |cpu_moe| {
        let pairs = [("ctx-size", "65536"), ("n-cpu-moe", cpu_moe)];
        current(&toy(&[]), &pairs, &[9000; 2]).mib(|usage| usage.compute)
    };
    // The mask is 64 MiB, and the embeddings of a micro-batch are 4 MiB.
    assert_eq!(compute("1")[..2], [100, 100]);
    assert_eq!(compute("0")[..2], [100 + 3 * 64 + 11 * 4, 100 + 3 * 64 + 6 * 4]);
}

#[test]
fn without_a_gpu_fit_shrinks_the_context_into_all_of_ram() {
    let mut case = current(&toy(&[("context_length", Meta::Number(1 << 20))]), &[], &[]);
    assert_eq!(case.estimator().context_length(), 1 << 20);
    case.settings.installed_ram = Some(Size::mib(4096));
    // 4,096 MiB less the margin, the weights and the compute buffer, at 17 KiB a token.
    assert_eq!(case.estimator().context_length(), 155_648);
}
