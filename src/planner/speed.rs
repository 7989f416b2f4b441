//! How fast a section will run on this machine, or on one that is only imagined.
//!
//! The arithmetic is in [`crate::estimate::speed`]. This file gathers its inputs: the bandwidths,
//! and the replies that the machine has given.

use std::sync::{Arc, OnceLock};

use super::machine::Machine;
use super::sizing::{MemoryPlanner, SizedModel};
use crate::base::devices::{Card, Device, MemorySource};
use crate::base::error::Error;
use crate::estimate::estimator::Estimator;
use crate::estimate::speed::bandwidth::{self, Bandwidths, PLAUSIBLE, RamBandwidth};
use crate::estimate::speed::cost::READABLE_SHARE;
use crate::estimate::speed::forecast::{SpeedForecast, forecast, uses_ram};
use crate::estimate::speed::record::{SpeedRecord, Timing};
use crate::estimate::speed::work::SectionWork;
use crate::hardware::ram_speed;
use crate::platform::clock::unix_seconds;
use crate::platform::ram;
use crate::state::speed_records::{KnownSpeeds, RamRecord, SpeedRecords};

/// The deepest context that a forecast is made for. No model is trained for more.
const MAX_DEPTH: u64 = 1 << 24;
/// After this many seconds, RAM that was measured on a busy machine is measured again.
const DISTURBED_RAM_LIFETIME: u64 = 3600;
/// The same for any other measurement, since a setting of the firmware can change RAM's speed.
const RAM_LIFETIME: u64 = 90 * 24 * 3600;

/// The nominal bandwidths of an imagined machine, in GB/s. What is `None` is this machine's.
#[derive(Clone, Copy, Debug, Default)]
pub struct ImaginedBandwidths {
    pub gpu: Option<f64>,
    pub ram: Option<f64>,
}

/// Forecasts speeds on one machine.
pub struct SpeedPlanner {
    cards: Vec<Card>,
    imagined: ImaginedBandwidths,
    records: SpeedRecords,
    /// This machine's replies. An imagined one has none.
    replies: Arc<SpeedRecord>,
    /// RAM's bandwidth, once a forecast has needed it.
    ram: OnceLock<Option<RamRecord>>,
}

impl SpeedPlanner {
    /// A planner for a command. It blocks to read the state folder. The first forecast that depends
    /// on RAM blocks for up to a second more, if RAM has not been measured yet.
    pub fn new(planner: &MemoryPlanner, imagined: ImaginedBandwidths) -> Self {
        let records = planner.records.speeds.clone();
        records.sync();
        let is_imagined = planner.machine.imagined_card.is_some()
            || planner.machine.installed_ram != ram::installed()
            || imagined.gpu.is_some()
            || imagined.ram.is_some();
        let replies = if is_imagined { Arc::default() } else { records.known().replies };
        let cards = planner.machine.cards.clone();
        Self { cards, imagined, records, replies, ram: OnceLock::new() }
    }

    /// A planner for the gateway, from what is in memory. It never blocks, and never measures RAM,
    /// which would slow a running model and take its memory.
    pub fn from_memory(cards: &[Card], records: &SpeedRecords) -> Self {
        let KnownSpeeds { ram, replies } = records.known();
        Self {
            cards: cards.to_vec(),
            imagined: ImaginedBandwidths::default(),
            records: records.clone(),
            replies,
            ram: OnceLock::from(ram),
        }
    }

    /// A section's speed with `depth` tokens in its context, or why there is no telling.
    pub fn forecast(&self, sized: &SizedModel, depth: u64) -> Result<SpeedForecast, Error> {
        let estimator = sized.estimator().ok_or_else(|| {
            Error::permanent("its weights are not on this machine", "download them first")
        })?;
        self.forecast_with(&estimator, depth)
    }

