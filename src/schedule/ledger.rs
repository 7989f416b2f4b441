//! Whose memory is whose: each instance's, other programs', or on its way back.

use std::collections::BTreeMap;

use super::instance::{Instance, Instances};
use super::{Reading, Sample};
use crate::units::{PoolId, Size};

/// A desktop's use of the card wanders by about this much.
const NOISE: Size = Size::mib(64);

#[derive(Clone, Copy, Debug)]
pub struct Pool {
    /// What a new process can take now.
    pub headroom: Size,
    /// What it could take with every instance gone.
    pub attainable: Size,
    /// What other programs hold.
    foreign: Size,
    /// What starting, stopping and exited instances hold.
    in_transit: Size,
}

#[derive(Debug, Default)]
pub struct Ledger(BTreeMap<PoolId, Pool>);

impl Ledger {
    /// `None` if the pool's memory is unknown.
    pub fn pool(&self, pool: &PoolId) -> Option<&Pool> {
        self.0.get(pool)
    }

    /// Also forgets each exited instance whose memory the sample shows back.
    pub fn record(&mut self, sample: &Sample, instances: &mut Instances) {
        let earlier = std::mem::take(&mut self.0);
        for (id, reading) in sample {
            let foreign = earlier.get(id).map(|pool| pool.foreign);
            measure(id, reading, foreign.unwrap_or_default(), instances);
            self.0.insert(id.clone(), account(id, reading, foreign, instances));
        }
        instances.retain(|_, instance| {
            let lingers = |id| self.pool(id).is_some_and(|pool| pool.in_transit > NOISE);
            instance.is_alive() || instance.profile.claim.keys().any(lingers)
        });
    }
}

/// Takes the driver's figure for each process, or else what went missing during its load.
fn measure(pool: &PoolId, reading: &Reading, foreign: Size, instances: &mut Instances) {
    let measured = instances.values().filter_map(|instance| instance.held.get(pool));
    let unexplained =
        reading.capacity - reading.free - foreign - measured.map(|held| held.now).sum();
    for (id, instance) in instances.iter_mut().filter(|(_, i)| i.is_ready() && i.uses(pool)) {
        let size = match (reading.held.get(id), instance.held.get(pool)) {
            (Some(size), _) => *size,
            (None, Some(held)) => held.now,
            (None, None) => unexplained.max(instance.footprint(pool)),
        };
        let held = instance.held.entry(pool.clone()).or_default();
        held.now = size;
        held.peak = held.peak.max(size);
    }
}

fn account(pool: &PoolId, reading: &Reading, foreign: Option<Size>, instances: &Instances) -> Pool {
    let (settled, moving): (Vec<&Instance>, Vec<&Instance>) =
        instances.values().filter(|i| i.uses(pool)).partition(|i| i.is_ready());
    let held = || settled.iter().filter_map(|instance| instance.held.get(pool));
    let others = reading.capacity - reading.free - held().map(|held| held.now).sum();
    // While memory is moving, more use is taken to be ours until it settles.
    let foreign = match moving.is_empty() {
        true => others,
        false => foreign.unwrap_or_default().min(others),
    };
    Pool {
        headroom: reading.free - held().map(|held| held.peak - held.now).sum(),
        attainable: reading.capacity - foreign,
        foreign,
        in_transit: others - foreign,
    }
}
