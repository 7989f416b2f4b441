//! What replies teach, on a machine whose true speeds the tests know.

use super::published::model;
use super::{CARD, estimate, machine, work};
use crate::base::usage::TokenUsage;
use crate::estimate::speed::bandwidth::Bandwidths;
use crate::estimate::speed::forecast::{SpeedBasis, SpeedForecast, forecast};
use crate::estimate::speed::record::{SpeedRecord, Timing};
use crate::estimate::speed::work::{Booster, SectionWork};

fn on_moe(lines: &str) -> SectionWork {
    work(&model("qwen3-30b-a3b-q4_k_m"), lines)
}

fn on_dense(lines: &str) -> SectionWork {
    work(&model("qwen3-8b-q4_k_m"), lines)
}

fn claimed() -> Bandwidths {
    machine(448.0, 89.6)
}

/// The speed on the real machine, whose RAM runs on one slow channel.
fn truth(work: &SectionWork) -> f64 {
    estimate(work, 0, &machine(448.0, 25.6)).expected
}

fn after(replies: &[(&SectionWork, f64)]) -> SpeedRecord {
    let mut record = SpeedRecord::default();
    for (work, tps) in replies {
        record.learn(work, Timing { generation_tps: Some(*tps), ..Timing::default() });
    }
    record
}

fn said(work: &SectionWork, record: &SpeedRecord) -> SpeedForecast {
    forecast(work, 0, &claimed(), record).unwrap()
}

fn error(work: &SectionWork, record: &SpeedRecord) -> f64 {
    (said(work, record).generation.expected / truth(work) - 1.0).abs()
}

#[test]
fn slow_ram_carries_over_to_another_model_but_not_to_the_gpu() {
    let split = on_moe("n-cpu-moe = 48");
    let record = after(&[(&split, truth(&split))]);
    let (on_cpu, on_gpu) = (on_dense("ngl = 0"), on_dense("ngl = 99"));
    assert!(error(&on_cpu, &SpeedRecord::default()) > 1.0);
    assert!(error(&split, &record) < 0.03 && error(&on_cpu, &record) < 0.15);
    assert!(error(&on_gpu, &record) < 0.05);
    let basis = |work| said(work, &record).generation.basis;
    assert_eq!([&split, &on_cpu].map(basis), [SpeedBasis::Measured; 2]);
    assert_eq!(basis(&on_gpu), SpeedBasis::Estimated);
}

#[test]
fn outliers_speculation_and_odd_threads_do_not_mislead() {
    let plain = on_moe("n-cpu-moe = 48");
    let mut drafting = plain.clone();
    drafting.setup.boosters.push(Booster::Drafts);
    let one_thread = on_moe("n-cpu-moe = 48, threads = 1");
    let paging = work(&model("qwen3-coder-next-q4_k_m"), "n-cpu-moe = 48");
    let speed = truth(&plain);
    let record = after(&[
        (&plain, speed / 10.0),
        (&plain, speed),
        (&plain, speed),
        (&plain, speed * 5.0),
        (&drafting, speed * 3.0),
        (&one_thread, speed / 6.0),
        (&paging, 0.5),
    ]);
    assert!(error(&on_moe("n-cpu-moe = 40"), &record) < 0.15);
    let drafted = said(&drafting, &record).generation;
    assert!(drafted.low < speed * 3.0 && speed * 3.0 < drafted.high, "{drafted}");
}

#[test]
fn a_machine_that_has_changed_is_followed() {
    let work = on_dense("ngl = 0");
    let replies = [vec![(&work, truth(&work) * 2.0); 50], vec![(&work, truth(&work)); 3]].concat();
    assert!(error(&work, &after(&replies)) < 0.03);
}

#[test]
fn replies_stand_in_for_an_unknown_card_but_not_for_its_successor() {
    let record = after(&[(&on_dense("ngl = 99"), 120.0)]);
    let larger = work(&model("qwen3-14b-q4_k_m"), "ngl = 99");
    let unknown = Bandwidths { gpus: [(CARD.to_owned(), None)].into(), ..claimed() };
    let speed = forecast(&larger, 0, &unknown, &record).unwrap().generation;
    assert!((60.0..80.0).contains(&speed.expected), "{speed}");

    let text = serde_json::to_string(&record).unwrap().replace(CARD, "an older card");
    let of_older_card: SpeedRecord = serde_json::from_str(&text).unwrap();
    assert!(forecast(&larger, 0, &unknown, &of_older_card).is_err());
}

#[test]
fn only_phases_that_can_be_timed_count_and_prompts_only_for_their_own_setup() {
    let work = on_dense("ngl = 99");
    let mut record = SpeedRecord::default();
    let mut learn = |read_tokens, generated_tokens, millis| {
        let usage = TokenUsage {
            read_tokens,
            generated_tokens,
            prompt_ms: millis,
            generation_ms: millis,
            ..TokenUsage::default()
        };
        record.learn(&work, Timing::of_reply(&usage));
        record.clone()
    };
    for (tokens, millis) in [(3, 50.0), (500, 0.0), (500, -1.0), (500, f64::NAN), (u64::MAX, 1.0)] {
        assert_eq!(learn(tokens, tokens, millis), SpeedRecord::default());
    }
    assert_eq!(said(&work, &learn(3, 61, 1000.0)).prompt_tps, None);
    assert_eq!(said(&work, &learn(1500, 1, 1000.0)).prompt_tps, Some(1500.0));
    let record = learn(40, 1, 1000.0);
    assert_eq!(said(&work, &record).prompt_tps, Some(1500.0));
    assert_eq!(said(&on_dense("ngl = 20"), &record).prompt_tps, None);
}
