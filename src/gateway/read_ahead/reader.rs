//! The task that reads one load's files, a span at a time and within what RAM has to spare.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Weak;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::backend::llama::warm::archive::Archive;
use crate::backend::llama::warm::index::LEAST_USEFUL_SHARE;
use crate::backend::llama::warm::signature::{Prompt, Signature};
use crate::base::ids::ProcessKey;
use crate::base::units::Size;
use crate::blocking::{self, DISK_TIMEOUT};
use crate::planner::load_inputs::LoadInputs;
use crate::platform::fs::open_file;
use crate::platform::page_cache;

/// The one lane of all readers. So they never compete for a disk, and a dead mount holds one thread.
const LANE: &str = "read ahead";

/// The most that is read in one call, and between two looks at RAM.
const SPAN: Size = Size::mib(32);

/// The share of the spare RAM that may be filled. The rest is for the cached files of other
/// programs, and for errors in the estimates.
const USABLE_SHARE: f64 = 0.875;

/// How much of the next load's files may be in the page cache. `available` is the kernel's figure,
/// which counts all cached files as free, and `reserved` is what the running models need of it.
fn budget(available: Option<Size>, reserved: Size) -> Size {
    (available.unwrap_or_default() - reserved).times(USABLE_SHARE)
}

/// Why a reader has not got to the end of its files.
#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error("the wait is over")]
    Stopped,
    #[error("RAM has no more room beside the running models")]
    NoRoom,
    #[error("the free RAM is unknown")]
    UnknownRam,
    #[error("a disk does not answer")]
    Timeout,
    #[error("{} cannot be read: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
}

/// A part of a file that is now in the cache.
struct Span {
    /// The offset after it.
    end: u64,
    length: Size,
    /// How much of it had to be read.
    read: Size,
}

/// Reads files into the page cache until it is stopped.
#[derive(Clone)]
pub struct Reader {
    /// Reads the RAM that the kernel counts as available.
    available_ram: fn() -> Option<Size>,
    reserved: Size,
    stop: CancellationToken,
    /// How much of the files is in the cache. What was there before counts too, since reading more
    /// could push it out.
    cached: Size,
    /// How much has been read since the last line in the log.
    read: Size,
}

impl Reader {
    /// `reserved` is the part of the available RAM that the running models need.
    pub fn new(
        available_ram: fn() -> Option<Size>,
        reserved: Size,
        stop: CancellationToken,
    ) -> Self {
        Self { available_ram, reserved, stop, cached: Size::ZERO, read: Size::ZERO }
    }

    /// Reads the model's files, and then the saved conversation for each of `prompts`.
    pub async fn run(
        mut self,
        process: ProcessKey,
        inputs: LoadInputs,
        archive: Archive,
        mut prompts: mpsc::UnboundedReceiver<Weak<Prompt>>,
    ) {
        let started = Instant::now();
        let outcome = self.read_files(&inputs.models).await;
        self.log(&format!("{process}'s files"), started, &outcome);
        let (Ok(()), Some(key)) = (outcome, inputs.warm_key) else {
            return;
        };
        let mut seen = HashSet::new();
        while let Some(prompt) = prompts.recv().await
            && !self.stop.is_cancelled()
        {
            let started = Instant::now();
            let archive = archive.clone();
            let find = move || conversation_file(&archive, key, &prompt);
            if let Some(Some(path)) = blocking::run(LANE, DISK_TIMEOUT, find).await
                && seen.insert(path.clone())
            {
                let outcome = self.read_files(&[path]).await;
                self.log(&format!("a conversation with {process}"), started, &outcome);
            }
        }
    }

    async fn read_files(&mut self, paths: &[PathBuf]) -> Result<(), Interruption> {
        for path in paths {
            let mut offset = 0;
            while let Some(span) = self.next_span(path, offset).await? {
                offset = span.end;
                self.cached += span.length;
                self.read += span.read;
            }
        }
        Ok(())
    }

    /// Runs [`Self::read_span`] on another thread.
    async fn next_span(&self, path: &Path, offset: u64) -> Result<Option<Span>, Interruption> {
        let reader = self.clone();
        let path = path.to_owned();
        let span = blocking::run(LANE, DISK_TIMEOUT, move || reader.read_span(&path, offset)).await;
        span.unwrap_or(Err(Interruption::Timeout))
    }

    /// Brings the next span from `offset` into the cache. `None` at the end of the file.
    ///
    /// It opens the file each time, because closing it may block too.
    fn read_span(&self, path: &Path, offset: u64) -> Result<Option<Span>, Interruption> {
        let unreadable = |error| Interruption::Unreadable(path.to_owned(), error);
        if self.stop.is_cancelled() {
            return Err(Interruption::Stopped);
        }
        let file = open_file(path).map_err(unreadable)?;
        let size = file.metadata().map_err(unreadable)?.len();
        let Some(start) = page_cache::next_data(&file, offset).filter(|start| *start < size) else {
            return Ok(None);
        };
        let available = (self.available_ram)();
        let room = budget(available, self.reserved) - self.cached;
        let length = Size(size - start).min(SPAN);
        if length > room {
            let is_known = available.is_some();
            return Err(if is_known { Interruption::NoRoom } else { Interruption::UnknownRam });
        }
        let end = start + length.0;
        if page_cache::holds(&file, start..end) {
            return Ok(Some(Span { end, length, read: Size::ZERO }));
        }
        let read =
            page_cache::fill(&file, start..end, || self.stop.is_cancelled()).map_err(unreadable)?;
        Ok(Some(Span { end: start + read, length: Size(read), read: Size(read) }))
    }

