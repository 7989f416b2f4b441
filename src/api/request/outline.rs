//! A JSON text without its long strings, which are nearly all of an agent's request.
//!
//! A parser stops at every escape, and source code has one every few bytes. Here strings are found
//! and checked 64 bytes at a time, whatever they hold, and serde_json gets only the rest.

use std::borrow::Cow;
use std::fmt::Write as _;

use wide::u8x16;

/// How many bytes are looked at together: one for each bit of a `u64`.
const BLOCK: usize = 64;
/// A string of this length or more is replaced by its number, padded to this length.
const PLACEHOLDER_LENGTH: usize = 32;
const EVEN_BITS: u64 = 0x5555_5555_5555_5555;
/// The deepest nesting that is accepted. A parser needs memory for each level, and the engine
/// copies a request by recursion.
const MOST_LEVELS: usize = 1024;

/// Why a text has no outline.
#[derive(Debug, thiserror::Error)]
pub enum OutlineError {
    #[error("a string is not closed, or has a bad escape or a control character")]
    BadString,
    #[error("it nests more than {MOST_LEVELS} levels deep")]
    TooDeep,
}

/// A JSON text in which each long string has been replaced by a short placeholder.
pub struct Outline<'a> {
    /// The shortened text, which is valid JSON exactly if the original is. It is the original
    /// itself if shortening would save too little.
    pub text: Cow<'a, str>,
    /// The strings that have been replaced, by their numbers.
    strings: Vec<&'a str>,
}

impl<'a> Outline<'a> {
    /// The most memory that the outline of `json` takes.
    pub fn most_memory(json: &str) -> usize {
        json.len() / 2
    }

    /// Checks the strings and the nesting of `json`, and shortens it.
    pub fn of(json: &'a str) -> Result<Self, OutlineError> {
        // A buffer that grows may take twice its length.
        let largest = Self::most_memory(json) / 2;
        let mut text = String::new();
        let mut strings = Vec::new();
        let mut copied = 0;
        let mut nesting = Nesting::default();
        let mut scanned = 0;
        let mut is_too_large = false;
        each_string(json.as_bytes(), |start, end| {
            nesting.scan(&json[scanned..start]);
            scanned = end;
            if end - start < PLACEHOLDER_LENGTH || is_too_large {
                return;
            }
            let length = text.len() + (start - copied) + PLACEHOLDER_LENGTH;
            is_too_large = length + (strings.len() + 1) * size_of::<&str>() > largest;
            if !is_too_large {
                let _ =
                    write!(text, "{}{:0PLACEHOLDER_LENGTH$}", &json[copied..start], strings.len());
                strings.push(&json[start..end]);
                copied = end;
            }
        })
        .ok_or(OutlineError::BadString)?;
        nesting.scan(&json[scanned..]);
        if nesting.deepest > MOST_LEVELS {
            return Err(OutlineError::TooDeep);
        }
        let rest = &json[copied..];
        if is_too_large || text.len() + rest.len() + size_of_val(&strings[..]) > largest {
            return Ok(Self { text: json.into(), strings: Vec::new() });
        }
        text += rest;
        Ok(Self { text: text.into(), strings })
    }

    /// The original content of a string in the outline. Both are without their quotes.
    pub fn original<'b>(&'b self, string: &'b str) -> &'b str {
        if string.len() == PLACEHOLDER_LENGTH
            && let Ok(number) = string.parse::<usize>()
            && let Some(original) = self.strings.get(number)
        {
            return original;
        }
        string
    }
}

/// How deeply arrays and objects nest.
#[derive(Default)]
struct Nesting {
    depth: usize,
    deepest: usize,
}

impl Nesting {
    /// Follows the brackets in `text`, which is outside any string.
    fn scan(&mut self, text: &str) {
        for byte in text.bytes() {
            match byte {
                b'[' | b'{' => {
                    self.depth += 1;
                    self.deepest = self.deepest.max(self.depth);
                }
                b']' | b'}' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
    }
}

/// Calls `found` with the start and the end of what is between each pair of quotes. Returns `None`
/// if a string is not closed, or has a bad escape or a control character.
pub fn each_string(json: &[u8], mut found: impl FnMut(usize, usize)) -> Option<()> {
    let (whole, rest) = json.as_chunks::<BLOCK>();
    let mut last = [b' '; BLOCK];
    last[..rest.len()].copy_from_slice(rest);
    let mut starts_escaped = false;
    // The start of the string that has not been closed yet.
    let mut open = None;
    for number in 0..=whole.len() {
        let offset = number * BLOCK;
        let block = Block::new(whole.get(number).unwrap_or(&last));
        let backslashes = block.equal_to(b'\\');
        let quotes = block.equal_to(b'"');
        let escaped = escaped_by(backslashes, &mut starts_escaped);
        if escaped != 0 {
            let usual = quotes | backslashes | block.equal_to(b'n') | block.equal_to(b't');
            let unusual = escaped & !usual;
            if unusual != 0 && !bits(unusual).all(|at| is_rare_escape(json, offset + at)) {
                return None;
            }
        }
        // A bit for each byte that is inside a string. Each quote flips all bits from its own on.
        let mut inside = if open.is_some() { u64::MAX } else { 0 };
        for at in bits(quotes & !escaped) {
            inside ^= u64::MAX << at;
            match open.take() {
                Some(start) => found(start, offset + at),
                None => open = Some(offset + at + 1),
            }
        }
        if block.controls() & inside != 0 {
            return None;
        }
    }
    if open.is_some() { None } else { Some(()) }
}

/// Whether `json` has one of JSON's other escapes at `start`, such as `r` or `u00e9`.
fn is_rare_escape(json: &[u8], start: usize) -> bool {
    match json.get(start) {
        Some(b'/' | b'b' | b'f' | b'r') => true,
        Some(b'u') => json
            .get(start + 1..start + 5)
            .is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)),
        _ => false,
    }
}

