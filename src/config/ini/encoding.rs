//! A file's bytes as lines, in whatever encoding it was saved, and the way back to the bytes.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Encoding {
    Utf8,
    /// For a line that is not UTF-8.
    Windows1252,
    Utf16 {
        big_endian: bool,
    },
}

/// Where Windows-1252 differs from Latin-1 in what a word processor puts into a preset.
const PUNCTUATION: [(u8, char); 6] =
    [(0x91, '‘'), (0x92, '’'), (0x93, '“'), (0x94, '”'), (0x96, '–'), (0x97, '—')];

#[derive(Debug)]
pub struct Line {
    /// Without its line end.
    pub text: String,
    offset: usize,
    encoding: Encoding,
}

pub fn lines(file: &[u8]) -> Vec<Line> {
    let encoding = detect(file);
    let width = encoding.unit_width();
    let unit = |at: usize| file.get(at..at + width).map(|bytes| encoding.unit(bytes));
    let (mut lines, mut start, mut at) = (Vec::new(), 0, 0);
    while let Some(found) = unit(at) {
        let mut next = at + width;
        if matches!(found, 10 | 13) {
            next += if found == 13 && unit(next) == Some(10) { width } else { 0 };
            lines.push(Line::decode(&file[start..at], start, encoding));
            start = next;
        }
        at = next;
    }
    lines.push(Line::decode(&file[start..at], start, encoding));
    lines
}

/// By its byte order mark, or else by the zero beside each ASCII letter.
fn detect(file: &[u8]) -> Encoding {
    match file {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => Encoding::Utf16 { big_endian: false },
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => Encoding::Utf16 { big_endian: true },
        _ => Encoding::Utf8,
    }
}

impl Encoding {
    fn unit_width(self) -> usize {
        if matches!(self, Self::Utf16 { .. }) { 2 } else { 1 }
    }

    fn unit(self, bytes: &[u8]) -> u16 {
        let append = |unit: u16, byte: &u8| unit << 8 | u16::from(*byte);
        match self {
            Self::Utf16 { big_endian: false } => bytes.iter().rev().fold(0, append),
            _ => bytes.iter().fold(0, append),
        }
    }
}

impl Line {
    fn decode(bytes: &[u8], offset: usize, encoding: Encoding) -> Self {
        if encoding != Encoding::Utf8 {
            let units: Vec<u16> = bytes.chunks(2).map(|pair| encoding.unit(pair)).collect();
            return Self { text: String::from_utf16_lossy(&units), offset, encoding };
        }
        if let Ok(text) = str::from_utf8(bytes) {
            return Self { text: text.to_owned(), offset, encoding };
        }
        // A byte order mark may stand before a line that an editor has since damaged.
        let unmarked = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let letter = |byte: &u8| {
            PUNCTUATION.iter().find(|p| p.0 == *byte).map_or(char::from(*byte), |p| p.1)
        };
        Self {
            text: unmarked.iter().map(letter).collect(),
            offset: offset + bytes.len() - unmarked.len(),
            encoding: Encoding::Windows1252,
        }
    }

    /// `text` as this line would store it, if it can.
    pub fn encode(&self, text: &str) -> Option<Vec<u8>> {
        let byte = |letter: char| {
            let punctuation = PUNCTUATION.iter().find(|p| p.1 == letter);
            punctuation.map(|p| p.0).or(u8::try_from(letter).ok())
        };
        match self.encoding {
            Encoding::Utf8 => Some(text.into()),
            Encoding::Windows1252 => text.chars().map(byte).collect(),
            Encoding::Utf16 { big_endian } => {
                let bytes = if big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
                Some(text.encode_utf16().flat_map(bytes).collect())
            }
        }
    }

    /// Where a range of [`Self::text`] lies in the file.
    pub fn bytes_of(&self, range: Range<usize>) -> Option<Range<usize>> {
        let offset = |column| Some(self.offset + self.encode(self.text.get(..column)?)?.len());
        Some(offset(range.start)?..offset(range.end)?)
    }

    pub fn offset(&self) -> usize {
        self.offset
    }
}

/// Also the no-break and zero-width spaces that come along from web pages.
pub fn is_blank(letter: char) -> bool {
    letter.is_whitespace()
        || matches!(letter, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\u{1a}')
}

pub fn trim(text: &str) -> &str {
    text.trim_matches(is_blank)
}
