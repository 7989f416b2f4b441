//! The GPUs that an engine lists, matched with the cards that the driver knows.

use std::collections::BTreeMap;
use std::ops::Add;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::units::{PoolId, Size};

static INTEGRATED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let intel = r"HD Graphics|Iris|Intel\(R\) (Arc\(tm\) )?Graphics";
    let amd = r"Radeon \d{3}M|RAVEN|RENOIR|REMBRANDT|RAPHAEL|PHOENIX";
    Regex::new(&format!("{intel}|{amd}")).ok()
});

/// An NVIDIA card, as NVML reports it.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    pub uuid: PoolId,
    pub name: String,
    /// What programs can have of it: the total, less the driver's own reserve.
    pub capacity: Size,
}

/// A GPU, as the engine lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    /// `CUDA0`, `Vulkan1`: what `device =` refers to.
    pub name: String,
    pub description: String,
    pub capacity: Size,
    /// The card behind it. Without one its free memory is unknown.
    pub card: Option<PoolId>,
}

impl Device {
    pub fn pool(&self) -> PoolId {
        self.card.clone().unwrap_or_else(|| self.name.as_str().into())
    }

    /// By its name, because the listing does not say. A miss only makes the check more lenient.
    pub fn looks_integrated(&self) -> bool {
        INTEGRATED.as_ref().is_some_and(|names| names.is_match(&self.description))
    }

    fn backend(&self) -> &str {
        self.name.trim_end_matches(|c: char| c.is_ascii_digit())
    }
}

/// What a model asks of one pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Need {
    /// Certain. Only this may refuse a model.
    pub least: Size,
    /// With the estimated parts. This decides what runs beside it.
    pub full: Size,
}

impl Need {
    pub fn exact(size: Size) -> Self {
        Self { least: size, full: size }
    }

    pub fn estimated(full: Size) -> Self {
        Self { least: Size::ZERO, full }
    }
}

impl Add for Need {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { least: self.least + other.least, full: self.full + other.full }
    }
}

pub type Claim = BTreeMap<PoolId, Need>;

/// What can be had of each pool whose memory is known.
pub type Available = BTreeMap<PoolId, Size>;

/// Reads the output of `--list-devices`. `cards` are in PCI order, and `visible` is the value of
/// `CUDA_VISIBLE_DEVICES`.
pub fn identify(listing: &str, cards: &[Card], visible: Option<&str>) -> Vec<Device> {
    let listed: Vec<Device> = listing.lines().filter_map(parse_line).collect();
    let identified = listed.iter().enumerate().map(|(index, device)| {
        let card = find_card(index, &listed, cards, visible);
        Device {
            card: card.map(|card| card.uuid.clone()),
            capacity: card.map_or(device.capacity, |card| card.capacity),
            ..device.clone()
        }
    });
    identified.collect()
}

/// For an engine that cannot say which devices it has.
pub fn assume_cuda(cards: &[Card]) -> Vec<Device> {
    let device = |(index, card): (usize, &Card)| Device {
        name: format!("CUDA{index}"),
        description: card.name.clone(),
        capacity: card.capacity,
        card: Some(card.uuid.clone()),
    };
    cards.iter().enumerate().map(device).collect()
}

/// `  CUDA0: NVIDIA GeForce RTX 3060 (12037 MiB, 11800 MiB free)`
fn parse_line(line: &str) -> Option<Device> {
    let (name, rest) = line.trim().split_once(": ")?;
    let (description, memory) = rest.strip_suffix(" MiB free)")?.rsplit_once(" (")?;
    let device = Device {
        name: name.to_owned(),
        description: description.to_owned(),
        capacity: Size::mib(memory.split_once(" MiB")?.0.parse().ok()?),
        card: None,
    };
    // BLAS has no memory of its own. CUDA reports none when the card is too full to be asked.
    (device.capacity > Size::ZERO || device.backend() == "CUDA").then_some(device)
}

/// `None` where it would be a guess: watching the wrong card is worse than watching none.
fn find_card<'a>(
    index: usize,
    listed: &[Device],
    cards: &'a [Card],
    visible: Option<&str>,
) -> Option<&'a Card> {
    let device = &listed[index];
    let namesakes: Vec<&Card> = cards.iter().filter(|c| c.name == device.description).collect();
    if device.backend() != "CUDA" {
        return namesakes.first().copied().filter(|_| namesakes.len() == 1);
    }
    let earlier = || listed[..index].iter().filter(|d| d.backend() == "CUDA");
    let chosen = visible.and_then(|list| list.split(',').nth(earlier().count()));
    match (chosen.map(str::trim), cards, namesakes.as_slice()) {
        (Some(id), ..) if id.starts_with("MIG-") => None,
        (Some(id), ..) if id.starts_with("GPU-") => cards.iter().find(|c| c.uuid.starts_with(id)),
        (_, [only], _) | (_, _, &[only]) => Some(only),
        // CUDA numbers the fastest card first, and equal cards in PCI order.
        (Some(number), ..) if namesakes.len() == cards.len() => {
            cards.get(number.parse::<usize>().ok()?)
        }
        (Some(_), ..) => None,
        (None, ..) => {
            let twins = earlier().filter(|d| d.description == device.description);
            namesakes.get(twins.count()).copied()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_find_their_cards() {
        for (listed, cards, visible, pools) in [
            ("CUDA0: A", "A", None, "GPU-0"),
            ("CUDA0: B|CUDA1: A", "A|B", None, "GPU-1 GPU-0"),
            ("CUDA0: A|CUDA1: A", "A|A", None, "GPU-0 GPU-1"),
            ("CUDA0: A", "A|A", Some("1"), "GPU-1"),
            ("CUDA0: A|CUDA1: A", "A|A|B", Some("GPU-1,GPU-0"), "GPU-1 GPU-0"),
            ("CUDA0: A", "A|A|B", Some("1"), "CUDA0"),
            ("CUDA0: A", "A", Some("MIG-7"), "CUDA0"),
            ("CUDA0: A", "", None, "CUDA0"),
            ("Vulkan0: Intel (R) Xe|Vulkan1: A", "A", None, "Vulkan0 GPU-0"),
        ] {
            let line = |device| format!("  {device} (8192 MiB, 8000 MiB free)\n");
            let listing: String = listed.split('|').map(line).collect();
            let card = |(name, number): (&str, u8)| Card {
                uuid: format!("GPU-{number}").into(),
                name: name.to_owned(),
                capacity: Size::mib(8000),
            };
            let cards: Vec<Card> = cards.split_terminator('|').zip(0..).map(card).collect();
            let devices = identify(&listing, &cards, visible);
            let found: Vec<PoolId> = devices.iter().map(Device::pool).collect();
            assert_eq!(found.join(" "), pools, "{listed} {visible:?}");
        }
    }

    #[test]
    fn accelerators_without_memory_are_not_gpus() {
        let listing = "Available devices:\n  BLAS: MKL (0 MiB, 0 MiB free)\n";
        assert_eq!(identify(listing, &[], None), []);
    }
}
