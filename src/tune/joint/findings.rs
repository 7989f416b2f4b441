//! What all trials show together: how fast any setup is, whether it fits, and what has spilled.

use std::mem::discriminant;

use super::belief::{Belief, Guess, difference};
use super::effects::Sums;
use super::space::{Meaning, Setup, Space, Subject};
use super::trial::Trial;
use crate::base::devices::NOISE;
use crate::estimate::load_history::TrialOutcome;
use crate::tune::search::{Goal, Speed};

/// Two loads of one setup differ by this share, however well each one's repeats agree.
const MIN_NOISE: f64 = 0.008;
/// On a card that may be full, prompts that are slower than expected by this share, and by more
/// than the expectation is unsure, show a spill.
const CLIFF: f64 = 0.12;
/// How exact a reading of the card is, in MiB.
const MEMORY_NOISE: f64 = 30.0;

/// The model of the machine, as the trials have corrected it. [`super::search`] and
/// [`super::winner`] add further methods.
pub struct Findings<'a> {
    pub space: &'a Space,
    pub trials: &'a [Trial],
    pub goal: Goal,
    /// How each trial went, in the light of the others.
    pub outcomes: Vec<TrialOutcome>,
    /// The standard deviation of one load's speed, as a share.
    pub noise: f64,
    prompt: Belief,
    generation: Belief,
    memory: Belief,
    /// For each trial with an error, the levers whose value in it has never worked.
    suspects: Vec<(&'a Setup, Vec<usize>)>,
    /// The setups that were too large for the card.
    too_large: Vec<&'a Setup>,
    /// An offload at which nothing fits, whatever the card seems to have left.
    floor: Option<usize>,
}

impl<'a> Findings<'a> {
    pub fn of(space: &'a Space, trials: &'a [Trial], goal: Goal) -> Self {
        let mut findings = Self {
            space,
            trials,
            goal,
            outcomes: trials.iter().map(|trial| trial.outcome).collect(),
            noise: noise_of(trials, goal),
            prompt: Belief::default(),
            generation: Belief::default(),
            memory: Belief::default(),
            suspects: Vec::new(),
            too_large: Vec::new(),
            floor: None,
        };
        findings.learn_speeds();
        findings.learn_memory();
        findings
    }

    /// The trials of setups that have neither failed nor spilled.
    pub fn sound(&self) -> impl Iterator<Item = (&'a Setup, &'a Trial)> {
        let all = self.trials.iter().zip(&self.outcomes);
        let sound = all.filter(|(_, outcome)| **outcome == TrialOutcome::Ok);
        sound.filter_map(|(trial, _)| Some((trial.setup()?, trial)))
    }

    pub fn loads_of(&self, subject: &Subject) -> usize {
        self.trials.iter().filter(|trial| trial.subject == *subject).count()
    }

    pub fn is_tried(&self, setup: &Setup) -> bool {
        self.trials.iter().any(|trial| trial.setup() == Some(setup))
    }

    /// Learns from the trials with most room first, so that those can expose a spill in the others.
    fn learn_speeds(&mut self) {
        let mut timed = Vec::new();
        for (index, trial) in self.trials.iter().enumerate() {
            if let (TrialOutcome::Ok, Some(setup), Some(speed)) =
                (trial.outcome, trial.setup(), trial.speed)
            {
                let room = trial.left_mib.unwrap_or_else(|| self.space.spare_mib(setup));
                timed.push((room, index, setup, speed));
            }
        }
        timed.sort_by(|one, other| other.0.total_cmp(&one.0));
        for (nth, (_, index, setup, speed)) in timed.into_iter().enumerate() {
            let sums = Sums::of(self.space, setup);
            if nth > 0 && self.has_spilled(&self.trials[index], setup, &sums, speed) {
                self.outcomes[index] = TrialOutcome::Spill;
                continue;
            }
            let noise = self.noise.max(speed.noise / 2.0);
            self.prompt.observe(&sums.prompt, speed.prompt.ln(), noise);
            self.generation.observe(&sums.generation, speed.generation.ln(), noise);
        }
    }

