//! What to load next.
//!
//! The search opens with the section as written, a load that surely fits, and plain `--fit`. Then
//! it explores: each load is the setup near the leader with the highest expected improvement. It
//! closes by loading the leader without each change whose gain is in doubt or only inferred, and by
//! measuring the winner again.

use super::findings::{Expected, Findings};
use super::space::{Meaning, Setup, Subject};
use super::trial::Trial;
use crate::estimate::load_history::TrialOutcome;

/// How many loads a search may take.
pub const MAX_LOADS: usize = 20;
/// How many of them are kept for closing.
const CLOSING_LOADS: usize = 3;
/// How many levers one load may move from the leader. Prompts and generation are timed apart, so a
/// load can answer two questions.
const MOVES_PER_LOAD: usize = 2;
/// A load that is expected to gain less than this share is not worth its time.
const MIN_PROMISE: f64 = 0.001;
/// Nor is one that is less likely than this to work.
const MIN_CHANCE: f64 = 0.2;
/// A gain of so many standard deviations needs a load without it only if one is to spare.
const PLAIN_GAIN: f64 = 6.0;
/// The MiB that a load should leave of the card by the estimate, to be safe from a spill.
const SAFE_MARGIN: f64 = 600.0;

/// How much time there is for further loads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Ample,
    /// Each load moves one lever, so that its result can be used even if it is the last.
    Short,
    /// It explores no more.
    Closing,
}

impl Pace {
    /// The pace of a run that has `done` some loads, and has time for so many more.
    pub fn of(done: usize, loads_left: f64) -> Self {
        // A short run keeps less time for closing, or resuming it would never get further.
        if loads_left < (done as f64 / 3.0).min(CLOSING_LOADS as f64) {
            Self::Closing
        } else if loads_left < 2.0 * CLOSING_LOADS as f64 {
            Self::Short
        } else {
            Self::Ample
        }
    }
}

