//! Generated machines on which the options interact.
//!
//! A machine adds up times for the work on the GPU, in RAM and on the bus. The search knows nothing
//! of that form, and gets a forecast and an estimate that are both off.

use fastrand::Rng;

use super::findings::Findings;
use super::search::Pace;
use super::space::{Choice, Lever, Meaning, Placement, Setup, Space, Subject};
use super::trial::Trial;
use crate::estimate::load_history::TrialOutcome;
use crate::tune::search::{Goal, Speed};

/// A number between `low` and `high`.
fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low + (high - low) * rng.f64()
}

/// A model on a machine. Times are in milliseconds for a token, and sizes in MiB.
#[derive(Clone, Debug)]
pub struct Machine {
    pub layers: usize,
    pub layer_mib: f64,
    /// What the card has for experts, with nothing else turned on.
    pub room_mib: f64,
    /// What each 512 tokens of a micro-batch take, and what the drafter does.
    pub ubatch_mib: f64,
    pub drafter_mib: f64,
    /// How much more the estimate leaves of the card than there is.
    pub estimate_error_mib: f64,
    pub gpu_ms: f64,
    /// The time for all experts, if they are in RAM.
    pub ram_ms: f64,
    /// How many times as long an expert takes to upload as to compute in RAM.
    pub upload: f64,
    /// How unevenly experts are chosen. The lower it is, the more a small cache hits.
    pub evenness: f64,
    /// The threads for each core that are fastest, and what each halving or doubling loses.
    pub best_threads: f64,
    pub threads_loss: f64,
    /// The share of drafted tokens that is accepted.
    pub acceptance: f64,
    /// What each drafted token adds to the time in RAM.
    pub draft_cost: f64,
    /// The factors on generation of looked-up drafts, and on uploads of unmapped weights.
    pub lookup_gain: f64,
    pub unmapped_gain: f64,
    pub has_drafter: bool,
    pub has_cache: bool,
    /// Whether its drafter crashes the engine.
    pub drafter_fails: bool,
    /// Whether too large a load is only slow, and whether the card's memory can be read.
    pub spills: bool,
    pub is_card_read: bool,
    /// Whether no option but the offload has any effect on speed.
    pub is_indifferent: bool,
    /// The share of their speed that prompts lose on a card that is nearly full.
    pub sag: f64,
    /// The standard deviation of one request's speed.
    pub noise: f64,
    pub own_offload: Option<usize>,
    /// How many times as slow the forecast takes RAM to be as it is.
    pub forecast_error: f64,
}

impl Machine {
    pub fn generate(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let layers = rng.usize(24..=48);
        let layer_mib = between(rng, 250.0, 550.0);
        let on_card = between(rng, 0.15, 0.75);
        let limit = (layers as f64 * (1.0 - on_card)) as usize;
        Self {
            layers,
            layer_mib,
            room_mib: on_card * layers as f64 * layer_mib,
            ubatch_mib: between(rng, 100.0, 350.0),
            drafter_mib: between(rng, 400.0, 1400.0),
            estimate_error_mib: between(rng, -700.0, 400.0),
            gpu_ms: between(rng, 5.0, 14.0),
            ram_ms: between(rng, 12.0, 45.0),
            upload: between(rng, 0.0, 2.2).exp(),
            evenness: between(rng, 0.3, 0.9),
            best_threads: [0.5, 0.75, 1.0, 1.0, 2.0][rng.usize(..5)],
            threads_loss: between(rng, 0.05, 0.35),
            acceptance: between(rng, 0.3, 0.9),
            draft_cost: between(rng, 0.2, 0.8),
            lookup_gain: between(rng, 0.88, 1.1),
            unmapped_gain: if rng.bool() { between(rng, 1.0, 1.5) } else { 1.0 },
            has_drafter: rng.u8(..4) > 0,
            has_cache: rng.u8(..4) > 0,
            drafter_fails: false,
            spills: rng.u8(..3) == 0,
            is_card_read: true,
            is_indifferent: false,
            sag: 0.0,
            noise: between(rng, 0.003, 0.015),
            own_offload: [None, Some(layers), Some(limit + 3), Some(limit - 2)][rng.usize(..4)],
            forecast_error: between(rng, 0.6, 1.6),
        }
    }

    /// The space that the search is given.
    pub fn space(&self) -> Space {
        let placement = |offload: usize| {
            let in_ram = self.ram_ms * self.forecast_error * offload as f64 / self.layers as f64;
            let on_card = (self.layers - offload) as f64 * self.layer_mib;
            let is_own = Some(offload) == self.own_offload;
            Placement {
                changes: if is_own { Vec::new() } else { vec![line("n-cpu-moe", offload)] },
                spare_mib: self.room_mib - on_card + self.estimate_error_mib,
                generation_tps: 1000.0 / (self.gpu_ms + in_ram),
                ram_share: in_ram / (self.gpu_ms + in_ram),
            }
        };
        Space {
            placements: (0..=self.layers).map(placement).collect(),
            levers: self.levers(),
            own_offload: self.own_offload,
            compares_with_fit: self.own_offload.is_some(),
            tries_every_value: false,
        }
    }

