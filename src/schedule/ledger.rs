//! Whose memory is whose: each instance's, other programs', or on its way back.

use std::collections::BTreeMap;

use super::instance::{Instance, Instances};
use super::messages::{Reading, Sample};
use super::release::is_released;
use crate::base::devices::Available;
use crate::base::ids::PoolId;
use crate::base::units::Size;

/// What an engine may still allocate once it is ready.
const LARGEST_GROWTH: Size = Size::mib(1024);

#[derive(Clone, Copy, Debug)]
pub struct Pool {
    /// What a new process can take now.
    pub headroom: Size,
    /// What it could take with every instance gone.
    pub attainable: Size,
    /// How much of what counts as other programs' may be an instance's growth since its load.
    pub doubt: Size,
    /// What other programs hold.
    foreign: Size,
    /// What instances hold that are starting, not yet measured, stopping or gone.
    in_transit: Size,
}

#[derive(Debug, Default)]
pub struct Ledger(BTreeMap<PoolId, Pool>);

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if the pool's memory is unknown.
    pub fn pool(&self, pool: &PoolId) -> Option<&Pool> {
        self.0.get(pool)
    }

    /// What a model could have of each pool, were all but the pinned ones evicted.
    pub fn available(&self, instances: &Instances) -> Available {
        let pinned =
            || instances.values().filter(|instance| instance.stays() && instance.profile.pin);
        let of = |(id, pool): (&PoolId, &Pool)| {
            (id.clone(), pool.attainable - pinned().map(|i| i.footprint(id)).sum())
        };
        self.0.iter().map(of).collect()
    }

    /// Also forgets each exited instance whose memory the sample shows back.
    pub fn record(&mut self, sample: &Sample, instances: &mut Instances) {
        let earlier = std::mem::take(&mut self.0);
        for (id, reading) in sample {
            let foreign = earlier.get(id).map(|pool| pool.foreign);
            measure(id, reading, foreign.unwrap_or_default(), instances);
            self.0.insert(id.clone(), account(id, reading, foreign, instances));
        }
        instances.values_mut().for_each(|instance| instance.is_sampled = instance.is_ready());
        instances.retain(|_, instance| {
            let lingers = |id| self.pool(id).is_some_and(|pool| !is_released(pool.in_transit));
            instance.is_alive() || instance.profile.claim.keys().any(lingers)
        });
    }
}

/// Takes the driver's figure for each process. Without one, an instance holds what went missing
/// since its spawn, which can be told only while no other's memory is coming or going.
fn measure(pool: &PoolId, reading: &Reading, foreign: Size, instances: &mut Instances) {
    for (id, size) in &reading.held {
        if let Some(instance) = instances.get_mut(id).filter(|i| i.is_ready() && i.uses(pool)) {
            instance.record_held(pool, *size);
        }
    }
    let here = || instances.values().filter(|instance| instance.uses(pool));
    if !here().all(Instance::is_ready) {
        return;
    }
    let explained = here().map(|i| i.held.get(pool).map_or(i.footprint(pool), |held| held.now));
    let mut unexplained = reading.capacity - reading.free - foreign - explained.sum();
    for instance in instances.values_mut().filter(|i| i.uses(pool) && !i.is_measured(pool)) {
        instance.record_held(pool, instance.footprint(pool) + std::mem::take(&mut unexplained));
    }
}

fn account(pool: &PoolId, reading: &Reading, foreign: Option<Size>, instances: &Instances) -> Pool {
    let here = instances.values().filter(|instance| instance.uses(pool));
    let (settled, moving): (Vec<&Instance>, Vec<&Instance>) =
        here.partition(|instance| instance.is_ready() && instance.is_measured(pool));
    let held = || settled.iter().filter_map(|instance| instance.held.get(pool));
    let others = reading.capacity - reading.free - held().map(|held| held.now).sum();
    // While memory is moving, more use is taken to be ours until it settles.
    let foreign = match moving.is_empty() {
        true => others,
        false => foreign.unwrap_or_default().min(others),
    };
    let mut evictable =
        instances.iter().filter(|(_, i)| i.uses(pool) && i.is_ready() && !i.profile.pin);
    let is_unattributed = evictable.any(|(id, _)| !reading.held.contains_key(id));
    Pool {
        headroom: reading.free - held().map(|held| held.peak - held.now).sum(),
        attainable: reading.capacity - foreign,
        doubt: if is_unattributed { foreign.min(LARGEST_GROWTH) } else { Size::ZERO },
        foreign,
        in_transit: others - foreign,
    }
}
