//! What each value is guessed to do to speed and memory, before any trial.
//!
//! The guesses only order the trials. They are wide enough for one load to overturn them, since the
//! same option gains half on one machine and loses half on another.

use super::belief::{EffectId, Guess, Term};
use super::space::{Meaning, Setup, Space};

/// A setup's speeds and memory, each as a sum of effects.
#[derive(Default)]
pub struct Sums {
    /// The logarithm of the prompt's speed.
    pub prompt: Vec<Term>,
    /// The logarithm of the speed of generation.
    pub generation: Vec<Term>,
    /// The MiB that are left of the card beyond what the estimate says.
    pub memory: Vec<Term>,
}

/// A cause of a difference between two setups. A `...Step` is one stretch of a range, so that
/// values that are near each other have most of their effects in common.
#[derive(Clone, Copy)]
enum Effect {
    Machine,
    /// The slowdown that the forecast gives to the offload.
    Offload,
    OffloadStep,
    /// The estimate's error in the size of what is moved.
    Spare,
    Ubatch,
    UbatchWithRam,
    UbatchStep,
    UbatchMemory,
    ThreadsBelowCores,
    ThreadsAboveCores,
    ThreadsStep,
    Draft,
    DraftStep,
    DraftLength,
    /// The loss from a draft that is too short or too long.
    DraftBend,
    DraftWithRam,
    DraftWithUbatch,
    DraftWithCache,
    Lookup,
    Cache,
    CacheSize,
    CacheSizeStep,
    CacheWithRam,
    CpuShare,
    CpuShareStep,
    Unmapped,
    Asked,
    /// All that is particular to one setup.
    Rest,
}

impl Effect {
    /// The mean and the spread of what it adds to the three [`Sums`]. For a speed, 0.1 is a tenth.
    fn priors(self) -> [(f64, f64); 3] {
        const NONE: (f64, f64) = (0.0, 0.0);
        match self {
            Self::Machine => [(6.0, 3.0), (4.0, 3.0), (200.0, 600.0)],
            Self::Offload => [(-1.0, 0.5), (-1.0, 0.3), NONE],
            Self::OffloadStep => [(0.0, 0.03), (0.0, 0.02), NONE],
            Self::Spare => [NONE, NONE, (0.0, 0.04)],
            Self::Ubatch => [(0.03, 0.08), NONE, NONE],
            Self::UbatchWithRam => [(0.25, 0.25), NONE, NONE],
            Self::UbatchStep => [(0.0, 0.1), (0.0, 0.005), NONE],
            Self::UbatchMemory => [NONE, NONE, (0.0, 100.0)],
            Self::ThreadsBelowCores => [(-0.02, 0.05), (-0.03, 0.05), NONE],
            Self::ThreadsAboveCores => [(0.0, 0.04), (-0.02, 0.06), NONE],
            Self::ThreadsStep => [(0.0, 0.02), (0.0, 0.07), NONE],
            Self::Draft => [(-0.03, 0.05), (0.2, 0.3), (0.0, 300.0)],
            Self::DraftStep => [NONE, (0.0, 0.045), (0.0, 40.0)],
            Self::DraftLength => [NONE, (-0.04, 0.05), NONE],
            Self::DraftBend => [NONE, (-0.02, 0.008), NONE],
            Self::DraftWithRam => [NONE, (0.0, 0.1), NONE],
            Self::DraftWithUbatch => [NONE, NONE, (-50.0, 60.0)],
            Self::DraftWithCache => [NONE, (0.0, 0.08), NONE],
            Self::Lookup => [(0.0, 0.01), (0.0, 0.12), (0.0, 60.0)],
            Self::Cache => [(0.0, 0.05), (-0.05, 0.3), (0.0, 100.0)],
            Self::CacheSize => [NONE, (0.3, 0.25), NONE],
            Self::CacheSizeStep => [NONE, (0.0, 0.05), NONE],
            Self::CacheWithRam => [NONE, (0.05, 0.15), NONE],
            Self::CpuShare => [NONE, (0.08, 0.15), NONE],
            Self::CpuShareStep => [NONE, (0.0, 0.12), NONE],
            Self::Unmapped => [(0.06, 0.15), (0.0, 0.04), NONE],
            Self::Asked => [(0.0, 0.1), (0.0, 0.15), (0.0, 100.0)],
            Self::Rest => [(0.0, 0.01), (0.0, 0.01), NONE],
        }
    }
}

