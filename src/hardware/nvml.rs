//! NVIDIA's cards, read through its management library, NVML. Every call may block.

use std::collections::BTreeMap;

use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use tracing::warn;

use crate::base::devices::{Card, CardProcess, CardReading, Vendor};
use crate::base::units::Size;
use crate::platform::nvidia;
use crate::platform::process_stats::{group_of, name_of};

/// An open handle to NVML.
pub struct Driver {
    nvml: Nvml,
    /// Whether the last reading failed, so that a lasting failure is logged once.
    was_failing: bool,
}

/// Whether `error` only means that this machine has no NVIDIA driver.
pub fn is_absent(error: &NvmlError) -> bool {
    matches!(error, NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded)
}

/// The driver's version, or why the driver does not work. `None` on a machine without it.
pub fn version() -> Option<Result<String, String>> {
    let is_loaded = nvidia::is_driver_loaded();
    let mut driver = match Driver::open() {
        Err(error) if is_absent(&error) && !is_loaded => return None,
        Err(error) => return Some(Err(format!("NVML does not start: {error}"))),
        Ok(driver) => driver,
    };
    if driver.read().is_empty() {
        return Some(Err("NVML can read no card".to_owned()));
    }
    Some(Ok(driver.nvml.sys_driver_version().unwrap_or("of unknown version".to_owned())))
}

impl Driver {
    pub fn open() -> Result<Self, NvmlError> {
        Nvml::init().map(|nvml| Self { nvml, was_failing: false })
    }

    /// Reads the cards, in PCI order. One that cannot be read is left out.
    pub fn read(&mut self) -> Vec<CardReading> {
        let mut failure = None;
        let count = match self.nvml.device_count() {
            Ok(count) => count,
            Err(error) => {
                failure = Some(error);
                0
            }
        };
        let mut readings = Vec::new();
        for index in 0..count {
            match self.nvml.device_by_index(index).and_then(|device| read_card(&device)) {
                Ok(reading) => readings.push(reading),
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = &failure
            && !self.was_failing
        {
            warn!("NVML cannot read a card's memory ({error}), so it takes one model at a time");
        }
        self.was_failing = failure.is_some();
        readings.sort_by_key(|(address, _)| *address);
        readings.into_iter().map(|(_, reading)| reading).collect()
    }
}

/// A card's PCI domain, bus and device, if NVML knows them.
type PciAddress = Option<(u32, u32, u32)>;

fn read_card(device: &Device) -> Result<(PciAddress, CardReading), NvmlError> {
    let memory = device.memory_info()?;
    let reading = CardReading {
        card: Card {
            id: device.uuid()?.into(),
            vendor: Vendor::Nvidia,
            name: device.name()?,
            capacity: Size(memory.total) - Size(memory.reserved),
            bandwidth: bandwidth(device),
        },
        // Never total less used: drivers differ on whether `used` includes their reserve.
        free: Size(memory.free),
        busy_percent: device.utilization_rates().ok().map(|rates| rates.gpu),
        processes: processes(device),
    };
    let address = device.pci_info().ok().map(|pci| (pci.domain, pci.bus, pci.device));
    Ok((address, reading))
}

/// The nominal bandwidth of a card's memory, in GB/s. Each line of its bus carries two bits in a
/// cycle of the clock that NVML reports.
fn bandwidth(device: &Device) -> Option<f64> {
    let lines = f64::from(device.memory_bus_width().ok()?);
    let megahertz = f64::from(device.max_clock_info(Clock::Memory).ok()?);
    Some(2.0 * lines / 8.0 * megahertz / 1000.0)
}

/// The processes that hold memory on a card.
fn processes(device: &Device) -> Vec<CardProcess> {
    let lists = [device.running_compute_processes(), device.running_graphics_processes()];
    // A process that both computes and draws is in both lists, with one figure.
    let by_pid: BTreeMap<u32, u64> = (lists.into_iter().flatten().flatten())
        .filter_map(|process| match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) if bytes > 0 => Some((process.pid, bytes)),
            _ => None,
        })
        .collect();
    let describe = |(pid, bytes)| CardProcess {
        pid,
        group: group_of(pid),
        name: name_of(pid),
        held: Size(bytes),
        shared: None,
    };
    by_pid.into_iter().map(describe).collect()
}
