//! Both speeds of every trial as bars, with the limit between them.

use crate::estimate::load_history::Outcome;
use crate::tune::tuner::Tuner;

const WIDTH: usize = 28;

pub fn render(Tuner { search, axis, .. }: &Tuner) -> String {
    let mut trials = search.trials.clone();
    trials.sort_by_key(|trial| std::cmp::Reverse(trial.value));
    let speeds = || trials.iter().filter_map(|trial| trial.speed);
    let most = [
        speeds().map(|it| it.prompt).fold(0.0, f64::max),
        speeds().map(|it| it.generation).fold(0.0, f64::max),
    ];
    let (key, best) = (axis.key(), search.best(search.goal).filter(|_| !search.has_no_effect()));
    let mut chart = format!("{key}  {:<WIDTH$}  generation\n", "prompt");
    for trial in &trials {
        if search.limit() == Some(trial.value) {
            chart += &format!("{:─^1$}\n", " limit ", key.len() + 4 + 2 * WIDTH);
        }
        let shade = if search.outcome(trial) == Outcome::Ok { "█" } else { "░" };
        let bar =
            |speed: f64, most: f64| shade.repeat((speed / most * WIDTH as f64).ceil() as usize);
        let failure = if trial.has_error { "failed" } else { "out of memory" };
        let bars = trial.speed.map_or([failure.to_owned(), String::new()], |it| {
            [bar(it.prompt, most[0]), bar(it.generation, most[1])]
        });
        let mark = if best == Some(trial.value) { "◄ best" } else { "" };
        let line = format!(
            "{:>1$}  {2:<WIDTH$}  {3:<WIDTH$} {mark}",
            axis.setting(trial.value),
            key.len(),
            bars[0],
            bars[1]
        );
        chart += &format!("{}\n", line.trim_end());
    }
    chart
}
