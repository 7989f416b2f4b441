//! One line of an engine's output, in either of its two formats.

use std::sync::LazyLock;
use std::time::Duration;

use regex_lite::Regex;
use serde::Deserialize;

static COLOUR: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").ok());

/// A message's log level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Debug,
    Info,
    Warning,
    Error,
}

impl Level {
    const ALL: [Self; 4] = [Self::Debug, Self::Info, Self::Warning, Self::Error];

    /// The letter that plain output puts before the text.
    pub fn letter(self) -> &'static str {
        match self {
            Self::Debug => "D",
            Self::Info => "I",
            Self::Warning => "W",
            Self::Error => "E",
        }
    }

    /// The name that `log-jsonl` gives it.
    fn name(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Info => "info",
            Self::Warning => "warn",
            Self::Error => "error",
        }
    }
}

/// One line of output, split into its parts.
#[derive(Debug)]
pub struct LogLine {
    /// When it was printed, since the engine started.
    pub time: Option<Duration>,
    /// `None` for a message's later lines, for aborts, and under `log-prefix = false`.
    pub level: Option<Level>,
    /// The message. That of a JSON record may have several lines.
    pub text: String,
}

/// A line of `log-jsonl`. Records that are not log messages have neither field.
#[derive(Deserialize)]
struct JsonRecord {
    #[serde(default)]
    level: String,
    #[serde(default)]
    msg: String,
}

impl LogLine {
    /// Reads `0.01.515.392 E text`, where colours, the time and the level are each optional.
    pub fn from_plain(raw: &str) -> Self {
        let line = COLOUR.as_ref().map_or(raw.into(), |colour| colour.replace_all(raw, ""));
        let line = line.trim();
        let (first_word, after_time) = line.split_once(' ').unwrap_or((line, ""));
        let time = parse_time(first_word);
        let rest = if time.is_some() { after_time } else { line };
        let (letter, after_level) = rest.split_once(' ').unwrap_or((rest, ""));
        let level = Level::ALL.into_iter().find(|level| level.letter() == letter);
        let text = if level.is_some() { after_level } else { rest };
        Self { time, level, text: text.trim().to_owned() }
    }

    /// Reads a record of `log-jsonl`. `None` if the line is not one whole JSON object.
    pub fn from_json(raw: &str) -> Option<Self> {
        if !raw.starts_with('{') {
            return None;
        }
        let record: JsonRecord = serde_json::from_str(raw).ok()?;
        let level = Level::ALL.into_iter().find(|level| level.name() == record.level);
        Some(Self { time: None, level, text: record.msg })
    }
}

/// Reads minutes, seconds, milliseconds and microseconds, with dots between them.
fn parse_time(word: &str) -> Option<Duration> {
    let numbers: Vec<u32> = word.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let [minutes, seconds, millis, micros] = <[u32; 4]>::try_from(numbers).ok()?.map(u64::from);
    Some(Duration::from_micros(((minutes * 60 + seconds) * 1000 + millis) * 1000 + micros))
}
