//! What an engine printed, kept to explain its failure in its own words.
//!
//! Some of llama-server's messages quote a prompt or a reply, and plain output does not mark where
//! a message ends. A prompt can therefore hold lines that look like the engine's own, as when
//! someone asks a model about a crash log. A line counts as evidence only if it cannot be a quote.

pub mod entry;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::Duration;

use regex_lite::Regex;

use super::buffer_sizes::BufferCounter;
use entry::{Level, LogLine};

/// How many of the engine's latest lines are kept.
const KEPT_LINES: usize = 20;
/// Only errors among this many last lines are taken for the cause of a crash.
const CRASH_LINES: usize = 6;
/// A longer line is cut off when it is kept or shown.
const MAX_LINE_CHARS: usize = 400;
/// From this `log-verbosity` on, the engine prints its debug messages.
const DEBUG_VERBOSITY: u64 = 5;
/// Input of this many bytes without a line end is only the start of a line.
const CUT_LENGTH: usize = 4096;
/// How far the engine's clock may be ahead of the uptime that the caller reports.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// The phrases after which a message above the debug level may go on with text from a request or a
/// reply.
const QUOTE_OPENERS: [&str; 7] = [
    "got exception",
    "got another exception",
    "string not as expected",
    "error parsing grammar",
    "unparsed ",
    "Failed to parse input",
    "after accepting piece",
];

/// The phrases, in lower case, by which an error is known to be about memory.
const OUT_OF_MEMORY: [&str; 6] = [
    "out of memory",
    "outofdevicememory",
    "failed to allocate",
    "allocation failed",
    "alloc_failed",
    "bad_alloc",
];

/// What ggml and the C++ runtime print as they abort.
static ABORT: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"^(\S+\.(c|cpp|cu|cuh|h|hpp|m):\d+: |what\(\):)").ok());

/// A line that is surely the engine's own.
#[derive(Debug)]
struct KeptLine {
    text: String,
    is_error: bool,
}

/// Which memory ran out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OomKind {
    Vram,
    Ram,
}

/// How an engine prints, as far as its output has shown.
#[derive(Clone, Copy, Debug, Default)]
struct OutputFormat {
    is_json: bool,
    is_verbose: bool,
    has_levels: bool,
    /// The time of its latest message, if it prints times.
    latest_time: Option<Duration>,
}

/// Reads one engine's output line by line, and keeps what explains a failure.
#[derive(Debug, Default)]
pub struct EngineLog {
    pub buffers: BufferCounter,
    format: OutputFormat,
    /// Whether the engine has started to serve. Until then it has no prompt to quote.
    is_serving: bool,
    /// The level of the latest message, whose later lines have none of their own.
    level: Option<Level>,
    /// Whether the latest message quotes a request, and may go on over more lines.
    is_in_quote: bool,
    /// Whether the latest input ended before its line did.
    is_mid_line: bool,
    /// The first error, which names the cause. Later ones only report that it was passed on.
    first_error: Option<String>,
    oom: Option<OomKind>,
    recent: VecDeque<KeptLine>,
    /// The very last line, if it reads like an abort but may be a quote.
    possible_abort: Option<String>,
    lines_seen: u64,
}

impl EngineLog {
    /// Takes one line of output, and returns what may be shown of it: no debug message and no
    /// quote. A JSON record comes back as plain output would have it, which may be several lines.
    ///
    /// `uptime` is how long the engine has run. A line with a later time cannot be its own.
    pub fn push(&mut self, raw: &str, uptime: Duration) -> Option<String> {
        self.lines_seen += 1;
        let is_cut = raw.len() >= CUT_LENGTH && !raw.ends_with('\n');
        let continues_cut_line = self.is_mid_line;
        self.is_mid_line = is_cut;
        if continues_cut_line {
            return None;
        }
        self.possible_abort = None;
        if !self.may_be_quote()
            && let Some(record) = LogLine::from_json(raw)
        {
            return self.push_record(&record);
        }
        let is_part_of_record = raw.starts_with("{\"") || raw.trim_end().ends_with("\"}");
        if self.format.is_json && is_part_of_record {
            return None;
        }
        self.push_plain(LogLine::from_plain(raw), uptime)
    }

