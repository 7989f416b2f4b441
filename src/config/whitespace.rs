//! What counts as a space in a file that people type and paste into.

/// Whether `letter` is a space. That includes the invisible characters that come along from web
/// pages and from Windows' dialogs, a byte order mark, and DOS's end-of-file mark.
pub fn is_blank(letter: char) -> bool {
    letter.is_whitespace()
        || matches!(letter, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202c}' | '\u{2060}' | '\u{feff}' | '\u{1a}')
}

/// Removes all that [`is_blank`] from both ends.
pub fn trim(text: &str) -> &str {
    text.trim_matches(is_blank)
}
