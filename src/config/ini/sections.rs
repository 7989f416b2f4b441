//! Adding and removing whole sections of a file, and no other byte.

use std::ops::RangeInclusive;

use super::edit::line_end_of;
use super::encoding::{self, FileLine};
use super::lines::{self, is_ignored};
use crate::config::GLOBAL;
use crate::config::whitespace::trim;

/// Whether `[name]` is read back as a model of that name.
pub fn is_section_name(name: &str) -> bool {
    let blocks = lines::blocks(&encoding::decode(format!("[{name}]").as_bytes()));
    let reads_back =
        matches!(&blocks[..], [only] if only.name == name && only.diagnostics.is_empty());
    reads_back && name != GLOBAL && !name.contains(char::is_control)
}

/// Returns `file` with `text` at its end, below an empty line. The lines of `text` end in `\n`, and
/// get the file's own encoding and line ends.
pub fn append(file: &[u8], text: &str) -> Option<Vec<u8>> {
    let lines = encoding::decode(file);
    let gap = match &lines[..] {
        [.., last] if !is_empty(last) => "\n\n",
        [.., above, _] if !is_empty(above) => "\n",
        _ => "",
    };
    let last = lines.last()?;
    let added = format!("{gap}{text}").replace('\n', line_end_of(file, &lines)?);
    let (before, after) = file.split_at_checked(last.end()?)?;
    Some([before, &last.encode_following(&added)?, after].concat())
}

/// A file from which a section has been cut.
pub struct Removal {
    pub file: Vec<u8>,
    /// The lines that have gone.
    pub lines: Vec<String>,
}

/// Removes the section `name` with its comments, and its repetitions, which would otherwise come
/// into force. `None` if the file has no such header.
pub fn remove(file: &[u8], name: &str) -> Option<Removal> {
    let lines = encoding::decode(file);
    let blocks = lines::blocks(&lines);
    let headers: Vec<(usize, &str)> =
        blocks.iter().filter_map(|block| Some((block.header?.line - 1, &*block.name))).collect();
    let mut removal = Removal { file: Vec::new(), lines: Vec::new() };
    let mut kept_from = 0;
    for (place, (header, _)) in headers.iter().enumerate().filter(|(_, header)| header.1 == name) {
        let next_header = headers.get(place + 1).map(|(index, _)| *index);
        let (first, last) = lines_of_section(&lines, *header, next_header).into_inner();
        // A byte order mark belongs to the file, not to its first line.
        let mark =
            if lines[first].text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
        removal.file.extend(file.get(kept_from..lines[first].bytes_of(mark..mark)?.start)?);
        kept_from = lines.get(last + 1).map_or(lines[last].end()?, |next| next.offset);
        let texts = lines[first..=last].iter().map(|line| trim(&line.text).to_owned());
        removal.lines.extend(texts.filter(|text| !text.is_empty()));
    }
    removal.file.extend(file.get(kept_from..)?);
    (!removal.lines.is_empty()).then_some(removal)
}

/// The indices of a section's lines: its header and settings, the comments that touch them and no
/// other section, and one empty line above.
fn lines_of_section(
    lines: &[FileLine],
    header: usize,
    next_header: Option<usize>,
) -> RangeInclusive<usize> {
    let is_comment = |line: &&FileLine| is_ignored(trim(&line.text)) && !is_empty(line);
    let comments_above = lines[..header].iter().rev().take_while(is_comment).count();
    let first = match (header - comments_above).checked_sub(1) {
        Some(above) if is_empty(&lines[above]) => above,
        _ => header,
    };
    let body = &lines[header..next_header.unwrap_or(lines.len())];
    let last_setting = body.iter().rposition(|line| !is_ignored(trim(&line.text))).unwrap_or(0);
    let comments_below = body[last_setting + 1..].iter().take_while(is_comment).count();
    let last = header + last_setting + comments_below;
    if next_header == Some(last + 1) { first..=header + last_setting } else { first..=last }
}

fn is_empty(line: &FileLine) -> bool {
    trim(&line.text).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: &str = "[new]\nm = 通.gguf\n";

    fn utf16(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    #[test]
    fn a_new_section_takes_the_files_encoding_and_line_ends() {
        let cases: [(&[u8], &[u8]); 7] = [
            (b"", NEW.as_bytes()),
            (b"; mine\n", "\n[new]\nm = 通.gguf\n".as_bytes()),
            (b"; mine\n\n", NEW.as_bytes()),
            (b"[a]\r\nc = 1", "\r\n\r\n[new]\r\nm = 通.gguf\r\n".as_bytes()),
            (b"; caf\xE9", "\n\n[new]\nm = 通.gguf\n".as_bytes()),
            (b"\xEF\xBB\xBF", NEW.as_bytes()),
            (&utf16("\u{feff}[a]\r\n"), &utf16("\r\n[new]\r\nm = 通.gguf\r\n")),
        ];
        for (file, added) in cases {
            assert_eq!(append(file, NEW).unwrap(), [file, added].concat());
        }
    }

    #[test]
    fn a_section_goes_with_its_own_comments_only() {
        for (file, left) in [
            ("[b]\n\n; of a\n[a]\nc = 1\n; c = 2\n\n; of c\n[c]\n", "[b]\n\n; of c\n[c]\n"),
            ("; of the file\n[a]\nc = 1\n; of b\n[b]\n", "; of the file\n; of b\n[b]\n"),
            ("[a]\nc = 1\n[b]\n[a]\n\nc = 2", "[b]\n"),
            ("\u{feff}[a]\r\n[b]\r\n", "\u{feff}[b]\r\n"),
        ] {
            assert_eq!(remove(file.as_bytes(), "a").unwrap().file, left.as_bytes(), "{file}");
            assert_eq!(remove(&utf16(file), "a").unwrap().file, utf16(left), "{file}");
        }
        assert!(remove(b"[b]\n", "a").is_none());
    }

    #[test]
    fn a_name_must_read_back() {
        for name in ["a", "u/X:Q4_0", "tiny #1", "通义", "opus[1m]", "a [b] c"] {
            assert!(is_section_name(name), "{name}");
        }
        for name in ["", "*", " a", "a]b", "a] [b", "[a]", "a]\n[b", "a\tb"] {
            assert!(!is_section_name(name), "{name}");
        }
    }
}