    /// Takes a record of `log-jsonl`, which marks where its message ends.
    fn push_record(&mut self, record: &LogLine) -> Option<String> {
        self.format.is_json = true;
        self.level = record.level.or(self.level);
        if self.level == Some(Level::Debug) {
            return None;
        }
        let mut shown = Vec::new();
        // While it loads, the engine sends a record for each dot of progress.
        let lines = record.text.lines().map(str::trim).filter(|line| !["", "."].contains(line));
        for line in lines {
            let own_words = self.without_quote(line);
            self.examine(record.level, own_words);
            let level = if shown.is_empty() { record.level } else { None };
            shown.push(display(level, own_words));
            if own_words.len() < line.len() || self.opens_quote(line) {
                break;
            }
        }
        (!shown.is_empty()).then(|| shown.join("\n"))
    }

    /// Takes a line of plain output, which may be a later line of a message.
    fn push_plain(&mut self, entry: LogLine, uptime: Duration) -> Option<String> {
        let starts_message = self.starts_message(&entry, uptime);
        if starts_message {
            self.level = entry.level;
            self.is_in_quote = false;
            self.format.has_levels = true;
            self.format.latest_time = entry.time;
            self.format.is_verbose |= entry.level == Some(Level::Debug);
        }
        if !self.is_serving {
            self.format.is_verbose |= verbosity(&entry.text) >= Some(DEBUG_VERBOSITY);
        }
        let text = self.without_quote(&entry.text);
        if text.is_empty() {
            return None;
        }
        // Beside JSON records, a plain line is no part of any message.
        let is_debug = self.level == Some(Level::Debug) && !self.format.is_json;
        let is_hidden = is_debug
            || self.is_in_quote
            || (self.prints_prompts_unmarked() && !self.format.has_levels);
        if self.may_be_quote() {
            self.possible_abort = is_abort(text).then(|| truncate(text));
        } else if !is_debug || is_abort(text) {
            self.examine(entry.level, text);
        }
        self.is_in_quote |= self.opens_quote(&entry.text);
        (!is_hidden).then(|| display(entry.level, text))
    }

    /// Whether `entry` is the first line of a message. Within a quote it is only if it looks as the
    /// engine would print it now.
    fn starts_message(&self, entry: &LogLine, uptime: Duration) -> bool {
        if entry.level.is_none() {
            return false;
        }
        if !self.may_be_quote() {
            return true;
        }
        let now = uptime + CLOCK_SLACK;
        match (self.format.latest_time, entry.time) {
            (Some(latest), Some(time)) => (latest..=now).contains(&time),
            (None, None) => self.format.has_levels,
            _ => false,
        }
    }

    /// Whether any plain line may be part of a prompt or a reply, as under `verbose`.
    pub fn prints_prompts_unmarked(&self) -> bool {
        self.is_serving && self.format.is_verbose && !self.format.is_json
    }

    /// Whether the next plain line may be part of a prompt or a reply.
    fn may_be_quote(&self) -> bool {
        self.prints_prompts_unmarked() || (self.is_in_quote && !self.format.is_json)
    }

    /// Where the engine's own words end in a line that goes on to quote a request or a reply.
    fn quote_start(&self, line: &str) -> Option<usize> {
        if !self.is_serving {
            return None;
        }
        QUOTE_OPENERS.iter().filter_map(|opener| Some(line.find(opener)? + opener.len())).min()
    }