    fn levers(&self) -> Vec<Lever> {
        let choice = |meaning, changes, mib| Choice {
            meaning,
            changes,
            extra_mib: [mib, mib],
            highest_offload: self.layers,
        };
        let own = |meaning| vec![choice(meaning, Vec::new(), 0.0)];
        let mut ubatch = own(Meaning::Ubatch(512));
        for tokens in [256, 1024, 2048] {
            let mib = 200.0 * (tokens as f64 / 512.0 - 1.0);
            ubatch.push(choice(Meaning::Ubatch(tokens), vec![line("ubatch-size", tokens)], mib));
        }
        let mut threads = own(Meaning::Threads(1.0));
        for count in [4, 6, 7, 16] {
            let meaning = Meaning::Threads(f64::from(count) / 8.0);
            threads.push(choice(meaning, vec![line("threads", count)], 0.0));
        }
        let mut drafts = own(Meaning::Plain);
        drafts.push(choice(Meaning::Lookup, vec![line("spec-type", "ngram-mod")], 0.0));
        for length in [1, 2, 3, 4, 6, 8].into_iter().filter(|_| self.has_drafter) {
            let mut changes = vec![line("spec-type", "draft-mtp")];
            changes.extend((length != 3).then(|| line("spec-draft-n-max", length)));
            let mib = 0.85 * self.drafter_mib + 50.0 * length as f64;
            drafts.push(choice(Meaning::Draft { drafter: 0, length }, changes, mib));
        }
        let mut cache = own(Meaning::Plain);
        for size in [0.25, 0.5, 0.625, 0.75, 0.875, 1.0].into_iter().filter(|_| self.has_cache) {
            for cpu_share in [0.0, 0.5, 0.95] {
                let mut changes = vec![line("moe-cache-mib", self.cache_mib(size))];
                changes.extend((cpu_share > 0.0).then(|| line("moe-cache-cpu-share", cpu_share)));
                let meaning = Meaning::Cache { size, cpu_share };
                cache.push(choice(meaning, changes, self.cache_mib(size)));
            }
        }
        let mut mode = own(Meaning::Plain);
        mode.push(choice(Meaning::Unmapped, vec![line("load-mode", "none")], 0.0));
        vec![ubatch, threads, drafts, cache, mode]
    }

    fn cache_mib(&self, size: f64) -> f64 {
        (size * (self.room_mib + self.estimate_error_mib)).round()
    }

    /// What a setup really leaves of the card.
    fn left_mib(&self, space: &Space, setup: &Setup) -> f64 {
        let mut left = self.room_mib - (self.layers - setup.offload) as f64 * self.layer_mib;
        let mut batch_mib = 0.0;
        for choice in space.chosen(setup) {
            match choice.meaning {
                Meaning::Ubatch(tokens) => {
                    batch_mib = self.ubatch_mib * (tokens as f64 / 512.0 - 1.0);
                    left -= batch_mib;
                }
                Meaning::Draft { length, .. } => {
                    left -= self.drafter_mib + 60.0 * length as f64 + 0.3 * batch_mib;
                }
                Meaning::Cache { size, .. } => left -= self.cache_mib(size),
                _ => {}
            }
        }
        left
    }

    /// A setup's speeds without noise, if it fits.
    fn speed(&self, space: &Space, setup: &Setup) -> Speed {
        let in_ram = setup.offload as f64 / self.layers as f64;
        let mut cpu = 1.0;
        let mut ram = self.ram_ms * in_ram;
        let mut gpu = self.gpu_ms;
        let mut tokens_a_pass = 1.0;
        let mut prompt_gpu = self.gpu_ms / 25.0;
        let mut prompt_bus = in_ram * self.ram_ms * self.upload.sqrt() / 15.0;
        for choice in space.chosen(setup).filter(|_| !self.is_indifferent) {
            match choice.meaning {
                Meaning::Ubatch(tokens) => {
                    prompt_bus *= (512.0 / tokens as f64).powf(0.8);
                    prompt_gpu *= (512.0 / tokens.min(1024) as f64).powf(0.15);
                }
                Meaning::Threads(per_core) => {
                    cpu = 1.0 + self.threads_loss * (per_core / self.best_threads).log2().abs();
                }
                Meaning::Draft { length, .. } => {
                    let accepted = self.acceptance.powi(length as i32 + 1);
                    tokens_a_pass = (1.0 - accepted) / (1.0 - self.acceptance);
                    ram *= 1.0 + self.draft_cost * length as f64;
                    gpu *= 1.0 + 0.15 * length as f64;
                    prompt_gpu *= 1.15;
                }
                Meaning::Lookup => tokens_a_pass = self.lookup_gain,
                Meaning::Cache { size, cpu_share } => {
                    let held = self.cache_mib(size) / (setup.offload as f64 * self.layer_mib);
                    let misses = 1.0 - held.min(1.0).powf(self.evenness);
                    // The CPU and the bus work side by side.
                    let on_cpu = cpu_share * cpu;
                    let on_bus = (1.0 - cpu_share) * self.upload;
                    cpu = 0.08 + misses * (on_cpu.max(on_bus) + 0.3 * on_cpu.min(on_bus));
                }
                Meaning::Unmapped => prompt_bus /= self.unmapped_gain,
                Meaning::Plain | Meaning::Asked => {}
            }
        }
        Speed {
            prompt: 1000.0 / (prompt_gpu + prompt_bus),
            generation: 1000.0 * tokens_a_pass / (gpu + ram * cpu),
            noise: 0.0,
        }
    }

