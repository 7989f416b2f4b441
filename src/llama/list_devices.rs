//! Reading `--list-devices`, and finding the memory behind each device.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::base::devices::{Card, Device, MemorySource, Vendor};
use crate::base::units::Size;

/// The names of integrated GPUs, since the listing does not say which are. A miss only makes the
/// check more lenient.
static INTEGRATED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let intel = r"HD Graphics|Iris|Intel\(R\) (Arc\((tm|TM)\) )?Graphics|Arc\(TM\) 1\d0[TV]";
    let amd =
        r"Radeon(\(TM\))? (\d{3}M|80\d0S|Graphics$)|RAVEN|RENOIR|REMBRANDT|RAPHAEL|PHOENIX|GFX115";
    Regex::new(&format!("{intel}|{amd}|Apple [AM]|GB10|Orin|Tegra|NVIDIA Thor")).ok()
});

/// The output of `--list-devices`, with what is known of the machine.
pub struct Listing<'a> {
    pub text: &'a str,
    /// The machine's cards, in PCI order.
    pub cards: &'a [Card],
    /// The engine's `CUDA_VISIBLE_DEVICES`.
    pub visible: Option<&'a str>,
    pub ram: Size,
}

impl Listing<'_> {
    /// The listed devices, each with the pool of memory that it draws on.
    pub fn devices(&self) -> Vec<Device> {
        let listed = parse(self.text);
        (0..listed.len()).map(|index| self.identify(index, &listed)).collect()
    }

    /// Finds the memory behind `listed[index]`.
    fn identify(&self, index: usize, listed: &[Device]) -> Device {
        let device = listed[index].clone();
        let is_integrated =
            INTEGRATED.as_ref().is_some_and(|names| names.is_match(&device.description));
        // One with more memory than the host has got its own from the firmware. And ROCm gives
        // some cards an integrated GPU's name, but never its size.
        if is_integrated && device.capacity <= self.ram && self.card_of_its_size(&device).is_none()
        {
            return Device { memory_source: MemorySource::Host, ..device };
        }
        match self.nvidia_card(index, listed).or_else(|| self.card_of_its_size(&device)) {
            Some(Card { id, capacity, .. }) => Device {
                pool: id.clone(),
                capacity: *capacity,
                memory_source: MemorySource::Driver,
                ..device
            },
            None if backend(&device) == "CUDA" => {
                Device { memory_source: MemorySource::Unknown, ..device }
            }
            None => device,
        }
    }

    fn cards_of(&self, vendor: Vendor) -> impl Iterator<Item = &Card> {
        self.cards.iter().filter(move |card| card.vendor == vendor)
    }

    /// The NVIDIA card behind `listed[index]`. `None` where it would be a guess: watching the wrong
    /// card is worse than watching none.
    fn nvidia_card(&self, index: usize, listed: &[Device]) -> Option<&Card> {
        let device = &listed[index];
        let cards: Vec<&Card> = self.cards_of(Vendor::Nvidia).collect();
        let same_name: Vec<&Card> =
            cards.iter().copied().filter(|card| card.name == device.description).collect();
        if backend(device) != "CUDA" {
            return single(&same_name);
        }
        let earlier = listed[..index].iter().filter(|other| backend(other) == "CUDA").count();
        let chosen = self.visible.and_then(|list| list.split(',').nth(earlier));
        match (chosen.map(str::trim), cards.as_slice(), same_name.as_slice()) {
            (Some(id), ..) if id.starts_with("MIG-") => None,
            (Some(id), ..) if id.starts_with("GPU-") => {
                cards.iter().copied().find(|card| card.id.starts_with(id))
            }
            (_, &[only], _) | (_, _, &[only]) => Some(only),
            // CUDA numbers the fastest card first, and equal cards in PCI order.
            (Some(number), ..) if same_name.len() == cards.len() => {
                cards.get(number.parse::<usize>().ok()?).copied()
            }
            (Some(_), ..) => None,
            (None, ..) => same_name.get(count_identical(device, &listed[..index])).copied(),
        }
    }

    /// The AMD or Intel card behind `device`. amdgpu has no name for most cards, so they are told
    /// apart by size. Of two with one size, nothing says which is which.
    fn card_of_its_size(&self, device: &Device) -> Option<&Card> {
        let makers = [("AMD", Vendor::Amd), ("Radeon", Vendor::Amd), ("Intel", Vendor::Intel)];
        let (_, vendor) = makers.into_iter().find(|(name, _)| device.description.contains(name))?;
        let has_its_size =
            |card: &&Card| card.capacity.0.abs_diff(device.capacity.0) <= card.capacity.0 / 16;
        let same_size: Vec<&Card> = self.cards_of(vendor).filter(has_its_size).collect();
        single(&same_size)
    }
}

/// The card, if there is exactly one.
fn single<'a>(cards: &[&'a Card]) -> Option<&'a Card> {
    match cards {
        [only] => Some(only),
        _ => None,
    }
}

/// A CUDA device for each NVIDIA card, for an engine that cannot say which devices it has.
pub fn assume_cuda(cards: &[Card]) -> Vec<Device> {
    let device = |(index, card): (usize, &Card)| Device {
        name: format!("CUDA{index}"),
        description: card.name.clone(),
        pool: card.id.clone(),
        ..Device::imagined(card.capacity)
    };
    cards.iter().filter(|card| card.vendor == Vendor::Nvidia).enumerate().map(device).collect()
}

/// The devices of the `rpc` worker in a listing. Each has its address for a description.
pub fn worker_devices(listing: &str) -> Vec<Device> {
    let remote = parse(listing).into_iter().filter(|device| backend(device) == "RPC");
    remote.map(|device| Device { memory_source: MemorySource::Worker, ..device }).collect()
}