/// A bit for each byte that is escaped: every second one from the start of a run of backslashes,
/// up to the byte after the run. `carry` says whether this block's first byte is escaped, and is
/// set to whether the next block's is.
#[inline(always)]
fn escaped_by(backslashes: u64, carry: &mut bool) -> u64 {
    let backslashes = backslashes & !u64::from(*carry);
    let after_one = (backslashes << 1) | u64::from(*carry);
    // Adding a run's first bit clears the run, so only those that start on an even bit are left.
    let odd_starts = backslashes & !after_one & !EVEN_BITS;
    let (even_runs, has_overflowed) = backslashes.overflowing_add(odd_starts);
    *carry = has_overflowed;
    after_one & (EVEN_BITS ^ (even_runs << 1))
}

/// The positions of the bits that are set, lowest first.
fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}

/// 64 bytes in SIMD registers. Each test on them gives a bit for each byte.
///
/// The four parts are written out, because a build for size unrolls no loop.
struct Block([u8x16; 4]);

impl Block {
    #[inline(always)]
    fn new(bytes: &[u8; BLOCK]) -> Self {
        let parts = bytes.as_chunks().0;
        Self([
            u8x16::new(parts[0]),
            u8x16::new(parts[1]),
            u8x16::new(parts[2]),
            u8x16::new(parts[3]),
        ])
    }

    #[inline(always)]
    fn equal_to(&self, byte: u8) -> u64 {
        let wanted = u8x16::splat(byte);
        self.mask(|part| part.simd_eq(wanted))
    }

    #[inline(always)]
    fn controls(&self) -> u64 {
        self.mask(|part| part.min(u8x16::splat(0x1f)).simd_eq(part))
    }

    #[inline(always)]
    fn mask(&self, test: impl Fn(u8x16) -> u8x16) -> u64 {
        u64::from(test(self.0[0]).to_bitmask())
            | u64::from(test(self.0[1]).to_bitmask()) << 16
            | u64::from(test(self.0[2]).to_bitmask()) << 32
            | u64::from(test(self.0[3]).to_bitmask()) << 48
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde::de::IgnoredAny;

    use super::*;

    fn is_json(text: &str) -> bool {
        serde_json::from_str::<IgnoredAny>(text).is_ok()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(1000))]

        #[test]
        fn every_string_comes_back(strings in prop::collection::vec("[\\\\\"\n\u{1}0é]{0,90}|\\\\{0,140}|[0-9]{32}", 0..6), padding in 0..3000_usize) {
            // With little of it the outline is the whole.
            let strings = [strings, vec!["x".repeat(padding)]].concat();
            let json = serde_json::to_string(&strings).unwrap();
            let outline = Outline::of(&json).unwrap();
            let parts: Vec<&serde_json::value::RawValue> = serde_json::from_str(&outline.text).unwrap();
            let restored = parts.iter().map(|part| format!("\"{}\"", outline.original(&part.get()[1..part.get().len() - 1])));
            prop_assert_eq!(format!("[{}]", restored.collect::<Vec<_>>().join(",")), json);
        }

        #[test]
        fn it_is_valid_exactly_if_the_whole_is(
            before in r#"(x|\\\\|\\n|\\"|\\u00e9|",\n"){0,70}"#,
            odd in r#"[\\"u0x/\n\t ,]{0,3}"#,
            after in r#"(a|\\\\|\\t){0,50}"#,
            padding in 0..3000_usize,
        ) {
            let json = format!("[\"{}\",\"{before}{odd}{after}\"]", "x".repeat(padding));
            prop_assert_eq!(Outline::of(&json).is_ok_and(|outline| is_json(&outline.text)), is_json(&json));
        }
    }
}
