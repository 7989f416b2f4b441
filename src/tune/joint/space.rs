//! What the search may change, and what is known of it before any load.

use serde::{Deserialize, Serialize};

/// Keys with their values, as in a preset.
type Lines = Vec<(String, String)>;

/// One value of the offload. Its place in [`Space::placements`] is the number of layers that stay
/// off the GPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placement {
    /// The lines that it changes in the section.
    pub changes: Lines,
    /// What the estimate leaves of the fullest card, with all else as written. It is negative for
    /// what should not fit.
    pub spare_mib: f64,
    /// The forecast of generation, in tokens a second.
    pub generation_tps: f64,
    /// The share of a token's time that the forecast spends on weights in RAM.
    pub ram_share: f64,
}

/// What a [`Choice`] means to the engine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Meaning {
    /// The feature is off, or is as the engine has it by default.
    Plain,
    /// The tokens of a micro-batch.
    Ubatch(u64),
    /// The threads for each core.
    Threads(f64),
    /// A network that drafts up to `length` tokens. `drafter` tells a section's networks apart.
    Draft { drafter: u8, length: u64 },
    /// Drafts that are looked up in earlier text.
    Lookup,
    /// An expert cache, as a share of all the VRAM that it could have, and `moe-cache-cpu-share`.
    Cache { size: f64, cpu_share: f64 },
    /// Weights in RAM are copied, and not mapped from their file.
    Unmapped,
    /// A value that the user has asked for, of which nothing is known but its size.
    Asked,
}

/// One value of a lever.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub meaning: Meaning,
    /// The lines that it changes in the section.
    pub changes: Lines,
    /// How much more VRAM it takes than the section's own value, at the lowest offload and at the
    /// highest.
    pub extra_mib: [f64; 2],
    /// The highest offload at which RAM is enough for it.
    pub highest_offload: usize,
}

/// The values of one option, or of a few that belong together. The first is the section's own.
pub type Lever = Vec<Choice>;

/// One combination: an offload, and a choice for each lever.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub offload: usize,
    pub choices: Vec<usize>,
}

impl Setup {
    /// The same with another choice for one lever.
    pub fn with(&self, lever: usize, choice: usize) -> Self {
        let mut changed = self.clone();
        changed.choices[lever] = choice;
        changed
    }

    /// The same at another offload.
    pub fn at(&self, offload: usize) -> Self {
        Self { offload, choices: self.choices.clone() }
    }
}

/// What one load runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    Setup(Setup),
    /// The section as written, if it leaves its weights to `--fit`, so that no setup is like it.
    Written,
    /// The section without any option for speed, placed by `--fit`.
    PlainFit,
}

/// All combinations for one section on one machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Space {
    /// There is at least one, and only one without a GPU.
    pub placements: Vec<Placement>,
    pub levers: Vec<Lever>,
    /// The section's own offload. `None` if `--fit` moves its weights.
    pub own_offload: Option<usize>,
    /// Whether plain `--fit` differs from the section, and so takes a load of its own.
    pub compares_with_fit: bool,
    /// Whether each value gets a load, however little it promises.
    pub tries_every_value: bool,
}

impl Space {
    /// The offload that keeps all that it can off the GPU.
    pub fn highest(&self) -> usize {
        self.placements.len().saturating_sub(1)
    }

    pub fn uses_gpu(&self) -> bool {
        self.placements.len() > 1
    }

    /// The section's own choices at `offload`.
    pub fn own_at(&self, offload: usize) -> Setup {
        Setup { offload, choices: vec![0; self.levers.len()] }
    }

    /// The section as written.
    pub fn written(&self) -> Subject {
        self.own_offload.map_or(Subject::Written, |offload| Subject::Setup(self.own_at(offload)))
    }

    /// Whether `setup` names only offloads and choices that exist.
    pub fn contains(&self, setup: &Setup) -> bool {
        setup.offload < self.placements.len()
            && setup.choices.len() == self.levers.len()
            && self.levers.iter().zip(&setup.choices).all(|(lever, choice)| *choice < lever.len())
    }

