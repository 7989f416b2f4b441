//! Tests of the estimate on toy models, for a build from May 2026.

mod current;
mod fixtures;
mod speed;

use super::footprint::MemoryUsage;
use super::load_history::OomRecord;
use super::settings::Settings;
use super::*;
use crate::base::devices::MemorySource;
use crate::base::units::Size;
use crate::gguf::Meta;
use fixtures::{Case, case, context_of, hybrid, tensor, toy};

#[test]
fn weights_follow_the_placement_options() {
    for (lines, mib) in [
        ("ngl = 99", 445),
        ("ngl = all", 445),
        ("ngl = 4", 335),
        ("ngl = 1", 5),
        ("ngl = 0", 0),
        ("dev = none", 0),
        ("ncmoe = 3", 145),
        ("cmoe = true", 45),
        ("ngl = 3, ncmoe = 3", 125),
        ("ot = blk\\.[01]\\.ffn=CPU,^output=CPU", 240),
        ("ngl = 0, ot = blk\\.0\\.=CUDA0", 110),
    ] {
        assert_eq!(
            case(&toy(&[]), lines, &[9000]).mib(|usage| usage.weights),
            [mib, 452 - mib],
            "{lines}"
        );
    }
}

#[test]
fn tied_embeddings_are_copied_to_the_output() {
    let mut model = toy(&[]);
    Arc::make_mut(&mut model.header).tensors.retain(|tensor| tensor.name != "output.weight");
    assert_eq!(case(&model, "ngl = 1", &[9000]).mib(|usage| usage.weights), [7, 447]);
}

#[test]
fn blocks_are_dealt_out_by_count_and_not_by_size() {
    for (lines, weights, context) in [
        ("", [440, 5, 7], [64, 0, 0]),
        ("ts = 1,1", [330, 115, 7], [48, 16, 0]),
        ("ts = 1,1, ncmoe = 3", [30, 115, 307], [48, 16, 0]),
        ("ts = 1,1, ngl = 3", [220, 5, 227], [32, 0, 32]),
        ("ts = 0,1", [0, 445, 7], [0, 64, 0]),
        ("dev = CUDA1,CUDA0, ts = 1,1", [115, 330, 7], [16, 48, 0]),
        ("sm = none, mg = 1", [0, 445, 7], [0, 64, 0]),
        ("sm = none, ot = blk\\.1\\.ffn=CUDA1", [345, 100, 7], [64, 0, 0]),
        ("sm = row, ts = 1,1", [222, 222, 7], [48, 16, 0]),
    ] {
        let case = case(&toy(&[]), &format!("c = 4096, {lines}"), &[6000, 2000]);
        assert_eq!(
            [case.mib(|usage| usage.weights), case.mib(|usage| usage.context)],
            [weights, context],
            "{lines}"
        );
    }
}

#[test]
fn a_share_is_certain_only_if_it_is_written_or_the_other_card_cannot_take_it() {
    let certain = |lines| case(&toy(&[]), lines, &[600, 200]).certain_mib();
    assert_eq!(certain("c = 4096, ngl = 99"), [309, 0]);
    assert_eq!(certain("c = 4096, ngl = 99, ts = 1,1"), [378, 131]);
}

#[test]
fn auto_leaves_a_value_that_has_spilled_even_if_it_was_tuned() {
    let mut case = case(&toy(&[]), "c = 256, ngl = 99", &[2000]);
    let free = [("GPU-0".into(), Size::mib(2000))].into();
    case.history.tuned = Some(super::load_history::Tuned { cpu_moe: 0, free });
    case.record_load(0, 1990);
    assert_eq!(case.estimator().auto_cpu_moe(), Some(0));
    case.record_load(0, 2080);
    assert_ne!(case.estimator().auto_cpu_moe(), Some(0));
}