    /// The setup that a subject comes to. `--fit` leaves a GiB.
    fn setup_of(&self, space: &Space, subject: &Subject) -> Setup {
        if let Subject::Setup(setup) = subject {
            return setup.clone();
        }
        let mut all = (0..self.layers).map(|offload| space.own_at(offload));
        all.find(|setup| self.left_mib(space, setup) > 1024.0).unwrap_or(space.own_at(self.layers))
    }

    /// One load without noise.
    fn exact_trial(&self, space: &Space, subject: &Subject) -> Trial {
        let setup = self.setup_of(space, subject);
        let failed =
            |outcome| Trial { subject: subject.clone(), outcome, speed: None, left_mib: None };
        let left = self.left_mib(space, &setup);
        if left < 0.0 && !self.spills {
            return failed(TrialOutcome::Oom);
        }
        let is_draft = |choice: &Choice| matches!(choice.meaning, Meaning::Draft { .. });
        if self.drafter_fails && space.chosen(&setup).any(is_draft) {
            return failed(TrialOutcome::Error);
        }
        let mut speed = self.speed(space, &setup);
        if left < self.layer_mib {
            speed.prompt *= 1.0 - self.sag;
        }
        if left < 0.0 {
            speed.prompt *= 0.4;
            speed.generation *= 0.97_f64.powf(1.0 - left / self.layer_mib);
        }
        let left_mib = self.is_card_read.then_some(left.max(0.0));
        Trial { speed: Some(speed), left_mib, ..failed(TrialOutcome::Ok) }
    }

    /// One load: the median of three noisy requests, on a machine that also drifts between loads.
    pub fn trial(&self, space: &Space, subject: &Subject, rng: &mut Rng) -> Trial {
        let mut trial = self.exact_trial(space, subject);
        let mut shake = || self.noise * ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0);
        let drift = shake() / 2.0;
        if let Some(Speed { prompt, generation, noise }) = &mut trial.speed {
            for speed in [prompt, generation] {
                let mut errors = [shake(), shake(), shake()];
                errors.sort_by(f64::total_cmp);
                *speed *= (drift + errors[1]).exp();
                *noise = noise.max((errors[2] - errors[0]) / 2.0);
            }
        }
        trial
    }

    /// A subject's true speed for `goal`; 0 if it fails.
    pub fn score(&self, space: &Space, subject: &Subject, goal: Goal) -> f64 {
        self.exact_trial(space, subject).speed.map_or(0.0, |speed| speed.score(goal))
    }

    /// The best of all combinations that leave the card a little room.
    pub fn exhaustive_best(&self, space: &Space, goal: Goal) -> Setup {
        let mut all = vec![space.own_at(0)];
        for (lever, choices) in space.levers.iter().enumerate() {
            let with_each = |setup: &Setup| -> Vec<Setup> {
                (0..choices.len()).map(|choice| setup.with(lever, choice)).collect()
            };
            all = all.iter().flat_map(with_each).collect();
        }
        let mut best = (0.0, space.own_at(self.layers));
        for mut setup in all {
            // A higher offload than the lowest that fits is never faster here.
            let missing = 64.0 - self.left_mib(space, &setup.at(0));
            setup.offload = (missing / self.layer_mib).ceil() as usize;
            if setup.offload <= self.layers && space.allows(&setup) {
                let score = self.score(space, &Subject::Setup(setup.clone()), goal);
                if score > best.0 {
                    best = (score, setup);
                }
            }
        }
        best.1
    }

    /// Runs a whole search, and returns its trials.
    pub fn search(&self, space: &Space, goal: Goal, seed: u64) -> Vec<Trial> {
        let mut rng = Rng::with_seed(seed);
        let mut trials = Vec::new();
        while let Some(subject) = Findings::of(space, &trials, goal).next_load(Pace::Ample) {
            trials.push(self.trial(space, &subject, &mut rng));
            assert!(trials.len() <= 20, "too many loads on {self:?}");
        }
        trials
    }
}

fn line(key: &str, value: impl ToString) -> (String, String) {
    (key.to_owned(), value.to_string())
}
