//! What the index saves and restores, after a list of events.
//!
//! A prompt is written as letters, each of which stands for 256 tokens: `aaaab` continues `aaaa`.

use super::turns::TurnOutcome;
use super::*;
use crate::base::usage::TokenUsage;
use Event::*;

const TOKENS_PER_LETTER: u64 = 256;
/// Conversations of 4,096 tokens, of which one letter is a sixteenth.
const ALICE: &str = "aaaaaaaaaaaaaaaa";
const BOB: &str = "bbbbbbbbbbbbbbbb";
const ALICE_PLUS_A_LITTLE: &str = "aaaaaaaaaaaaaaaax";
const ALICE_PLUS_A_LOT: &str = "aaaaaaaaaaaaaaaaxxxx";
/// Another conversation that starts with the first half of Alice's.
const HALF_ALICE: &str = "aaaaaaaayyyyyyyy";
const SHORT: &str = "s";

/// Something that has happened before the question of a case. Each request is one turn, and the
/// turns are numbered from 1.
#[derive(Clone, Copy)]
enum Event {
    Cache(CacheKind),
    Slots(usize),
    ClearsIdleSlots,
    Context(u64),
    /// The size of the engine's prompt cache, in tokens.
    PromptCache(u64),
    MissedPromptCache,
    OnDisk(&'static str),
    OnDiskWithCheckpoints(&'static str),
    /// The engine has written a file without checkpoints.
    PlainDump,
    /// So many saves of other conversations, none of which came back.
    UnusedSaves(u32),
    Answered(&'static str),
    /// Answered by an engine that takes a millisecond for each token.
    AnsweredSlowly(&'static str),
    /// Answered, with a prompt that ends in a tool's result.
    ToolStep(&'static str),
    /// Answered, with a session's first prompt, whose question is its last letter.
    FirstTurn(&'static str),
    /// The same, with all but its question reused.
    WarmFirstTurn(&'static str),
    StartOnDisk(&'static str),
    /// The turn has been saved, without a checkpoint at its question.
    SavedWithoutCheckpoint(u64),
    Interrupted(&'static str),
    Refused(&'static str),
    StillOpen(&'static str),
    SaveTried(u64),
    Restored,
    SlotsErased,
}

fn tokens(letters: &str) -> u64 {
    letters.len() as u64 * TOKENS_PER_LETTER
}

fn prompt(letters: &str) -> Arc<Prompt> {
    let text: Vec<u8> =
        letters.bytes().flat_map(|byte| [byte; TOKENS_PER_LETTER as usize]).collect();
    Arc::new(Prompt::new(text.into()))
}

fn usage(letters: &str) -> TokenUsage {
    TokenUsage { read_tokens: tokens(letters), ..TokenUsage::default() }
}

fn file(letters: &str) -> SavedConversation {
    SavedConversation {
        name: letters.to_owned(),
        signature: prompt(letters).signature.clone(),
        tokens: tokens(letters),
        prompt_tokens: tokens(letters),
        bytes: Size(tokens(letters)),
        ..SavedConversation::default()
    }
}

/// The index of an engine with one slot, a full cache and no prompt cache.
fn fresh_index() -> ConversationIndex {
    ConversationIndex::new(WarmSetup {
        key: 0,
        key_needs_context: false,
        files: Vec::new(),
        fixed_bytes: Size::ZERO,
        idle_delay: None,
        cache_kind: CacheKind::Full,
        window: 0,
        window_capacity: 0,
        can_rewind: true,
        slots: 1,
        context: 1 << 20,
        clears_idle_slots: false,
        prompt_cache: Size::ZERO,
        bytes_per_token: 1.0,
        budget: Size::mib(1),
        own_folder: None,
    })
}

/// A [`fresh_index`] after `events`.
fn after(events: &[Event]) -> ConversationIndex {
    let mut index = fresh_index();
    let run_turn = |index: &mut ConversationIndex, letters, outcome| {
        let turn = index.begin(prompt(letters));
        index.end(turn, outcome);
    };
    for event in events {
        match *event {
            Cache(kind) => index.setup.cache_kind = kind,
            Slots(count) => index.setup.slots = count,
            ClearsIdleSlots => index.setup.clears_idle_slots = true,
            Context(tokens) => index.setup.context = tokens,
            PromptCache(tokens) => index.setup.prompt_cache = Size(tokens),
            MissedPromptCache => index.note_missed_prompt_cache(),
            OnDisk(letters) => index.saved.push(Arc::new(file(letters))),
            UnusedSaves(count) => (0..count).for_each(|_| index.note_saved()),
            Answered(letters) => {
                run_turn(&mut index, letters, TurnOutcome::Answered(usage(letters)))
            }
            OnDiskWithCheckpoints(letters) => {
                index
                    .saved
                    .push(Arc::new(SavedConversation { checkpoints: vec![1], ..file(letters) }));
            }
            PlainDump => {
                index.note_dump(1, &Trimmed { length: 1, ..Trimmed::default() });
            }
            AnsweredSlowly(letters) => {
                let usage = TokenUsage { prompt_ms: tokens(letters) as f64, ..usage(letters) };
                run_turn(&mut index, letters, TurnOutcome::Answered(usage));
            }
            ToolStep(letters) => {
                let mut prompt = Arc::into_inner(prompt(letters)).unwrap();
                prompt.is_tool_step = true;
                let turn = index.begin(Arc::new(prompt));
                index.end(turn, TurnOutcome::Answered(usage(letters)));
            }
            FirstTurn(letters) | WarmFirstTurn(letters) => {
                let mut prompt = Arc::into_inner(prompt(letters)).unwrap();
                let start = tokens(letters) - TOKENS_PER_LETTER;
                prompt.question = Some(start as usize..tokens(letters) as usize);
                let mut usage = usage(letters);
                if matches!(event, WarmFirstTurn(_)) {
                    usage.reused_tokens = start;
                    usage.read_tokens -= start;
                }
                let turn = index.begin(Arc::new(prompt));
                index.end(turn, TurnOutcome::Answered(usage));
            }
            StartOnDisk(letters) => {
                let name = format!("{letters}-start");
                index.saved.push(Arc::new(SavedConversation { name, ..file(letters) }));
            }
            SavedWithoutCheckpoint(turn) => {
                index.note_missing_checkpoint(turn, Arc::new(file(ALICE)));
                index.note_tried(turn);
            }
            Interrupted(letters) => run_turn(&mut index, letters, TurnOutcome::Interrupted),
            Refused(letters) => run_turn(&mut index, letters, TurnOutcome::Refused),
            StillOpen(letters) => {
                index.begin(prompt(letters));
            }
            SaveTried(turn) => index.note_tried(turn),
            Restored => index.note_restore(),
            SlotsErased => index.note_slots_erased(),
        }
    }
    index
}

#[test]
fn what_is_saved_before_a_request() {
    #[rustfmt::skip]
    let cases: &[(&str, &[Event], &str, &[u64])] = &[
        ("before another conversation", &[Answered(ALICE)], BOB, &[1]),
        ("before a side request", &[Answered(ALICE)], SHORT, &[1]),
        ("not before its own next turn", &[Answered(ALICE)], ALICE_PLUS_A_LOT, &[]),
        ("nor if that rewrites its last sixteenth", &[Answered(ALICE)], "aaaaaaaaaaaaaaaxx", &[]),
        ("or anything, on a recurrent model", &[Cache(CacheKind::Recurrent), Answered(ALICE)], "aaaaaaaaaaaaaaaxx", &[1]),
        ("but if it rewrites more", &[Answered(ALICE)], "aaaaaaaaaaaaaaxxx", &[1]),
        ("not after a little growth", &[OnDisk(ALICE), Answered(ALICE_PLUS_A_LITTLE)], BOB, &[]),
        ("unless that takes longer to read than to save", &[OnDisk(ALICE), AnsweredSlowly(ALICE_PLUS_A_LITTLE)], BOB, &[1]),
        ("again after much growth", &[OnDisk(ALICE), Answered(ALICE_PLUS_A_LOT)], BOB, &[1]),
        ("a new shared start, before its second turn", &[FirstTurn(ALICE_PLUS_A_LITTLE)], ALICE_PLUS_A_LOT, &[1]),
        ("not a short one", &[FirstTurn(ALICE)], ALICE_PLUS_A_LOT, &[]),
        ("nor one that has its file", &[StartOnDisk("aaaaaaaaaaaaaaaaq"), WarmFirstTurn(ALICE_PLUS_A_LITTLE)], ALICE_PLUS_A_LOT, &[]),
        ("unless that was of no use", &[StartOnDisk("aaaaaaaaaaaaaaaaq"), FirstTurn(ALICE_PLUS_A_LITTLE)], ALICE_PLUS_A_LOT, &[1]),
        ("another session's file is not its own", &[OnDisk("aaaaaaaaaaaaaaaaq"), WarmFirstTurn(ALICE_PLUS_A_LITTLE)], ALICE_PLUS_A_LOT, &[1]),
        ("nor where files cannot go back", &[Cache(CacheKind::Recurrent), PlainDump, FirstTurn(ALICE_PLUS_A_LITTLE)], ALICE_PLUS_A_LOT, &[]),
        ("after seven unused saves", &[UnusedSaves(7), Answered(ALICE)], BOB, &[1]),
        ("not in a batch job", &[UnusedSaves(8), Answered(ALICE)], BOB, &[]),
        ("a side request is no batch job", &[UnusedSaves(8), Answered(ALICE)], SHORT, &[1]),
        ("nor is a second turn", &[UnusedSaves(8), Answered(ALICE), Answered(ALICE_PLUS_A_LOT)], BOB, &[2]),
        ("a return ends the batch job", &[UnusedSaves(8), OnDisk("aaaa"), Answered(ALICE)], BOB, &[1]),
    ];
    for (case, events, next, turns) in cases {
        assert_eq!(after(events).to_save_before(&prompt(next)), *turns, "{case}");
    }
}

#[test]
fn what_is_saved_before_a_stop() {
    #[rustfmt::skip]
    let cases: &[(&str, &[Event], &[u64])] = &[
        ("from 1,024 tokens", &[Answered("aaaa")], &[1]),
        ("nothing shorter", &[Answered("aaa")], &[]),
        ("only the latest turn", &[Answered(ALICE), Answered(ALICE_PLUS_A_LOT)], &[2]),
        ("each slot, the latest first", &[Slots(2), Answered(ALICE), Answered(BOB)], &[2, 1]),
        ("even a little growth", &[OnDisk(ALICE), Answered(ALICE_PLUS_A_LITTLE)], &[1]),
        ("not the same prompt again", &[OnDisk(ALICE), Answered(ALICE)], &[]),
        ("no second try", &[Answered(ALICE), SaveTried(1)], &[]),
        ("except to add a checkpoint", &[Answered(ALICE), SavedWithoutCheckpoint(1)], &[1]),
        ("which takes its slot", &[Answered(ALICE), SavedWithoutCheckpoint(1), Answered(SHORT)], &[]),
        ("not during its next turn", &[Answered(ALICE), StillOpen(ALICE_PLUS_A_LOT)], &[]),
        ("a refusal changes nothing", &[Answered(ALICE), Refused(ALICE_PLUS_A_LOT)], &[1]),
        ("an interrupted turn", &[Interrupted(ALICE)], &[1]),
        ("unless it is short", &[Interrupted("aaa")], &[]),
        ("or would need a rewind", &[Cache(CacheKind::Recurrent), Interrupted(ALICE)], &[]),
        ("which checkpoints spare it", &[Cache(CacheKind::Recurrent), OnDiskWithCheckpoints(BOB), Interrupted(ALICE)], &[1]),
        ("but the turn before it", &[Cache(CacheKind::Recurrent), Answered(ALICE), Interrupted(ALICE_PLUS_A_LOT)], &[2]),
        ("not what a similar prompt overwrote", &[Slots(2), Answered(ALICE), Answered(HALF_ALICE)], &[2]),
        ("nor what a restore overwrote", &[Slots(2), Answered(ALICE), Answered(BOB), Restored], &[2]),
        ("nor what was erased", &[Slots(2), Answered(ALICE), Answered(BOB), SlotsErased], &[]),
    ];
    for (case, events, turns) in cases {
        assert_eq!(after(events).to_save_at_stop(), *turns, "{case}");
    }
}

#[test]
fn which_file_is_restored_into_a_fresh_engine() {
    let long = |letters: usize| &*format!("{:x<letters$}", "aaa").leak();
    #[rustfmt::skip]
    let cases: &[(&str, &[Event], &str, Option<&str>)] = &[
        ("the one that is continued", &[OnDisk(BOB), OnDisk(ALICE)], ALICE_PLUS_A_LOT, Some(ALICE)),
        ("the longest of those", &[OnDisk(ALICE), OnDisk("aaaa")], ALICE_PLUS_A_LOT, Some(ALICE)),
        ("none for a stranger", &[OnDisk(ALICE)], BOB, None),
        ("none that fills the context", &[Context(4096), OnDisk(ALICE)], ALICE_PLUS_A_LOT, None),
        ("for a common start of 512 tokens", &[OnDisk(ALICE)], "aayy", Some(ALICE)),
        ("not for a shorter one", &[OnDisk(ALICE)], "ayyy", None),
        ("for a system prompt in a long file", &[OnDisk(long(64))], ALICE, Some(long(64))),
        ("but not for a hundredth of it", &[OnDisk(long(300))], ALICE, None),
        ("a sliding window cannot go back", &[Cache(CacheKind::Sliding), OnDisk(ALICE)], HALF_ALICE, None),
        ("nor can a recurrent model", &[Cache(CacheKind::Recurrent), OnDisk(ALICE)], HALF_ALICE, None),
        ("unless it has checkpoints", &[Cache(CacheKind::Recurrent), OnDiskWithCheckpoints(ALICE)], HALF_ALICE, Some(ALICE)),
        ("the smallest with the same start", &[OnDisk("aaaxxxxx"), OnDisk("aaaz"), OnDisk(ALICE)], "aaayyy", Some("aaaz")),
        ("but it can go on", &[Cache(CacheKind::Recurrent), OnDisk(ALICE)], ALICE_PLUS_A_LOT, Some(ALICE)),
    ];
    for (case, events, next, expected) in cases {
        let restored = after(events).to_restore(&prompt(next));
        assert_eq!(restored.as_ref().map(|file| file.name.as_str()), *expected, "{case}");
    }
}

#[test]
fn a_file_is_restored_only_if_the_engine_has_probably_lost_the_conversation() {
    const ROOMY: Event = PromptCache(100_000);
    #[rustfmt::skip]
    let cases: &[(&str, &[Event], bool)] = &[
        ("still in its slot", &[], false),
        ("its slot was taken", &[Answered(BOB)], true),
        ("another slot was taken", &[Slots(2), Answered(BOB)], false),
        ("idle slots are cleared", &[Slots(2), ClearsIdleSlots, Answered(BOB)], true),
        ("in the prompt cache", &[ROOMY, Answered(BOB)], false),
        ("too large for that beside checkpoints", &[PromptCache(5000), Answered(BOB)], true),
        ("pushed out of it", &[PromptCache(8000), Answered(BOB), Answered(SHORT)], true),
        ("that cache has failed before", &[ROOMY, MissedPromptCache, Answered(BOB)], true),
        ("a similar slot hides that cache", &[ROOMY, Answered("aayy")], true),
        ("a twin session has its slot", &[Answered("aaaaaaaaaaaaaaat")], false),
        ("from which a recurrent model cannot go back", &[Cache(CacheKind::Recurrent), Answered("aaaaaaaaaaaaaaat")], true),
        ("a restore leaves no copy there", &[ROOMY, Restored, Answered(BOB)], true),
    ];
    for (case, later_events, is_restored) in cases {
        let index = after(&[&[OnDisk(ALICE), Answered(ALICE)], *later_events].concat());
        assert_eq!(index.to_restore(&prompt(ALICE_PLUS_A_LOT)).is_some(), *is_restored, "{case}");
    }
}

#[test]
fn a_request_is_held_back_only_for_the_sake_of_a_long_prompt() {
    // The last two columns: whether it waits for a free slot, and whether its order matters.
    #[rustfmt::skip]
    let cases: &[(&str, &[Event], &str, bool, bool)] = &[
        ("an idle engine", &[], ALICE, false, false),
        ("two short ones", &[StillOpen(SHORT)], SHORT, false, false),
        ("a long one has the slot", &[StillOpen(ALICE)], SHORT, true, true),
        ("another slot is free", &[Slots(2), StillOpen(ALICE)], SHORT, false, true),
        ("a long one behind a short one", &[StillOpen(SHORT)], ALICE, false, true),
        ("it has a file to restore", &[OnDisk(ALICE), StillOpen(SHORT)], ALICE, true, true),
    ];
    for (case, events, next, must_wait, needs_order) in cases {
        let index = after(events);
        assert_eq!(index.must_wait(&prompt(next)), *must_wait, "{case}");
        assert_eq!(index.needs_order(&prompt(next)), *needs_order, "{case}");
    }
}

#[test]
fn what_is_saved_while_the_engine_is_idle() {
    const RECURRENT: Event = Cache(CacheKind::Recurrent);
    #[rustfmt::skip]
    let cases: &[(&str, &[Event], &[u64])] = &[
        ("even a little growth", &[OnDisk(ALICE), Answered(ALICE_PLUS_A_LITTLE)], &[1]),
        ("nothing beside a request", &[Slots(2), Answered(ALICE), StillOpen(SHORT)], &[]),
        ("not in a batch job", &[UnusedSaves(8), Answered(ALICE)], &[]),
        ("a first try shows whether it saves checkpoints", &[RECURRENT, Answered(ALICE)], &[1]),
        ("if not, it would need a rewind", &[RECURRENT, PlainDump, Answered(ALICE)], &[]),
    ];
    for (case, events, turns) in cases {
        assert_eq!(after(events).to_save_when_idle(), *turns, "{case}");
    }
}

#[test]
fn a_file_can_go_back_to_the_users_last_turn_however_many_tool_steps_follow() {
    let steps = (17..57).map(|letters| ToolStep("a".repeat(letters).leak()));
    let events: Vec<Event> = [Answered(ALICE)].into_iter().chain(steps).collect();
    let ends = after(&events).conversations()[0].turn_ends();
    assert_eq!(ends, [tokens(ALICE), 55 * TOKENS_PER_LETTER, u64::MAX]);
}

#[test]
fn the_size_of_a_file_is_its_tokens_and_its_checkpoints() {
    let mut index = after(&[]);
    let file =
        Trimmed { checkpoints: vec![1, 2], earliest: 0, length: 9300, checkpoint_bytes: 6000 };
    index.note_dump(100, &file);
    assert_eq!([index.size_of(100), index.size_of(1000)], [Size(9300), Size(12_000)]);
}
