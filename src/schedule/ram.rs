//! The host's RAM. Unlike a card it takes several loads at once, and is back as a process exits.

use std::collections::BTreeMap;

use super::instance::{Instance, Instances};
use crate::base::devices::{Ram, RamClaim, ram_demand};
use crate::base::ids::InstanceId;
use crate::base::units::Size;

#[derive(Clone, Copy, Debug)]
pub struct HostPool {
    /// What could be had with every instance gone.
    pub attainable: Size,
    pub free_swap: Size,
}

impl HostPool {
    pub fn new(ram: Ram, resident: &BTreeMap<InstanceId, Size>, instances: &mut Instances) -> Self {
        let mut ours = Size::ZERO;
        for (id, instance) in instances.iter_mut().filter(|(_, instance)| instance.is_alive()) {
            instance.resident = resident.get(id).copied().unwrap_or_default();
            // An integrated GPU's buffers are in no process's figure.
            let claimed = if instance.is_ready() {
                instance.profile.ram.private.estimate
            } else {
                Size::ZERO
            };
            ours += instance.resident.max(claimed);
        }
        Self { attainable: ram.total.min(ram.available + ours), free_swap: ram.free_swap }
    }

    pub fn demand<'a>(&self, new: RamClaim, beside: impl Iterator<Item = &'a Instance>) -> Size {
        ram_demand(beside.map(claim_of).chain([new]), self.attainable)
    }
}

/// With what its prompt cache has grown to. Repacked weights are resident in place of mapped.
pub fn claim_of(instance: &Instance) -> RamClaim {
    let mut claim = instance.profile.ram;
    claim.private.estimate = claim.private.estimate.max(instance.resident - claim.mapped);
    claim
}
