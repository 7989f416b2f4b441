//! The stand-in's slots and prompt cache, in which each byte of a message is a token.
//!
//! They follow llama-server's rules:
//! - There are `--parallel` slots, or else four that share one cache.
//! - A request takes the idle slot that is most like its prompt, or else the least recently used.
//! - A request or an action whose slot is busy is deferred until that is idle.
//! - With `--cache-ram`, what a slot loses goes to the prompt cache. Slots that share their cache
//!   lose their prompts whenever another starts on a request.
//! - Restoring a truncated file, and a second rewind, abort the engine.
//!
//! With `--recurrent`, a restored slot is reused only if the prompt extends it.

use std::sync::LazyLock;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{fail, has, note, number, pause};

const REPLY: &[u8] = b"a reply";
/// The share of a prompt that a slot must hold to be chosen for it.
const LEAST_SIMILARITY: f64 = 0.1;

/// What a slot or an entry of the prompt cache holds.
#[derive(Clone, Default)]
pub struct State {
    pub tokens: Vec<i32>,
    /// Whether a recurrent model can go back in it. A file holds no checkpoint.
    pub has_checkpoint: bool,
}

impl State {
    fn common_prefix(&self, prompt: &[i32]) -> usize {
        self.tokens.iter().zip(prompt).take_while(|(own, other)| own == other).count()
    }

    /// Its first ten tokens as text, by which the journal tells conversations apart.
    pub fn topic(&self) -> String {
        let start: String = self.tokens.iter().take(10).map(|token| *token as u8 as char).collect();
        start.trim().to_owned()
    }
}

/// A place for one request at a time.
#[derive(Clone, Default)]
pub struct Slot {
    pub state: State,
    pub is_busy: bool,
    /// The number of its latest request.
    pub task: Option<u64>,
    /// When it last became idle, by [`Slots::clock`].
    last_used: u64,
}

/// All that the engine remembers of its requests.
pub struct Slots {
    pub slots: Vec<Slot>,
    prompt_cache: Vec<State>,
    /// Counts the starts and ends of requests.
    clock: u64,
}

pub static SLOTS: LazyLock<Mutex<Slots>> = LazyLock::new(|| {
    let count = number("--parallel").filter(|count| *count > 0).unwrap_or(4);
    let slots = vec![Slot::default(); count as usize];
    Mutex::new(Slots { slots, prompt_cache: Vec::new(), clock: 0 })
});

/// Whether the slots share the cells of one cache.
pub fn is_unified() -> bool {
    number("--parallel").is_none() || has("--kv-unified")
}

fn has_prompt_cache() -> bool {
    number("--cache-ram").is_some_and(|mib| mib > 0)
}

impl Slots {
    /// Picks an idle slot, which must be `wanted` if that is given. Also returns whether the prompt
    /// continues most of what the slot holds.
    fn choose(&self, prompt: &[i32], wanted: Option<usize>) -> Option<(usize, bool)> {
        let idle = self.slots.iter().enumerate();
        let idle = idle.filter(|(id, slot)| !slot.is_busy && wanted.is_none_or(|own| own == *id));
        let (id, likest) = idle.clone().max_by_key(|(_, slot)| slot.state.common_prefix(prompt))?;
        let common = likest.state.common_prefix(prompt);
        if common as f64 > prompt.len() as f64 * LEAST_SIMILARITY {
            return Some((id, common * 2 >= likest.state.tokens.len()));
        }
        let (id, _) =
            idle.min_by_key(|(_, slot)| (!slot.state.tokens.is_empty(), slot.last_used))?;
        Some((id, false))
    }

    /// Puts a copy of the slot's state into the prompt cache, in place of its earlier turns.
    fn cache(&mut self, id: usize) {
        let state = &self.slots[id].state;
        if !state.tokens.is_empty() {
            self.prompt_cache.retain(|cached| !state.tokens.starts_with(&cached.tokens));
            self.prompt_cache.push(state.clone());
        }
    }