impl Findings<'_> {
    /// What to load next; `None` if the search has ended.
    pub fn next_load(&self, pace: Pace) -> Option<Subject> {
        let loads_left = MAX_LOADS.checked_sub(self.trials.len()).filter(|left| *left > 0)?;
        if self.loads_of(&self.space.written()) == 0 {
            return Some(self.space.written());
        }
        if let Some(setup) = self.safe_start() {
            return Some(Subject::Setup(setup));
        }
        let leader = self.leader()?;
        if self.space.compares_with_fit && self.loads_of(&Subject::PlainFit) == 0 {
            return Some(Subject::PlainFit);
        }
        let unproven = self.missing_comparisons(leader);
        let needed = unproven.iter().filter(|(sureness, _)| *sureness < PLAIN_GAIN).count();
        if pace != Pace::Closing
            && loads_left > CLOSING_LOADS.max(needed + 1)
            && let Some(setup) =
                self.untried_value(leader).or_else(|| self.most_promising(leader, pace))
        {
            return Some(Subject::Setup(setup));
        }
        self.closing_load(leader)
    }

    /// A setup with room to spare, until one has worked. Without it, trials that have all spilled
    /// would look sound beside each other.
    fn safe_start(&self) -> Option<Setup> {
        let is_safe = |(setup, trial): (&Setup, &Trial)| {
            let has_room = match trial.left_mib {
                Some(_) => !trial.fills_card(),
                None => self.space.spare_mib(setup) >= SAFE_MARGIN,
            };
            has_room || setup.offload == self.space.highest()
        };
        if self.sound().any(is_safe) {
            return None;
        }
        let tried = self.trials.iter().filter_map(Trial::setup).count();
        // An error may have nothing to do with memory. If no offload mends it, that should show soon.
        let errors = self.trials.iter().filter(|trial| trial.outcome == TrialOutcome::Error);
        let margin = match errors.count() {
            0 | 1 => SAFE_MARGIN * 2.0_f64.powi(tried.saturating_sub(1) as i32),
            _ => f64::INFINITY,
        };
        let own = self.space.own_at(self.space.highest());
        for start in [own.clone(), self.space.without_features(&own)] {
            let mut setup = self.settled(&start, margin);
            while self.is_tried(&setup) && setup.offload < self.space.highest() {
                setup.offload += 1;
            }
            if !self.is_tried(&setup) {
                return Some(setup);
            }
        }
        None
    }

    /// The leader with a value that no load has had, if the space asks for a load of each.
    fn untried_value(&self, leader: &Setup) -> Option<Setup> {
        if !self.space.tries_every_value {
            return None;
        }
        let is_new = |setup: &Setup| {
            let tried = || self.trials.iter().filter_map(Trial::setup);
            let mut choices = setup.choices.iter().enumerate();
            choices.any(|(lever, choice)| tried().all(|other| other.choices[lever] != *choice))
        };
        let moves = self.moves_from(leader).into_iter().filter(is_new);
        let mut placed = moves.flat_map(|moved| self.resettled(&moved));
        placed.find(|setup| {
            setup.offload >= leader.offload && self.chance_to_work(setup) > MIN_CHANCE
        })
    }

    /// The untried setup near the leader that is expected to improve on it most.
    fn most_promising(&self, leader: &Setup, pace: Pace) -> Option<Setup> {
        let to_beat = self.expect(leader);
        let mut best = (0.0, leader.clone());
        let moves = if pace == Pace::Ample { MOVES_PER_LOAD } else { 1 };
        for _ in 0..moves {
            for setup in self.moves_from(&best.1).iter().flat_map(|moved| self.resettled(moved)) {
                let promise = self.promise(&setup, leader, &to_beat);
                if promise > best.0 {
                    best = (promise, setup);
                }
            }
        }
        (best.0 >= MIN_PROMISE).then_some(best.1)
    }

    /// `start`, and all that differs from it in one lever. A value for which the others leave no
    /// room at any offload gets theirs.
    fn moves_from(&self, start: &Setup) -> Vec<Setup> {
        let plain = self.space.without_features(start);
        let mut moves = vec![start.clone()];
        for (lever, choices) in self.space.levers.iter().enumerate() {
            for choice in (0..choices.len()).filter(|choice| *choice != start.choices[lever]) {
                if self.skips_plain(lever, choice) {
                    continue;
                }
                let moved = self.space.moved(start, lever, choice);
                if !self.can_fit(&moved) {
                    moves.push(plain.with(lever, choice));
                    let mut smaller = self.space.with_smaller_caches(&moved).into_iter();
                    moves.extend(smaller.find(|setup| self.can_fit(setup)));
                }
                moves.push(moved);
            }
        }
        moves
    }

    /// Whether a choice would replace the section's drafter by looked-up drafts before any load has
    /// gone without both. Its gain could then be all from what it turns off.
    fn skips_plain(&self, lever: usize, choice: usize) -> bool {
        let choices = &self.space.levers[lever];
        let mut tried = self.trials.iter().filter_map(Trial::setup);
        choices[choice].meaning == Meaning::Lookup
            && matches!(choices[0].meaning, Meaning::Draft { .. })
            && tried.all(|setup| choices[setup.choices[lever]].meaning != Meaning::Plain)
    }

    /// The expected improvement of a load of `setup` on the leader.
    fn promise(&self, setup: &Setup, leader: &Setup, to_beat: &Expected) -> f64 {
        let chance = self.chance_to_work(setup);
        if chance < MIN_CHANCE || self.is_tried(setup) {
            return 0.0;
        }
        let mut gain = self.gain(&self.expect(setup), to_beat);
        gain.mean -= self.cost(setup) - self.cost(leader);
        // A load that fails also teaches nothing of speed, so the risk counts twice.
        chance * chance * gain.expected_gain()
    }

    /// A load that settles a doubt about the leader, or confirms the winner.
    fn closing_load(&self, leader: &Setup) -> Option<Subject> {
        let lean = self.lean(leader, false);
        if !self.is_tried(&lean) {
            return Some(Subject::Setup(lean));
        }
        if let Some((_, without)) = self.missing_comparisons(&lean).into_iter().next() {
            return Some(Subject::Setup(without));
        }
        let written = self.space.written();
        let leader = Subject::Setup(leader.clone());
        let winner = self.winner()?;
        if leader == written && winner == written {
            return None;
        }
        let enough = if leader == winner { 2 } else { 3 };
        let mut again = vec![leader, winner, written];
        again.retain(|subject| self.speed_of(subject).is_some() && self.loads_of(subject) < enough);
        again.into_iter().min_by_key(|subject| self.loads_of(subject))
    }
}
