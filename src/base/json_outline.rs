//! A JSON text without its long strings, which are nearly all of an agent's request.
//!
//! A parser stops at every escape, and source code has one every few bytes. Here strings are found
//! and checked 64 bytes at a time, whatever they hold, and serde_json gets only the rest.

use std::borrow::Cow;
use std::fmt::Write as _;

use wide::u8x16;

const BLOCK: usize = 64;
/// A string of this length or more is replaced by its number, padded to this length.
const STAND_IN: usize = 32;
const EVEN_BITS: u64 = 0x5555_5555_5555_5555;
/// A parser needs memory for each level, and the engine copies a request by recursion.
const DEEPEST: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum OutlineError {
    #[error("a string is not closed, or has a bad escape or a control character")]
    BadString,
    #[error("it nests more than {DEEPEST} levels deep")]
    TooDeep,
}

pub struct Outline<'a> {
    /// Valid JSON exactly if the whole is. It is the whole, if that has too few long strings.
    pub text: Cow<'a, str>,
    strings: Vec<&'a str>,
}

impl<'a> Outline<'a> {
    /// The most memory that the outline of `json` takes.
    pub fn most_memory(json: &str) -> usize {
        json.len() / 2
    }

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
            if end - start < STAND_IN || is_too_large {
                return;
            }
            let length = text.len() + (start - copied) + STAND_IN;
            is_too_large = length + (strings.len() + 1) * size_of::<&str>() > largest;
            if !is_too_large {
                let _ = write!(text, "{}{:0STAND_IN$}", &json[copied..start], strings.len());
                strings.push(&json[start..end]);
                copied = end;
            }
        })
        .ok_or(OutlineError::BadString)?;
        nesting.scan(&json[scanned..]);
        if nesting.deepest > DEEPEST {
            return Err(OutlineError::TooDeep);
        }
        let rest = &json[copied..];
        if is_too_large || text.len() + rest.len() + size_of_val(&strings[..]) > largest {
            return Ok(Self { text: json.into(), strings: Vec::new() });
        }
        text += rest;
        Ok(Self { text: text.into(), strings })
    }

    /// What stands between the quotes in the whole, for what stands there in the outline.
    pub fn original<'b>(&'b self, string: &'b str) -> &'b str {
        let number =
            Some(string).filter(|it| it.len() == STAND_IN).and_then(|it| it.parse::<usize>().ok());
        number.and_then(|number| self.strings.get(number)).map_or(string, |it| it)
    }
}

/// How deeply arrays and objects nest.
#[derive(Default)]
struct Nesting {
    depth: usize,
    deepest: usize,
}

impl Nesting {
    /// `text` is outside any string.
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

/// Calls `found` with the start and the end of what is between each pair of quotes.
pub fn each_string(json: &[u8], mut found: impl FnMut(usize, usize)) -> Option<()> {
    let (whole, rest) = json.as_chunks::<BLOCK>();
    let mut last = [b' '; BLOCK];
    last[..rest.len()].copy_from_slice(rest);
    let (mut starts_escaped, mut open) = (false, None);
    for (number, block) in whole.iter().chain([&last]).enumerate() {
        let (offset, block) = (number * BLOCK, Block::new(block));
        let escaped = escaped_by(block.equal_to(b"\\"), &mut starts_escaped);
        if escaped != 0 {
            // Any other escape must be `\u` and four digits.
            let is_unicode = |at| matches!(json.get(offset + at..offset + at + 5), Some([b'u', digits @ ..]) if digits.iter().all(u8::is_ascii_hexdigit));
            bits(escaped & !block.equal_to(b"\"\\nt/rbf")).all(is_unicode).then_some(())?;
        }
        let mut inside = if open.is_some() { u64::MAX } else { 0 };
        for at in bits(block.equal_to(b"\"") & !escaped) {
            inside ^= u64::MAX << at;
            match open.take() {
                Some(start) => found(start, offset + at),
                None => open = Some(offset + at + 1),
            }
        }
        (block.controls() & inside == 0).then_some(())?;
    }
    open.is_none().then_some(())
}

/// The bytes that an escape's backslash stands before: every second one from the start of a run
/// of backslashes, up to the byte after it. `carry` says so of this block's first, then of the next's.
fn escaped_by(backslashes: u64, carry: &mut bool) -> u64 {
    let backslashes = backslashes & !u64::from(*carry);
    let after_one = (backslashes << 1) | u64::from(*carry);
    // Adding a run's first bit clears the run, so only those that start on an even bit are left.
    let even_runs;
    (even_runs, *carry) = backslashes.overflowing_add(backslashes & !after_one & !EVEN_BITS);
    after_one & (EVEN_BITS ^ (even_runs << 1))
}

fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}

/// Each test gives a bit for each byte.
struct Block([u8x16; BLOCK / 16]);

impl Block {
    #[inline(always)]
    fn new(bytes: &[u8; BLOCK]) -> Self {
        Self(std::array::from_fn(|part| u8x16::new(bytes.as_chunks().0[part])))
    }

    #[inline(always)]
    fn equal_to<const N: usize>(&self, any_of: &[u8; N]) -> u64 {
        self.mask(|part| {
            any_of
                .iter()
                .fold(u8x16::splat(0), |found, byte| found | part.simd_eq(u8x16::splat(*byte)))
        })
    }

    #[inline(always)]
    fn controls(&self) -> u64 {
        self.mask(|part| part.min(u8x16::splat(0x1f)).simd_eq(part))
    }

    #[inline(always)]
    fn mask(&self, test: impl Fn(u8x16) -> u8x16) -> u64 {
        self.0.iter().rev().fold(0, |mask, part| (mask << 16) | u64::from(test(*part).to_bitmask()))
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
            let restored = parts.iter().map(|it| format!("\"{}\"", outline.original(&it.get()[1..it.get().len() - 1])));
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
            prop_assert_eq!(Outline::of(&json).is_ok_and(|it| is_json(&it.text)), is_json(&json));
        }
    }
}