#[test]
fn metals_limit_is_claimed_but_refuses_nothing_and_moves_no_experts() {
    let mut case = case(&toy(&[]), "c = 256, ngl = 99", &[400]);
    case.devices[0].memory_source = MemorySource::Host;
    assert!(case.estimator().lowest_cpu_moe().is_some_and(|count| count > 0));
    case.devices[0].name = "MTL0".to_owned();
    let estimator = case.estimator();
    assert_eq!(estimator.lowest_cpu_moe(), None);
    let need = estimator.claim(&estimator.footprint())[&case.devices[0].pool];
    assert!(need.certain == Size::ZERO && need.estimate > Size::mib(445), "{need:?}");
}

#[test]
fn an_integrated_gpu_is_used_only_alone_or_by_name_and_takes_ram() {
    let claims = |lines, cards: &[u64]| {
        let mut case = case(&toy(&[]), lines, cards);
        case.devices[0].memory_source = MemorySource::Host;
        let estimator = case.estimator();
        let footprint = estimator.footprint();
        (
            estimator.claim(&footprint).len(),
            estimator.ram_claim(&footprint, 0).private.estimate > Size::mib(700),
        )
    };
    assert_eq!(claims("", &[9000, 9000]), (1, false));
    assert_eq!([claims("", &[9000]), claims("dev = CUDA0", &[9000, 9000])], [(0, true); 2]);
}

#[test]
fn the_cache_follows_context_types_and_layers() {
    for (lines, mib) in [
        ("c = 4096", (64, 64)),
        ("c = 4000", (64, 64)),
        ("c = 1000, np = 3", (24, 24)),
        ("c = 0", (128, 128)),
        ("fit = off", (128, 128)),
        ("", (64, 128)),
        ("c = 4096, ctk = q8_0, ctv = q4_0", (26, 26)),
        ("c = 4096, ctv = turbo3", (32, 64)),
        ("c = 4096, ngl = 3", (32, 32)),
        ("c = 4096, nkvo = 1", (0, 0)),
    ] {
        assert_eq!(context_of(&toy(&[]), lines), mib, "{lines}");
    }
}

#[test]
fn sliding_layers_keep_only_their_window() {
    let window = ("attention.sliding_window", Meta::Number(512));
    for pattern in [Meta::Numbers(vec![1, 1, 1, 0]), Meta::Number(4)] {
        let described = toy(&[window.clone(), ("attention.sliding_window_pattern", pattern)]);
        assert_eq!(context_of(&described, "c = 8192, np = 1"), (44, 44));
        assert_eq!(context_of(&described, "c = 8192"), (62, 62));
        assert_eq!(context_of(&described, "c = 8192, swa-full = on"), (128, 128));
    }
    assert_eq!(context_of(&toy(&[window]), "c = 8192, np = 1"), (0, 128));
}

#[test]
fn latent_recurrent_and_encoder_models_cache_less() {
    let latent = toy(&[("attention.key_length_mla", Meta::Number(64))]);
    assert_eq!(context_of(&latent, "c = 4096"), (32, 32));
    let encoder = toy(&[("attention.causal", Meta::Number(0))]);
    assert_eq!(context_of(&encoder, "c = 4096"), (0, 0));
    assert_eq!(context_of(&hybrid(&[]), "c = 4096, np = 2"), (50, 50));
}

#[test]
fn mtp_adds_a_layer_of_cache_and_a_state_for_each_drafted_token() {
    let model = hybrid(&[("nextn_predict_layers", Meta::Number(1))]);
    assert_eq!(context_of(&model, "c = 4096"), (36, 36));
    assert_eq!(context_of(&model, "c = 4096, spec-type = draft-mtp"), (64, 64));
    let lines =
        "c = 4096, np = 1, spec-type = ngram-mod,draft-mtp, spec-draft-n-max = 5, ctkd = q4_0";
    assert_eq!(context_of(&model, lines), (48, 48));
}

