//! The forecast of a section's speed on one machine.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::bandwidth::{Bandwidths, RamBandwidth};
use super::correction::{Corrected, Evidence, Kinship, correct};
use super::cost::{Cost, FITTED};
use super::record::{Sample, SpeedRecord};
use super::work::{Booster, CACHED_BYTES, SectionWork, Setup, TokenWork};
use crate::base::error::Error;

/// The range reaches this many standard deviations to each side.
const RANGE_SPREADS: f64 = 1.6;
/// The most by which either end of the range differs from the expected speed, if the bandwidths
/// are known. A range of more than twofold would help nobody to choose.
const WIDEST_SIDE: f64 = 1.4;
/// The same at the least, with speculation, whose gain varies with the text.
const NARROWEST_SPECULATIVE_SIDE: f64 = 1.3;
/// Other setups' replies stand in for a bandwidth once they have cut the spread to this share.
const INFORMED_SPREAD_SHARE: f64 = 0.67;
/// What MTP usually gains. Published gains run from 1.16 to 1.54.
const MTP_GAIN: f64 = 1.35;

/// What a forecast rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SpeedBasis {
    /// Bandwidths, and what other machines have done with theirs.
    Estimated,
    /// Replies on this machine, from this model or from others that run in a like way.
    Measured,
}

/// What takes most of a token's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit {
    /// Reading the weights that are in RAM.
    Ram,
    Gpu,
    /// Attending to the context.
    Depth,
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Ram => "RAM",
            Self::Gpu => "the GPU",
            Self::Depth => "the depth of the context",
        })
    }
}

/// A speed of generation, in tokens a second. It is the JSON of `generation_tps`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GenerationSpeed {
    pub expected: f64,
    pub low: f64,
    pub high: f64,
    pub basis: SpeedBasis,
    pub limit: Limit,
    /// What the figures assume or leave out, for people.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Prints as `about 34 tokens/s (25 to 47, estimated)`.
impl fmt::Display for GenerationSpeed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { expected, low, high, .. } = self;
        let digits = usize::from(*expected < 10.0);
        let basis = if self.basis == SpeedBasis::Measured { "measured" } else { "estimated" };
        write!(
            formatter,
            "about {expected:.digits$} tokens/s ({low:.digits$} to {high:.digits$}, {basis})"
        )
    }
}

/// How fast a section will run.
#[derive(Clone, Debug, PartialEq)]
pub struct SpeedForecast {
    pub generation: GenerationSpeed,
    /// The speed of reading a prompt; `None` until these very settings have been measured.
    pub prompt_tps: Option<f64>,
    /// Whether nothing should be held to it: RAM's speed is assumed, or the model is too small for
    /// any bandwidth to limit it.
    pub is_guess: bool,
}

/// Forecasts the speed with `depth` tokens in the context.
///
/// Fails if it uses a GPU whose bandwidth is unknown, and whose speed no reply has shown yet.
pub fn forecast(
    section: &SectionWork,
    depth: u64,
    bandwidths: &Bandwidths,
    record: &SpeedRecord,
) -> Result<SpeedForecast, Error> {
    let setup = &section.setup;
    let work = section.at(depth);
    let typical = typical_cost(setup, &work, bandwidths);
    let spread = Cost::spread(&work, bandwidths);
    let evidence = evidence(setup, &work, bandwidths, record);
    let is_unusual = !setup.boosters.is_empty() || work.is_tiny();
    let unaided = correct(&typical, &spread, is_unusual, &[]);
    let Corrected { cost, spread } = correct(&typical, &spread, is_unusual, &evidence);
    let has_run = evidence.iter().any(|piece| piece.kinship == Kinship::SameSetup);
    let is_informed = has_run || spread <= INFORMED_SPREAD_SHARE * unaided.spread;

    let unknown_gpu = work.gpus.iter().find(|(name, _)| bandwidths.of_gpu(name).is_none());
    if let Some((name, _)) = unknown_gpu
        && !is_informed
    {
        return Err(Error::permanent(
            format!("the memory bandwidth of {name} is unknown"),
            "give `warmbunk plan` its nominal GB/s with --gpu-bandwidth",
        ));
    }
    let assumes_ram = !is_informed && bandwidths.ram == RamBandwidth::Unknown && uses_ram(&work);
    let mut notes = Vec::new();
    let mut side = (RANGE_SPREADS * spread).exp();
    if assumes_ram {
        notes.push("RAM's speed is assumed; `warmbunk plan` measures it".to_owned());
    } else {
        side = side.min(WIDEST_SIDE);
    }
    if setup.speculates() {
        side = side.max(NARROWEST_SPECULATIVE_SIDE);
    }
    if !has_run {
        notes.extend(setup.boosters.iter().map(|booster| note_on(*booster).to_owned()));
    }
    let is_measured = has_run || (is_informed && !is_unusual);
    let expected = 1.0 / cost.total();
    let generation = GenerationSpeed {
        expected: rounded(expected),
        low: rounded(expected / side),
        high: rounded(expected * side),
        basis: if is_measured { SpeedBasis::Measured } else { SpeedBasis::Estimated },
        limit: limit(&cost),
        notes,
    };
    let prompt_tps = record.prompt_tps(setup, depth).map(rounded);
    Ok(SpeedForecast { generation, prompt_tps, is_guess: assumes_ram || work.is_tiny() })
}

