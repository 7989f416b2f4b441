//! Never a wrong state: whatever is edited between two runs of a section, the second computes what
//! a cold engine does.

use std::collections::BTreeMap;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::json;

use super::replay::{PLAIN_CHAT, Stop, home_with, opening};
use crate::support::bare::{BareEngine, section};
use crate::support::dialect::Answer;
use crate::support::tiny::{self, Kind};

const LINES: &str = "model = tiny.gguf\nthreads = 1\nthreads-batch = 1\nctx-size = 4096\n\
    parallel = 1\nflash-attn = off";

/// How far a log-probability may be from the cold engine's, for rounding.
const TOLERANCE: f64 = 0.03;
/// The same with a cache of four bits, whose rounding depends more on how a prompt is batched.
const FOUR_BIT_TOLERANCE: f64 = 0.1;

/// Lines that leave the state as it is.
const HARMLESS: &[&str] =
    &["threads = 2", "threads-http = 3", "temp = 0.3", "alias = other", "gateway.ttl = 1h"];

/// Lines that change what the LongRoPE model computes, each after the lines that it needs.
const HARMFUL: &[(&str, &str)] = &[
    ("", "rope-freq-base = 500"),
    ("", "rope-freq-scale = 0.5"),
    ("rope-scaling = yarn\nrope-freq-scale = 0.25", "yarn-beta-fast = 4"),
    ("", "cache-type-k = q4_0"),
    ("cache-type-k = q4_0", "cache-type-k = iq4_nl"),
    ("", "override-kv = llama.rope.freq_base=float:2000"),
    ("", "env.LLAMA_ARG_ROPE_FREQ_BASE = 100"),
    ("cache-type-k = q4_0", "env.LLAMA_ATTN_ROT_DISABLE = 1"),
    ("", "ctx-size = 8192"),
    ("ctx-size = 8192", "parallel = 2"),
];

/// What differs between two runs.
#[derive(Debug)]
struct Edit {
    kind: Kind,
    /// The section's own lines in the first run.
    before: String,
    /// The same in the second run.
    after: String,
    /// Whether the file gets other weights of the same shape.
    replaces_weights: bool,
    /// Whether it is made before the first run ends, and so before its state is saved.
    is_while_loaded: bool,
}

/// What an engine makes of the one prompt that these tests send.
#[derive(Debug)]
struct Prediction {
    /// The log-probabilities of the likeliest next tokens.
    tokens: BTreeMap<String, f64>,
    reused: u64,
}

impl Prediction {
    fn at(address: &str) -> Self {
        let mut request = PLAIN_CHAT.request("a", &opening(&mut Rng::with_seed(1), 1200), 1);
        request.body["logprobs"] = json!(true);
        request.body["top_logprobs"] = json!(20);
        let reply = request.events(address).next().unwrap();
        let mut answer = Answer::default();
        answer.add(&reply);
        let likeliest = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"].as_array();
        let tokens = likeliest
            .unwrap()
            .iter()
            .map(|token| (token["token"].to_string(), token["logprob"].as_f64().unwrap()));
        Self { tokens: tokens.collect(), reused: answer.reused }
    }

    /// Whether most tokens have the same log-probability in `other`. The least likely few may
    /// have changed places with some that are not listed.
    fn agrees_with(&self, other: &Self, tolerance: f64) -> bool {
        let differences: Vec<f64> = self
            .tokens
            .iter()
            .filter_map(|(token, own)| Some((own - other.tokens.get(token)?).abs()))
            .collect();
        differences.len() >= 15 && differences.iter().all(|difference| *difference <= tolerance)
    }
}

/// The gateway's predictions on each side of an edit, and a cold engine's after it.
struct Outcome {
    before: Prediction,
    after: Prediction,
    cold: Prediction,
}

impl Edit {
    /// An edit that adds `line` to a section that has `lines`.
    fn adding(kind: Kind, lines: &str, line: &str) -> Self {
        let after = format!("{lines}\n{line}").trim().to_owned();
        Self {
            kind,
            before: lines.to_owned(),
            after,
            replaces_weights: false,
            is_while_loaded: false,
        }
    }

