//! Which instances to evict, of those that could make the room.

use std::time::Duration;

use super::instance::Instance;
use crate::base::ids::InstanceId;
use crate::base::units::Size;

pub type Candidate<'a> = (InstanceId, &'a Instance);

/// The memory and the places under `--models-max` that are still missing with some instances gone.
pub type Shortfall = (Size, usize);

/// After so long idle, a model is half as likely to be wanted again.
const HALF_FORGOTTEN: Duration = Duration::from_secs(300);

/// Idle instances if they suffice. Next, those already draining, so that a drain is not started
/// afresh elsewhere each time the load shifts. Last, those that are still having their turn. `None` if even all of them are not enough.
pub fn choose(
    now: Duration,
    candidates: &[Candidate],
    is_kept: &impl Fn(&Instance) -> bool,
    shortfall: &impl Fn(&[Candidate]) -> Shortfall,
) -> Option<Vec<InstanceId>> {
    let disruption = |instance: &Instance| match instance.leases {
        _ if is_kept(instance) => 3,
        0 => 0,
        _ if instance.is_draining() => 1,
        _ => 2,
    };
    let up_to = |most| {
        let allowed = candidates.iter().filter(|(_, instance)| disruption(instance) <= most);
        cheapest(now, allowed.copied().collect(), shortfall)
    };
    (0..=3).find_map(up_to)
}

/// The seconds that its next load will take, by how likely that load is.
fn cost(now: Duration, instance: &Instance) -> f64 {
    let idle =
        if instance.leases == 0 { now.saturating_sub(instance.last_used) } else { Duration::ZERO };
    (instance.load_time.as_secs_f64() + 1.0) / (1.0 + idle.div_duration_f64(HALF_FORGOTTEN))
}

/// Load times are noisy, so of sets that cost about the same it takes the smallest and stalest.
fn cheapest(
    now: Duration,
    mut candidates: Vec<Candidate>,
    shortfall: &impl Fn(&[Candidate]) -> Shortfall,
) -> Option<Vec<InstanceId>> {
    candidates.sort_by_key(|(_, instance)| instance.last_used);
    let mut by_cost = candidates.clone();
    by_cost.sort_by(|a, b| cost(now, a.1).total_cmp(&cost(now, b.1)));
    let firsts = (0..=candidates.len()).flat_map(|count| [&candidates[..count], &by_cost[..count]]);
    let priced =
        |set: Vec<_>| (set.iter().map(|(_, it): &Candidate| cost(now, it)).sum::<f64>(), set);
    let sets: Vec<_> =
        firsts.filter_map(|some| fewest_of(some.to_vec(), shortfall)).map(priced).collect();
    let lowest = sets.iter().map(|(cost, _)| *cost).min_by(f64::total_cmp)?;
    let cheap =
        sets.into_iter().filter(|(cost, _)| *cost <= 1.25 * lowest + 0.5).map(|(_, set)| set);
    let best = cheap.min_by_key(|set| (set.len(), set.iter().map(|(_, it)| it.last_used).max()))?;
    Some(best.into_iter().map(|(id, _)| id).collect())
}

/// Takes whichever gains the most, until enough is gained; of equals, the earliest. Then spares
/// those that turn out not to be needed.
fn fewest_of<'a>(
    mut candidates: Vec<Candidate<'a>>,
    shortfall: &impl Fn(&[Candidate]) -> Shortfall,
) -> Option<Vec<Candidate<'a>>> {
    let suffices = |victims: &[Candidate]| shortfall(victims) == Shortfall::default();
    suffices(&candidates).then_some(())?;
    let mut victims = Vec::new();
    while !suffices(&victims) {
        let left_short = |at: &usize| shortfall(&[&victims[..], &[candidates[*at]]].concat());
        victims.push(candidates.remove((0..candidates.len()).min_by_key(left_short)?));
    }
    for at in (0..victims.len()).rev() {
        if suffices(&[&victims[..at], &victims[at + 1..]].concat()) {
            victims.remove(at);
        }
    }
    Some(victims)
}