    /// The engine's own words in `line`.
    fn without_quote<'a>(&self, line: &'a str) -> &'a str {
        line[..self.quote_start(line).unwrap_or(line.len())].trim_end()
    }

    /// Whether `line` starts a quote that may go on over more lines. An error in JSON cannot.
    fn opens_quote(&self, line: &str) -> bool {
        self.quote_start(line).is_some_and(|start| !line[start..].starts_with(": {\"error\""))
    }

    /// Takes note of a line that is surely the engine's own.
    fn examine(&mut self, level: Option<Level>, line: &str) {
        self.buffers.push(line);
        let text = truncate(line);
        let lower = text.to_lowercase();
        let says = |words: &[&str]| words.iter().any(|word| lower.contains(word));
        // Aborts, argument errors and older builds print no level.
        let is_error = match level {
            Some(level) => level == Level::Error,
            None => says(&["error", "failed", "assert", "what():"]) || is_abort(line),
        };
        if is_error && self.oom.is_none() && says(&OUT_OF_MEMORY) {
            let in_ram = says(&["cpu", "_host", "bad_alloc", "insufficient memory"]);
            self.oom = Some(if in_ram { OomKind::Ram } else { OomKind::Vram });
            // An engine survives some errors, but not this one.
            self.first_error = Some(text.clone());
        } else if is_error && self.first_error.is_none() {
            self.first_error = Some(text.clone());
        }
        if self.recent.len() == KEPT_LINES {
            self.recent.pop_front();
        }
        self.recent.push_back(KeptLine { text, is_error });
    }

    /// Forgets the output so far, once the engine starts to serve. It says nothing of a later
    /// crash.
    pub fn clear(&mut self) {
        *self = Self {
            format: self.format,
            is_serving: true,
            level: self.level,
            is_mid_line: self.is_mid_line,
            ..Self::default()
        };
    }

    pub fn lines_seen(&self) -> u64 {
        self.lines_seen
    }

    /// Which memory ran out, if the engine has said so.
    pub fn oom(&self) -> Option<OomKind> {
        self.oom
    }

    /// Why the engine did not start: its first error and its summary of the failed load, or else
    /// its last line.
    pub fn startup_error(&self) -> Option<String> {
        let Some(first) = &self.first_error else {
            return self.last_line();
        };
        // llama.cpp sums up every failed load in such a line, which may be the clearer one.
        let mut errors = self.recent.iter().filter(|line| line.is_error).map(|line| &line.text);
        match errors.rfind(|text| text.contains("error loading model:")) {
            Some(summary) if summary != first => Some(format!("{first} | {summary}")),
            _ => Some(first.clone()),
        }
    }

    pub fn last_line(&self) -> Option<String> {
        self.recent.back().map(|line| line.text.clone())
    }

    /// The errors just before a crash. An engine that aborts prints its reason last of all, so if it
    /// `has_aborted`, that line is its own even where others may be quotes.
    pub fn last_errors(&self, has_aborted: bool) -> Option<String> {
        let last_lines = self.recent.iter().skip(self.recent.len().saturating_sub(CRASH_LINES));
        let mut errors: Vec<&str> =
            last_lines.filter(|line| line.is_error).map(|line| line.text.as_str()).collect();
        if has_aborted {
            errors.extend(self.possible_abort.as_deref());
        }
        (!errors.is_empty()).then(|| errors.join(" | "))
    }
}

/// Reads the line in which the engine states its `log-verbosity` as it starts.
fn verbosity(line: &str) -> Option<u64> {
    line.split_once(": verbosity = ")?.1.split(' ').next()?.parse().ok()
}

fn is_abort(line: &str) -> bool {
    ABORT.as_ref().is_some_and(|abort| abort.is_match(line))
}

fn truncate(line: &str) -> String {
    line.chars().take(MAX_LINE_CHARS).collect()
}

/// Formats a line as plain output has it, without the time.
fn display(level: Option<Level>, line: &str) -> String {
    match level {
        Some(level) => format!("{} {}", level.letter(), truncate(line)),
        None => truncate(line),
    }
}
