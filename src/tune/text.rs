//! Settings, results and progress, in words.

use std::time::Duration;

use super::measurement::{Measurement, TrialFailure};
use super::trial_runner::Changes;

/// The changes as a preset has them, such as `ctx-size = 4096, threads = 8`.
pub fn describe(changes: &Changes) -> String {
    let each = changes.iter().map(|(key, value)| match value.as_str() {
        "" => format!("{key} = \"\""),
        _ => format!("{key} = {value}"),
    });
    each.reduce(|first, next| format!("{first}, {next}")).unwrap_or_else(|| "as it is".to_owned())
}

/// A trial's speeds, or why it has failed.
pub fn summary(result: &Result<Measurement, TrialFailure>) -> String {
    match result {
        Ok(Measurement { timed, spill, .. }) => format!(
            "prompt {:.1} and generation {:.1} tokens/s{}",
            timed.speed.prompt,
            timed.speed.generation,
            spill.as_ref().map(|sign| format!(", but {sign}")).unwrap_or_default()
        ),
        Err(failure) => failure.error.summary(),
    }
}

/// The time left after `done` of `all` like steps, such as `, about 2m 5s left`. Empty before the
/// first is done.
pub fn time_left(qualifier: &str, elapsed: Duration, done: usize, all: usize) -> String {
    let Some(each) = elapsed.checked_div(done as u32) else {
        return String::new();
    };
    format!(", {qualifier} {} left", whole_seconds(each * (all - done) as u32))
}

/// A time such as `2m 5s`, rounded up.
pub fn whole_seconds(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs_f64().ceil() as u64)).to_string()
}