    /// Moves the entry of the prompt cache that is most like `prompt` into the slot, if that gains.
    fn fetch(&mut self, id: usize, prompt: &[i32]) {
        let held = self.slots[id].state.common_prefix(prompt);
        let better = self.prompt_cache.iter().enumerate().filter(|(_, cached)| {
            let common = cached.common_prefix(prompt);
            common > held && common * 4 >= cached.tokens.len()
        });
        if let Some((index, _)) = better.max_by_key(|(_, cached)| cached.common_prefix(prompt)) {
            self.slots[id].state = self.prompt_cache.remove(index);
        }
    }

    /// Makes a slot busy with `prompt`. `None` if no suitable one is idle.
    fn start(&mut self, prompt: &[i32], wanted: Option<usize>) -> Option<BusySlot> {
        let (id, is_continued) = self.choose(prompt, wanted)?;
        self.clock += 1;
        self.slots[id].task = Some(self.clock);
        self.slots[id].is_busy = true;
        if has_prompt_cache() && !is_continued {
            self.cache(id);
            self.fetch(id, prompt);
        }
        if has_prompt_cache() && is_unified() {
            for other in 0..self.slots.len() {
                if !self.slots[other].is_busy {
                    self.cache(other);
                    self.slots[other].state = State::default();
                }
            }
        }
        Some(BusySlot(id))
    }
}

/// Keeps a slot busy until it is dropped.
pub struct BusySlot(usize);

impl Drop for BusySlot {
    fn drop(&mut self) {
        let mut all = SLOTS.lock();
        all.clock += 1;
        all.slots[self.0].last_used = all.clock;
        all.slots[self.0].is_busy = false;
    }
}

/// Repeats `attempt` until it gives a result. If the first one fails, the journal gets `deferred`.
pub async fn defer_until<T>(task: &str, mut attempt: impl FnMut(&mut Slots) -> Option<T>) -> T {
    let mut is_noted = false;
    loop {
        if let Some(result) = attempt(&mut SLOTS.lock()) {
            return result;
        }
        if !is_noted {
            note("deferred", json!({"task": task}));
            is_noted = true;
        }
        pause().await;
    }
}

/// Takes a chat's prompt into a slot. Returns that slot and the reply's timings, or `None` for a
/// request without messages.
pub async fn read_prompt(request: &Value) -> Option<(BusySlot, Value)> {
    let texts =
        request["messages"].as_array()?.iter().filter_map(|message| message["content"].as_str());
    let prompt: Vec<i32> = texts.flat_map(str::bytes).map(i32::from).collect();
    let busy = defer_until("prompt", |all| all.start(&prompt, None)).await;
    let state = &mut SLOTS.lock().slots[busy.0].state;
    let common = state.common_prefix(&prompt);
    let is_stuck = has("--recurrent") && !state.has_checkpoint && common < state.tokens.len();
    let cache_n = if is_stuck { 0 } else { common };
    let timings =
        json!({"cache_n": cache_n, "prompt_n": prompt.len() - cache_n, "predicted_n": REPLY.len()});
    state.tokens = prompt.into_iter().chain(REPLY.iter().map(|byte| i32::from(*byte))).collect();
    state.has_checkpoint = true;
    Some((busy, timings))
}

/// Takes a slot back to the request's tokens. `None` for a request that is not a rewind.
pub async fn rewind(request: &Value) -> Option<Value> {
    if request["n_predict"] != 0 {
        return None;
    }
    let prompt: Vec<i32> = serde_json::from_value(request["prompt"].clone()).ok()?;
    let wanted = request["id_slot"].as_u64().map(|id| id as usize);
    let busy = defer_until("rewind", |all| all.start(&prompt, wanted)).await;
    let mut all = SLOTS.lock();
    let state = &mut all.slots[busy.0].state;
    if prompt == state.tokens || !state.has_checkpoint {
        fail("failed to remove sequence");
    }
    state.tokens = prompt;
    Some(json!({}))
}
