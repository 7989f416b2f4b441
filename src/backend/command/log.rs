//! What is kept of a command's output: how much of it is news, and the lines that explain a failure.

use std::collections::VecDeque;

use crate::base::diagnostic::shorten;
use crate::llama::log_parser::OomKind;

const KEPT_LINES: usize = 6;

/// How CUDA, PyTorch, Vulkan, ROCm and vLLM say that a card is full, in lower case.
const OUT_OF_VRAM: [&str; 6] = [
    "cuda out of memory",
    "cuda error: out of memory",
    "cudamalloc failed",
    "hip out of memory",
    "outofdevicememory",
    "less than desired gpu memory utilization",
];

/// The end of one server's output.
#[derive(Debug, Default)]
pub struct CommandLog {
    last_lines: VecDeque<String>,
    /// The latest line that speaks of an error. A usage text may push it out of the last ones.
    last_error: Option<String>,
    /// The lines that differ from the one before.
    pub lines_seen: u64,
    pub oom: Option<OomKind>,
}

impl CommandLog {
    /// Takes in a line, and returns it as a terminal would have left it. `None` if that is empty.
    pub fn push(&mut self, line: &str) -> Option<String> {
        // A progress bar draws itself again after each carriage return.
        let drawn_last = line.trim_end().rsplit('\r').next().unwrap_or_default();
        let text = console::strip_ansi_codes(drawn_last).replace(char::is_control, " ");
        if text.trim().is_empty() {
            return None;
        }
        let lower = text.to_lowercase();
        if OUT_OF_VRAM.iter().any(|phrase| lower.contains(phrase)) {
            self.oom = Some(OomKind::Vram);
        }
        let kept = shorten(text.trim());
        if lower.contains("error") {
            self.last_error = Some(kept.clone());
        }
        if self.last_lines.back() != Some(&kept) {
            self.lines_seen += 1;
            if self.last_lines.len() == KEPT_LINES {
                self.last_lines.pop_front();
            }
            self.last_lines.push_back(kept);
        }
        Some(text)
    }

    /// Forgets the errors of a load that has succeeded after all, since they explain no later crash.
    pub fn forget_errors(&mut self) {
        self.last_error = None;
        self.oom = None;
    }

    /// The last lines on one line, to follow a cause.
    pub fn ending(&self) -> String {
        let earlier_error = self.last_error.iter().filter(|line| !self.last_lines.contains(line));
        let mut lines: Vec<&str> = earlier_error.flat_map(|line| [line, "..."]).collect();
        lines.extend(self.last_lines.iter().map(String::as_str));
        if lines.is_empty() { String::new() } else { format!(", after: {}", lines.join(" | ")) }
    }
}

#[test]
fn an_error_outlasts_a_usage_text_and_a_progress_bar_is_one_line() {
    let mut log = CommandLog::default();
    assert_eq!(log.push("10%\r\x1b[32m99%\x1b[0m\r\n").unwrap(), "99%");
    for line in ["error: unknown argument", "a", "b", "c", "d", "e", "f", "f", "\n"] {
        log.push(line);
    }
    assert_eq!(log.ending(), ", after: error: unknown argument | ... | a | b | c | d | e | f");
    assert_eq!((log.lines_seen, log.oom), (8, None));
    log.forget_errors();
    assert_eq!(log.ending(), ", after: a | b | c | d | e | f");
}