    /// The choice that `setup` makes for each lever.
    pub fn chosen<'a>(&'a self, setup: &'a Setup) -> impl Iterator<Item = &'a Choice> {
        self.levers.iter().zip(&setup.choices).map(|(lever, choice)| &lever[*choice])
    }

    /// The lines that `setup` changes in the section.
    pub fn changes(&self, setup: &Setup) -> Lines {
        self.changed_lines(setup).cloned().collect()
    }

    pub fn changed_lines<'a>(
        &'a self,
        setup: &'a Setup,
    ) -> impl Iterator<Item = &'a (String, String)> {
        let of_levers = self.chosen(setup).flat_map(|choice| &choice.changes);
        self.placements[setup.offload].changes.iter().chain(of_levers)
    }

    /// What the estimate leaves of the fullest card under `setup`, in MiB.
    pub fn spare_mib(&self, setup: &Setup) -> f64 {
        let along = setup.offload as f64 / self.highest().max(1) as f64;
        let mut spare = self.placements[setup.offload].spare_mib;
        for Choice { extra_mib: [low, high], .. } in self.chosen(setup) {
            spare -= low + (high - low) * along;
        }
        spare
    }

    /// `setup` with no drafter and no expert cache, and no larger a micro-batch than the default.
    pub fn without_features(&self, setup: &Setup) -> Setup {
        let mut plain = setup.clone();
        for (choice, lever) in plain.choices.iter_mut().zip(&self.levers) {
            let wanted = match lever[*choice].meaning {
                Meaning::Draft { .. } | Meaning::Cache { .. } => Meaning::Plain,
                Meaning::Ubatch(513..) => Meaning::Ubatch(512),
                _ => continue,
            };
            *choice = lever.iter().position(|other| other.meaning == wanted).unwrap_or(*choice);
        }
        plain
    }

    /// `setup` with another choice for one lever. Looked-up drafts and the expert cache exclude each
    /// other, so choosing one turns the other off.
    pub fn moved(&self, setup: &Setup, lever: usize, choice: usize) -> Setup {
        let mut moved = setup.with(lever, choice);
        for (own, choices) in moved.choices.iter_mut().zip(&self.levers) {
            if let (Meaning::Lookup, Meaning::Cache { .. })
            | (Meaning::Cache { .. }, Meaning::Lookup) =
                (&self.levers[lever][choice].meaning, &choices[*own].meaning)
            {
                let off = choices.iter().position(|other| other.meaning == Meaning::Plain);
                *own = off.unwrap_or(*own);
            }
        }
        moved
    }

    /// `setup` with each expert cache that differs from its own only by being smaller, the largest
    /// first.
    pub fn with_smaller_caches(&self, setup: &Setup) -> Vec<Setup> {
        let mut smaller = Vec::new();
        for (lever, chosen) in self.chosen(setup).enumerate() {
            let Meaning::Cache { size: own_size, cpu_share: own_share } = chosen.meaning else {
                continue;
            };
            for (choice, other) in self.levers[lever].iter().enumerate().rev() {
                if let Meaning::Cache { size, cpu_share } = other.meaning
                    && size < own_size
                    && cpu_share == own_share
                {
                    smaller.push(setup.with(lever, choice));
                }
            }
        }
        smaller
    }

    /// Whether the choices of `setup` make sense together, and RAM is enough for them.
    pub fn allows(&self, setup: &Setup) -> bool {
        let mut has_cache = false;
        let mut has_lookup = false;
        for choice in self.chosen(setup) {
            if setup.offload > choice.highest_offload {
                return false;
            }
            has_cache |= matches!(choice.meaning, Meaning::Cache { .. });
            has_lookup |= choice.meaning == Meaning::Lookup;
        }
        // The cache holds experts from RAM, and serves no batch as long as a looked-up draft.
        let has_weights_in_ram = self.placements[setup.offload].ram_share > 0.0;
        !has_cache || (has_weights_in_ram && !has_lookup)
    }
}
