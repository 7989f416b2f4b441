//! What is best, and which of its changes are too small to tell from noise.

use super::belief::Guess;
use super::findings::Findings;
use super::space::{Meaning, Setup, Subject};
use crate::tune::search::Speed;

/// What each changed line has to gain, as a share.
const LINE_COST: f64 = 0.01;
/// A gain is sure if it exceeds that by so many times its own uncertainty.
const SURE: f64 = 2.0;
/// And it is likely if by so many.
const LIKELY: f64 = 0.5;
/// A setup counts as a rival if it is so likely to work.
const MOSTLY_FITS: f64 = 0.7;

impl<'a> Findings<'a> {
    /// The subject to keep. It has been measured, and is the section as written unless it surely
    /// beats that. `None` if nothing works.
    ///
    /// Each of its changes surely gains. Only for a sure gain as a whole is it enough that each
    /// likely does.
    pub fn winner(&self) -> Option<Subject> {
        let ranked = self.ranked();
        let best_with = |certainty| {
            let mut all = ranked.iter().copied();
            all.find(|setup| self.without_doubtful_changes(setup, certainty).is_empty())
        };
        let found = match (best_with(SURE), best_with(LIKELY)) {
            (Some(sure), Some(likely)) => {
                let gain = self.gain(&self.expect(likely), &self.expect(sure));
                Some(if is_gain(gain, SURE) { likely } else { sure })
            }
            (sure, likely) => sure.or(likely),
        };
        let as_subject = |setup: &Setup| Subject::Setup(self.lean(setup, true));
        let written = self.space.written();
        if self.speed_of(&written).is_none() {
            return found.or(self.leader()).map(as_subject);
        }
        let faster = found.map(as_subject).filter(|found| self.is_surely_faster(found, &written));
        Some(faster.unwrap_or(written))
    }

    /// The mean speeds of a subject's loads. `None` if none has been timed.
    pub fn speed_of(&self, subject: &Subject) -> Option<Speed> {
        let own = self.trials.iter().filter(|trial| trial.subject == *subject);
        let speeds: Vec<Speed> = own.filter_map(|trial| trial.speed).collect();
        let count = speeds.len() as f64;
        let mean = |part: fn(&Speed) -> f64| speeds.iter().map(part).sum::<f64>() / count;
        (!speeds.is_empty()).then(|| Speed {
            prompt: mean(|speed| speed.prompt),
            generation: mean(|speed| speed.generation),
            noise: mean(|speed| speed.noise),
        })
    }

    /// Whether `one` is faster than `other` beyond the noise, by their own loads alone.
    pub fn is_surely_faster(&self, one: &Subject, other: &Subject) -> bool {
        let Some((faster, slower)) = self.speed_of(one).zip(self.speed_of(other)) else {
            return false;
        };
        let mean = (faster.score(self.goal) / slower.score(self.goal)).ln();
        let variance = 1.0 / self.loads_of(one) as f64 + 1.0 / self.loads_of(other) as f64;
        is_gain(Guess { mean, spread: self.noise * variance.sqrt() }, SURE)
    }

    /// What the lines that `setup` changes have to gain.
    pub(super) fn cost(&self, setup: &Setup) -> f64 {
        LINE_COST * self.space.changed_lines(setup).count() as f64
    }

