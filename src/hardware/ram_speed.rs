//! Measures how fast all cores together read RAM.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use crate::base::units::Size;
use crate::platform::process_stats;

/// What all threads read together. It is several times a desktop processor's largest cache.
const BUFFERS: Size = Size::mib(512);
/// The share of the available RAM that the buffers may take.
const MAX_SHARE: f64 = 0.25;
/// With less than this, too much would come from the processor's cache.
const SMALLEST_BUFFERS: Size = Size::mib(128);
/// More threads than this read no faster.
const MAX_THREADS: u64 = 64;
/// The threads read for so many rounds, and the best round counts.
const ROUNDS: usize = 6;
const ROUND: Duration = Duration::from_millis(80);
/// How much a thread reads between two looks at the clock.
const CHUNK: usize = 1 << 19;
/// With less than this share of its cores' time, a measurement has been disturbed.
const UNDISTURBED_SHARE: f64 = 0.8;

/// One measurement of RAM.
#[derive(Clone, Copy, Debug)]
pub struct RamSpeed {
    /// In GB/s.
    pub bandwidth: f64,
    /// Whether other programs took some of the cores meanwhile, so that the figure is too low.
    pub is_disturbed: bool,
}

/// Measures RAM, which blocks and keeps every core busy for under a second. `None` if there is too
/// little of it free.
pub fn measure() -> Option<RamSpeed> {
    let total = BUFFERS.min(super::ram()?.available.times(MAX_SHARE));
    if total < SMALLEST_BUFFERS {
        return None;
    }
    let threads = super::processors().0.min(MAX_THREADS) as usize;
    let bytes = total.0 as usize / threads;
    let buffers = on_threads(threads, |_| filled_buffer(bytes))?;
    let cpu_time = || process_stats::cpu_time(std::process::id());
    let cpu_before = cpu_time();
    let start = Instant::now();
    let read = on_threads(threads, |nth| Some(read_in_rounds(&buffers[nth], start)))?;
    let used = cpu_time().zip(cpu_before).map(|(after, before)| after.saturating_sub(before));
    let undisturbed = ROUND.mul_f64((ROUNDS * threads) as f64 * UNDISTURBED_SHARE);
    let in_round = |round: usize| read.iter().map(|rounds| rounds[round]).sum::<usize>();
    Some(RamSpeed {
        bandwidth: (0..ROUNDS).map(in_round).max()? as f64 / ROUND.as_secs_f64() / 1e9,
        is_disturbed: used.is_some_and(|used| used < undisturbed),
    })
}

/// Runs `work` on so many threads at once, and gives each its number. `None` if any fails.
fn on_threads<T: Send>(count: usize, work: impl Fn(usize) -> Option<T> + Sync) -> Option<Vec<T>> {
    let work = &work;
    thread::scope(|scope| {
        let spawn = |nth| thread::Builder::new().spawn_scoped(scope, move || work(nth)).ok();
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads.into_iter().map(|thread| thread?.join().ok()?).collect()
    })
}

/// A buffer whose pages are all in RAM. Zeros would not do, since the kernel backs all untouched
/// pages by one.
fn filled_buffer(bytes: usize) -> Option<Vec<u8>> {
    let ones = vec![1; CHUNK];
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(bytes).ok()?;
    for _ in 0..bytes / CHUNK {
        buffer.extend_from_slice(&ones);
    }
    Some(buffer)
}

/// Reads `buffer` over and over, and returns the bytes that it has read in each round since `start`.
///
/// It compares the two halves. That is the C library's `memcmp`, which uses the widest
/// instructions that the processor has, however this crate was compiled.
fn read_in_rounds(buffer: &[u8], start: Instant) -> [usize; ROUNDS] {
    let (first, second) = buffer.split_at(buffer.len() / 2);
    let mut rounds = [0; ROUNDS];
    for (one, other) in first.chunks_exact(CHUNK).zip(second.chunks_exact(CHUNK)).cycle() {
        black_box(black_box(one) == black_box(other));
        let Some(read) = rounds.get_mut(start.elapsed().div_duration_f64(ROUND) as usize) else {
            break;
        };
        *read += 2 * CHUNK;
    }
    rounds
}