#[test]
fn a_projector_a_draft_an_adapter_and_an_expert_cache_go_where_their_options_say() {
    let file = |tensors| Arc::new(Header { tensors, ..Header::default() });
    let projector = Model { projector: Some(file(vec![tensor("v.blk.0.x", 900)])), ..toy(&[]) };
    let draft = Model { draft: Some(toy(&[]).header), ..toy(&[]) };
    let adapter = file(vec![
        tensor("blk.0.attn_q.weight.lora_a", 20),
        tensor("blk.3.attn_q.weight.lora_a", 30),
    ]);
    let adapted = Model { adapters: vec![adapter], ..toy(&[]) };
    for (model, lines, weights, context) in [
        (&projector, "", [1345, 7], [64, 0]),
        (&projector, "no-mmproj-offload = true", [445, 907], [64, 0]),
        (&draft, "ncmoe = 4", [490, 414], [128, 0]),
        (&draft, "ngld = 2, ctkd = q8_0", [560, 344], [76, 36]),
        (&draft, "devd = none", [445, 459], [64, 64]),
        (&adapted, "ngl = 4", [365, 137], [48, 16]),
        (&toy(&[]), "ncmoe = 4, moe-cache-mib = 150", [195, 407], [64, 0]),
        (&toy(&[]), "ngl = 99, moe-cache-mib = 150", [445, 7], [64, 0]),
    ] {
        let case = case(model, &format!("c = 4096, {lines}"), &[9000]);
        assert_eq!(
            [case.mib(|usage| usage.weights), case.mib(|usage| usage.context)],
            [weights, context],
            "{lines}"
        );
    }
}

#[test]
fn an_arena_caps_context_and_compute_and_keeps_the_history_in_ram() {
    let case = case(&toy(&[]), "ngl = 99, c = 65536, shared-device-memory-mib = 512", &[9000]);
    assert_eq!(case.mib(|usage| usage.context + usage.compute)[0], 512);
    assert_eq!((case.mib(|usage| usage.context)[1], case.certain_mib()), (1024, vec![445]));
}

#[test]
fn nothing_is_certain_where_the_engine_decides_or_the_header_is_strange() {
    for (lines, mib) in [
        ("c = 4096", 0),
        ("c = 4096, ngl = auto", 0),
        ("c = 4096, fit = 0", 509),
        ("c = 4096, ngl = 99", 509),
        ("c = 4096, ot = (?!attn)ffn=CPU", 64),
    ] {
        assert_eq!(case(&toy(&[]), lines, &[9000]).certain_mib(), [mib], "{lines}");
    }
    let strange = toy(&[("attention.indexer.top_k", Meta::Number(8))]);
    assert_eq!(context_of(&strange, "c = 4096"), (0, 64));
}

#[test]
fn advice_names_the_smallest_change() {
    let advise = |lines, mib| case(&toy(&[]), lines, &[mib]).estimator().single_changes();
    assert_eq!(advise("ngl = 99, c = 4096", 1250), ["n-cpu-moe = 2"]);
    assert_eq!(advise("ngl = 99, c = 262144", 1700), ["ctx-size = 16384", "n-gpu-layers = 1"]);
}

#[test]
fn a_measurement_replaces_the_estimate_and_shifts_its_neighbours() {
    let mut case = case(&toy(&[]), "ngl = 99, c = 4096, ncmoe = 4", &[1000]);
    assert_eq!(case.estimator().lowest_cpu_moe(), None);
    case.record_load(4, 600);
    assert_eq!((case.mib(MemoryUsage::total)[0], case.certain_mib()), (664, vec![109]));
    assert_eq!(case.estimator().lowest_cpu_moe(), Some(3));
}

#[test]
fn what_ran_out_of_memory_is_not_chosen_again_until_it_has_worked() {
    let mut case = case(&toy(&[]), "ngl = 99, c = 4096", &[9000]);
    let free = [("GPU-0".into(), Size::mib(9000))].into();
    case.history.last_oom = Some(OomRecord { cpu_moe: 1, free, unix_time: 0 });
    assert_eq!(case.estimator().lowest_cpu_moe(), Some(2));
    case.record_load(1, 900);
    assert_eq!(case.estimator().lowest_cpu_moe(), Some(0));
}

