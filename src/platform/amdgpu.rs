//! AMD cards, from the files of the amdgpu driver.

use std::path::Path;

use super::procfs::number_in;
use crate::base::devices::{Card, CardReading, Vendor};
use crate::base::units::Size;

/// Reads each card that the driver has bound, in PCI order.
pub fn read() -> Vec<CardReading> {
    read_below(Path::new("/"))
}

fn read_below(root: &Path) -> Vec<CardReading> {
    let bound = root.join("sys/bus/pci/drivers/amdgpu").read_dir().into_iter().flatten().flatten();
    let mut cards: Vec<CardReading> = bound.filter_map(|entry| read_card(&entry.path())).collect();
    cards.sort_by_key(|reading| reading.card.id.clone());
    cards
}

/// Reads one card from its folder, which is named after its PCI address.
fn read_card(folder: &Path) -> Option<CardReading> {
    let capacity = Size(number_in(&folder.join("mem_info_vram_total"))?);
    let used = Size(number_in(&folder.join("mem_info_vram_used"))?);
    let address = folder.file_name()?.to_str()?;
    let name = format!("AMD GPU at {address}");
    let card = Card { id: address.into(), vendor: Vendor::Amd, name, capacity, bandwidth: None };
    let busy_percent =
        number_in(&folder.join("gpu_busy_percent")).and_then(|percent| percent.try_into().ok());
    Some(CardReading { card, free: capacity - used, busy_percent, processes: Vec::new() })
}

#[test]
fn each_card_that_the_driver_has_bound_is_read() {
    let root = crate::platform::procfs::files(&[
        ("sys/bus/pci/drivers/amdgpu/0000:03:00.0/mem_info_vram_total", "8589934592\n"),
        ("sys/bus/pci/drivers/amdgpu/0000:03:00.0/mem_info_vram_used", "1073741824\n"),
        ("sys/bus/pci/drivers/amdgpu/0000:04:00.0/mem_info_vram_total", "asleep"),
        ("sys/bus/pci/drivers/amdgpu/uevent", ""),
    ]);
    let found: Vec<_> = read_below(root.path())
        .into_iter()
        .map(|reading| (reading.card.id, reading.card.capacity, reading.free))
        .collect();
    assert_eq!(found, [("0000:03:00.0".into(), Size::mib(8192), Size::mib(7168))]);
}
