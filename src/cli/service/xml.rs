//! Text in the XML files of launchd and the Task Scheduler.

/// Escapes an element's text. The result is ASCII, and so is read the same in any code page.
pub fn escaped(text: &str) -> String {
    let escape = |letter: char| match letter {
        '&' | '<' | '>' | '\u{7f}'.. => format!("&#{};", u32::from(letter)),
        _ => letter.to_string(),
    };
    text.chars().map(escape).collect()
}
