//! The latest readings of the cards, with our own processes told from other programs.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::probe::{CardProcess, CardReading};
use crate::schedule::{Reading, Sample};
use crate::units::{InstanceId, PoolId};

#[derive(Default)]
pub struct Readings {
    cards: Vec<CardReading>,
    instances_by_group: HashMap<u32, InstanceId>,
}

impl Readings {
    pub fn new(cards: Vec<CardReading>, instances_by_group: HashMap<u32, InstanceId>) -> Self {
        Self { cards, instances_by_group }
    }

    fn owner(&self, process: &CardProcess) -> Option<InstanceId> {
        self.instances_by_group.get(&process.group?).copied()
    }

    pub fn sample(&self) -> Sample {
        let reading = |card: &CardReading| {
            let mut reading =
                Reading { capacity: card.card.capacity, free: card.free, ..Reading::default() };
            for process in &card.processes {
                if let Some(instance) = self.owner(process) {
                    *reading.held.entry(instance).or_default() += process.held;
                }
            }
            (card.card.uuid.clone(), reading)
        };
        self.cards.iter().map(reading).collect()
    }

    pub fn card(&self, pool: &PoolId) -> Option<&CardReading> {
        self.cards.iter().find(|reading| reading.card.uuid == *pool)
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
