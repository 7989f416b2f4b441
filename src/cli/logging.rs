//! Where the log goes, and in what form.

use std::fmt;

use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::platform::service::is_stderr_journal;

/// How many lines may wait to be written before new ones are dropped.
const BACKLOG_LINES: usize = 4096;

/// Sends the log to stderr, filtered by `WARMBUNK_LOG`.
///
/// A service's lines are written by a thread of their own, and dropped if it falls far behind: a
/// reader that has stopped must not stop the gateway. Dropping the guard writes what is left.
pub fn start(is_service: bool) -> Option<WorkerGuard> {
    let chosen = std::env::var("WARMBUNK_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = chosen.and_then(|filter| format!("info,{filter}").parse().ok());
    let filter = filter.unwrap_or_else(|| Targets::new().with_default(Level::INFO));
    // Reporting that stderr is closed would itself panic.
    let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    let (lines, guard) = if is_service {
        let queue = NonBlockingBuilder::default().buffered_lines_limit(BACKLOG_LINES);
        let (writer, guard) = queue.thread_name("log").finish(std::io::stderr());
        let lines = lines.with_writer(writer);
        if is_stderr_journal() {
            (lines.event_format(JournalFormat).boxed(), Some(guard))
        } else {
            (lines.boxed(), Some(guard))
        }
    } else {
        (lines.with_writer(std::io::stderr).without_time().with_level(false).boxed(), None)
    };
    let _ = tracing_subscriber::registry().with(lines.with_filter(filter)).try_init();
    guard
}

/// The format of a line for journald, which adds the time itself, and reads the priority from the
/// start of the line.
struct JournalFormat;

impl<S, N> FormatEvent<S, N> for JournalFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        write!(line, "<{priority}>")?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
