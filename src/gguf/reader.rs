//! A bounded reader: no count or length in the file is trusted before it is checked.
//!
//! The GGUF crates decode the whole vocabulary, and reject a file over one unknown tensor type.

use std::io::{self, BufReader, Read, Seek};

use super::{Header, Meta, TEMPLATE_KEYS, Tensor, types};
use crate::base::units::Size;

#[derive(Debug, thiserror::Error)]
pub enum GgufError {
    #[error("is not a GGUF file")]
    NotGguf,
    #[error("has GGUF version {0}, which warmbunk cannot read")]
    Version(u32),
    #[error("is truncated inside its header")]
    TruncatedHeader,
    #[error("is truncated: it has {percent}% of its {expected}")]
    TruncatedData { percent: u64, expected: Size },
    #[error("is corrupt: {0}")]
    Corrupt(&'static str),
    #[error("cannot be read: {0}")]
    Io(io::Error),
}

impl From<io::Error> for GgufError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::TruncatedHeader,
            _ => Self::Io(error),
        }
    }
}

type Result<T> = std::result::Result<T, GgufError>;

// Each is many times what the largest real model has.
const MOST_KEYS: u64 = 1 << 12;
const MOST_TENSORS: u64 = 1 << 15;
const MOST_TEXTS: u64 = 1 << 22;
const MOST_KEPT_NUMBERS: u64 = 1 << 17;
const LONGEST_KEPT_TEXT: u64 = 256;
const LONGEST_TEMPLATE: u64 = 1 << 18;
const LONGEST_KEPT_ARRAY: u64 = 1024;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// Reads the header of a file of `length` bytes, and checks that all tensor data is there.
pub fn read(file: impl Read + Seek, length: u64) -> Result<Header> {
    let file = BufReader::with_capacity(1 << 14, file);
    let mut reader = Reader { file, position: 0, length, texts: 0, numbers: 0 };
    if reader.bytes()? != *b"GGUF" {
        return Err(GgufError::NotGguf);
    }
    match reader.u32()? {
        2 | 3 => {}
        version => return Err(GgufError::Version(version)),
    }
    let tensors = reader.count(MOST_TENSORS, "it claims too many tensors")?;
    let keys = reader.count(MOST_KEYS, "it claims too many metadata keys")?;

    let mut header = Header::default();
    for _ in 0..keys {
        let (key, kind) = (reader.text()?, reader.u32()?);
        // A key that is repeated is not read again, so that the templates' bound holds in sum.
        let is_template =
            |key: &str| TEMPLATE_KEYS.contains(&key) && !header.metadata.contains_key(key);
        let value = match kind {
            STRING if key.as_deref().is_some_and(is_template) => {
                reader.text_within(LONGEST_TEMPLATE)?.map(Meta::Text)
            }
            _ => reader.value(kind)?,
        };
        header.metadata.extend(key.zip(value));
    }
    let entries = (0..tensors).map(|_| reader.tensor()).collect::<Result<_>>()?;
    let alignment = match header.metadata.get("general.alignment") {
        Some(Meta::Number(alignment)) => *alignment,
        _ => 32,
    };
    let data_start = (reader.position.checked_next_multiple_of(alignment))
        .ok_or(GgufError::Corrupt("its alignment is invalid"))?;
    header.tensors = size_tensors(entries, alignment, data_start, length)?;
    Ok(header)
}

struct TensorEntry {
    name: String,
    rows: u64,
    offset: u64,
    type_id: u32,
    /// `None` for a storage type that is unknown here.
    size: Option<u64>,
}

/// Where the offsets contradict llama.cpp's meaning of a disputed type, the file is a fork's.
fn forget_forks_types(entries: &mut [TensorEntry], alignment: u64) {
    let is_from_fork = entries.windows(2).any(|pair| {
        let padded = pair[0].size.and_then(|size| size.checked_next_multiple_of(alignment));
        types::is_disputed(pair[0].type_id) && padded != Some(pair[1].offset - pair[0].offset)
    });
    if is_from_fork {
        for entry in entries.iter_mut().filter(|entry| types::is_disputed(entry.type_id)) {
            entry.size = None;
        }
    }
}

