//! Which load comes next, and how much RAM is spoken for until then. Reading ahead goes by this.

use std::collections::BTreeMap;

use super::Scheduler;
use super::instance::Instance;
use super::messages::Demand;
use super::queue::WaitGroup;
use crate::base::ids::ProcessKey;
use crate::base::units::Size;

impl Scheduler {
    /// The first model that has been admitted, and only waits for others to make room. `None` while
    /// any model loads, since that load needs the disk.
    pub fn next_load(&self) -> Option<&ProcessKey> {
        let is_loading =
            |instance: &Instance| instance.is_starting() && !instance.profile.only_downloads;
        if self.instances.values().any(is_loading) {
            return None;
        }
        let will_load = |group: &&WaitGroup| {
            // A preload is refused as soon as it would have to evict.
            let may_evict = group.waiters.iter().any(|waiter| waiter.demand != Demand::Preload);
            group.is_admitted && may_evict && self.alive(&group.model).is_none()
        };
        self.queue.groups().find(will_load).map(|group| &group.model)
    }

    /// The RAM that the kernel counts as available, but that the running models need: their mapped
    /// weights, and what they have claimed and not taken yet.
    pub fn reserved_ram(&self) -> Size {
        let mut not_taken = Size::ZERO;
        let mut mapped_by_file = BTreeMap::<u64, Size>::new();
        for instance in self.instances.values().filter(|instance| instance.is_alive()) {
            let claim = instance.profile.ram;
            not_taken += claim.private.estimate - instance.resident;
            let mapped = mapped_by_file.entry(claim.file).or_default();
            *mapped = claim.mapped.max(*mapped);
        }
        not_taken + mapped_by_file.into_values().sum()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::base::devices::{Need, RamClaim};
    use crate::base::ids::InstanceId;
    use crate::schedule::instance::State;
    use crate::schedule::messages::ModelProfile;

    #[test]
    fn a_shared_file_is_reserved_once_and_a_claim_until_it_is_taken() {
        let mut scheduler = Scheduler::new(None);
        let mut add = |id, file, mapped, private, resident, state| {
            let private = Need::exact(Size(private));
            let ram = RamClaim { private, mapped: Size(mapped), file };
            let profile = ModelProfile { ram, ..ModelProfile::default() };
            let instance = Instance::starting("a".into(), profile, Duration::ZERO);
            let instance = Instance { resident: Size(resident), state, ..instance };
            scheduler.instances.insert(InstanceId(id), instance);
            scheduler.reserved_ram().0
        };
        assert_eq!(add(1, 7, 1000, 50, 20, State::Serving), 1030);
        assert_eq!(add(2, 7, 600, 50, 90, State::Serving), 1030);
        assert_eq!(add(3, 8, 600, 50, 0, State::Starting), 1680);
        assert_eq!(add(4, 9, 600, 50, 0, State::Releasing { until: Duration::ZERO }), 1680);
    }
}
