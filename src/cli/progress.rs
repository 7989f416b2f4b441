//! Showing how a download goes: a bar on a terminal, and a line now and then anywhere else.

use std::pin::pin;
use std::time::Duration;

use indicatif::{HumanBytes, HumanDuration, ProgressBar, ProgressStyle};
use tokio::time::{Instant, interval};

use super::output::remark;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
const LINE_INTERVAL: Duration = Duration::from_secs(10);
const BAR: &str = "{wide_bar} {bytes} of {total_bytes}, {binary_bytes_per_sec}, {eta} left {msg}";

/// The state of a download at one moment.
pub struct Reading {
    pub done: u64,
    /// How much of that has been fetched just now, and so counts for the speed.
    pub fetched: u64,
    /// Why nothing moves, or nothing.
    pub note: &'static str,
}

/// Runs `work`, a download of `total` bytes, and meanwhile shows what `read` says of it.
pub async fn follow<T>(total: u64, read: impl Fn() -> Reading, work: impl Future<Output = T>) -> T {
    let style = ProgressStyle::with_template(BAR).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(total).with_style(style);
    let mut work = pin!(work);
    let mut ticks = interval(REDRAW_INTERVAL);
    let mut last_line = Instant::now();
    let mut kept = 0;
    loop {
        tokio::select! {
            outcome = &mut work => {
                bar.finish_and_clear();
                return outcome;
            }
            _ = ticks.tick() => {}
        }
        let Reading { done, fetched, note } = read();
        bar.set_position(done);
        if done.saturating_sub(fetched) != kept {
            kept = done.saturating_sub(fetched);
            bar.reset_eta();
        }
        let has_news = note != bar.message();
        bar.set_message(note);
        if bar.is_hidden() && (has_news || last_line.elapsed() >= LINE_INTERVAL) {
            last_line = Instant::now();
            let (done, total) = (HumanBytes(done), HumanBytes(total));
            let (speed, left) = (HumanBytes(bar.per_sec() as u64), HumanDuration(bar.eta()));
            remark(format!("{done} of {total}, {speed}/s, {left} left {note}").trim_end());
        }
    }
}
