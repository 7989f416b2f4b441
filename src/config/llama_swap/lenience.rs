//! The YAML that llama-swap's parser takes although the standard forbids it, and what comes along
//! when a config is copied from a web page.

use yaml_rust2::ScanError;

/// The line without a chat's fence, and with a plain space after its key.
pub fn without_pasted_marks(line: &str) -> String {
    match line.split_once(':') {
        _ if line.starts_with("```") => String::new(),
        Some((key, rest)) if rest.starts_with('\u{a0}') => {
            format!("{key}:{}", rest.replacen('\u{a0}', " ", 1))
        }
        _ => line.to_owned(),
    }
}

/// Changes the blanks of one line so that `error` goes, and nothing gets another meaning. Returns
/// false if llama-swap would refuse the file too.
pub fn mend(lines: &mut [String], error: &ScanError) -> bool {
    let Some(index) = error.marker().line().checked_sub(1).filter(|index| *index < lines.len())
    else {
        return false;
    };
    let line = &mut lines[index];
    match error.info() {
        // Between brackets, indentation means nothing.
        "invalid indentation" | "invalid indentation in flow construct" => indent(line),
        // Nor does it between quotes. This error is at the opening quote.
        OUTDENTED_QUOTE => {
            let depth = indentation(line);
            let is_outdented =
                |line: &&mut String| !line.trim().is_empty() && indentation(line) <= depth;
            let Some(outdented) = lines[index + 1..].iter_mut().find(is_outdented) else {
                return false;
            };
            indent(outdented);
        }
        "comments must be separated from other tokens by whitespace" => {
            let Some((start, _)) = line.char_indices().nth(error.marker().col()) else {
                return false;
            };
            line.insert(start, ' ');
        }
        "':' must be followed by a valid YAML whitespace" if line.contains(":\t") => {
            *line = line.replacen(":\t", ": ", 1);
        }
        _ => return false,
    }
    true
}

/// The error for a quoted text that goes on in a line with too little indentation.
pub const OUTDENTED_QUOTE: &str = "invalid indentation in quoted scalar";

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn indent(line: &mut String) {
    line.insert_str(0, &" ".repeat(16));
}