/// A device's name without its number: `CUDA`, `Vulkan`.
fn backend(device: &Device) -> &str {
    device.name.trim_end_matches(|letter: char| letter.is_ascii_digit())
}

/// How many of `among` have the back end and the description of `device`.
fn count_identical(device: &Device, among: &[Device]) -> usize {
    let is_identical = |other: &&Device| {
        other.description == device.description && backend(other) == backend(device)
    };
    among.iter().filter(is_identical).count()
}

/// Reads the devices of a listing. Each pool is named after what the device is, because its number
/// differs between engines.
fn parse(listing: &str) -> Vec<Device> {
    let mut devices = Vec::new();
    for device in listing.lines().filter_map(parse_line) {
        let pool = format!("{} #{}", device.description, count_identical(&device, &devices));
        devices.push(Device { pool: pool.into(), ..device });
    }
    devices
}

/// Reads a line such as `  CUDA0: NVIDIA GeForce RTX 3060 (12037 MiB, 11800 MiB free)`.
fn parse_line(line: &str) -> Option<Device> {
    let (name, rest) = line.trim().split_once(": ")?;
    let (description, memory) = rest.strip_suffix(" MiB free)")?.rsplit_once(" (")?;
    let (total, free) = memory.split_once(" MiB, ")?;
    let device = Device {
        name: name.to_owned(),
        description: description.to_owned(),
        room: Size::mib(free.parse().ok()?),
        memory_source: MemorySource::Listing,
        ..Device::imagined(Size::mib(total.parse().ok()?))
    };
    // BLAS has no memory of its own. CUDA reports none when the card is too full to be asked.
    (device.capacity > Size::ZERO || backend(&device) == "CUDA").then_some(device)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every device lists 8,192 MiB. A card's name may end in `/MIB`, or be its vendor's.
    fn pools(listed: &str, cards: &str, visible: Option<&str>, ram_mib: u64) -> String {
        let line = |device| format!("  {device} (8192 MiB, 8000 MiB free)\n");
        let text: String = listed.split('|').map(line).collect();
        let card = |(card, number): (&str, u8)| {
            let (name, mib) = card.split_once('/').unwrap_or((card, "8000"));
            Card {
                id: format!("GPU-{number}").into(),
                vendor: match name {
                    "amd" => Vendor::Amd,
                    "intel" => Vendor::Intel,
                    _ => Vendor::Nvidia,
                },
                name: name.to_owned(),
                capacity: Size::mib(mib.parse().unwrap()),
                bandwidth: None,
            }
        };
        let cards: Vec<Card> = cards.split_terminator('|').zip(0..).map(card).collect();
        let devices = Listing { text: &text, cards: &cards, visible, ram: Size::mib(ram_mib) };
        let found = devices.devices().into_iter().map(|device| match device.memory_source {
            MemorySource::Driver => device.pool.to_string(),
            other => format!("{other:?}"),
        });
        found.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn devices_find_their_cards() {
        for (listed, cards, visible, expected) in [
            ("CUDA0: A", "A", None, "GPU-0"),
            ("CUDA0: B|CUDA1: A", "A|B", None, "GPU-1 GPU-0"),
            ("CUDA0: A|CUDA1: A", "A|A", None, "GPU-0 GPU-1"),
            ("CUDA0: A", "A|A", Some("1"), "GPU-1"),
            ("CUDA0: A|CUDA1: A", "A|A|B", Some("GPU-1,GPU-0"), "GPU-1 GPU-0"),
            ("CUDA0: A", "A|A|B", Some("1"), "Unknown"),
            ("CUDA0: A", "A", Some("MIG-7"), "Unknown"),
            ("CUDA0: A", "amd", None, "Unknown"),
            ("Vulkan0: Intel Arc B580|Vulkan1: A", "A|amd", None, "Listing GPU-0"),
            ("ROCm0: AMD Radeon RX 7600", "amd/512|amd/8176", None, "GPU-1"),
            ("ROCm0: AMD Radeon Graphics", "amd", None, "GPU-0"),
            ("ROCm0: AMD Radeon Graphics", "amd/512", None, "Host"),
            ("Vulkan0: AMD Radeon RX 7600", "amd|amd", None, "Listing"),
            ("Vulkan0: Intel(R) Arc(TM) B580 Graphics", "amd|intel", None, "GPU-1"),
            ("Vulkan0: AMD Radeon(TM) 780M|MTL0: Apple M4 Pro", "", None, "Host Host"),
            ("Vulkan0: Intel(R) Iris(R) Xe Graphics|CUDA0: A", "A", None, "Host GPU-0"),
        ] {
            assert_eq!(pools(listed, cards, visible, 32_000), expected, "{listed} {visible:?}");
        }
    }

    #[test]
    fn an_integrated_gpu_with_more_memory_than_the_host_is_a_pool_of_its_own() {
        assert_eq!(pools("ROCm0: AMD Radeon 8060S", "", None, 4000), "Listing");
    }

    #[test]
    fn twins_are_separate_pools_and_accelerators_without_memory_none() {
        let twin = ": X (8 MiB, 7 MiB free)\n";
        let devices = parse(&format!("Vulkan0{twin}Vulkan1{twin}BLAS: MKL (0 MiB, 0 MiB free)"));
        let found: Vec<_> = devices.iter().map(|device| (&*device.pool, device.room)).collect();
        assert_eq!(found, [("X #0", Size::mib(7)), ("X #1", Size::mib(7))]);
    }
}
