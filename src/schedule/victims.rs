//! Which instances to evict, of those that could make the room.
//!
//! The choice goes first by how much it disturbs clients, then by the cost of loading the victims
//! again, and last by their number and their age.

use std::time::Duration;

use super::instance::Instance;
use crate::base::ids::InstanceId;
use crate::base::units::Size;

/// An instance that may be evicted.
pub type Candidate<'a> = (InstanceId, &'a Instance);

/// What a waiting model would still lack with some instances gone. Memory counts first in the
/// order.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shortfall {
    /// Of all pools and of RAM together.
    pub memory: Size,
    /// Places under `--models-max`.
    pub places: usize,
}

/// How much evicting an instance would disturb its clients, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Disruption {
    Idle,
    /// Comes before `Busy`, so that a drain is not begun afresh elsewhere each time the load
    /// shifts.
    Draining,
    Busy,
    /// Its hold or its patience has not ended.
    HavingItsTurn,
}

/// After this long idle, a model is taken to be half as likely to be wanted again.
const IDLE_FOR_HALF_COST: Duration = Duration::from_secs(300);
/// Seconds that are added to each load time, so that no eviction is free.
const BASE_COST: f64 = 1.0;
/// Load times are noisy, so a set counts as cheapest up to this multiple of the lowest cost.
const COST_TOLERANCE_FACTOR: f64 = 1.25;
/// Seconds that are added to that limit.
const COST_TOLERANCE: f64 = 0.5;

/// Chooses the victims, from the least disrupted instances that are enough. `None` if even all
/// candidates are not.
///
/// `shortfall` says what would still be missing without a set of instances.
pub fn choose(
    now: Duration,
    candidates: &[Candidate],
    has_its_turn: &impl Fn(&Instance) -> bool,
    shortfall: &impl Fn(&[Candidate]) -> Shortfall,
) -> Option<Vec<InstanceId>> {
    let disruption = |instance: &Instance| {
        if has_its_turn(instance) {
            Disruption::HavingItsTurn
        } else if instance.leases == 0 {
            Disruption::Idle
        } else if instance.is_draining() {
            Disruption::Draining
        } else {
            Disruption::Busy
        }
    };
    let levels =
        [Disruption::Idle, Disruption::Draining, Disruption::Busy, Disruption::HavingItsTurn];
    levels.into_iter().find_map(|level| {
        let allowed = candidates.iter().filter(|(_, instance)| disruption(instance) <= level);
        cheapest_set(now, allowed.copied().collect(), shortfall)
    })
}

/// What evicting an instance is expected to cost: the seconds of its next load, weighted by how
/// likely that load is. The weight is a half after five minutes idle, and a third after ten.
fn cost(now: Duration, instance: &Instance) -> f64 {
    let idle =
        if instance.leases == 0 { now.saturating_sub(instance.last_used) } else { Duration::ZERO };
    (instance.load_time.as_secs_f64() + BASE_COST)
        / (1.0 + idle.div_duration_f64(IDLE_FOR_HALF_COST))
}

/// The cheapest set of candidates that is enough. Of sets that cost about the same, it takes the
/// smallest, and then the least recently used.
///
/// It does not try every set. For each `count` it tries one from the `count` least recently used
/// candidates, and one from the `count` cheapest.
fn cheapest_set(
    now: Duration,
    mut by_age: Vec<Candidate>,
    shortfall: &impl Fn(&[Candidate]) -> Shortfall,
) -> Option<Vec<InstanceId>> {
    by_age.sort_by_key(|(_, instance)| instance.last_used);
    let mut by_cost = by_age.clone();
    by_cost.sort_by(|(_, one), (_, other)| cost(now, one).total_cmp(&cost(now, other)));
    let sets: Vec<Vec<Candidate>> = (0..=by_age.len())
        .flat_map(|count| [&by_age[..count], &by_cost[..count]])
        .filter_map(|allowed| fewest_of(allowed.to_vec(), shortfall))
        .collect();

    let total_cost =
        |set: &[Candidate]| set.iter().map(|(_, instance)| cost(now, instance)).sum::<f64>();
    let last_used = |set: &[Candidate]| set.iter().map(|(_, instance)| instance.last_used).max();
    let lowest_cost = sets.iter().map(|set| total_cost(set)).min_by(f64::total_cmp)?;
    let best = sets
        .into_iter()
        .filter(|set| total_cost(set) <= COST_TOLERANCE_FACTOR * lowest_cost + COST_TOLERANCE)
        .min_by_key(|set| (set.len(), last_used(set)))?;
    Some(best.into_iter().map(|(id, _)| id).collect())
}

/// A small set of candidates that is enough; `None` if all together are not.
///
/// It keeps adding the candidate that gains the most, or the earliest of equals. Then it spares
/// those that turn out not to be needed.
fn fewest_of<'a>(
    mut candidates: Vec<Candidate<'a>>,
    shortfall: &impl Fn(&[Candidate]) -> Shortfall,
) -> Option<Vec<Candidate<'a>>> {
    let is_enough = |victims: &[Candidate]| shortfall(victims) == Shortfall::default();
    if !is_enough(&candidates) {
        return None;
    }
    let mut victims = Vec::new();
    while !is_enough(&victims) {
        let shortfall_with =
            |index: &usize| shortfall(&[&victims[..], &[candidates[*index]]].concat());
        let best = (0..candidates.len()).min_by_key(shortfall_with)?;
        victims.push(candidates.remove(best));
    }
    for index in (0..victims.len()).rev() {
        if is_enough(&[&victims[..index], &victims[index + 1..]].concat()) {
            victims.remove(index);
        }
    }
    Some(victims)
}