/// Whether RAM's bandwidth bears on the speed of `work`.
pub fn uses_ram(work: &TokenWork) -> bool {
    work.host.weights + work.host.cache >= CACHED_BYTES
}

fn typical_cost(setup: &Setup, work: &TokenWork, bandwidths: &Bandwidths) -> Cost {
    let gain = if setup.boosters.contains(&Booster::Mtp) { MTP_GAIN } else { 1.0 };
    Cost::from_parts(Cost::new(work, bandwidths, &FITTED).parts().map(|seconds| seconds / gain))
}

/// The replies in `record` that say something of `setup`, whose token takes `work`.
fn evidence(
    setup: &Setup,
    work: &TokenWork,
    bandwidths: &Bandwidths,
    record: &SpeedRecord,
) -> Vec<Evidence> {
    let is_relevant = |(other, sample): &(&Setup, &Sample)| {
        let is_ordinary = other.boosters.is_empty() && !sample.work.is_tiny();
        let has_its_gpus =
            sample.work.gpus.iter().all(|(name, _)| bandwidths.gpus.contains_key(name));
        *other == setup || (is_ordinary && has_its_gpus)
    };
    let relevant: Vec<(&Setup, &Sample)> = record.medians().filter(is_relevant).collect();
    let weigh = |(other, sample): &(&Setup, &Sample)| {
        let kinship = kinship(setup, work, other, &sample.work);
        let siblings = match kinship {
            Kinship::SameSetup | Kinship::SameModel => 1,
            _ => relevant.iter().filter(|(third, _)| third.model == other.model).count(),
        };
        let cost = typical_cost(other, &sample.work, bandwidths);
        Evidence { cost, seconds: 1.0 / sample.tps, kinship, siblings }
    };
    relevant.iter().map(weigh).filter(|piece| piece.cost.total().is_normal()).collect()
}

fn kinship(setup: &Setup, work: &TokenWork, other: &Setup, other_work: &TokenWork) -> Kinship {
    let is_used = |gpu: &String| work.gpus.iter().any(|(name, _)| name == gpu);
    let has_other_gpu =
        !work.gpus.is_empty() && !other_work.gpus.iter().all(|(name, _)| is_used(name));
    if other == setup {
        Kinship::SameSetup
    } else if has_other_gpu || (other.threads != setup.threads && uses_ram(other_work)) {
        Kinship::Distant
    } else if other.model == setup.model {
        Kinship::SameModel
    } else {
        Kinship::OtherModel
    }
}

fn limit(cost: &Cost) -> Limit {
    let gpu = cost.gpu_weights + cost.gpu_blocks;
    let ram = cost.host_weights + cost.host_blocks;
    if cost.gpu_cache + cost.host_cache > gpu.max(ram) {
        Limit::Depth
    } else if ram > gpu {
        Limit::Ram
    } else {
        Limit::Gpu
    }
}

fn note_on(booster: Booster) -> &'static str {
    match booster {
        Booster::Mtp => "it assumes that MTP gains a third, which depends on the text",
        Booster::Drafts => "it leaves out speculation, which may gain or lose, by the text",
        Booster::ExpertCache => "it leaves out the expert cache, which may gain or lose, by PCIe",
        Booster::ParallelGpus => "it assumes that the GPUs take turns, as when split by layer",
    }
}

/// A speed to three digits, which is more than is known of it.
fn rounded(speed: f64) -> f64 {
    format!("{speed:.2e}").parse().unwrap_or(speed)
}
