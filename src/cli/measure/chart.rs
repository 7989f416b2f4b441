//! Both speeds of every trial as bars, with the limit between them.

use crate::estimate::load_history::TrialOutcome;
use crate::tune::tuner::Tuner;

/// The length of the longest bar, in characters.
const WIDTH: usize = 28;

/// Draws one line for each trial, the one with the most off the GPU first.
pub fn render(Tuner { search, axis, .. }: &Tuner) -> String {
    let mut trials = search.trials.clone();
    trials.sort_by_key(|trial| std::cmp::Reverse(trial.value));
    let speeds = || trials.iter().filter_map(|trial| trial.speed);
    let top_prompt = speeds().map(|speed| speed.prompt).fold(0.0, f64::max);
    let top_generation = speeds().map(|speed| speed.generation).fold(0.0, f64::max);
    let key = axis.key();
    let key_width = key.len();
    let best = if search.has_no_effect() { None } else { search.best(search.goal) };

    let mut chart = format!("{key}  {:<WIDTH$}  generation\n", "prompt");
    for trial in &trials {
        if search.limit() == Some(trial.value) {
            chart += &format!("{:─^1$}\n", " limit ", key_width + 4 + 2 * WIDTH);
        }
        let shade = if search.outcome(trial) == TrialOutcome::Ok { "█" } else { "░" };
        let bar = |speed: f64, top: f64| shade.repeat((speed / top * WIDTH as f64).ceil() as usize);
        let (prompt, generation) = match trial.speed {
            Some(speed) => (bar(speed.prompt, top_prompt), bar(speed.generation, top_generation)),
            None if trial.has_error => ("failed".to_owned(), String::new()),
            None => ("out of memory".to_owned(), String::new()),
        };
        let setting = axis.setting(trial.value);
        let mark = if best == Some(trial.value) { "◄ best" } else { "" };
        let line = format!("{setting:>key_width$}  {prompt:<WIDTH$}  {generation:<WIDTH$} {mark}");
        chart += &format!("{}\n", line.trim_end());
    }
    chart
}
