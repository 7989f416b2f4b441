//! Warm return on an engine whose slots answer several conversations at once.

use std::thread::JoinHandle;

use serde_json::json;

use super::{Chat, files, preset, serve, title};
use crate::support::*;

const TOPICS: [&str; 4] = ["cats", "dogs", "owls", "bees"];

/// llama-server's defaults: four slots that share their cells, and a prompt cache.
const DEFAULT_SLOTS: &str = "cache-ram = 100";

/// A turn whose slot stays busy until [`Self::finish`].
struct OpenTurn {
    gate: String,
    reply: JoinHandle<Reply>,
}

impl OpenTurn {
    /// Sends the chat's next turn, without waiting for the engine to take it up.
    fn send(gateway: &Gateway, chat: &mut Chat) -> Self {
        let gate = format!("{}-{}", chat.topic(), chat.0.len());
        let mut request = chat.request();
        request["gate"] = json!(gate);
        chat.go_on();
        Self { gate, reply: gateway.post_in_background(CHAT, request) }
    }

    /// Sends the chat's next turn, and waits until a slot is busy with it.
    fn start(gateway: &Gateway, chat: &mut Chat) -> Self {
        let earlier = gateway.journal("gate").len();
        let turn = Self::send(gateway, chat);
        gateway.await_journal("gate", earlier + 1);
        turn
    }

    /// Lets the answer end, and returns the tokens that it has reused.
    fn finish(self, gateway: &Gateway) -> u64 {
        gateway.open_gate(&self.gate);
        self.reply.join().unwrap().assert_ok()["timings"]["cache_n"].as_u64().unwrap()
    }
}

/// Sends a turn of each chat at the same moment, and lets none end before all have a slot.
fn turns_at_once(gateway: &Gateway, chats: &mut [Chat]) -> Vec<u64> {
    let earlier = gateway.journal("gate").len();
    let turns: Vec<_> = chats.iter_mut().map(|chat| OpenTurn::send(gateway, chat)).collect();
    gateway.await_journal("gate", earlier + turns.len());
    turns.into_iter().map(|turn| turn.finish(gateway)).collect()
}

/// The conversations that the engine has noted under `what`, in order.
fn topics(gateway: &Gateway, what: &str) -> Vec<String> {
    let entries = gateway.journal(what);
    entries.iter().map(|entry| entry["topic"].as_str().unwrap().to_owned()).collect()
}

/// A gateway for each way in which engines arrange their slots and list them. `lines` go into `a`.
fn each_kind_of_engine(lines: &str) -> impl Iterator<Item = Gateway> {
    let kinds = [(DEFAULT_SLOTS, true), (DEFAULT_SLOTS, false), ("np = 4\nc = 16384", false)];
    kinds.into_iter().map(move |(slots, lists_tokens)| {
        let mut home = Home::new(&preset(&format!("{slots}\n{lines}")));
        write_hybrid_model(&home.path("hybrid.gguf"));
        if lists_tokens {
            home = home.with_variable("STAND_IN_LISTS_TOKENS", "1");
        }
        home.serve("--models-max 1")
    })
}

#[test]
fn conversations_that_run_at_once_each_come_back_warm() {
    for gateway in each_kind_of_engine("") {
        let mut chats = TOPICS.map(Chat::about);
        assert_eq!(turns_at_once(&gateway, &mut chats), [0; 4]);
        for reused in [3000, 3020] {
            gateway.ask("b").assert_ok();
            assert_eq!(files(&gateway, "slot").len(), 4);
            assert_eq!(turns_at_once(&gateway, &mut chats), [reused; 4]);
        }
        assert_eq!(gateway.starts(), "a b a b a");
    }
}

#[test]
fn conversations_of_one_length_are_not_mixed_up_whichever_ends_first() {
    for gateway in each_kind_of_engine("") {
        // So that the order of the requests is not that of the slots' numbers.
        title(&gateway);
        let mut chats = TOPICS.map(Chat::about);
        let [cats, dogs, owls, bees] = chats.each_mut().map(|chat| OpenTurn::start(&gateway, chat));
        for turn in [owls, cats, bees, dogs] {
            turn.finish(&gateway);
        }
        // Each gets a new engine, in which only its own file can give it any tokens back.
        for chat in &mut chats {
            assert_eq!(chat.turn_after_a_swap(&gateway), 3000, "{}", chat.topic());
        }
        assert_eq!(topics(&gateway, "restore"), TOPICS);
    }
}

#[test]
fn each_recurrent_conversation_is_rewound_although_a_rewind_clears_the_other_slots() {
    for gateway in each_kind_of_engine("model = hybrid.gguf\nrecurrent = 1") {
        let mut chats = TOPICS.map(Chat::about);
        turns_at_once(&gateway, &mut chats);
        gateway.ask("b").assert_ok();
        assert_eq!(turns_at_once(&gateway, &mut chats), [2997; 4]);
        assert_eq!(gateway.starts(), "a b a");
    }
}