    /// Whether a trial's prompts are too slow for all of it to be on the card.
    fn has_spilled(&self, trial: &Trial, setup: &Setup, sums: &Sums, speed: Speed) -> bool {
        if !self.space.uses_gpu() {
            return false;
        }
        // Some drivers spill before the card is full, so a plain sign counts even with room left.
        let is_beaten_by_less = self.trials.iter().any(|other| {
            let has_less_on_gpu = other.setup().is_some_and(|other| {
                other.choices == setup.choices && other.offload > setup.offload
            });
            has_less_on_gpu
                && other.speed.is_some_and(|other| speed.has_fallen_from(&other, Goal::Prompt))
        });
        let may_be_full = trial.fills_card() || trial.left_mib.is_none();
        let expected = self.prompt.predict(&sums.prompt);
        let least = expected.mean - CLIFF - 2.0 * expected.spread.hypot(self.noise);
        is_beaten_by_less || (may_be_full && speed.prompt.ln() < least)
    }

    /// Learns how far the estimate is off: exactly from a reading of the card, and else only that a
    /// setup has fitted or has not.
    fn learn_memory(&mut self) {
        let sound: Vec<_> = self.sound().collect();
        for (setup, trial) in &sound {
            let terms = Sums::of(self.space, setup).memory;
            let spare = self.space.spare_mib(setup);
            match trial.left_mib {
                Some(left) => self.memory.observe(&terms, left - spare, MEMORY_NOISE),
                None => self.memory.observe_above(&terms, NOISE.in_mib() - spare, MEMORY_NOISE),
            }
        }
        let lowest_sound = sound.iter().map(|(setup, _)| setup.offload).min().unwrap_or(0);
        let mut surprises = Vec::new();
        for (trial, outcome) in self.trials.iter().zip(&self.outcomes) {
            let Some(setup) = trial.setup() else { continue };
            if *outcome == TrialOutcome::Ok {
                continue;
            }
            let mut untested: Vec<usize> = (0..setup.choices.len()).collect();
            untested.retain(|lever| {
                !sound.iter().any(|(worked, _)| self.is_same_feature(*lever, setup, worked))
            });
            if *outcome == TrialOutcome::Error && !sound.is_empty() && !untested.is_empty() {
                self.suspects.push((setup, untested));
                continue;
            }
            self.too_large.push(setup);
            if setup.offload < lowest_sound && self.left_mib(setup).mean > 0.0 {
                surprises.push(setup.offload);
            }
            let terms = Sums::of(self.space, setup).memory;
            self.memory.observe_below(&terms, -self.space.spare_mib(setup), MEMORY_NOISE);
        }
        // One such failure may be due to its other choices, but hardly two.
        surprises.sort_unstable();
        self.floor = surprises.into_iter().nth_back(1);
    }

    /// Whether two setups use the same feature for a lever, so that both or neither should work.
    fn is_same_feature(&self, lever: usize, one: &Setup, other: &Setup) -> bool {
        let meaning = |setup: &Setup| &self.space.levers[lever][setup.choices[lever]].meaning;
        match (meaning(one), meaning(other)) {
            (Meaning::Draft { drafter: one, .. }, Meaning::Draft { drafter: other, .. }) => {
                one == other
            }
            (Meaning::Ubatch(_) | Meaning::Threads(_) | Meaning::Asked, _) => {
                one.choices[lever] == other.choices[lever]
            }
            (one, other) => discriminant(one) == discriminant(other),
        }
    }

    /// What `setup` will leave of the fullest card, in MiB.
    pub fn left_mib(&self, setup: &Setup) -> Guess {
        let error = self.memory.predict(&Sums::of(self.space, setup).memory);
        Guess { mean: self.space.spare_mib(setup) + error.mean, ..error }
    }

    /// Whether failures at this offload or at a higher one show that `setup` is too large.
    pub fn is_ruled_out(&self, setup: &Setup) -> bool {
        let mut failed = self.too_large.iter();
        self.floor.is_some_and(|floor| setup.offload <= floor)
            || failed
                .any(|failed| failed.choices == setup.choices && failed.offload >= setup.offload)
    }

