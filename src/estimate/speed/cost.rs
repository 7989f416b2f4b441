//! The time for one token on a typical machine with the given bandwidths.

use super::bandwidth::{Bandwidths, RamBandwidth};
use super::work::TokenWork;

/// The constants that are fitted to published measurements. A test repeats the fit.
#[derive(Clone, Copy, Debug)]
pub struct Constants {
    /// The share of its nominal bandwidth at which a GPU reads weights.
    pub gpu_share: f64,
    /// The seconds that a GPU spends on a block's small steps.
    pub gpu_block: f64,
    /// The further seconds for a block that chooses among experts.
    pub gpu_expert_block: f64,
    /// The share of [`TYPICAL_RAM`] at which a processor reads weights.
    pub ram_share: f64,
}

pub const FITTED: Constants =
    Constants { gpu_share: 0.72, gpu_block: 25e-6, gpu_expert_block: 53e-6, ram_share: 0.66 };

/// Two channels of DDR4-3200, in GB/s. It stands in for RAM of which nothing is known.
const TYPICAL_RAM: f64 = 51.2;
/// What stands in for an unknown GPU's bandwidth, until replies have shown its speed.
const TYPICAL_GPU: f64 = 400.0;
/// The share of its nominal bandwidth at which a GPU reads the KV cache.
const GPU_CACHE_SHARE: f64 = 0.5;
/// The share of RAM's nominal bandwidth that a plain read reaches. No engine does better.
pub const READABLE_SHARE: f64 = 0.8;
/// The share of RAM's nominal bandwidth that is left to an engine however many channels there are.
const LOWEST_RAM_SHARE: f64 = 0.4;
/// The share of a plain read's speed at which a processor reads weights.
const MEASURED_RAM_SHARE: f64 = 0.7;
/// The seconds that a processor spends on a block's small steps.
const HOST_BLOCK: f64 = 30e-6;

/// The number of parts in a [`Cost`].
pub const PARTS: usize = 6;

/// The seconds for one token, part by part.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub gpu_weights: f64,
    pub gpu_blocks: f64,
    pub gpu_cache: f64,
    pub host_weights: f64,
    pub host_blocks: f64,
    pub host_cache: f64,
}

impl Cost {
    /// The devices take turns, so their times add up.
    pub fn new(work: &TokenWork, bandwidths: &Bandwidths, constants: &Constants) -> Self {
        let ram = 1e9 * ram_rate(bandwidths.ram, constants);
        let mut cost = Self {
            host_weights: work.host.weights / ram,
            host_blocks: f64::from(work.host.blocks) * HOST_BLOCK,
            host_cache: work.host.cache / ram,
            ..Self::default()
        };
        for (name, reads) in &work.gpus {
            let nominal = 1e9 * bandwidths.of_gpu(name).unwrap_or(TYPICAL_GPU);
            cost.gpu_weights += reads.weights / (nominal * constants.gpu_share);
            cost.gpu_cache += reads.cache / (nominal * GPU_CACHE_SHARE);
            cost.gpu_blocks += f64::from(reads.blocks) * constants.gpu_block
                + f64::from(reads.expert_blocks) * constants.gpu_expert_block;
        }
        cost
    }

    /// How far machines with like bandwidths differ in each part: the standard deviation of the
    /// logarithm of its time.
    pub fn spread(work: &TokenWork, bandwidths: &Bandwidths) -> Self {
        let knows_gpus = work.gpus.iter().all(|(name, _)| bandwidths.of_gpu(name).is_some());
        Self {
            gpu_weights: if knows_gpus { 0.2 } else { 0.7 },
            gpu_blocks: 0.35,
            gpu_cache: 0.5,
            host_weights: if bandwidths.ram == RamBandwidth::Unknown { 0.5 } else { 0.35 },
            host_blocks: 0.5,
            host_cache: 0.6,
        }
    }

    pub fn parts(&self) -> [f64; PARTS] {
        [
            self.gpu_weights,
            self.gpu_blocks,
            self.gpu_cache,
            self.host_weights,
            self.host_blocks,
            self.host_cache,
        ]
    }

    pub fn from_parts(parts: [f64; PARTS]) -> Self {
        let [gpu_weights, gpu_blocks, gpu_cache, host_weights, host_blocks, host_cache] = parts;
        Self { gpu_weights, gpu_blocks, gpu_cache, host_weights, host_blocks, host_cache }
    }

    pub fn total(&self) -> f64 {
        self.parts().iter().sum()
    }
}

/// The GB/s at which a processor reads weights.
///
/// It has to unpack them too, so a desktop with RAM twice as fast is only about 1.4 times as fast.
fn ram_rate(bandwidth: RamBandwidth, constants: &Constants) -> f64 {
    match bandwidth {
        RamBandwidth::Measured(read) => read * MEASURED_RAM_SHARE,
        RamBandwidth::Nominal(nominal) => {
            let share = constants.ram_share * (TYPICAL_RAM / nominal).sqrt();
            nominal * share.clamp(LOWEST_RAM_SHARE, READABLE_SHARE)
        }
        RamBandwidth::Unknown => TYPICAL_RAM * constants.ram_share,
    }
}
