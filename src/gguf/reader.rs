//! A bounded reader: no count or length in the file is trusted before it is checked.
//!
//! The GGUF crates decode the whole vocabulary, and reject a file over one unknown tensor type.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use super::{Header, Meta, TEMPLATE_KEYS, Tensor, types};
use crate::base::units::Size;

/// Why a file's header cannot be read. Each message is made to follow the file's name.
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

// The limits. Each is many times what the largest real model has.
const MAX_KEYS: u64 = 1 << 12;
const MAX_TENSORS: u64 = 1 << 15;
const MAX_TEXTS: u64 = 1 << 22;
const MAX_KEPT_NUMBERS: u64 = 1 << 17;
const MAX_KEPT_TEXT_LENGTH: u64 = 256;
const MAX_TEMPLATE_LENGTH: u64 = 1 << 18;
const MAX_KEPT_ARRAY_LENGTH: u64 = 1024;

// The two types of metadata value that are not numbers.
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// The outline of a long list of texts, such as a vocabulary. Only reading all of a list finds its
/// end, but the quants of one model have the same lists, so one outline serves them all.
#[derive(Clone, Debug, PartialEq)]
pub struct ListOutline {
    count: u64,
    /// Its length in bytes.
    length: u64,
    /// Its last bytes, by which its end is recognised.
    ending: [u8; ENDING_LENGTH],
}

const ENDING_LENGTH: usize = 64;

/// Reads the header of a file of `length` bytes, and checks that all tensor data is there.
pub fn read(file: impl Read + Seek, length: u64) -> Result<Header> {
    read_with_outlines(file, length, &mut Vec::new())
}

/// Like [`read`], but jumps over the lists that match one of `outlines`, and adds those of the
/// other long lists.
pub fn read_with_outlines(
    file: impl Read + Seek,
    length: u64,
    outlines: &mut Vec<ListOutline>,
) -> Result<Header> {
    let file = BufReader::with_capacity(1 << 14, file);
    let mut reader = BoundedReader { file, position: 0, length, texts: 0, numbers: 0, outlines };
    if reader.bytes()? != *b"GGUF" {
        return Err(GgufError::NotGguf);
    }
    match reader.u32()? {
        2 | 3 => {}
        version => return Err(GgufError::Version(version)),
    }
    let tensors = reader.count(MAX_TENSORS, "it claims too many tensors")?;
    let keys = reader.count(MAX_KEYS, "it claims too many metadata keys")?;

    let mut header = Header::default();
    for _ in 0..keys {
        let key = reader.text()?;
        let kind = reader.u32()?;
        // A key that is repeated is not read again, so that the templates' bound holds in sum.
        let is_template =
            |key: &str| TEMPLATE_KEYS.contains(&key) && !header.metadata.contains_key(key);
        let value = match kind {
            STRING if key.as_deref().is_some_and(is_template) => {
                reader.text_within(MAX_TEMPLATE_LENGTH)?.map(Meta::Text)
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

/// A tensor as the header lists it.
struct TensorEntry {
    name: String,
    rows: u64,
    /// Where its data starts, from the start of all tensor data.
    offset: u64,
    type_id: u32,
    /// Its size in bytes. `None` for a storage type that is unknown here.
    size: Option<u64>,
}

/// Forgets the sizes of disputed types if the file is a fork's. It is, where the offsets contradict
/// llama.cpp's meaning of such a type.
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

/// Gives each tensor its size, and fails if the file is too short for them. A tensor of unknown
/// type is as large as the gap to the next one.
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
    let mut next_offset = length.saturating_sub(data_start);
    let mut tensors = Vec::with_capacity(entries.len());
    for entry in entries.into_iter().rev() {
        let gap = next_offset - entry.offset;
        next_offset = entry.offset;
        tensors.push(Tensor::new(entry.name, Size(entry.size.unwrap_or(gap)), entry.rows));
    }
    Ok(tensors)
}

/// Reads GGUF's values, never past the file's length and never more of them than the limits allow.
struct BoundedReader<'a, R> {
    file: BufReader<R>,
    position: u64,
    length: u64,
    /// How many texts all lists so far have held.
    texts: u64,
    /// How many numbers all kept lists so far have held.
    numbers: u64,
    outlines: &'a mut Vec<ListOutline>,
}

impl<R: Read + Seek> BoundedReader<'_, R> {
    /// Counts bytes as read, and fails if the file does not have them.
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

    /// Reads a count of at most `max`.
    fn count(&mut self, max: u64, if_too_large: &'static str) -> Result<u64> {
        let count = self.u64()?;
        if count > max {
            return Err(GgufError::Corrupt(if_too_large));
        }
        Ok(count)
    }

    /// Reads a text. `None` for one too long to be a name, which is skipped.
    fn text(&mut self) -> Result<Option<String>> {
        self.text_within(MAX_KEPT_TEXT_LENGTH)
    }

    fn text_within(&mut self, max: u64) -> Result<Option<String>> {
        let length = self.u64()?;
        if length > max {
            self.skip(length)?;
            return Ok(None);
        }
        let mut bytes = vec![0; length as usize];
        self.fill(&mut bytes)?;
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Reads a number of the type `kind`. `None` for a fraction or a negative number.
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

    /// Reads a list. `None` unless it is a short one of whole numbers.
    fn array(&mut self) -> Result<Option<Vec<u64>>> {
        let kind = self.u32()?;
        let count = self.u64()?;
        if kind == STRING {
            self.texts = self.texts.saturating_add(count);
            if self.texts > MAX_TEXTS {
                return Err(GgufError::Corrupt("its lists are too long"));
            }
            self.skip_texts(count)?;
            return Ok(None);
        }
        if count > MAX_KEPT_ARRAY_LENGTH {
            self.skip(count.saturating_mul(width_of(kind)? as u64))?;
            return Ok(None);
        }
        self.numbers += count;
        if self.numbers > MAX_KEPT_NUMBERS {
            return Err(GgufError::Corrupt("its lists are too long"));
        }
        let numbers: Vec<_> = (0..count).map(|_| self.number(kind)).collect::<Result<_>>()?;
        Ok(numbers.into_iter().collect())
    }

    /// Goes to the end of a list of `count` texts.
    fn skip_texts(&mut self, count: u64) -> Result<()> {
        let start = self.position;
        let known = self.outlines.iter().find(|outline| outline.count == count).cloned();
        if let Some(known) = known.filter(|known| known.length <= self.length - start) {
            if self.bytes_before(start + known.length)? == known.ending {
                return Ok(());
            }
            self.go_to(start)?;
        }
        for _ in 0..count {
            let length = self.u64()?;
            self.skip(length)?;
        }
        if count > MAX_KEPT_ARRAY_LENGTH {
            let ending = self.bytes_before(self.position)?;
            self.outlines.insert(0, ListOutline { count, length: self.position - start, ending });
        }
        Ok(())
    }

    /// Reads the bytes that end at `end`, and so goes there.
    fn bytes_before(&mut self, end: u64) -> Result<[u8; ENDING_LENGTH]> {
        self.go_to(end.saturating_sub(ENDING_LENGTH as u64))?;
        self.bytes()
    }

    fn go_to(&mut self, position: u64) -> Result<()> {
        self.position = self.file.seek(SeekFrom::Start(position))?;
        Ok(())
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

/// The size in bytes of a number of the type `kind`.
fn width_of(kind: u32) -> Result<usize> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(GgufError::Corrupt("a metadata value has an unknown type")),
    }
}