    /// As [`forecast`](Self::forecast), for any model and settings.
    pub fn forecast_with(&self, estimator: &Estimator, depth: u64) -> Result<SpeedForecast, Error> {
        let work = SectionWork::new(estimator)
            .ok_or_else(|| Error::permanent("it generates no text", "name a chat model"))?;
        let mut forecast = self.forecast_work(&work, estimator.devices, depth)?;
        if depth > 0 {
            let context = estimator.context_length();
            if depth > context {
                forecast.generation.notes.push(format!("its context holds only {context} tokens"));
            }
        }
        Ok(forecast)
    }

    /// As [`forecast`](Self::forecast), for work that has been counted on `devices`.
    fn forecast_work(
        &self,
        work: &SectionWork,
        devices: &[Device],
        depth: u64,
    ) -> Result<SpeedForecast, Error> {
        let ram = self.ram_bandwidth(uses_ram(&work.at(depth)));
        let gpus = devices.iter().map(|gpu| (gpu.description.clone(), self.gpu_bandwidth(gpu)));
        forecast(work, depth, &Bandwidths { gpus: gpus.collect(), ram }, &self.replies)
    }

    /// A GPU's nominal GB/s: as imagined, or by its driver, or by its name. An integrated one has
    /// RAM's.
    pub fn gpu_bandwidth(&self, device: &Device) -> Option<f64> {
        let card = self.cards.iter().find(|card| card.id == device.pool);
        let by_driver = card.and_then(|card| card.bandwidth).filter(|gb| PLAUSIBLE.contains(gb));
        let known =
            self.imagined.gpu.or(by_driver).or(bandwidth::of_card_named(&device.description));
        if known.is_some() || device.memory_source != MemorySource::Host {
            return known;
        }
        match self.ram_bandwidth(true) {
            RamBandwidth::Nominal(nominal) => Some(nominal),
            RamBandwidth::Measured(read) => Some(read / READABLE_SHARE),
            RamBandwidth::Unknown => None,
        }
    }

    /// How fast this machine reads its RAM: as remembered, or else as measured now.
    pub fn measured_ram(&self) -> Option<RamRecord> {
        *self.ram.get_or_init(|| {
            let remembered = self.records.known().ram;
            remembered.filter(is_current).or_else(|| measure_ram(&self.records))
        })
    }

    /// What is known of RAM. It is measured only if it `is_needed`.
    fn ram_bandwidth(&self, is_needed: bool) -> RamBandwidth {
        if let Some(nominal) = self.imagined.ram {
            return RamBandwidth::Nominal(nominal);
        }
        let measured = if is_needed { self.measured_ram() } else { self.records.known().ram };
        measured.map_or(RamBandwidth::Unknown, |ram| RamBandwidth::Measured(ram.bandwidth))
    }
}

/// A section's work on this machine. The gateway keeps it, to forecast without sizing again.
#[derive(Clone, Debug)]
pub struct PlannedWork {
    pub work: Arc<SectionWork>,
    devices: Vec<Device>,
    cards: Vec<Card>,
}

impl PlannedWork {
    /// `None` without its weights, or if it generates no text.
    pub fn of(sized: &SizedModel, machine: &Machine) -> Option<Arc<Self>> {
        let work = Arc::new(SectionWork::new(&sized.estimator()?)?);
        Some(Arc::new(Self { work, devices: sized.devices.clone(), cards: machine.cards.clone() }))
    }

    /// The same work without speculation and the like.
    pub fn without_boosters(&self) -> Self {
        let mut plain = self.clone();
        Arc::make_mut(&mut plain.work).setup.boosters.clear();
        plain
    }

    /// Its speed by what `records` have in memory. It does not block.
    pub fn forecast(&self, records: &SpeedRecords, depth: u64) -> Result<SpeedForecast, Error> {
        let planner = SpeedPlanner::from_memory(&self.cards, records);
        planner.forecast_work(&self.work, &self.devices, depth)
    }
}

fn is_current(ram: &RamRecord) -> bool {
    let lifetime = if ram.is_disturbed { DISTURBED_RAM_LIFETIME } else { RAM_LIFETIME };
    (unix_seconds() as u64).abs_diff(ram.unix_time) < lifetime
}

