//! The checkpoints at the end of a slot's file: finding, dropping and adding them.
//!
//! A hybrid or sliding-window model can go back in a conversation only to a *checkpoint*, a copy of
//! its state at one token. Recent engines append all of a slot's checkpoints to its file. Each can
//! take over 100 MiB, and there are up to 32. No flag announces this, so the file itself is asked.
//!
//! After the model's state, such a file has, in little-endian order:
//!
//! | Part | Content |
//! |---|---|
//! | list | `SCKP`, version 1 (`u32`), the number of checkpoints (`u32`) |
//! | each checkpoint | its tokens (`i64`), two positions (`i32`), and three buffers |
//! | draft, if any | `SDFT`, version 1 (`u32`), and two buffers |
//!
//! A buffer is its length (`u64`) and that many bytes. Every function here blocks.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use memchr::memmem;

const LIST_TAG: &[u8; 8] = b"SCKP\x01\0\0\0";
const DRAFT_TAG: &[u8; 8] = b"SDFT\x01\0\0\0";
/// The bytes of the list's tag and count.
const LIST_HEADER: u64 = 12;
/// A list that claims more checkpoints than this is some other data.
const MOST_CHECKPOINTS: u32 = 4096;
const CHUNK_LENGTH: usize = 1 << 18;

/// How many of the first checkpoints are kept. One of them is at the end of the system prompt,
/// where every new session parts from this one.
const KEPT_AT_START: usize = 2;
/// How many are kept before the end of a prompt that matters. The engine makes up to four for a
/// turn: where it goes on, at the user's message, a micro-batch before the end, and at the end.
const KEPT_FOR_A_TURN: usize = 4;

/// One checkpoint in a file.
struct Checkpoint {
    /// How many of the conversation's tokens it has seen.
    tokens: u64,
    /// The earliest token that the engine's cache still held when it was made.
    earliest: u64,
    bytes: Range<u64>,
}

/// The list of checkpoints in a file.
struct CheckpointList {
    /// Where its tag is.
    start: u64,
    checkpoints: Vec<Checkpoint>,
    /// The draft's state, which follows the list. It may be empty.
    rest: Range<u64>,
}

/// What is left of a file after [`trim`].
#[derive(Default)]
pub struct Trimmed {
    /// The tokens at each of its checkpoints.
    pub checkpoints: Vec<u64>,
    /// The earliest token that the engine's cache still held at the last of them.
    pub earliest: u64,
    pub length: u64,
    /// How much of `length` the checkpoints take.
    pub checkpoint_bytes: u64,
}

/// Removes from a slot's file the checkpoints to which no later request is likely to go back.
/// `turn_ends` are the lengths, in tokens, of the prompts that one may go back to. A file without
/// checkpoints, or with a list of an unknown form, stays as it is.
pub fn trim(path: &Path, turn_ends: &[u64]) -> io::Result<Trimmed> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let length = file.metadata()?.len();
    let Some(list) = find_list(&mut file, length)? else {
        return Ok(Trimmed { length, ..Trimmed::default() });
    };
    let all: Vec<u64> = list.checkpoints.iter().map(|checkpoint| checkpoint.tokens).collect();
    let kept = worth_keeping(&all, turn_ends);

    let mut end = list.start + LIST_HEADER;
    let rest_length = list.rest.end - list.rest.start;
    let kept_bytes = kept.iter().map(|place| list.checkpoints[*place].bytes.clone());
    for bytes in kept_bytes.chain([list.rest]) {
        move_bytes(&mut file, bytes.clone(), end)?;
        end += bytes.end - bytes.start;
    }
    write_count(&mut file, list.start, kept.len())?;
    file.set_len(end)?;
    Ok(Trimmed {
        checkpoints: kept.iter().map(|place| all[*place]).collect(),
        earliest: list.checkpoints.last().map_or(0, |checkpoint| checkpoint.earliest),
        length: end,
        checkpoint_bytes: end - rest_length - list.start,
    })
}

