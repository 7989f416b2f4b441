//! The latest readings of memory, with our own processes told from other programs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use crate::base::devices::{Available, CardProcess, CardReading, Device, Ram};
use crate::base::ids::{InstanceId, PoolId};
use crate::base::units::Size;
use crate::schedule::messages::{Reading, Sample};

#[derive(Clone, Default)]
pub struct Readings {
    pub cards: Vec<CardReading>,
    /// The GPUs that only an engine can read.
    pub listed: BTreeMap<PoolId, Device>,
    pub ram: Option<Ram>,
    pub instances_by_group: HashMap<u32, InstanceId>,
    /// The driver's figure for a process leaves out what it holds as CUDA's unified memory.
    pub understated: HashSet<InstanceId>,
    /// What our engines are known or expected to take of the listed GPUs.
    pub booked: Available,
}

impl Readings {
    fn owner(&self, process: &CardProcess) -> Option<InstanceId> {
        self.instances_by_group.get(&process.group?).copied()
    }

    pub fn sample(&self) -> Sample {
        let from_driver = self.cards.iter().map(|card| {
            let mut reading =
                Reading { capacity: card.card.capacity, free: card.free, ..Reading::default() };
            for process in &card.processes {
                if let Some(instance) =
                    self.owner(process).filter(|it| !self.understated.contains(it))
                {
                    *reading.held.entry(instance).or_default() += process.held;
                }
            }
            (card.card.id.clone(), reading)
        });
        let from_engine = self.listed.iter().map(|(pool, device)| {
            let free = self.free(pool).unwrap_or_default();
            (pool.clone(), Reading { capacity: device.capacity, free, ..Reading::default() })
        });
        from_driver.chain(from_engine).collect()
    }

    fn card(&self, pool: &PoolId) -> Option<&CardReading> {
        self.cards.iter().find(|reading| reading.card.id == *pool)
    }

    pub fn name(&self, pool: &PoolId) -> Option<&str> {
        let listed = self.listed.get(pool).map(|device| &*device.description);
        self.card(pool).map(|reading| &*reading.card.name).or(listed)
    }

    /// Some backends list the same free memory whatever is loaded, so our own books limit theirs.
    pub fn free(&self, pool: &PoolId) -> Option<Size> {
        let booked = self.booked.get(pool).copied().unwrap_or_default();
        let listed = self.listed.get(pool).map(|device| device.room.min(device.capacity - booked));
        self.card(pool).map(|reading| reading.free).or(listed)
    }

    /// The driver's figure, or else all that is in use and not known to be another's.
    pub fn held_at_most(&self, instance: InstanceId, pool: &PoolId) -> Option<Size> {
        let CardReading { card, free, processes, .. } = self.card(pool)?;
        // In a container the driver's ids are the host's, and match no group here.
        let known = processes.iter().filter(|process| process.group.is_some());
        let (own, others): (Vec<_>, Vec<_>) =
            known.partition(|it| self.owner(it) == Some(instance));
        let sum = |some: &[&CardProcess]| some.iter().map(|process| process.held).sum();
        let is_told = !own.is_empty() && !self.understated.contains(&instance);
        Some(if is_told { sum(&own) } else { card.capacity - *free - sum(&others) })
    }

    /// The largest few, such as `blender (pid 81, 4.0 GiB)`.
    pub fn other_programs(&self, pool: &PoolId) -> Vec<String> {
        let processes = self.card(pool).into_iter().flat_map(|card| &card.processes);
        let mut others: Vec<&CardProcess> = processes.filter(|p| self.owner(p).is_none()).collect();
        others.sort_by_key(|process| Reverse(process.held));
        let describe = |process: &&CardProcess| {
            let name = process.name.as_deref().unwrap_or("a program");
            format!("{name} (pid {}, {})", process.pid, process.held)
        };
        others.iter().take(3).map(describe).collect()
    }
}