    /// The probability that `setup` loads and does not spill.
    pub fn chance_to_work(&self, setup: &Setup) -> f64 {
        if self.sound().any(|(worked, _)| worked == setup) {
            return 1.0;
        }
        if !self.space.allows(setup) || self.is_ruled_out(setup) {
            return 0.0;
        }
        let mut chance = 1.0;
        if self.space.uses_gpu() {
            chance = self.left_mib(setup).chance_above(NOISE.in_mib());
        }
        for (failed, levers) in &self.suspects {
            let shared = levers.iter().filter(|lever| self.is_same_feature(**lever, failed, setup));
            chance *= 1.0 - shared.count() as f64 / levers.len() as f64;
        }
        chance
    }

    /// The choices of `setup` at the lowest offload that should leave `margin` MiB of the card, or
    /// else at the highest.
    pub fn settled(&self, setup: &Setup, margin: f64) -> Setup {
        let error = self.left_mib(setup).mean - self.space.spare_mib(setup);
        let mut settled = setup.at(0);
        while settled.offload < self.space.highest()
            && (self.space.spare_mib(&settled) + error < margin || self.is_ruled_out(&settled))
        {
            settled.offload += 1;
        }
        settled
    }

    /// The choices of `setup` at each offload that is worth a look: around the limit, as it is, and
    /// as written.
    pub fn resettled(&self, setup: &Setup) -> Vec<Setup> {
        let limit = self.settled(setup, NOISE.in_mib()).offload;
        let mut offloads =
            vec![limit.saturating_sub(1), limit, limit + 1, limit + 2, setup.offload];
        offloads.extend(self.space.own_offload);
        offloads.retain(|offload| *offload <= self.space.highest() && *offload + 1 >= limit);
        offloads.sort_unstable();
        offloads.dedup();
        offloads.into_iter().map(|offload| setup.at(offload)).collect()
    }

    /// Whether the choices of `setup` should fit at any offload.
    pub fn can_fit(&self, setup: &Setup) -> bool {
        !self.space.uses_gpu()
            || self.left_mib(&setup.at(self.space.highest())).mean >= NOISE.in_mib()
    }

    /// A setup's expected speed, in a form that others can be compared with.
    pub fn expect(&self, setup: &Setup) -> Expected {
        let sums = Sums::of(self.space, setup);
        let speed = Speed {
            prompt: self.prompt.mean(&sums.prompt).exp(),
            generation: self.generation.mean(&sums.generation).exp(),
            noise: 0.0,
        };
        Expected { score: speed.score(self.goal).ln(), speed, sums }
    }

    /// How much faster `one` is than `other`, as the logarithm of their ratio.
    pub fn gain(&self, one: &Expected, other: &Expected) -> Guess {
        let prompt = self.prompt.predict(&difference(&one.sums.prompt, &other.sums.prompt));
        let generation =
            self.generation.predict(&difference(&one.sums.generation, &other.sums.generation));
        let share = one.speed.prompt_share(self.goal);
        let spread = (share * prompt.spread).hypot((1.0 - share) * generation.spread);
        Guess { mean: one.score - other.score, spread }
    }
}

/// The speed that a setup is expected to have.
pub struct Expected {
    /// The logarithm of its speed for the goal.
    pub score: f64,
    speed: Speed,
    sums: Sums,
}

/// The standard deviation of one load's speed: by the repeats within a load, or by the loads of one
/// subject if those differ more.
fn noise_of(trials: &[Trial], goal: Goal) -> f64 {
    let mut within = Vec::new();
    let mut between = Vec::new();
    for (index, trial) in trials.iter().enumerate() {
        let Some(speed) = trial.speed else { continue };
        within.push(speed.noise);
        let earlier = trials[..index].iter().filter(|other| other.subject == trial.subject);
        for other in earlier.filter_map(|other| other.speed) {
            between.push((speed.score(goal) / other.score(goal)).ln().powi(2) / 2.0);
        }
    }
    within.sort_by(f64::total_cmp);
    let within = within.get(within.len() / 2).copied().unwrap_or(0.0);
    let between = (between.iter().sum::<f64>() / between.len().max(1) as f64).sqrt();
    within.max(between).max(MIN_NOISE)
}