/// Copies the checkpoint at `tokens` from `source` into the file at `path`, and returns that file's
/// new length. Both must be dumps of one conversation.
///
/// `None` if `source` has none there that holds a whole `window`. The file is then unchanged,
/// whereas an error may leave it damaged.
pub fn copy(source: &Path, tokens: u64, window: u64, path: &Path) -> io::Result<Option<u64>> {
    let mut source = File::open(source)?;
    let source_length = source.metadata()?.len();
    let offered = find_list(&mut source, source_length)?.into_iter();
    let Some(new) = offered
        .flat_map(|list| list.checkpoints)
        .find(|new| new.tokens == tokens && new.earliest <= tokens.saturating_sub(window))
    else {
        return Ok(None);
    };
    let mut file = File::options().read(true).write(true).open(path)?;
    let length = file.metadata()?.len();
    let Some(list) = find_list(&mut file, length)? else {
        return Ok(None);
    };
    // The engine takes the last one that fits, so the list must stay in order.
    let next = list.checkpoints.iter().find(|checkpoint| checkpoint.tokens > tokens);
    let place = next.map_or(list.rest.start, |checkpoint| checkpoint.bytes.start);
    let size = new.bytes.end - new.bytes.start;
    move_bytes(&mut file, place..length, place + size)?;
    source.seek(SeekFrom::Start(new.bytes.start))?;
    file.seek(SeekFrom::Start(place))?;
    if io::copy(&mut source.take(size), &mut file)? < size {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    write_count(&mut file, list.start, list.checkpoints.len() + 1)?;
    Ok(Some(length + size))
}

/// Sets the number of checkpoints in the list whose tag is at `start`.
fn write_count(file: &mut File, start: u64, count: usize) -> io::Result<()> {
    file.seek(SeekFrom::Start(start + LIST_TAG.len() as u64))?;
    file.write_all(&(count as u32).to_le_bytes())
}

/// The places in `checkpoints` of those to keep: the first ones, and the last ones of each turn.
fn worth_keeping(checkpoints: &[u64], turn_ends: &[u64]) -> Vec<usize> {
    // The engine searches the list from its end, so it never reaches a checkpoint that is followed
    // by an earlier one. Those arise each time that a sliding window goes back.
    let is_reachable =
        |place: &usize| checkpoints[place + 1..].iter().all(|later| *later > checkpoints[*place]);
    let reachable: Vec<usize> = (0..checkpoints.len()).filter(is_reachable).collect();
    let mut kept = reachable[..reachable.len().min(KEPT_AT_START)].to_vec();
    for turn_end in turn_ends {
        let count = reachable.partition_point(|place| checkpoints[*place] < *turn_end);
        kept.extend(&reachable[count.saturating_sub(KEPT_FOR_A_TURN)..count]);
    }
    kept.sort_unstable();
    kept.dedup();
    kept
}

/// Searches the file for the list. The model's state before it has no stated length and may hold
/// the tag by chance, so a tag counts only if all that follows it reads exactly to the file's end.
fn find_list(file: &mut File, length: u64) -> io::Result<Option<CheckpointList>> {
    let mut chunk = vec![0; CHUNK_LENGTH];
    let mut offset = 0;
    while offset + LIST_HEADER <= length {
        let chunk = &mut chunk[..(length - offset).min(CHUNK_LENGTH as u64) as usize];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(chunk)?;
        for place in memmem::find_iter(chunk, LIST_TAG) {
            match read_list(file, offset + place as u64, length) {
                Ok(list) => return Ok(Some(list)),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                Err(error) => return Err(error),
            }
        }
        // The chunks overlap, so that no tag is cut in two.
        offset += (chunk.len() - (LIST_TAG.len() - 1)) as u64;
    }
    Ok(None)
}

/// Reads the list whose tag is at `start`. Anything that is no such list is an `UnexpectedEof`.
fn read_list(file: &mut File, start: u64, length: u64) -> io::Result<CheckpointList> {
    let no_list = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let count = u32::from_le_bytes(read_at(file, start + LIST_TAG.len() as u64)?);
    if count == 0 || count > MOST_CHECKPOINTS {
        return Err(no_list());
    }
    let mut checkpoints = Vec::new();
    let mut end = start + LIST_HEADER;
    for _ in 0..count {
        let first_byte = end;
        let tokens = u64::from_le_bytes(read_at(file, end)?);
        let earliest = u32::from_le_bytes(read_at(file, end + 8)?).into();
        end = skip_buffers(file, end + 16, 3, length)?;
        checkpoints.push(Checkpoint { tokens, earliest, bytes: first_byte..end });
    }
    let ends_with_the_file = end == length
        || (read_at(file, end)? == *DRAFT_TAG && skip_buffers(file, end + 8, 2, length)? == length);
    if !ends_with_the_file {
        return Err(no_list());
    }
    Ok(CheckpointList { start, checkpoints, rest: end..length })
}

/// Returns where `count` buffers end that start at `offset`.
fn skip_buffers(file: &mut File, mut offset: u64, count: usize, length: u64) -> io::Result<u64> {
    for _ in 0..count {
        let size = u64::from_le_bytes(read_at(file, offset)?);
        offset = (offset + 8).saturating_add(size);
        if offset > length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(offset)
}

fn read_at<const LENGTH: usize>(file: &mut File, offset: u64) -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// Copies `bytes` to `target`. The two places may overlap.
fn move_bytes(file: &mut File, bytes: Range<u64>, target: u64) -> io::Result<()> {
    if bytes.start == target {
        return Ok(());
    }
    let mut chunk = vec![0; CHUNK_LENGTH];
    let mut offsets: Vec<u64> = bytes.clone().step_by(CHUNK_LENGTH).collect();
    if target > bytes.start {
        offsets.reverse();
    }
    for offset in offsets {
        let chunk = &mut chunk[..(bytes.end - offset).min(CHUNK_LENGTH as u64) as usize];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(chunk)?;
        file.seek(SeekFrom::Start(target + (offset - bytes.start)))?;
        file.write_all(chunk)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn buffer(bytes: &[u8]) -> Vec<u8> {
        [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
    }

    /// A file whose checkpoints each hold `size` bytes that tell them apart.
    fn slot_file(state: &[u8], checkpoints: &[u64], size: usize, has_draft: bool) -> Vec<u8> {
        let mut file = [state, LIST_TAG, &(checkpoints.len() as u32).to_le_bytes()].concat();
        for tokens in checkpoints {
            let content: Vec<u8> = (0..size).map(|at| (*tokens as usize + at / 7) as u8).collect();
            file.extend([&tokens.to_le_bytes()[..], &[0; 8], &buffer(&content)].concat());
            file.extend([buffer(b"draft"), buffer(b"")].concat());
        }
        if has_draft {
            file.extend([&DRAFT_TAG[..], &buffer(b"live"), &buffer(b"")].concat());
        }
        file
    }

    fn trimmed(content: &[u8], turn_ends: &[u64]) -> (Vec<u8>, Vec<u64>) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let Trimmed { checkpoints, length, .. } = trim(file.path(), turn_ends).unwrap();
        let left = std::fs::read(&file).unwrap();
        assert_eq!(length, left.len() as u64);
        (left, checkpoints)
    }

    #[test]
    fn the_start_and_the_named_turns_stay_with_the_state_and_the_draft() {
        let all: Vec<u64> = (1..=20).map(|step| step * 100).collect();
        let kept = [100, 200, 500, 600, 700, 800, 1700, 1800, 1900, 2000];
        // The first state holds the tag by chance. After the second, the tag lies across two chunks.
        let by_chance = [b"xx", &LIST_TAG[..], &[1, 0, 0, 0], &[0xff; 60]].concat();
        for (state, size) in [(by_chance, 10), (vec![1; CHUNK_LENGTH - 3], CHUNK_LENGTH + 5)] {
            for has_draft in [false, true] {
                let file = slot_file(&state, &all, size, has_draft);
                let (left, checkpoints) = trimmed(&file, &[2004, 804]);
                assert_eq!(checkpoints, kept);
                assert!(left == slot_file(&state, &kept, size, has_draft));
            }
        }
    }

    #[test]
    fn a_checkpoint_goes_if_an_earlier_one_follows_it() {
        let file = slot_file(b"state", &[798, 1310, 1309, 1471, 1470, 1632], 10, false);
        assert_eq!(trimmed(&file, &[u64::MAX]).1, [798, 1309, 1470, 1632]);
    }

    /// The content of a file after the checkpoint at `tokens` has been copied into it.
    fn with_copy(content: &[u8], source: &[u8], tokens: u64) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let [from, to] = ["from", "to"].map(|name| folder.path().join(name));
        std::fs::write(&from, source).unwrap();
        std::fs::write(&to, content).unwrap();
        let length = copy(&from, tokens, 256, &to).unwrap().unwrap_or(content.len() as u64);
        assert_eq!(length, to.metadata().unwrap().len());
        std::fs::read(&to).unwrap()
    }

    #[test]
    fn a_copied_checkpoint_takes_its_place_in_the_order() {
        for (size, has_draft) in [(10, false), (CHUNK_LENGTH + 5, true)] {
            let file = |checkpoints: &[u64]| slot_file(b"state", checkpoints, size, has_draft);
            let source = slot_file(b"other", &[300, 500, 900], size, false);
            let copied = |tokens| with_copy(&file(&[400, 600, 700]), &source, tokens);
            assert!(copied(300) == file(&[300, 400, 600, 700]));
            assert!(copied(500) == file(&[400, 500, 600, 700]));
            assert!(copied(900) == file(&[400, 600, 700, 900]));
            assert!(copied(501) == file(&[400, 600, 700]));
        }
    }

    #[test]
    fn a_checkpoint_that_lacks_a_part_of_its_window_is_not_copied() {
        let file = slot_file(b"", &[600], 10, false);
        for (earliest, is_copied) in [(244_u32, true), (245, false)] {
            let mut source = slot_file(b"", &[500], 10, false);
            source[LIST_HEADER as usize + 8..][..4].copy_from_slice(&earliest.to_le_bytes());
            assert_eq!(with_copy(&file, &source, 500) != file, is_copied);
        }
    }

    proptest! {
        #[test]
        fn a_file_that_is_cut_or_goes_on_is_left_alone(cut in 1..40_usize, extra in 1..20_usize) {
            let whole = slot_file(b"state", &[1, 2, 3, 4, 5, 6, 7, 8], 10, false);
            for damaged in [whole[..whole.len() - cut].to_vec(), [whole, vec![0; extra]].concat()] {
                prop_assert_eq!(trimmed(&damaged, &[9]), (damaged, Vec::new()));
            }
        }
    }
}
