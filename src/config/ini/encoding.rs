//! A file's bytes as lines, in whatever encoding it was saved, and the way back to the bytes.
//!
//! The way back is written by hand: `encoding_rs` cannot encode UTF-16, and an edit must know
//! where each line lies in the file in order to keep every other byte.

use std::ops::Range;

use encoding_rs::{UTF_16BE, UTF_16LE};

/// How one line is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
enum LineEncoding {
    Utf8,
    /// Assumed for a line that is not valid UTF-8. See [`PUNCTUATION`].
    Windows1252,
    Utf16LittleEndian,
    Utf16BigEndian,
}

/// The quotes and dashes of Windows-1252, which word processors put into a preset. Every other byte
/// is read as Latin-1. `encoding_rs::WINDOWS_1252` would read 21 of those as other characters, such
/// as 0x80 as `€`, and so change the names and paths that have them.
const PUNCTUATION: [(u8, char); 6] =
    [(0x91, '‘'), (0x92, '’'), (0x93, '“'), (0x94, '”'), (0x96, '–'), (0x97, '—')];

/// One line of a file, decoded.
#[derive(Debug)]
pub struct FileLine {
    /// The text without its line end. A byte order mark stays in it, and counts as a space.
    pub text: String,
    /// Where `text` starts in the file, in bytes.
    pub offset: usize,
    encoding: LineEncoding,
}

/// Decodes a file and splits it at each `\n`, `\r\n` or `\r`. There is always at least one line.
pub fn decode(file: &[u8]) -> Vec<FileLine> {
    let encoding = match encoding_rs::Encoding::for_bom(file) {
        Some((encoding, _)) => encoding,
        None => guess_without_bom(file),
    };
    if encoding == UTF_16LE || encoding == UTF_16BE {
        return decode_utf16(file, encoding);
    }
    let ranges = line_ranges(file).into_iter();
    ranges.map(|range| decode_line(&file[range.clone()], range.start)).collect()
}

/// Recognises UTF-16 by the zero beside its first ASCII letter. `encoding_rs` does not guess.
fn guess_without_bom(file: &[u8]) -> &'static encoding_rs::Encoding {
    match file {
        [1..=0x7F, 0, ..] => UTF_16LE,
        [0, 1..=0x7F, ..] => UTF_16BE,
        _ => encoding_rs::UTF_8,
    }
}

/// Where each line lies in `bytes`, without its line end.
fn line_ranges(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut start = 0;
    while let Some(length) = memchr::memchr2(b'\r', b'\n', &bytes[start..]) {
        let end = start + length;
        ranges.push(start..end);
        start = if bytes[end..].starts_with(b"\r\n") { end + 2 } else { end + 1 };
    }
    ranges.push(start..bytes.len());
    ranges
}

fn decode_utf16(file: &[u8], byte_order: &'static encoding_rs::Encoding) -> Vec<FileLine> {
    let encoding = if byte_order == UTF_16BE {
        LineEncoding::Utf16BigEndian
    } else {
        LineEncoding::Utf16LittleEndian
    };
    // An odd last byte, such as the line end that a shell has appended, is ignored.
    let whole_units = &file[..file.len() - file.len() % 2];
    let (text, _) = byte_order.decode_without_bom_handling(whole_units);
    let mut lines = Vec::new();
    let mut offset = 0;
    let mut previous_start = 0;
    for range in line_ranges(text.as_bytes()) {
        offset += 2 * text[previous_start..range.start].encode_utf16().count();
        previous_start = range.start;
        lines.push(FileLine { text: text[range].to_owned(), offset, encoding });
    }
    lines
}

/// Decodes one line of a file that is not UTF-16. Each line is judged by itself, because editors
/// with different encodings may have written different lines.
fn decode_line(bytes: &[u8], offset: usize) -> FileLine {
    if let Ok(text) = str::from_utf8(bytes) {
        return FileLine { text: text.to_owned(), offset, encoding: LineEncoding::Utf8 };
    }
    // A byte order mark may stand before a line that an editor has since damaged.
    let unmarked = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    FileLine {
        text: unmarked.iter().copied().map(decode_byte).collect(),
        offset: offset + bytes.len() - unmarked.len(),
        encoding: LineEncoding::Windows1252,
    }
}

fn decode_byte(byte: u8) -> char {
    match PUNCTUATION.into_iter().find(|(code, _)| *code == byte) {
        Some((_, mark)) => mark,
        None => char::from(byte),
    }
}

fn encode_letter(letter: char) -> Option<u8> {
    match PUNCTUATION.into_iter().find(|(_, mark)| *mark == letter) {
        Some((code, _)) => Some(code),
        None => u8::try_from(letter).ok(),
    }
}

impl FileLine {
    /// Encodes `text` as this line is stored. `None` if its encoding lacks one of the characters.
    pub fn encode(&self, text: &str) -> Option<Vec<u8>> {
        let units = text.encode_utf16();
        match self.encoding {
            LineEncoding::Utf8 => Some(text.into()),
            LineEncoding::Windows1252 => text.chars().map(encode_letter).collect(),
            LineEncoding::Utf16LittleEndian => Some(units.flat_map(u16::to_le_bytes).collect()),
            LineEncoding::Utf16BigEndian => Some(units.flat_map(u16::to_be_bytes).collect()),
        }
    }

    /// Encodes lines that are to follow this one. They are in UTF-8 even after a line in
    /// Windows-1252, which could not hold every path.
    pub fn encode_following(&self, text: &str) -> Option<Vec<u8>> {
        match self.encoding {
            LineEncoding::Windows1252 => Some(text.into()),
            _ => self.encode(text),
        }
    }

    /// Where its text ends in the file.
    pub fn end(&self) -> Option<usize> {
        Some(self.bytes_of(0..self.text.len())?.end)
    }

    /// Where a range of [`Self::text`] lies in the file.
    pub fn bytes_of(&self, range: Range<usize>) -> Option<Range<usize>> {
        let offset = |column| Some(self.offset + self.encode(self.text.get(..column)?)?.len());
        Some(offset(range.start)?..offset(range.end)?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn texts(file: &[u8]) -> Vec<String> {
        decode(file).into_iter().map(|line| line.text).collect()
    }

    #[test]
    fn each_line_that_is_not_utf8_is_windows_1252() {
        let file = b"\xEF\xBB\xBF\x93\xE9\x94 \x96c\r\n\xC3\xA9\r\r\n";
        assert_eq!(texts(file), ["“é” –c", "é", "", ""]);
        assert_eq!(decode(file)[0].offset, 3);
    }

    proptest! {
        #[test]
        fn damaged_utf16_is_read_unit_by_unit(
            body in prop::collection::vec(prop::sample::select(vec![0x61_u16, 0xE9, 0x0A0D, 10, 13, 0xD83D, 0xDE00]), 0..12),
            first in prop::sample::select(vec![0xFEFF_u16, 0x5B]),
            big_endian: bool,
            has_odd_byte: bool,
        ) {
            let units = [vec![first], body].concat();
            let to_bytes = if big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
            let mut file: Vec<u8> = units.iter().copied().flat_map(to_bytes).collect();
            if has_odd_byte {
                file.push(b'\n');
            }
            let text = String::from_utf16_lossy(&units).replace("\r\n", "\n");
            prop_assert_eq!(texts(&file), Vec::from_iter(text.split(['\r', '\n'])));
            for line in decode(&file) {
                let bytes = line.bytes_of(0..line.text.len()).unwrap();
                let own_units = &units[bytes.start / 2..bytes.end / 2];
                prop_assert_eq!(String::from_utf16_lossy(own_units), line.text);
            }
        }
    }
}
