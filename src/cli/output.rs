//! Printing. Unlike `print!`, nothing here panics when the reader has gone.

use std::io::Write;

/// Writes data to stdout.
pub fn print(text: &str) {
    try_print(text);
}

/// Writes data to stdout, and returns whether it still has a reader.
pub fn try_print(text: &str) -> bool {
    std::io::stdout().write_all(text.as_bytes()).is_ok()
}

/// Writes a line for the user to stderr.
pub fn remark(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}