/// Two slots, and the chats `cats`, `dogs` and `owls`, of which only `cats` is on disk.
fn two_slots_after_a_swap() -> (Gateway, [Chat; 3]) {
    let gateway = serve("np = 2\nc = 8192");
    let mut chats = ["cats", "dogs", "owls"].map(Chat::about);
    chats[0].turn(&gateway);
    gateway.ask("b").assert_ok();
    (gateway, chats)
}

#[test]
fn a_busy_slot_is_left_alone_while_another_is_saved_and_restored() {
    let (gateway, [mut cats, mut dogs, mut owls]) = two_slots_after_a_swap();
    // The busy slot is the one that has gone longest without a new request.
    let open = OpenTurn::start(&gateway, &mut dogs);
    owls.turn(&gateway);
    assert_eq!(cats.turn(&gateway), 3000);
    assert_eq!(topics(&gateway, "save"), ["cats", "owls"]);
    assert!(gateway.journal("deferred").is_empty());
    open.finish(&gateway);
    assert_eq!(dogs.turn(&gateway), 3000);
    assert_eq!(topics(&gateway, "restore"), ["cats"]);
}

#[test]
fn while_all_slots_are_busy_a_conversation_waits_and_then_saves_the_one_it_displaces() {
    let (gateway, [mut cats, mut dogs, mut owls]) = two_slots_after_a_swap();
    let first = OpenTurn::start(&gateway, &mut dogs);
    let second = OpenTurn::start(&gateway, &mut owls);
    let returning = OpenTurn::send(&gateway, &mut cats);
    gateway.await_open_requests("a", 3);
    second.finish(&gateway);
    assert_eq!(returning.finish(&gateway), 3000);
    assert_eq!(topics(&gateway, "save"), ["cats", "owls"]);
    assert!(gateway.journal("deferred").is_empty());
    first.finish(&gateway);
    assert_eq!(owls.turn_after_a_swap(&gateway), 3000);
}

#[test]
fn a_conversation_that_is_displaced_beside_a_busy_slot_is_restored() {
    let (gateway, [mut cats, mut dogs, mut owls]) = two_slots_after_a_swap();
    let open = OpenTurn::start(&gateway, &mut dogs);
    owls.turn(&gateway);
    cats.turn(&gateway);
    let reused = owls.turn(&gateway);
    open.finish(&gateway);
    assert_eq!(reused, 3000);
}

#[test]
fn a_long_answer_is_saved_although_others_have_taken_turns_beside_it() {
    let (gateway, [mut cats, mut dogs, mut owls]) = two_slots_after_a_swap();
    let open = OpenTurn::start(&gateway, &mut dogs);
    owls.turn(&gateway);
    cats.turn(&gateway);
    open.finish(&gateway);
    assert_eq!(dogs.turn_after_a_swap(&gateway), 3000);
}

#[test]
fn a_turn_that_ends_during_a_restore_is_saved_before_the_engine_clears_its_slot() {
    for gateway in each_kind_of_engine("") {
        let [mut cats, mut dogs] = ["cats", "dogs"].map(Chat::about);
        cats.turn(&gateway);
        gateway.ask("b").assert_ok();
        let open = OpenTurn::start(&gateway, &mut dogs);
        gateway.write("restores-are-slow", "");
        let returning = OpenTurn::send(&gateway, &mut cats);
        gateway.await_journal("slow restore", 1);
        open.finish(&gateway);
        gateway.await_open_requests("a", 1);
        std::fs::remove_file(gateway.path("restores-are-slow")).unwrap();
        assert_eq!(returning.finish(&gateway), 3000);
        assert_eq!(dogs.turn_after_a_swap(&gateway), 3000);
    }
}

#[test]
fn a_clients_own_save_of_a_busy_slot_is_answered_when_the_turn_ends() {
    let gateway = serve("slot-save-path = .");
    let open = OpenTurn::start(&gateway, &mut Chat::about("cats"));
    let request = json!({"model": "a", "filename": "mine"});
    let save = gateway.post_in_background("/slots/0?action=save", request);
    gateway.await_journal("deferred", 1);
    open.finish(&gateway);
    assert_eq!(save.join().unwrap().assert_ok()["n_saved"], 3007);
}

#[test]
fn idle_slots_are_saved_and_erased_when_a_restore_lacks_the_cells() {
    // Room for one conversation, and not for two.
    let gateway = serve("c = 4096");
    let [mut cats, mut dogs] = ["cats", "dogs"].map(Chat::about);
    cats.turn(&gateway);
    dogs.turn_after_a_swap(&gateway);
    assert_eq!([cats.turn(&gateway), dogs.turn(&gateway)], [3000, 3000]);
    assert_eq!(gateway.journal("no room").len(), 2);
}

#[test]
fn a_section_that_hides_its_slots_from_clients_still_comes_back_warm() {
    let gateway = serve("no-slots = true");
    let mut chat = Chat::about("cats");
    assert_eq!([chat.turn(&gateway), chat.turn_after_a_swap(&gateway)], [0, 3000]);
    gateway.get("/slots?model=a").assert_error(400, &["does not show its slots"]);
}