    fn tolerance(&self) -> f64 {
        // Both `q4_0` and `iq4_nl`.
        if self.after.contains("q4_") { FOUR_BIT_TOLERANCE } else { TOLERANCE }
    }

    /// Runs the section, edits it and runs it again. Asserts that it agrees with a cold engine.
    fn check(&self) -> Outcome {
        let preset = section("a", &format!("{LINES}\n{}", self.before));
        let mut gateway = home_with(self.kind, &preset).serve("");
        let before = Prediction::at(&gateway.address);
        if !self.is_while_loaded {
            Stop::Unload.apply(&mut gateway);
        }
        let lines = format!("{LINES}\n{}", self.after);
        if self.replaces_weights {
            tiny::write(&gateway.path("next.gguf"), self.kind, 2);
            std::fs::rename(gateway.path("next.gguf"), gateway.path("tiny.gguf")).unwrap();
        }
        if self.after != self.before {
            gateway.write("models-preset.ini", &section("a", &lines));
            gateway.get("/models?reload=1").assert_ok();
        }
        if self.is_while_loaded {
            Stop::Restart.apply(&mut gateway);
        }
        let after = Prediction::at(&gateway.address);
        let cold = Prediction::at(&BareEngine::start(&gateway, &lines).address);
        assert!(
            after.agrees_with(&cold, self.tolerance()),
            "{self:?}\nwarm: {after:?}\ncold: {cold:?}"
        );
        Outcome { before, after, cold }
    }

    /// Like [`Self::check`], and asserts that the edit is one that changes the prediction.
    fn check_harmful(&self) {
        let outcome = self.check();
        assert!(
            !outcome.before.agrees_with(&outcome.cold, self.tolerance()),
            "{self:?} changes nothing"
        );
    }
}

#[test]
fn no_state_outlasts_an_option_that_shapes_it() {
    for (lines, line) in HARMFUL {
        Edit::adding(Kind::LongRope, lines, line).check_harmful();
    }
}

#[test]
fn no_state_outlasts_its_weights() {
    for kind in [Kind::Plain, Kind::Hybrid] {
        for is_while_loaded in [false, true] {
            let unchanged = Edit::adding(kind, "", "");
            Edit { replaces_weights: true, is_while_loaded, ..unchanged }.check_harmful();
        }
    }
}

#[test]
fn a_state_outlasts_harmless_edits() {
    for kind in [Kind::LongRope, Kind::Hybrid] {
        let edit = Edit::adding(kind, "", &HARMLESS.join("\n"));
        let reused = edit.check().after.reused;
        assert!(reused > 1300, "{edit:?} leaves {reused} tokens");
    }
}

/// Edits that add a few lines to a section, or take them away.
fn edits() -> impl Strategy<Value = Edit> {
    let harmful = HARMFUL.iter().map(|(_, line)| *line);
    let all: Vec<&str> = harmful.chain(HARMLESS.iter().copied()).collect();
    let lines = |most| subsequence(all.clone(), 1..=most).prop_map(|lines| lines.join("\n"));
    let kinds = select(vec![Kind::LongRope, Kind::Sliding, Kind::Hybrid]);
    (kinds, lines(3), lines(2), any::<[bool; 2]>(), prop::bool::weighted(0.1)).prop_map(
        |(kind, kept, changed, [is_removal, is_while_loaded], replaces_weights)| {
            let addition = Edit::adding(kind, &kept, &changed);
            let mut edit = Edit { replaces_weights, is_while_loaded, ..addition };
            if is_removal {
                std::mem::swap(&mut edit.before, &mut edit.after);
            }
            edit
        },
    )
}

#[test]
fn after_any_edit_the_gateway_agrees_with_a_cold_engine() {
    let config =
        Config { cases: 12, max_shrink_iters: 12, failure_persistence: None, ..Config::default() };
    let dice = TestRng::deterministic_rng(RngAlgorithm::default());
    let outcome = TestRunner::new_with_rng(config, dice).run(&edits(), |edit| {
        edit.check();
        Ok(())
    });
    outcome.unwrap();
}
