//! Each model at each combination of settings.

use tokio::time::Instant;
use tracing::info;

use super::measurement::{self, Failure, Measurement};
use super::text::{describe, summary, time_left};
use super::trial_runner::{Changes, Prepared, TrialRunner};
use super::workload::Workload;
use crate::base::devices::NOISE;
use crate::base::ids::ModelName;
use crate::estimate::load_history::Outcome;
use crate::state::store::fingerprint;

/// Reading a prompt so many times as fast with less VRAM shows that the other row has spilled.
const SPILL_FACTOR: f64 = 1.5;
/// More memory for any of these slows no prompt, as long as the card has it.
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

pub struct Row {
    pub model: ModelName,
    pub changes: Changes,
    pub result: Result<Measurement, Failure>,
    /// What `n-cpu-moe = auto` has come to.
    pub auto_cpu_moe: Option<u64>,
    /// The same for rows that differ only in memory options.
    family: Option<u64>,
}

impl Row {
    pub fn outcome(&self) -> Outcome {
        measurement::outcome(&self.result)
    }
}

fn family(Prepared { entry, invocation, .. }: &Prepared) -> u64 {
    let mut options = invocation.options.clone();
    options.retain(|flag| !flag.is_any(&MEMORY_OPTIONS));
    fingerprint(&(
        &entry.section.id,
        &invocation.engine.path,
        options.args(),
        &invocation.variables,
    ))
}

/// `sweeps` are keys, each with its values. Rows are added as they are measured.
pub async fn bench(
    runner: &mut TrialRunner,
    models: &[ModelName],
    sweeps: &[(String, Vec<String>)],
    rows: &mut Vec<Row>,
) {
    let combinations = sweeps.iter().fold(vec![Changes::new()], |all, (key, values)| {
        let longer = |changes: Changes| {
            values.iter().map(move |it| [changes.clone(), vec![(key.clone(), it.clone())]].concat())
        };
        all.into_iter().flat_map(longer).collect()
    });
    let (start, count, own) = (Instant::now(), models.len() * combinations.len(), runner.workload);
    for model in models {
        let mut largest_batch = 0;
        for changes in &combinations {
            if let Ok(prepared) = runner.prepare(model, changes).await {
                largest_batch = prepared.sizing.settings.ubatch.max(largest_batch);
            }
        }
        for changes in &combinations {
            // A row that crawls shortens only its own workload.
            runner.workload = Workload { largest_batch, ..own };
            let left = time_left("about", start.elapsed(), rows.len(), count);
            info!("row {} of {count}{left}: {model}, {}", rows.len() + 1, describe(changes));
            let prepared = runner.prepare(model, changes).await;
            let family = prepared.as_ref().ok().map(family);
            let auto = prepared.as_ref().ok().filter(|it| it.sizing.is_auto);
            let auto_cpu_moe = auto.map(|it| it.sizing.settings.main.cpu_moe);
            let result = match prepared {
                Ok(prepared) => runner.measure(&prepared).await,
                Err(error) => Err(error.into()),
            };
            info!("  {}", summary(&result));
            rows.push(Row {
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

fn mark_silent_spills(rows: &mut [Row]) {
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
        if let (true, Ok(measured)) = (has_spilled, &mut rows[at].result) {
            measured
                .spill
                .get_or_insert("a row that takes less VRAM reads prompts much faster".to_owned());
        }
    }
}
