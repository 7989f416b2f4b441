//! The scheduler's decisions in words.

use std::time::Duration;

use super::memory::Readings;
use crate::devices::Claim;
use crate::fault::{Fault, FaultKind};
use crate::schedule::{Reason, Refusal};
use crate::units::{ModelId, PoolId, Size};

pub fn shutting_down() -> Fault {
    Fault::passing("warmbunk is shutting down", "try again once it is back")
}

pub fn not_loaded() -> Fault {
    Fault::lasting("model is not loaded", "POST /models/load loads it")
}

pub fn loading() -> Fault {
    Fault::passing("Loading model", "try again in a moment")
}

pub fn refusal(model: &ModelId, refusal: Refusal, readings: &Readings) -> Fault {
    let until_freed = FaultKind::Passing(Duration::from_secs(10));
    match refusal {
        Refusal::Failed(fault) => fault,
        Refusal::BackingOff { fault, wait } => {
            let seconds = wait.as_secs_f64().ceil();
            Fault {
                kind: match fault.kind {
                    FaultKind::Passing(_) => FaultKind::Passing(wait),
                    lasting => lasting,
                },
                next_step: format!("it is not started again for {seconds} s; {}", fault.next_step),
                ..fault
            }
        }
        Refusal::MemoryHeld { pool, need, available, pinned } => {
            let card = readings.card(&pool).map_or("the GPU", |reading| &reading.card.name);
            let cause = format!(
                "model '{model}' needs at least {need} of VRAM, and only {available} of {card} can be had: the rest is held by {}",
                holders(&pool, &pinned, readings)
            );
            let next_step = match pinned.is_empty() {
                true => "close what holds it (nvidia-smi lists it), or make the model smaller",
                false => "unload a pinned model, close other programs, or make the model smaller",
            };
            Fault::new(until_freed, cause, next_step)
        }
        Refusal::Pinned(pinned) => Fault::new(
            until_freed,
            format!("model '{model}' has no room beside {}", pinned_models(&pinned).join(", ")),
            "unload one, remove its gateway.pin, or raise --models-max if that is the limit",
        ),
        Refusal::NoRoom => Fault::passing(
            format!(
                "model '{model}' is not loaded in advance, because another would have to make room"
            ),
            "its next request loads it",
        ),
        Refusal::NotLoaded => not_loaded(),
        Refusal::Loading => loading(),
        Refusal::AlreadyRunning => {
            Fault::lasting("model is already running", "GET /models shows its state")
        }
        Refusal::Unloaded => Fault::passing(
            format!("model '{model}' was unloaded before it was ready"),
            "send the request again to load it",
        ),
        Refusal::ShuttingDown => shutting_down(),
    }
}

fn pinned_models(models: &[ModelId]) -> Vec<String> {
    models.iter().map(|model| format!("the pinned model '{model}'")).collect()
}

fn holders(pool: &PoolId, pinned: &[ModelId], readings: &Readings) -> String {
    let holders = [pinned_models(pinned), readings.other_programs(pool)].concat();
    match holders.is_empty() {
        true => "other programs".to_owned(),
        false => holders.join(", "),
    }
}

pub fn reason(reason: &Reason) -> String {
    match reason {
        Reason::RoomFor(model) => return format!("to make room for {model}"),
        Reason::Idle => "after its gateway.ttl",
        Reason::Unloaded => "on request",
        Reason::Changed => "because its section has changed",
        Reason::Downloaded => "because its download is complete",
        Reason::Unreachable => "because it takes no connections",
        Reason::Shutdown => "to shut down",
        Reason::OutOfTime => "in mid-answer, because the time to drain is up",
    }
    .to_owned()
}

/// What a load is expected to take of each card, to follow `loading MODEL`.
pub fn claim(claim: &Claim, readings: &Readings) -> String {
    let sized = claim.iter().filter(|(_, need)| need.full < Size::mib(1 << 30));
    let parts = sized.map(|(pool, need)| match readings.card(pool) {
        Some(card) => {
            format!("; about {} of the {} free on {}", need.full, card.free, card.card.name)
        }
        None => format!("; about {} on {pool}, whose free memory is unknown", need.full),
    });
    parts.collect()
}
