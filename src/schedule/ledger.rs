//! The books on GPU memory: how much of each pool is an instance's, another program's, or in
//! transit.
//!
//! A driver reports only what is free and, at best, what each process holds. The rest is worked out
//! here from one sample to the next.

use std::collections::BTreeMap;

use super::instance::{Instance, Instances};
use super::messages::{PoolReading, Sample};
use super::release::is_released;
use crate::base::ids::{InstanceId, PoolId};
use crate::base::units::Size;

/// The most that an engine is taken to allocate after its load, where the driver does not say.
const MAX_UNSEEN_GROWTH: Size = Size::mib(1024);

/// How one pool's memory is divided, as of the latest sample.
#[derive(Clone, Copy, Debug)]
pub struct PoolAccount {
    /// What a new process can take now: the free memory, less what instances may grow back into.
    pub headroom: Size,
    /// What a new process could take with every instance gone.
    pub attainable: Size,
    /// How much of `foreign` may really be an instance's growth since its load, and so come back
    /// with an eviction. It is zero where the driver gives a figure for each process.
    pub unattributed: Size,
    /// What other programs hold.
    foreign: Size,
    /// What is held by instances that are starting, not yet measured, stopping or gone.
    in_transit: Size,
}

/// The accounts of all pools whose memory is known.
#[derive(Clone, Debug, Default)]
pub struct Ledger(BTreeMap<PoolId, PoolAccount>);

impl Ledger {
    /// Whether no pool's memory is known.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One pool's account; `None` if its memory is unknown.
    pub fn pool(&self, pool: &PoolId) -> Option<&PoolAccount> {
        self.0.get(pool)
    }

    /// Every pool's account.
    pub fn pools(&self) -> impl Iterator<Item = (&PoolId, &PoolAccount)> {
        self.0.iter()
    }

    /// Brings the accounts and each instance's memory up to date, and removes the exited instances
    /// whose memory the sample shows to be back.
    pub fn record(&mut self, sample: &Sample, instances: &mut Instances) {
        let earlier = std::mem::take(&mut self.0);
        for (pool, reading) in sample {
            let earlier_foreign = earlier.get(pool).map_or(Size::ZERO, |account| account.foreign);
            measure_instances(pool, reading, earlier_foreign, instances);
            self.0.insert(pool.clone(), account_for(pool, reading, earlier_foreign, instances));
        }
        for instance in instances.values_mut() {
            instance.is_sampled = instance.is_ready();
            instance.was_used = false;
        }
        instances.retain(|_, instance| {
            let is_outstanding =
                |pool| self.pool(pool).is_some_and(|account| !is_released(account.in_transit));
            instance.is_alive() || instance.profile.claim.keys().any(is_outstanding)
        });
    }
}

/// Records what each loaded instance holds of a pool.
///
/// That is the driver's figure for its process, if there is one. Otherwise a newly loaded instance
/// is charged with all use that nothing else explains, and so is one that allocates on demand while
/// it answers. This works only while no other instance's memory is coming or going.
fn measure_instances(
    pool: &PoolId,
    reading: &PoolReading,
    earlier_foreign: Size,
    instances: &mut Instances,
) {
    for (id, size) in &reading.held {
        if let Some(instance) = instances.get_mut(id)
            && instance.is_ready()
            && instance.uses(pool)
        {
            instance.record_held(pool, *size);
        }
    }
    let users = || instances.values().filter(|instance| instance.uses(pool));
    if !users().all(Instance::is_ready) {
        return;
    }
    let has_newcomer = users().any(|instance| !instance.is_measured(pool));
    let ours = reading.capacity - reading.free - earlier_foreign;
    let explained: Size = users().map(|instance| instance.holds_now(pool)).sum();
    let mut unexplained = ours - explained;
    let may_have_changed = |(id, instance): &(&InstanceId, &mut Instance)| {
        let is_new = instance.profile.allocates_on_demand && !instance.is_measured(pool);
        let is_unseen = instance.uses(pool) && !reading.held.contains_key(id);
        is_unseen && (is_new || instance.may_be_allocating())
    };
    let changing = instances.iter_mut().filter(may_have_changed).map(|(_, instance)| instance);
    if let Some(instance) = changing.max_by_key(|each| (!each.is_measured(pool), each.last_used)) {
        let of_others = explained - instance.holds_now(pool);
        // A model that has just loaded explains the change better than any request.
        if !(instance.is_measured(pool) && has_newcomer) {
            instance.record_held(pool, ours - of_others);
            unexplained = Size::ZERO;
        }
    }
    for instance in instances.values_mut() {
        if instance.uses(pool) && !instance.is_measured(pool) {
            instance.record_held(pool, instance.footprint(pool) + unexplained);
            unexplained = Size::ZERO;
        }
    }
}

/// Divides a pool's memory between measured instances, other programs, and what is in transit.
fn account_for(
    pool: &PoolId,
    reading: &PoolReading,
    earlier_foreign: Size,
    instances: &Instances,
) -> PoolAccount {
    let users = instances.values().filter(|instance| instance.uses(pool));
    let (settled, in_transit): (Vec<&Instance>, Vec<&Instance>) =
        users.partition(|instance| instance.is_ready() && instance.is_measured(pool));
    let held = || settled.iter().filter_map(|instance| instance.held.get(pool));
    let other_use = reading.capacity - reading.free - held().map(|held| held.now).sum();
    // While an instance loads or leaves, any rise in use is taken to be that instance's.
    let foreign = if in_transit.is_empty() { other_use } else { earlier_foreign.min(other_use) };
    let may_hide_growth = instances.iter().any(|(id, instance)| {
        let is_evictable = instance.is_ready() && !instance.profile.pin;
        instance.uses(pool) && is_evictable && !reading.held.contains_key(id)
    });
    PoolAccount {
        headroom: reading.free - held().map(|held| held.peak - held.now).sum(),
        attainable: reading.capacity - foreign,
        unattributed: if may_hide_growth { foreign.min(MAX_UNSEEN_GROWTH) } else { Size::ZERO },
        foreign,
        in_transit: other_use - foreign,
    }
}