/// Measures RAM and remembers the result. On a busy machine an earlier, higher figure stands.
fn measure_ram(records: &SpeedRecords) -> Option<RamRecord> {
    let earlier = records.known().ram;
    let Some(measured) = ram_speed::measure() else {
        return earlier;
    };
    let mut ram = RamRecord {
        bandwidth: measured.bandwidth.clamp(*PLAUSIBLE.start(), *PLAUSIBLE.end()),
        is_disturbed: measured.is_disturbed,
        unix_time: unix_seconds() as u64,
    };
    if let Some(earlier) = earlier
        && ram.is_disturbed
        && earlier.bandwidth > ram.bandwidth
    {
        ram = RamRecord { unix_time: ram.unix_time, ..earlier };
    }
    records.remember_ram(ram);
    Some(ram)
}

/// Teaches this machine's record the speeds of a trial. Leave out one that has spilled.
pub fn learn_from_trial(planner: &MemoryPlanner, sized: &SizedModel, timing: Timing) {
    if let Some(work) = sized.estimator().as_ref().and_then(SectionWork::new) {
        planner.records.speeds.learn(Arc::new(work), timing);
    }
}

/// Reads a nominal bandwidth in GB/s, such as `448` or `89.6 GB/s`.
pub fn parse_bandwidth(text: &str) -> Result<f64, String> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.strip_suffix("gb/s").or(text.strip_suffix("gb")).unwrap_or(&text).trim_end();
    // "1,008" is a thousand to one reader and one to another, but "89,6" has one meaning.
    let number = match number.split_once(',') {
        Some((whole, fraction)) if fraction.len() < 3 => format!("{whole}.{fraction}"),
        _ => number.to_owned(),
    };
    match number.parse() {
        Ok(bandwidth) if PLAUSIBLE.contains(&bandwidth) => Ok(bandwidth),
        _ => Err(format!(
            "expected a bandwidth in GB/s from {} to {}, such as 448 for a card or 89.6 for two channels of DDR5-5600",
            PLAUSIBLE.start(),
            PLAUSIBLE.end()
        )),
    }
}

/// Reads a number of tokens in the context, such as `32000`, or `32k` for 32,768.
pub fn parse_depth(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let depth = match text.strip_suffix(['k', 'K']) {
        Some(number) => number.parse().map(|count: u64| count.saturating_mul(1024)),
        None => text.parse(),
    };
    match depth {
        Ok(depth) if depth <= MAX_DEPTH => Ok(depth),
        _ => Err(format!("expected a number of tokens from 0 to {MAX_DEPTH}, such as 32000")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bandwidths_are_read_as_people_write_them_and_absurd_ones_refused() {
        for (text, bandwidth) in [("448", 448.0), (" 89.6 GB/s", 89.6), ("89,6", 89.6)] {
            assert_eq!(parse_bandwidth(text), Ok(bandwidth));
        }
        for text in ["0", "-5", "NaN", "inf", "1e9", "448000", "1,008", "fast", ""] {
            assert!(parse_bandwidth(text).unwrap_err().contains("from 1 to 20000"), "{text}");
        }
    }

    #[test]
    fn absurd_depths_are_refused() {
        assert_eq!(["0", "32000", "32k"].map(parse_depth), [Ok(0), Ok(32_000), Ok(32_768)]);
        for text in ["-1", "1.5", "99999999", "99999999999999999999", "18014398509481984k", ""] {
            assert!(parse_depth(text).unwrap_err().contains("number of tokens"), "{text}");
        }
    }

    #[test]
    fn a_measurement_on_a_busy_machine_is_soon_repeated() {
        let aged = |is_disturbed, hours: u64| {
            let unix_time = unix_seconds() as u64 - hours * 3600;
            is_current(&RamRecord { bandwidth: 40.0, is_disturbed, unix_time })
        };
        assert!(aged(true, 0) && aged(false, 2));
        assert!(!aged(true, 2) && !aged(false, 24 * 100));
    }
}