#[test]
fn running_out_of_memory_is_forgotten_once_the_next_value_has_had_ample_room() {
    for (process_mib, lowest) in [(900, 0), (8000, 1)] {
        let mut case = case(&toy(&[]), "ngl = 99, c = 4096", &[9000]);
        let free = [("GPU-0".into(), Size::mib(9000))].into();
        case.history.last_oom = Some(OomRecord { cpu_moe: 0, free, unix_time: 0 });
        case.record_load(1, process_mib);
        assert_eq!(case.estimator().lowest_cpu_moe(), Some(lowest));
    }
}

/// The values that `auto` tries while every load runs out of memory.
fn values_tried(model: &Model, lines: &str) -> Vec<u64> {
    let mut case = case(model, lines, &[9000]);
    let mut tried = Vec::new();
    while tried.len() < 50
        && let Some(cpu_moe) = case.estimator().auto_cpu_moe()
    {
        tried.push(cpu_moe);
        let free = [("GPU-0".into(), Size::mib(9000))].into();
        case.history.last_oom = Some(OomRecord { cpu_moe, free, unix_time: 0 });
    }
    tried
}

#[test]
fn auto_takes_ever_longer_steps_until_every_expert_is_in_ram() {
    let with_experts_in_every = |step| {
        let mut model = toy(&[("block_count", Meta::Number(40))]);
        let experts =
            (0..40).step_by(step).map(|block| tensor(&format!("blk.{block}.ffn_up_exps"), 100));
        Arc::make_mut(&mut model.header).tensors = experts.collect();
        model
    };
    for lines in ["ngl = 99, c = 4096", "ngl = 99", ""] {
        assert_eq!(values_tried(&with_experts_in_every(1), lines), [0, 1, 3, 7, 15, 31, 40]);
        assert_eq!(values_tried(&with_experts_in_every(4), lines), [0, 1, 9, 25, 37]);
    }
}

#[test]
fn auto_leaves_fit_an_agents_context_and_not_the_trained_one() {
    let case = case(&toy(&[("context_length", Meta::Number(1 << 20))]), "ngl = 99", &[3000]);
    assert_eq!(
        (case.estimator().lowest_cpu_moe(), case.estimator().auto_cpu_moe()),
        (None, Some(0))
    );
}

proptest::proptest! {
    #[test]
    fn every_limit_is_tight(card in 900..3000_u64, tokens in 1..40_000_u64, slots in 1..4_u64) {
        let lines = |more: String| format!("ngl = 99, np = {slots}, c = {tokens}, {more}");
        let fits = |more| case(&toy(&[]), &lines(more), &[card]).estimator().fits();
        let base = case(&toy(&[]), &lines(String::new()), &[card]);
        let lowest = (0..=4).find(|count| fits(format!("ncmoe = {count}")));
        proptest::prop_assert_eq!(base.estimator().lowest_cpu_moe(), lowest);
        let largest = base.estimator().largest_context().unwrap_or(0);
        let [at, beyond] = [largest, largest + 256 * slots].map(|tokens| fits(format!("c = {tokens}")));
        proptest::prop_assert!((at || largest == 0) && (!beyond || largest >= 8192 * slots));
    }

    #[test]
    fn no_header_or_option_overflows(
        numbers in proptest::collection::vec(proptest::sample::select(vec![0, 1, 3, 1 << 31, u64::MAX]), 12),
        value in proptest::sample::select(vec![0, 1, i32::MAX]),
    ) {
        let keys = "block_count context_length embedding_length attention.head_count attention.head_count_kv \
            attention.sliding_window attention.sliding_window_pattern attention.shared_kv_layers \
            nextn_predict_layers ssm.state_size ssm.conv_kernel attention.key_length";
        let mut parameters: Vec<_> = keys.split(' ').zip(numbers.into_iter().map(Meta::Number)).collect();
        parameters[0].1 = Meta::Number(value.min(70) as u64);
        let lines = format!("c = {value}, np = {value}, ub = {value}, spec-type = draft-mtp, ts = {value},1");
        let case = case(&hybrid(&parameters), &lines, &[9000, 1]);
        let estimator = case.estimator();
        let _ = (estimator.single_changes(), estimator.context_length(), estimator.max_ram_growth());
        proptest::prop_assert!(estimator.claim(&estimator.footprint()).values().all(|need| need.certain <= need.estimate));
    }
}
