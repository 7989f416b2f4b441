//! The scheduler's promises, checked against the simulated world.

use super::scenario::{CAPACITY, RAM};
use super::world::{Happening, Process, World};
use crate::base::devices::Claim;
use crate::base::error::Error;
use crate::base::ids::{InstanceId, PoolId, ProcessKey};
use crate::base::units::Size;
use crate::schedule::messages::{Event, Refusal, StopReason};

impl World {
    /// Checks that a model is refused for memory only if it really could not have it.
    pub(super) fn check_refusal(&mut self, refusal: &Refusal) {
        match refusal {
            Refusal::RamHeld { .. } => self.note("RAM held"),
            Refusal::BackingOff { .. } => self.note("back-off"),
            Refusal::MemoryHeld { pool, need, .. } if !self.scenario.other_programs_change => {
                let pinned = self.processes.values().filter(|process| self.is_pinned(process));
                let available = CAPACITY
                    - self.foreign[pool]
                    - pinned.filter_map(|process| self.takes(process, pool)).sum();
                assert!(*need > available, "refused {need}, though {available} could be had");
                self.note("memory held");
            }
            _ => {}
        }
    }

    fn is_pinned(&self, process: &Process) -> bool {
        self.scenario.models[&process.model].profile.as_ref().is_some_and(|profile| profile.pin)
    }

    /// Checks that a model is wanted and has room, and schedules how its load goes.
    pub(super) fn spawn(&mut self, instance: InstanceId, model: ProcessKey) {
        let claim =
            &self.scenario.models[&model].profile.clone().expect("it failed its inspection").claim;
        let mut wanted =
            self.waiting.values().map(|(model, _)| model).chain(self.accepted.values());
        assert!(wanted.any(|wanted| *wanted == model), "nobody waits for {model}");
        let alive: Vec<&Process> =
            self.processes.values().filter(|process| !process.is_dead).collect();
        assert!(alive.iter().all(|process| process.model != model), "{model} runs twice");
        assert!(self.scenario.models_max.is_none_or(|models_max| alive.len() < models_max));

        let in_ram =
            self.resident().into_values().sum::<Size>() + self.scenario.models[&model].resident;
        assert!(in_ram <= RAM, "{model} is spawned into too little RAM");

        let mut fits = true;
        for pool in claim.keys() {
            fits &= self.check_room(pool, claim) >= self.scenario.models[&model].takes[pool];
        }
        let fails = !fits || self.chance(self.scenario.models[&model].failing_loads);
        let process = Process { model, is_ready: false, is_stopping: false, is_dead: false };
        assert!(self.processes.insert(instance, process).is_none(), "an id is used again");
        if fails {
            let cause = if !fits || self.chance(30) { "memory" } else { "load" };
            if cause == "memory" {
                self.note("ran out of memory");
            }
            return self.schedule_within(
                5_000,
                Happening::Die(instance, Some(Error::retryable(cause, ""))),
            );
        }
        self.schedule_within(20_000, Happening::Send(Event::Ready(instance)));
        if self.chance(15) {
            self.schedule_within(
                60_000,
                Happening::Die(instance, Some(Error::retryable("crash", ""))),
            );
        }
    }

    /// Checks that a load on this pool was allowed, and returns what is really free there.
    fn check_room(&mut self, pool: &PoolId, claim: &Claim) -> Size {
        let there: Vec<&Process> =
            self.processes.values().filter(|process| self.takes(process, pool).is_some()).collect();
        let is_loading =
            |process: &&Process| !process.is_ready && !process.is_stopping && !process.is_dead;
        assert!(!there.iter().any(is_loading), "two loads at once on {pool}");
        let Some(reading) = self.last_sample.get(pool) else {
            assert!(
                there.iter().all(|process| process.is_dead),
                "{pool} is shared, though its memory is unknown"
            );
            return CAPACITY;
        };
        // Only what other programs took after the last sample cannot be known.
        let is_steady = !self.scenario.other_programs_change;
        let known = if is_steady { self.free(pool) } else { reading.free };
        let need = claim[pool];
        let what = if need.estimate <= known {
            if there.is_empty() { "had a card" } else { "shared a card" }
        } else {
            assert!(need.certain <= known, "spawned {need:?} into {known}");
            let is_out_of_the_way = |process: &&Process| {
                if process.is_dead { !is_steady } else { self.is_pinned(process) }
            };
            assert!(
                there.iter().all(is_out_of_the_way),
                "spawned {need:?} into {known}, and not alone"
            );
            "tried alone"
        };
        self.note(what);
        self.free(pool)
    }

    /// Checks that the instance may be stopped, and schedules its exit.
    pub(super) fn stop(&mut self, instance: InstanceId, reason: &StopReason) {
        let is_leased = self.leases.values().any(|id| *id == instance);
        if *reason == StopReason::OutOfTime {
            assert!(self.cut_at.is_some_and(|at| at <= self.now));
            self.note("cut at the deadline");
        } else {
            assert!(!is_leased, "stopped in mid-answer: {reason:?}");
        }
        if matches!(reason, StopReason::RoomFor(_) | StopReason::Idle) {
            assert!(!self.is_pinned(&self.processes[&instance]), "a pinned model was stopped");
            self.note(if *reason == StopReason::Idle { "ttl" } else { "eviction" });
        }
        let process = self.processes.get_mut(&instance).unwrap();
        assert!(!process.is_dead && !process.is_stopping);
        process.is_stopping = true;
        self.schedule_within(3_000, Happening::Die(instance, None));
    }
}
