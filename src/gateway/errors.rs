//! The scheduler's decisions in words: errors for requests, and phrases for the log and the status.

use std::time::Duration;

use super::memory::Readings;
use crate::base::error::{Error, ErrorKind};
use crate::base::ids::{PoolId, ProcessKey};
use crate::planner::expectation::Expectation;
use crate::schedule::messages::{Refusal, StopReason};
use crate::schedule::waiting::Obstacle;

pub fn shutting_down() -> Error {
    Error::retryable("warmbunk is shutting down", "try again once it is back")
}

pub fn not_loaded() -> Error {
    Error::permanent("model is not loaded", "POST /models/load loads it")
}

/// The error for the name `current`, before any chat model has been used.
pub fn none_current() -> Error {
    Error::permanent(
        "`current` is the chat model last used, and none has been yet",
        "ask for one by its name first",
    )
}

pub fn reserved() -> Error {
    let cause = "the GPU is reserved for `warmbunk tune` or `warmbunk bench`";
    Error::new(
        ErrorKind::Retryable(Duration::from_secs(30)),
        cause,
        "try again when that has finished",
    )
}

pub fn queue_is_full() -> Error {
    Error::retryable(
        "too many requests are waiting for a load",
        "try again later, or raise --max-queue",
    )
}

/// The error for a request to a model that `POST /models` is still fetching.
pub fn downloading(name: &str) -> Error {
    let kind = ErrorKind::Retryable(Duration::from_secs(10));
    Error::new(kind, "is still downloading", "GET /models/sse shows its progress").about_model(name)
}

pub fn loading() -> Error {
    Error::retryable("Loading model", "try again in a moment")
}

/// Whether a refusal means that the model cannot be loaded, and so belongs in its status.
pub fn is_failure(refusal: &Refusal) -> bool {
    matches!(
        refusal,
        Refusal::Failed(_)
            | Refusal::MemoryHeld { .. }
            | Refusal::RamHeld { .. }
            | Refusal::OutOfMemory(_)
            | Refusal::Pinned(_)
    )
}

/// The error for a request that the scheduler has refused.
pub fn refusal(process: &ProcessKey, refusal: Refusal, readings: &Readings) -> Error {
    let no_room = |cause: String, next_step: &str| {
        let kind = ErrorKind::Retryable(Duration::from_secs(10));
        Error::new(kind, cause, next_step).about_model(process)
    };
    match refusal {
        Refusal::Failed(error) => error,
        Refusal::BackingOff { error, wait } => {
            let seconds = wait.as_secs_f64().ceil();
            Error {
                kind: match error.kind {
                    ErrorKind::Retryable(_) => ErrorKind::Retryable(wait),
                    permanent => permanent,
                },
                next_step: format!("it is not started again for {seconds} s; {}", error.next_step),
                ..error
            }
        }
        Refusal::MemoryHeld { pool, need, available, pinned } => {
            let card = readings.name(&pool).unwrap_or("the GPU");
            let cause = format!(
                "needs at least {need} of VRAM, and only {available} of {card} can be had: the rest is held by {}",
                holders(&pool, &pinned, readings)
            );
            let next_step = if pinned.is_empty() {
                "close what holds it (nvidia-smi lists it), or make the model smaller"
            } else {
                "unload a pinned model, close other programs, or make the model smaller"
            };
            no_room(cause, next_step)
        }
        Refusal::RamHeld { need, available, pinned } => {
            let cause = format!(
                "needs at least {need} of RAM, and only {available} can be had: the rest is held by {}",
                [pinned_models(&pinned), vec!["other programs".to_owned()]].concat().join(", ")
            );
            no_room(cause, "free some RAM, lower ctx-size, or let it map its weights")
        }
        Refusal::OutOfMemory(free) => no_room(
            format!(
                "ran out of memory with {free} free, and evicting others would give it no more"
            ),
            "lower ctx-size or keep more of it in RAM (`warmbunk plan` shows how), or unload the other models to have it tried again",
        ),
        Refusal::Pinned(pinned) => no_room(
            format!("has no room beside {}", pinned_models(&pinned).join(", ")),
            "unload one, remove its gateway.pin, or raise --models-max if that is the limit",
        ),
        Refusal::NoRoom => {
            let cause = "is not loaded in advance, because another would have to make room";
            Error::retryable(cause, "its next request loads it").about_model(process)
        }
        Refusal::NotLoaded => not_loaded(),
        Refusal::Loading => loading(),
        Refusal::AlreadyRunning => {
            let cause = "model is already running";
            Error::new(ErrorKind::AlreadyDone, cause, "GET /models shows its state")
        }
        Refusal::Unloaded => {
            let cause = "was unloaded before it was ready";
            Error::retryable(cause, "send the request again to load it").about_model(process)
        }
        Refusal::Reserved => reserved(),
        Refusal::ShuttingDown => shutting_down(),
    }
}

fn pinned_models(models: &[ProcessKey]) -> Vec<String> {
    models.iter().map(|model| format!("the pinned model '{model}'")).collect()
}

/// Who holds the memory of `pool` that eviction cannot free.
fn holders(pool: &PoolId, pinned: &[ProcessKey], readings: &Readings) -> String {
    let mut programs = readings.other_programs(pool);
    // Many drivers name no process, and the pinned models alone must not get the blame for that.
    if programs.is_empty() {
        programs.push("other programs".to_owned());
    }
    [pinned_models(pinned), programs].concat().join(", ")
}

/// Why an instance is stopped, to follow `stopping MODEL`.
pub fn reason(reason: &StopReason) -> String {
    match reason {
        StopReason::RoomFor(model) => return format!("to make room for {model}"),
        StopReason::Idle => "after its gateway.ttl, or a client's keep_alive",
        StopReason::Unloaded => "on request",
        StopReason::Changed => "because its section has changed",
        StopReason::Downloaded => "because the files have arrived",
        StopReason::Unreachable => "because it takes no connections",
        StopReason::Reserved => "for a measurement",
        StopReason::Shutdown => "to shut down",
        StopReason::OutOfTime => "in mid-answer, because the time to drain is up",
    }
    .to_owned()
}

/// Why a request still waits.
pub fn obstacle(obstacle: &Obstacle) -> String {
    match obstacle {
        Obstacle::Inspection => "its files and the free memory are being checked".to_owned(),
        Obstacle::OwnDownload => "it is downloading".to_owned(),
        Obstacle::OwnLoad => "it is loading".to_owned(),
        Obstacle::TurnOf(model) => format!("{model} is having its turn"),
        Obstacle::AnswersOf(model) => format!("{model} is finishing its answers"),
        Obstacle::ExitOf(model) => format!("{model} is stopping and giving back its memory"),
        Obstacle::LoadOf(model) => format!("{model} is loading first"),
        Obstacle::EarlierWaiters => "another model was asked for first".to_owned(),
    }
}

/// What a load is expected to take of each card, to follow `loading MODEL`.
pub fn expectation(expected: &Expectation, readings: &Readings) -> String {
    let parts = expected.gpus.iter().map(|(device, usage)| {
        let need = usage.total().estimate;
        let name = &device.description;
        let basis = if usage.has_measured_total { "a measured" } else { "an estimated" };
        match readings.free(&device.pool) {
            Some(free) => format!("; {basis} {need} of the {free} free on {name}"),
            None => format!("; {basis} {need} on {name}"),
        }
    });
    let auto = expected.is_auto.then(|| format!("; n-cpu-moe = {}", expected.cpu_moe));
    auto.into_iter().chain(parts).collect()
}
