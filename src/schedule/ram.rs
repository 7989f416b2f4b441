//! The books on the host's RAM.
//!
//! They are simpler than a card's: RAM takes several loads at once, and is back as soon as a
//! process exits.

use std::collections::BTreeMap;

use super::instance::{Instance, Instances};
use crate::base::devices::{Ram, RamClaim, ram_demand};
use crate::base::ids::InstanceId;
use crate::base::units::Size;

/// The host's RAM, as of the latest sample.
#[derive(Clone, Copy, Debug)]
pub struct HostPool {
    /// What could be had with every instance gone.
    pub attainable: Size,
    pub free_swap: Size,
}

impl HostPool {
    /// Works out what could be had from a sample, and notes in each instance what it holds.
    pub fn from_sample(
        ram: Ram,
        resident: &BTreeMap<InstanceId, Size>,
        instances: &mut Instances,
    ) -> Self {
        let mut ours = Size::ZERO;
        for (id, instance) in instances.iter_mut().filter(|(_, instance)| instance.is_alive()) {
            instance.resident = resident.get(id).copied().unwrap_or_default();
            // An integrated GPU's buffers are in no process's figure, so the claim may be the
            // larger.
            let claimed = if instance.is_ready() {
                instance.profile.ram.private.estimate
            } else {
                Size::ZERO
            };
            ours += instance.resident.max(claimed);
        }
        Self { attainable: ram.total.min(ram.available + ours), free_swap: ram.free_swap }
    }

    /// The RAM that a model with this `claim` and the instances `beside` it would take together.
    pub fn demand<'a>(&self, claim: RamClaim, beside: impl Iterator<Item = &'a Instance>) -> Size {
        ram_demand(beside.map(claim_of).chain([claim]), self.attainable)
    }
}

/// An instance's claim on RAM, raised to what it really holds, as when its prompt cache has grown.
///
/// Weights that the engine repacks are resident in place of mapped, so they are not counted twice.
pub fn claim_of(instance: &Instance) -> RamClaim {
    let mut claim = instance.profile.ram;
    claim.private.estimate = claim.private.estimate.max(instance.resident - claim.mapped);
    claim
}
