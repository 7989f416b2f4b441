//! Reading a spill directly on Windows, where an allocation past VRAM succeeds, in RAM.
//!
//! Windows counts that RAM as the process's *shared* GPU memory. A healthy engine has some too: the
//! pinned buffers that it reports, and a little for its back end.

use std::fmt;

use super::memory::Readings;
use crate::base::devices::Device;
use crate::base::ids::InstanceId;
use crate::base::units::Size;
use crate::estimate::load_history::buffers_on;
use crate::llama::buffer_sizes::DeviceBuffers;

/// The shared memory that CUDA is allowed beside the pinned buffers.
const CUDA_ALLOWANCE: Size = Size::mib(256);
/// The same for other back ends. Vulkan keeps a staging buffer as large as the largest tensor.
const OTHER_ALLOWANCE: Size = Size::mib(1024);
/// Windows begins to spill while up to this much of a card is free.
const LEFT_BY_WINDOWS: Size = Size::mib(768);

/// Memory of an engine that belongs on a card, and that Windows keeps in RAM.
pub struct SpillIntoRam<'a> {
    pub device: &'a Device,
    pub spilled: Size,
    /// What would have to be free of the card for the engine not to spill.
    pub need: Size,
}

impl<'a> SpillIntoRam<'a> {
    /// Looks for a spill of an instance that has reported `buffers`. `None` if there is none, or if
    /// a figure is unknown.
    pub fn find(
        instance: InstanceId,
        device: &'a Device,
        buffers: &DeviceBuffers,
        readings: &Readings,
    ) -> Option<Self> {
        let pool = &device.pool;
        let allocated = buffers_on(device, buffers)?.total();
        let held = readings.held_by(instance, pool)?;
        let free = readings.free(pool)?;
        let pinned = buffers.iter().filter(|(name, _)| name.ends_with("_Host"));
        let pinned: Size = pinned.map(|(_, buffers)| buffers.total()).sum();
        let spilled = readings.shared_by(instance, pool)? - pinned;
        let allowance = if is_cuda(device) { CUDA_ALLOWANCE } else { OTHER_ALLOWANCE };
        // With room to spare and all of its buffers on the card, the shared memory has another use.
        let is_plausible = free < LEFT_BY_WINDOWS || held < allocated;
        let need = held + spilled + free.min(LEFT_BY_WINDOWS);
        (spilled > allowance && is_plausible).then_some(Self { device, spilled, need })
    }

    /// The spill and its cure. `is_auto` says that the section has `n-cpu-moe = auto`.
    pub fn warning(&self, is_auto: bool) -> String {
        let cure = if is_auto {
            "unload it, and n-cpu-moe = auto leaves more room at its next load"
        } else {
            "lower ctx-size, raise n-cpu-moe or close what else uses the card, then unload it"
        };
        let policy = if is_cuda(self.device) {
            ". For an error in place of a spill, set \"CUDA - Sysmem Fallback Policy\" to \"Prefer No Sysmem Fallback\" in NVIDIA's Control Panel"
        } else {
            ""
        };
        format!("{self}, which makes it slow; {cure}{policy}")
    }
}

impl fmt::Display for SpillIntoRam<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, spilled, .. } = self;
        write!(formatter, "{spilled} of it has spilled from {} into RAM", device.description)
    }
}

fn is_cuda(device: &Device) -> bool {
    device.name.starts_with("CUDA")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::report::Ready;
    use crate::base::devices::{Available, Card, CardProcess, CardReading, Vendor};
    use crate::gateway::load_monitor::LoadMonitor;
    use crate::llama::buffer_sizes::Buffers;
    use crate::planner::expectation::Expectation;
    use crate::state::load_records::LoadRecords;
    use crate::state::store::Store;

    const INSTANCE: InstanceId = InstanceId(1);

    fn device(name: &str) -> Device {
        Device { name: name.to_owned(), ..Device::imagined(Size::mib(8000)) }
    }

    /// 7,000 MiB on the card, and 3,000 pinned.
    fn buffers(name: &str) -> DeviceBuffers {
        let weights = |mib| Buffers { weights: Size::mib(mib), ..Buffers::default() };
        [(name.to_owned(), weights(7000)), ("X_Host".to_owned(), weights(3000))].into()
    }

    fn readings(held: u64, shared: Option<u64>, free: u64) -> Readings {
        let Device { pool, capacity, name, .. } = device("");
        let (held, shared) = (Size::mib(held), shared.map(Size::mib));
        let reading = CardReading {
            card: Card { id: pool, vendor: Vendor::Nvidia, name, capacity, bandwidth: None },
            free: Size::mib(free),
            busy_percent: None,
            processes: vec![CardProcess { pid: 5, group: Some(5), name: None, held, shared }],
        };
        let instances_by_group = [(5, INSTANCE)].into();
        Readings { cards: vec![reading], instances_by_group, ..Readings::default() }
    }

    /// The MiB that have spilled, and that are needed.
    fn found(name: &str, held: u64, shared: Option<u64>, free: u64) -> Option<[u64; 2]> {
        let (device, readings) = (device(name), readings(held, shared, free));
        let spill = SpillIntoRam::find(INSTANCE, &device, &buffers(name), &readings)?;
        Some([spill.spilled.0 >> 20, spill.need.0 >> 20])
    }

    #[tokio::test]
    async fn a_spill_degrades_a_model_while_it_lasts_and_its_need_is_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let records = LoadRecords::new(Store::at(Some(folder.path().to_owned())));
        records.read(1).await;
        let pool = device("").pool;
        let gpus = vec![(device("CUDA0"), Default::default())];
        let expected = Expectation { key: Some(1), gpus, ..Expectation::default() };
        let mut monitor = LoadMonitor::new(expected, records.clone(), &readings(0, None, 7550));
        let buffers = buffers("CUDA0");
        monitor.ready(&Ready { info: Default::default(), context_length: None, buffers });
        let held = Available::from([(pool.clone(), Size::mib(7100))]);
        let mut degraded_at = |shared| {
            monitor.sampled(INSTANCE, &held, &readings(7100, Some(shared), 450));
            monitor.health().degraded
        };
        assert_eq!(degraded_at(3100), None);
        let warning = degraded_at(3400).unwrap();
        assert!(warning.contains("0.39 GiB") && warning.contains("Sysmem Fallback"), "{warning}");
        assert_eq!(degraded_at(3100), None);
        records.flush();
        let recorded = records.read(1).await.loads[&0].devices[&pool].process;
        assert_eq!(recorded, Some(Size::mib(7950)));
    }

    #[test]
    fn pinned_buffers_and_a_back_ends_own_use_are_no_spill() {
        assert_eq!(found("CUDA0", 7400, Some(3100), 200), None);
        assert_eq!(found("Vulkan0", 7400, Some(3900), 200), None);
        assert_eq!(found("CUDA0", 7400, Some(5000), 4000), None);
        assert_eq!(found("CUDA0", 5000, None, 200), None);
    }

    #[test]
    fn a_spill_needs_more_than_there_was() {
        assert_eq!(found("CUDA0", 7100, Some(3400), 450), Some([400, 7950]));
        assert_eq!(found("Vulkan0", 5000, Some(5500), 2000), Some([2500, 8268]));
    }
}
