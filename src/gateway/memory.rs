//! The latest readings of memory, with our own processes told from other programs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use crate::base::devices::{Available, CardProcess, CardReading, Device, Ram};
use crate::base::ids::{InstanceId, PoolId};
use crate::base::units::Size;
use crate::schedule::messages::{PoolReading, Sample};

/// One reading of all memory, with what is needed to tell whose it is.
#[derive(Clone, Default)]
pub struct Readings {
    pub cards: Vec<CardReading>,
    /// The GPUs that only an engine can read.
    pub listed: BTreeMap<PoolId, Device>,
    pub ram: Option<Ram>,
    /// Our instances, by the id of their process group.
    pub instances_by_group: HashMap<u32, InstanceId>,
    /// The instances with CUDA's unified memory, which the driver's figure for a process leaves
    /// out.
    pub understated: HashSet<InstanceId>,
    /// What our engines are known or expected to take of the listed GPUs.
    pub committed: Available,
}

impl Readings {
    fn owner(&self, process: &CardProcess) -> Option<InstanceId> {
        self.instances_by_group.get(&process.group?).copied()
    }

    /// The readings in the scheduler's terms.
    pub fn sample(&self) -> Sample {
        let from_driver = self.cards.iter().map(|CardReading { card, free, .. }| {
            let instances = self.instances_by_group.values();
            let held = instances.filter_map(|id| Some((*id, self.held_by(*id, &card.id)?)));
            (
                card.id.clone(),
                PoolReading { capacity: card.capacity, free: *free, held: held.collect() },
            )
        });
        let from_engine = self.listed.iter().map(|(pool, device)| {
            let free = self.free(pool).unwrap_or_default();
            (
                pool.clone(),
                PoolReading { capacity: device.capacity, free, ..PoolReading::default() },
            )
        });
        from_driver.chain(from_engine).collect()
    }

    fn card(&self, pool: &PoolId) -> Option<&CardReading> {
        self.cards.iter().find(|reading| reading.card.id == *pool)
    }

    /// The name of the GPU that a pool is on.
    pub fn name(&self, pool: &PoolId) -> Option<&str> {
        let listed = self.listed.get(pool).map(|device| &*device.description);
        self.card(pool).map(|reading| &*reading.card.name).or(listed)
    }

    /// What is free of a pool. Some GPUs are listed with the same free memory whatever is loaded,
    /// so a listed figure is capped by what our own instances leave.
    pub fn free(&self, pool: &PoolId) -> Option<Size> {
        let committed = self.committed.get(pool).copied().unwrap_or_default();
        let listed =
            self.listed.get(pool).map(|device| device.room.min(device.capacity - committed));
        self.card(pool).map(|reading| reading.free).or(listed)
    }

    /// What an instance's processes hold of a card, if the driver has a true figure for them.
    pub fn held_by(&self, instance: InstanceId, pool: &PoolId) -> Option<Size> {
        if self.understated.contains(&instance) {
            return None;
        }
        let processes = self.card(pool)?.processes.iter();
        let own = processes.filter(|process| self.owner(process) == Some(instance));
        own.map(|process| process.held).reduce(|sum, held| sum + held)
    }

    /// The RAM that a card uses for an instance's processes, if the system tells.
    pub fn shared_by(&self, instance: InstanceId, pool: &PoolId) -> Option<Size> {
        let processes = self.card(pool)?.processes.iter();
        let own = processes.filter(|process| self.owner(process) == Some(instance));
        own.filter_map(|process| process.shared).reduce(|sum, shared| sum + shared)
    }

    /// The most that an instance can be holding of a card: the driver's figure, or else all that is
    /// in use and not known to be another's.
    pub fn held_at_most(&self, instance: InstanceId, pool: &PoolId) -> Option<Size> {
        let CardReading { card, free, processes, .. } = self.card(pool)?;
        // In a container the driver's ids are the host's, and match no group here.
        let others = processes
            .iter()
            .filter(|process| process.group.is_some() && self.owner(process) != Some(instance));
        let unexplained = card.capacity - *free - others.map(|process| process.held).sum();
        Some(self.held_by(instance, pool).unwrap_or(unexplained))
    }

    /// The three other programs that hold most of a card, such as `blender (pid 81, 4.0 GiB)`.
    pub fn other_programs(&self, pool: &PoolId) -> Vec<String> {
        let processes = self.card(pool).into_iter().flat_map(|card| &card.processes);
        let mut others: Vec<&CardProcess> =
            processes.filter(|process| self.owner(process).is_none()).collect();
        others.sort_by_key(|process| Reverse(process.held));
        let describe = |process: &&CardProcess| {
            let name = process.name.as_deref().unwrap_or("a program");
            format!("{name} (pid {}, {})", process.pid, process.held)
        };
        others.iter().take(3).map(describe).collect()
    }
}
