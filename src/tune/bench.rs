//! The benchmark: each model at each combination of settings.

use tokio::time::Instant;
use tracing::info;

use super::measurement::{self, Measurement, TrialFailure};
use super::text::{describe, summary, time_left};
use super::trial_runner::{Changes, PreparedTrial, TrialRunner};
use super::workload::Workload;
use crate::base::devices::NOISE;
use crate::base::ids::ModelName;
use crate::estimate::load_history::TrialOutcome;
use crate::state::stamp::fingerprint;

/// Reading a prompt so many times as fast with less VRAM shows that the other row has spilled.
const SPILL_FACTOR: f64 = 1.5;
/// The options whose use of more memory slows no prompt, as long as the card has it.
const MEMORY_OPTIONS: [&str; 11] = [
    "n-cpu-moe",
    "cpu-moe",
    "n-cpu-ffn",
    "n-gpu-layers",
    "n-gpu-layers-draft",
    "ctx-size",
    "cache-type-k",
    "cache-type-v",
    "parallel",
    "swa-full",
    "mmproj-offload",
];

/// One model at one combination of settings, and its result.
pub struct BenchRow {
    pub model: ModelName,
    pub changes: Changes,
    pub result: Result<Measurement, TrialFailure>,
    /// What `n-cpu-moe = auto` has come to.
    pub auto_cpu_moe: Option<u64>,
    /// A fingerprint that is the same for rows that differ only in memory options.
    family: Option<u64>,
}

impl BenchRow {
    pub fn outcome(&self) -> TrialOutcome {
        measurement::outcome(&self.result)
    }
}

fn family(PreparedTrial { entry, invocation, .. }: &PreparedTrial) -> u64 {
    let mut options = invocation.options.clone();
    options.retain(|flag| !flag.is_any(&MEMORY_OPTIONS));
    fingerprint(&(
        &entry.section.id,
        &invocation.engine.path,
        options.args(),
        &invocation.variables,
    ))
}

/// Measures each model at each combination of `sweeps`, which are keys with their values. Rows are
/// added as they are measured, so that an interruption loses none.
pub async fn bench(
    runner: &mut TrialRunner,
    models: &[ModelName],
    sweeps: &[(String, Vec<String>)],
    rows: &mut Vec<BenchRow>,
) {
    let combinations = combinations(sweeps);
    let start = Instant::now();
    let count = models.len() * combinations.len();
    let workload = runner.workload;
    for model in models {
        let mut largest_batch = 0;
        for changes in &combinations {
            if let Ok(prepared) = runner.prepare(model, changes).await {
                largest_batch = prepared.sizing.settings.ubatch.max(largest_batch);
            }
        }
        for changes in &combinations {
            // A very slow row shortens only its own workload.
            runner.workload = Workload { largest_batch, ..workload };
            let left = time_left("about", start.elapsed(), rows.len(), count);
            info!("row {} of {count}{left}: {model}, {}", rows.len() + 1, describe(changes));
            let prepared = runner.prepare(model, changes).await;
            let family = prepared.as_ref().ok().map(family);
            let auto = prepared.as_ref().ok().filter(|trial| trial.sizing.is_auto);
            let auto_cpu_moe = auto.map(|trial| trial.sizing.settings.main.cpu_moe);
            let result = match prepared {
                Ok(prepared) => runner.measure(&prepared).await,
                Err(error) => Err(error.into()),
            };
            info!("  {}", summary(&result));
            rows.push(BenchRow {
                model: model.clone(),
                changes: changes.clone(),
                result,
                auto_cpu_moe,
                family,
            });
            mark_silent_spills(rows);
        }
    }
}

/// Every combination of one value for each key. The last key varies fastest.
pub fn combinations(sweeps: &[(String, Vec<String>)]) -> Vec<Changes> {
    let mut all = vec![Changes::new()];
    for (key, values) in sweeps {
        let mut longer = Vec::new();
        for changes in &all {
            for value in values {
                longer.push([changes.clone(), vec![(key.clone(), value.clone())]].concat());
            }
        }
        all = longer;
    }
    all
}

/// Marks the rows whose spill shows only in their speed, compared with others of their family.
fn mark_silent_spills(rows: &mut [BenchRow]) {
    let shows_spill = |slow: &Measurement, fast: &Measurement| {
        let takes_more = slow.vram.zip(fast.vram).is_some_and(|(slow, fast)| slow > fast + NOISE);
        let is_as_deep = slow.timed.depth <= fast.timed.depth;
        let may_be_full = slow.fills_card() || slow.vram_left.is_none();
        may_be_full
            && (takes_more || (slow.fills_card() && !fast.fills_card()))
            && is_as_deep
            && fast.timed.speed.prompt > SPILL_FACTOR * slow.timed.speed.prompt
    };
    for at in 0..rows.len() {
        let mut siblings =
            rows.iter().filter(|row| row.family == rows[at].family).flat_map(|row| &row.result);
        let has_spilled =
            rows[at].result.as_ref().is_ok_and(|own| siblings.any(|other| shows_spill(own, other)));
        if has_spilled && let Ok(measured) = &mut rows[at].result {
            measured
                .spill
                .get_or_insert("a row that takes less VRAM reads prompts much faster".to_owned());
        }
    }
}