/// A tensor of unknown type is as large as the gap to the next one.
fn size_tensors(
    mut entries: Vec<TensorEntry>,
    alignment: u64,
    data_start: u64,
    length: u64,
) -> Result<Vec<Tensor>> {
    entries.sort_by_key(|entry| entry.offset);
    forget_forks_types(&mut entries, alignment);
    let end_of = |entry: &TensorEntry| entry.offset.saturating_add(entry.size.unwrap_or(1));
    let expected = entries.iter().map(end_of).max().map(|end| end.saturating_add(data_start));
    if let Some(expected) = expected.filter(|expected| *expected > length) {
        return Err(GgufError::TruncatedData {
            percent: (u128::from(length) * 100 / u128::from(expected)) as u64,
            expected: Size(expected),
        });
    }
    let mut next = length.saturating_sub(data_start);
    let tensors = entries.into_iter().rev().map(|entry| {
        let gap = std::mem::replace(&mut next, entry.offset) - entry.offset;
        Tensor::new(entry.name, Size(entry.size.unwrap_or(gap)), entry.rows)
    });
    Ok(tensors.collect())
}

struct Reader<R> {
    file: BufReader<R>,
    position: u64,
    length: u64,
    /// The items of all lists so far.
    texts: u64,
    numbers: u64,
}

impl<R: Read + Seek> Reader<R> {
    fn advance(&mut self, count: u64) -> Result<()> {
        self.position = (self.position.checked_add(count))
            .filter(|position| *position <= self.length)
            .ok_or(GgufError::TruncatedHeader)?;
        Ok(())
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.advance(buffer.len() as u64)?;
        Ok(self.file.read_exact(buffer)?)
    }

    fn skip(&mut self, count: u64) -> Result<()> {
        self.advance(count)?;
        Ok(self.file.seek_relative(count as i64)?)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn count(&mut self, most: u64, complaint: &'static str) -> Result<u64> {
        let count = self.u64()?;
        (count <= most).then_some(count).ok_or(GgufError::Corrupt(complaint))
    }

    /// `None` for a text too long to be a name.
    fn text(&mut self) -> Result<Option<String>> {
        self.text_within(LONGEST_KEPT_TEXT)
    }

    fn text_within(&mut self, most: u64) -> Result<Option<String>> {
        let length = self.u64()?;
        if length > most {
            return self.skip(length).map(|()| None);
        }
        let mut bytes = vec![0; length as usize];
        self.fill(&mut bytes)?;
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// `None` for a fraction or a negative number.
    fn number(&mut self, kind: u32) -> Result<Option<u64>> {
        let width = width_of(kind)?;
        let mut bytes = [0; 8];
        self.fill(&mut bytes[..width])?;
        let is_negative = matches!(kind, 1 | 3 | 5 | 11) && bytes[width - 1] >= 0x80;
        let is_fraction = matches!(kind, 6 | 12);
        Ok((!is_negative && !is_fraction).then_some(u64::from_le_bytes(bytes)))
    }

    fn value(&mut self, kind: u32) -> Result<Option<Meta>> {
        Ok(match kind {
            STRING => self.text()?.map(Meta::Text),
            ARRAY => self.array()?.map(Meta::Numbers),
            _ => self.number(kind)?.map(Meta::Number),
        })
    }

    fn array(&mut self) -> Result<Option<Vec<u64>>> {
        let kind = self.u32()?;
        let count = self.u64()?;
        if kind == STRING {
            self.texts = self.texts.saturating_add(count);
            if self.texts > MOST_TEXTS {
                return Err(GgufError::Corrupt("its lists are too long"));
            }
            for _ in 0..count {
                let length = self.u64()?;
                self.skip(length)?;
            }
            return Ok(None);
        }
        if count > LONGEST_KEPT_ARRAY {
            self.skip(count.saturating_mul(width_of(kind)? as u64))?;
            return Ok(None);
        }
        self.numbers += count;
        if self.numbers > MOST_KEPT_NUMBERS {
            return Err(GgufError::Corrupt("its lists are too long"));
        }
        let numbers: Vec<_> = (0..count).map(|_| self.number(kind)).collect::<Result<_>>()?;
        Ok(numbers.into_iter().collect())
    }

    fn tensor(&mut self) -> Result<TensorEntry> {
        let name = self.text()?.filter(|name| !name.is_empty());
        let name = name.ok_or(GgufError::Corrupt("a tensor's name is empty or too long"))?;
        let mut shape = [1_u64; 4];
        let dimensions = shape
            .get_mut(..self.u32()? as usize)
            .ok_or(GgufError::Corrupt("a tensor has too many dimensions"))?;
        for dimension in dimensions {
            *dimension = self.u64()?;
        }
        let elements = (shape.into_iter().try_fold(1, u64::checked_mul))
            .ok_or(GgufError::Corrupt("a tensor is impossibly large"))?;
        let type_id = self.u32()?;
        Ok(TensorEntry {
            name,
            rows: shape[1],
            type_id,
            size: types::bytes_of(type_id, elements),
            offset: self.u64()?,
        })
    }
}

fn width_of(kind: u32) -> Result<usize> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(GgufError::Corrupt("a metadata value has an unknown type")),
    }
}