    /// The setups that have worked, by their expected speed less their cost, the highest first.
    fn ranked(&self) -> Vec<&'a Setup> {
        let merit = |setup| self.expect(setup).score - self.cost(setup);
        let mut ranked: Vec<_> = self.sound().map(|(setup, _)| (merit(setup), setup)).collect();
        ranked.sort_by(|one, other| other.0.total_cmp(&one.0));
        ranked.into_iter().map(|(_, setup)| setup).collect()
    }

    /// The setup that seems best so far, however unsure that is.
    pub(super) fn leader(&self) -> Option<&'a Setup> {
        self.ranked().first().copied()
    }

    /// `setup` without its changes that do not surely gain, the least first. With `only_tried`, it
    /// drops no change without which it has not been loaded.
    pub(super) fn lean(&self, setup: &Setup, only_tried: bool) -> Setup {
        let mut lean = setup.clone();
        for _ in 0..=self.space.levers.len() {
            let mut simpler = self.without_doubtful_changes(&lean, SURE).into_iter();
            match simpler.find(|other| !only_tried || self.is_tried(other)) {
                Some(other) => lean = other,
                None => break,
            }
        }
        lean
    }

    /// `setup` without each of its changes that does not gain with `certainty`, the fastest first.
    fn without_doubtful_changes(&self, setup: &Setup, certainty: f64) -> Vec<Setup> {
        let expected = self.expect(setup);
        let simpler = self.simpler_than(setup).into_iter();
        let gains = simpler.map(|other| (self.gain(&expected, &self.expect(&other)), other));
        let mut doubtful: Vec<_> = gains.filter(|(gain, _)| !is_gain(*gain, certainty)).collect();
        doubtful.sort_by(|one, other| one.0.mean.total_cmp(&other.0.mean));
        doubtful.into_iter().map(|(_, other)| other).collect()
    }

    /// For each change of `setup` that only the model speaks for, a setup without it to load. Those
    /// with the least sure gain come first, each with that gain in standard deviations.
    pub(super) fn missing_comparisons(&self, setup: &Setup) -> Vec<(f64, Setup)> {
        let expected = self.expect(setup);
        let mut missing = Vec::new();
        for lever in (0..setup.choices.len()).filter(|lever| setup.choices[*lever] > 0) {
            if self.is_compared(lever, setup.choices[lever]) {
                continue;
            }
            let mut without = self.resettled(&setup.with(lever, 0));
            without
                .retain(|other| !self.is_tried(other) && self.chance_to_work(other) > MOSTLY_FITS);
            // The lowest offload is the strongest rival.
            if let Some(other) = without.into_iter().next() {
                let gain = self.gain(&expected, &self.expect(&other));
                missing.push((gain.mean / gain.spread, other));
            }
        }
        missing.sort_by(|one, other| one.0.total_cmp(&other.0));
        missing
    }

    /// Whether two loads have differed only in whether they had this choice, and in no more offload
    /// than that takes.
    fn is_compared(&self, lever: usize, choice: usize) -> bool {
        let mut having = self.sound().filter(|(setup, _)| setup.choices[lever] == choice);
        having.any(|(with, _)| {
            let wanted = with.with(lever, 0);
            let highest = self.settled(&wanted, 0.0).offload.max(with.offload) + 1;
            self.sound()
                .any(|(other, _)| other.choices == wanted.choices && other.offload <= highest)
        })
    }

    /// The setups that should work, and do without one of the changes of `setup`.
    fn simpler_than(&self, setup: &Setup) -> Vec<Setup> {
        let mut simpler = Vec::new();
        for (lever, chosen) in self.space.chosen(setup).enumerate() {
            for (choice, other) in self.space.levers[lever].iter().enumerate() {
                let is_part = other.changes.len() < chosen.changes.len()
                    && other.changes.iter().all(|line| chosen.changes.contains(line));
                let turns_off = other.meaning == Meaning::Plain && chosen.meaning != Meaning::Plain;
                let replaces_own = setup.choices[lever] > 0;
                if is_part || (turns_off && replaces_own) {
                    let mut others = self.resettled(&setup.with(lever, choice));
                    // A new feature needs some value, and an untried default has no claim to be it.
                    others.retain(|other| choice == 0 || turns_off || self.is_tried(other));
                    simpler.extend(others);
                }
                // Of two micro-batches that are as fast, the smaller leaves more memory free.
                if let (Meaning::Ubatch(own), Meaning::Ubatch(smaller)) =
                    (&chosen.meaning, &other.meaning)
                    && choice > 0
                    && chosen.changes.len() >= other.changes.len()
                    && smaller < own
                    && self.is_tried(&setup.with(lever, choice))
                {
                    simpler.push(setup.with(lever, choice));
                }
            }
        }
        simpler.extend(self.space.own_offload.map(|offload| setup.at(offload)));
        simpler.retain(|other| {
            let takes_no_more = self.space.spare_mib(other) >= self.space.spare_mib(setup);
            other != setup
                && self.chance_to_work(other) > if takes_no_more { 0.0 } else { MOSTLY_FITS }
        });
        simpler
    }
}

/// Whether a gain is worth a changed line, even if it is `certainty` standard deviations less.
fn is_gain(gain: Guess, certainty: f64) -> bool {
    gain.mean - certainty * gain.spread > LINE_COST
}
