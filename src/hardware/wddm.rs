//! The cards as Windows counts their memory. That is all there is for AMD's and Intel's, and for
//! NVIDIA's it adds each process's figures, which NVML lacks there.

use std::collections::{BTreeMap, HashMap};

use crate::base::devices::{Card, CardProcess, CardReading, NOISE, Vendor};
use crate::base::units::Size;
use crate::platform::process_stats::{group_of, name_of};
use crate::platform::wddm::Counters;
use crate::platform::wddm::figures::{Adapter, Figures, Instances};

/// A GPU with less memory of its own is an integrated one, whose pool is the host's RAM.
const SMALLEST_CARD: Size = Size::mib(1024);

/// Reads Windows' counters. Every call may block.
pub struct Reader {
    counters: Counters,
    /// The group and the name of each process in the last reading. Finding them takes a list of all
    /// processes.
    known: HashMap<u32, (Option<u32>, Option<String>)>,
}

impl Reader {
    /// `None` on a system without these counters.
    pub fn open() -> Option<Self> {
        Some(Self { counters: Counters::open()?, known: HashMap::new() })
    }

    /// Adds what Windows knows to the `cards` that NVML has read.
    pub fn complete(&mut self, cards: &mut Vec<CardReading>) {
        let Some(figures) = self.counters.read() else {
            return;
        };
        merge(&figures, cards);
        let earlier = std::mem::take(&mut self.known);
        for process in cards.iter_mut().flat_map(|card| &mut card.processes) {
            let pid = process.pid;
            let look_up = || (group_of(pid), name_of(pid));
            let identity = earlier.get(&pid).cloned().unwrap_or_else(look_up);
            (process.group, process.name) = identity.clone();
            self.known.insert(pid, identity);
        }
    }
}

/// Adds AMD's and Intel's cards to NVIDIA's `cards`, and to those their processes.
fn merge(figures: &Figures, cards: &mut Vec<CardReading>) {
    let read = |adapter| read_adapter(adapter, figures);
    let (nvidia, others): (Vec<CardReading>, Vec<CardReading>) = (figures.adapters.iter())
        .filter_map(read)
        .partition(|reading| reading.card.vendor == Vendor::Nvidia);
    for card in cards.iter_mut() {
        // Of two cards with one name, nothing says which is which.
        let namesakes: Vec<_> =
            nvidia.iter().filter(|other| other.card.name == card.card.name).collect();
        if let [only] = namesakes[..] {
            card.processes = only.processes.clone();
        }
    }
    for mut reading in others {
        // Load records are kept by this id, so it must outlast a boot.
        let earlier = cards.iter().filter(|other| other.card.name == reading.card.name).count();
        reading.card.id = format!("{} #{earlier}", reading.card.name).into();
        cards.push(reading);
    }
}

/// `None` for a GPU that is no card, such as the software renderer, or whose use is not counted.
fn read_adapter(adapter: &Adapter, figures: &Figures) -> Option<CardReading> {
    let vendor = match adapter.vendor_id {
        0x10DE => Vendor::Nvidia,
        0x1002 => Vendor::Amd,
        0x8086 => Vendor::Intel,
        _ => return None,
    };
    let capacity = adapter.dedicated;
    if capacity < SMALLEST_CARD {
        return None;
    }
    let in_use = of_adapter(&figures.in_use, adapter).remove("")?;
    let shared = of_adapter(&figures.shared, adapter);
    let describe = |(owner, held): (String, Size)| {
        let pid = owner.strip_prefix("pid_")?.strip_suffix('_')?.parse().ok()?;
        let shared = shared.get(&owner).copied();
        // Every window holds a little. And the desktop's figure can exceed what is in use.
        let is_notable = held.max(shared.unwrap_or_default()) > NOISE;
        let held = held.min(in_use);
        is_notable.then_some(CardProcess { pid, group: None, name: None, held, shared })
    };
    let name = adapter.name.clone();
    Some(CardReading {
        card: Card { id: name.as_str().into(), vendor, name, capacity, bandwidth: None },
        free: capacity - in_use,
        busy_percent: None,
        processes: (of_adapter(&figures.dedicated, adapter).into_iter())
            .filter_map(describe)
            .collect(),
    })
}

/// A counter's values for one GPU, summed by what stands before the GPU's id in an instance's name:
/// `pid_PID_`, or nothing.
fn of_adapter(instances: &Instances, adapter: &Adapter) -> BTreeMap<String, Size> {
    let (high, low) = adapter.luid;
    let id = format!("luid_{high:#010x}_{low:#010x}_");
    let mut sums = BTreeMap::new();
    for (name, size) in instances {
        if let Some((owner, _)) = name.to_ascii_lowercase().split_once(&id) {
            *sums.entry(owner.to_owned()).or_default() += *size;
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapter(low: u32, vendor_id: u32, name: &str, mib: u64) -> Adapter {
        Adapter { luid: (0, low), vendor_id, name: name.to_owned(), dedicated: Size::mib(mib) }
    }

    /// Each value has the start of its name, its GPU, and its MiB.
    fn counter(values: &[(&str, u32, u64)]) -> Instances {
        let instance = |(owner, low, mib): &(&str, u32, u64)| {
            (format!("{owner}luid_0x00000000_0x{low:08X}_phys_0"), Size::mib(*mib))
        };
        values.iter().map(instance).collect()
    }

    /// Each card as `id free pid:held:shared`, after NVML has read one.
    fn merged(adapters: Vec<Adapter>) -> Vec<String> {
        let figures = Figures {
            adapters,
            in_use: counter(&[("", 0xA, 7000), ("", 0xB, 1000), ("", 0xC, 50)]),
            dedicated: counter(&[("pid_7_", 0xA, 6500), ("pid_8_", 0xA, 9), ("pid_9_", 0xB, 4000)]),
            shared: counter(&[("pid_7_", 0xA, 900), ("pid_7_", 0xB, 5)]),
        };
        let card = Card {
            id: "GPU-0".into(),
            vendor: Vendor::Nvidia,
            name: "RTX".to_owned(),
            capacity: Size::mib(8000),
            bandwidth: None,
        };
        let free = Size::mib(800);
        let mut cards = vec![CardReading { card, free, busy_percent: None, processes: vec![] }];
        merge(&figures, &mut cards);
        let describe = |CardReading { card, free, processes, .. }: &CardReading| {
            let mut line = format!("{} {}", card.id, free.in_mib());
            for CardProcess { pid, held, shared, .. } in processes {
                line += &format!(" {pid}:{}:{:?}", held.in_mib(), shared.map(Size::in_mib));
            }
            line
        };
        cards.iter().map(describe).collect()
    }

    #[test]
    fn nvidias_card_gets_its_processes_and_other_cards_are_added() {
        let adapters = vec![
            adapter(0xA, 0x10DE, "RTX", 8192),
            adapter(0xB, 0x8086, "Arc", 12_000),
            adapter(0xC, 0x8086, "Iris", 128),
            adapter(0xC, 0x1414, "Software", 2048),
            adapter(0xD, 0x1002, "Uncounted", 8192),
        ];
        assert_eq!(merged(adapters), ["GPU-0 800 7:6500:Some(900.0)", "Arc #0 11000 9:1000:None"]);
    }

    #[test]
    fn twins_are_not_guessed_at() {
        let twins = |vendor, name| Vec::from([0xA, 0xB].map(|id| adapter(id, vendor, name, 8000)));
        assert_eq!(merged(twins(0x10DE, "RTX")), ["GPU-0 800"]);
        assert!(merged(twins(0x1002, "RX"))[2].starts_with("RX #1 7000"));
    }
}