    /// Logs what has been read of `what`. It says nothing if there was no need or no time to read.
    fn log(&mut self, what: &str, started: Instant, outcome: &Result<(), Interruption>) {
        let read = std::mem::take(&mut self.read);
        let time = started.elapsed();
        match outcome {
            Ok(()) | Err(Interruption::Stopped) if read == Size::ZERO => {}
            Ok(()) => info!("read {read} of {what} ahead in {time:.1?}"),
            Err(why) => info!("read {read} of {what} ahead in {time:.1?}, and stopped: {why}"),
        }
    }
}

/// The file that will probably be restored for `prompt`. `None` also if its request has left.
fn conversation_file(archive: &Archive, key: u64, prompt: &Weak<Prompt>) -> Option<PathBuf> {
    let prompt = prompt.upgrade().filter(|prompt| prompt.is_long())?;
    let saved = archive.list(key);
    let best = best_match(saved.iter().map(|saved| &*saved.signature), &prompt)?;
    archive.path_of(saved.get(best)?).ok()
}

/// The index of the signature that shares the most text with `prompt`. Of equals it is the shortest.
fn best_match<'a>(saved: impl Iterator<Item = &'a Signature>, prompt: &Prompt) -> Option<usize> {
    let ranked = saved.enumerate().filter_map(|(index, signature)| {
        let rank = (signature.length_shared_with(prompt), Reverse(signature.length), index);
        (signature.share_in(prompt) >= LEAST_USEFUL_SHARE).then_some(rank)
    });
    ranked.max().map(|(_, _, index)| index)
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::fs::File;
    use std::io::{Seek, SeekFrom, Write};

    use tempfile::NamedTempFile;

    use super::*;

    /// A file of `mib` MiB, none of which is in the cache.
    fn cold_file(mib: usize) -> NamedTempFile {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(&vec![1; mib << 20]).unwrap();
        drop_from_cache(file.as_file());
        file
    }

    fn drop_from_cache(file: &File) {
        file.sync_all().unwrap();
        rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    }

    fn reader(available_ram: fn() -> Option<Size>, reserved_mib: u64) -> Reader {
        Reader::new(available_ram, Size::mib(reserved_mib), CancellationToken::new())
    }

    #[test]
    fn the_budget_is_most_of_what_the_running_models_leave() {
        let budget = |available: Option<u64>, reserved| {
            budget(available.map(Size::mib), Size::mib(reserved)).0 >> 20
        };
        assert_eq!(budget(Some(28_000), 0), 24_500);
        assert_eq!(budget(Some(28_000), 20_000), 7000);
        assert_eq!(budget(Some(28_000), 40_000), 0);
        assert_eq!(budget(Some(28_000), u64::MAX), 0);
        assert_eq!(budget(None, 0), 0);
    }

    #[tokio::test]
    async fn all_files_share_one_budget_and_cached_ones_count() {
        let files = [cold_file(2), cold_file(3), cold_file(3)];
        let paths = files.each_ref().map(|file| file.path().to_owned());
        for _cold_and_then_cached in 0..2 {
            let mut reader = reader(|| Some(Size::mib(1008)), 1000);
            assert!(matches!(reader.read_files(&paths).await, Err(Interruption::NoRoom)));
            assert_eq!(reader.cached, Size::mib(5));
        }
    }

    #[tokio::test]
    async fn nothing_is_read_with_unknown_ram_after_a_stop_or_from_a_folder() {
        let file = cold_file(1);
        let stopped = reader(|| Some(Size::MAX), 0);
        stopped.stop.cancel();
        for (mut reader, path, why) in [
            (reader(|| None, 0), file.path(), "the free RAM is unknown"),
            (stopped, file.path(), "the wait is over"),
            (reader(|| Some(Size::MAX), 0), Path::new("."), "it is not a plain file"),
        ] {
            let error = reader.read_files(&[path.to_owned()]).await.unwrap_err();
            assert!(error.to_string().ends_with(why), "{error}");
            assert_eq!(reader.read, Size::ZERO);
        }
    }

    #[tokio::test]
    async fn holes_and_what_is_known_to_be_cached_are_skipped() {
        let mut file = NamedTempFile::new().unwrap();
        file.seek(SeekFrom::Start(1 << 30)).unwrap();
        file.write_all(&vec![1; 2 << 20]).unwrap();
        drop_from_cache(file.as_file());
        let paths = [file.path().to_owned()];
        let mut first = reader(|| Some(Size::MAX), 0);
        first.read_files(&paths).await.unwrap();
        assert_eq!(first.cached, Size::mib(2));

        let can_tell = page_cache::holds(file.as_file(), (1 << 30)..(1 << 30) + 1);
        let mut second = reader(|| Some(Size::MAX), 0);
        second.read_files(&paths).await.unwrap();
        assert_eq!(second.read, if can_tell { Size::ZERO } else { Size::mib(2) });
    }

    #[test]
    fn the_conversation_that_shares_most_text_is_chosen() {
        let prompt = |parts: &str| {
            let text: String = parts.chars().map(|part| part.to_string().repeat(1024)).collect();
            Prompt::new(text.into())
        };
        let unrelated_after_its_start = format!("z{}", "y".repeat(70));
        let saved = ["s", "sabx", "sab", "sc", &unrelated_after_its_start].map(prompt);
        let best = |next| best_match(saved.iter().map(|saved| &*saved.signature), &prompt(next));
        assert_eq!(best("sabd"), Some(2));
        assert_eq!(best("sabxd"), Some(1));
        assert_eq!(best("sd"), Some(0));
        assert_eq!(best("zd"), None);
    }
}
