//! Starting the search of all levers, or resuming the last one.

use tracing::info;

use super::levers::{self, Levers};
use super::record::Record;
use super::survey::Survey;
use super::tuner::JointTuner;
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::catalog::files::revision;
use crate::hardware;
use crate::platform::clock::unix_seconds;
use crate::state::stamp::fingerprint;
use crate::state::store::Store;
use crate::tune::axis::Axis;
use crate::tune::baseline::{Baseline, with_context};
use crate::tune::joint::findings::Findings;
use crate::tune::joint::search::Pace;
use crate::tune::joint::space::{Meaning, Space};
use crate::tune::search::Goal;
use crate::tune::trial_runner::{Changes, PreparedTrial, TrialRunner};
use crate::tune::workload::{TURN_PROMPT, Workload};

/// What the user has asked of `tune --all`.
pub struct Request<'a> {
    pub goal: Goal,
    /// Further keys with the values to try, which may alter answers.
    pub asked: &'a [(String, Vec<String>)],
    /// Whether the result is to be written. Only then is a finished search used again.
    pub writes: bool,
    /// Whether to ignore an earlier search.
    pub is_fresh: bool,
}

/// Starts a search that keeps its loads in `store`. It resumes the one there, if that still holds.
pub async fn start(
    runner: &mut TrialRunner,
    store: Store,
    model: &ModelName,
    request: &Request<'_>,
) -> Result<JointTuner, Error> {
    let own = runner.prepare(model, &Changes::new()).await?;
    let assumed = with_context(Baseline::settle_context(&own, request.writes)?);
    let basis = basis(runner, &own, request).await?;
    let file = format!("{:016x}.json", fingerprint(&(&*own.entry.preset, model)));
    let earlier = store.read::<Record>(&file).filter(|_| !request.is_fresh);
    let record = if let Some(earlier) = earlier
        && can_resume(&earlier, basis, runner, request)
    {
        earlier
    } else {
        let sized = runner.prepare(model, &assumed).await?;
        let space = survey(runner, &sized, &assumed, request).await?;
        Record { basis, free: runner.free.clone(), ..Record::new(space, Vec::new()) }
    };
    if let Some((prompt, generation)) = record.request_tokens {
        runner.workload.prompt = Some(prompt);
        runner.workload.generation = Some(generation);
    }
    runner.workload.largest_batch = largest_ubatch(&record.space);
    runner.workload.compares_drafts = true;
    Ok(JointTuner { kept_in: Some((store, file)), ..JointTuner::new(&own, request.goal, record) })
}

/// A hash of all that the loads depend on, apart from the free memory.
async fn basis(
    runner: &mut TrialRunner,
    own: &PreparedTrial,
    request: &Request<'_>,
) -> Result<u64, Error> {
    let mut revisions = vec![revision(&own.entry.invocation())];
    for (key, values) in request.asked {
        for value in values {
            let changes = vec![(key.clone(), value.clone())];
            let asked = runner.prepare(&own.entry.section.id, &changes).await?;
            revisions.push(revision(&asked.entry.invocation()));
        }
    }
    let Workload { prompt, generation, depth, repeats, .. } = runner.workload;
    let workload = (prompt, generation, depth, repeats);
    Ok(fingerprint(&(revisions, request.goal, workload, hardware::processors())))
}

/// Whether to go on from an `earlier` search. It tells the user.
fn can_resume(earlier: &Record, basis: u64, runner: &TrialRunner, request: &Request) -> bool {
    if let Some(reason) = earlier.why_stale(basis, &runner.free, unix_seconds() as u64) {
        info!("the last search is not resumed: {reason}");
        return false;
    }
    let trials = earlier.trials();
    let findings = Findings::of(&earlier.space, &trials, request.goal);
    let is_finished = findings.next_load(Pace::Ample).is_none();
    if is_finished && (!request.writes || findings.winner().is_none()) {
        return false;
    }
    info!("resuming the last search after {} loads; --fresh starts anew", trials.len());
    true
}

/// The space of all levers. `own` is the section with the `assumed` lines.
async fn survey(
    runner: &mut TrialRunner,
    own: &PreparedTrial,
    assumed: &Changes,
    request: &Request<'_>,
) -> Result<Space, Error> {
    let mut survey = Survey::new(runner, own, assumed);
    let usual_prompt = match request.goal {
        // Without a GPU a larger batch gains little, and a longer prompt takes minutes.
        _ if !survey.space.uses_gpu() => 512,
        Goal::Prompt => 2 * TURN_PROMPT,
        _ => TURN_PROMPT,
    };
    let context = own.sizing.context_length().unwrap_or(u64::MAX);
    let levers = Levers::of(own);
    let mut all = vec![
        levers.ubatch(runner.workload.prompt.unwrap_or(usual_prompt).min(context)),
        levers.threads(),
        levers.speculation(),
        levers.load_mode(),
    ];
    if Axis::of(&own.sizing).0 == Axis::CpuMoe
        && let Some(all_in_ram) = survey.space.placements.last()
    {
        all.push(levers.expert_cache(all_in_ram.spare_mib));
    }
    all.extend(request.asked.iter().map(|(key, values)| levers::asked(key, values)));
    for values in all {
        survey.add(runner, values).await?;
    }
    Ok(survey.space)
}

fn largest_ubatch(space: &Space) -> u64 {
    let sizes = space.levers.iter().flatten().filter_map(|choice| match choice.meaning {
        Meaning::Ubatch(tokens) => Some(tokens),
        _ => None,
    });
    sizes.max().unwrap_or(0)
}