impl Sums {
    /// The effects of `setup`.
    pub fn of(space: &Space, setup: &Setup) -> Self {
        let placement = &space.placements[setup.offload];
        let slowdown = (space.placements[0].generation_tps / placement.generation_tps).ln();
        let mut sums = Self::default();
        sums.add(Effect::Machine, 0, 1.0);
        sums.add(Effect::Offload, 0, slowdown);
        let eighths = 8.0 * setup.offload as f64 / space.highest().max(1) as f64;
        sums.add_steps(Effect::OffloadStep, 0, eighths, 1.0);
        sums.add(Effect::Spare, 0, space.spare_mib(setup));
        let mut number = setup.offload as u64;
        for (lever, (choice, chosen)) in setup.choices.iter().zip(space.chosen(setup)).enumerate() {
            if chosen.meaning == Meaning::Asked {
                sums.add(Effect::Asked, (lever << 16 | choice) as u64, 1.0);
            }
            sums.add_choice(&chosen.meaning, placement.ram_share);
            number = number.wrapping_mul(67).wrapping_add(*choice as u64);
        }
        sums.add_interactions(space, setup);
        sums.add(Effect::Rest, number, 1.0);
        sums
    }

    /// Adds the effects of one choice. Many act on the work in RAM, and so grow with its share.
    fn add_choice(&mut self, meaning: &Meaning, ram_share: f64) {
        match *meaning {
            Meaning::Plain | Meaning::Asked => {}
            Meaning::Ubatch(tokens) => {
                let doublings = (tokens.max(1) as f64 / 512.0).log2();
                self.add(Effect::Ubatch, 0, doublings);
                self.add(Effect::UbatchWithRam, 0, doublings * ram_share.sqrt());
                self.add_steps(Effect::UbatchStep, 0, doublings, 1.0);
                self.add(Effect::UbatchMemory, 0, tokens as f64 / 512.0 - 1.0);
            }
            Meaning::Threads(per_core) => {
                let steps = 2.5 * per_core.log2();
                let side =
                    if steps < 0.0 { Effect::ThreadsBelowCores } else { Effect::ThreadsAboveCores };
                self.add(side, 0, steps.abs() * ram_share.sqrt());
                self.add_steps(Effect::ThreadsStep, 0, steps, ram_share.sqrt());
            }
            Meaning::Draft { drafter, length } => {
                let steps = 2.0 * (length.max(1) as f64 / 3.0).log2();
                self.add(Effect::Draft, drafter.into(), 1.0);
                self.add(Effect::DraftLength, drafter.into(), steps);
                self.add(Effect::DraftBend, drafter.into(), steps * steps);
                self.add_steps(Effect::DraftStep, drafter, steps, 1.0);
                self.add(Effect::DraftWithRam, drafter.into(), ram_share);
            }
            Meaning::Lookup => self.add(Effect::Lookup, 0, 1.0),
            Meaning::Cache { size, cpu_share } => {
                self.add(Effect::Cache, 0, 1.0);
                self.add(Effect::CacheSize, 0, size);
                self.add_steps(Effect::CacheSizeStep, 0, 4.0 * size, 1.0);
                self.add(Effect::CacheWithRam, 0, ram_share);
                self.add(Effect::CpuShare, 0, cpu_share);
                self.add_steps(Effect::CpuShareStep, 0, 2.0 * cpu_share, 1.0);
            }
            Meaning::Unmapped => self.add(Effect::Unmapped, 0, ram_share.sqrt()),
        }
    }

    /// Adds what a drafter does together with other choices.
    fn add_interactions(&mut self, space: &Space, setup: &Setup) {
        if !space.chosen(setup).any(|choice| matches!(choice.meaning, Meaning::Draft { .. })) {
            return;
        }
        for choice in space.chosen(setup) {
            match choice.meaning {
                Meaning::Cache { .. } => self.add(Effect::DraftWithCache, 0, 1.0),
                Meaning::Ubatch(tokens) => {
                    self.add(Effect::DraftWithUbatch, 0, tokens as f64 / 512.0 - 1.0);
                }
                _ => {}
            }
        }
    }

    /// Adds one effect for each whole step from 0 to `end`, and a part of one for what remains.
    fn add_steps(&mut self, effect: Effect, family: u8, end: f64, weight: f64) {
        const MOST_STEPS: f64 = 32.0;
        let distance = end.abs().min(MOST_STEPS);
        for step in 0..distance.ceil() as u64 {
            let number = u64::from(family) << 16 | u64::from(end < 0.0) << 8 | step;
            self.add(effect, number, weight * (distance - step as f64).min(1.0));
        }
    }

    /// Adds an effect `weight` times. `number` tells several of one kind apart.
    fn add(&mut self, effect: Effect, number: u64, weight: f64) {
        let id: EffectId = number << 8 | effect as u64;
        let sums = [&mut self.prompt, &mut self.generation, &mut self.memory];
        for (sum, (mean, spread)) in sums.into_iter().zip(effect.priors()) {
            if spread > 0.0 && weight != 0.0 {
                sum.push(Term { effect: id, weight, prior: Guess { mean, spread } });
            }
        }
    }
}
