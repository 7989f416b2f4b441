//! Conversations across swaps, on the stand-in's slots.

mod several_slots;

#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

const FOLDER: &str = ".local/state/warmbunk/warm";

/// Sections `a` and `b`, which take turns. `lines` go into `a`.
fn preset(lines: &str) -> String {
    format!(
        "[*]\nmodel = small.gguf\ngateway.warm-idle = never\n[b]\nnp = 1\nc = 256\n[a]\n{lines}"
    )
}

fn serve(lines: &str) -> Gateway {
    Home::new(&preset(lines)).serve("--models-max 1")
}

/// Like [`serve`], where every request to `a` takes the slot of the one before.
fn serve_one_slot(lines: &str) -> Gateway {
    serve(&format!("np = 1\n{lines}"))
}

/// The messages of a conversation with `a`.
struct Chat(Vec<Value>);

impl Chat {
    /// Starts one with a first message of 3,000 tokens.
    fn about(topic: &str) -> Self {
        Self(vec![json!({"content": format!("{topic:>10}").repeat(300)})])
    }

    fn request(&self) -> Value {
        json!({"model": "a", "messages": self.0})
    }

    fn topic(&self) -> &str {
        self.0[0]["content"].as_str().unwrap()[..10].trim()
    }

    /// Adds 20 tokens for the next turn.
    fn go_on(&mut self) {
        self.0.push(json!({"content": "Reworded, and go on."}));
    }

    /// Has the next turn answered, and returns the tokens reused.
    fn turn(&mut self, gateway: &Gateway) -> u64 {
        let reused =
            gateway.post(CHAT, self.request()).assert_ok()["timings"]["cache_n"].as_u64().unwrap();
        self.go_on();
        reused
    }

    fn turn_after_a_swap(&mut self, gateway: &Gateway) -> u64 {
        gateway.ask("b").assert_ok();
        self.turn(gateway)
    }
}

/// Sends a short side request, as a client does to name a conversation.
fn title(gateway: &Gateway) {
    gateway
        .post(CHAT, json!({"model": "a", "messages": [{"content": "A title, please."}]}))
        .assert_ok();
}

/// The files of saved conversations that have this extension.
fn files(gateway: &Gateway, ending: &str) -> Vec<PathBuf> {
    let all =
        gateway.path(FOLDER).read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    all.filter(|path| path.extension().is_some_and(|own| own == ending)).collect()
}

#[test]
fn a_conversation_outlasts_an_eviction() {
    let gateway = serve_one_slot("");
    let mut chat = Chat::about("cats");
    assert_eq!([chat.turn(&gateway), chat.turn(&gateway)], [0, 3000]);
    assert!(gateway.journal("save").is_empty());
    assert_eq!([chat.turn_after_a_swap(&gateway), chat.turn_after_a_swap(&gateway)], [3020, 3040]);
    let stats = &gateway.status()["models"][1]["warm"];
    assert_eq!([&stats["restores"], &stats["tokens_reused"]], [2, 6060]);
}

#[test]
fn a_conversation_outlasts_a_ttl() {
    // No request races it: the next turn waits for the unloading.
    let gateway = serve_one_slot("gateway.ttl = 1ms");
    let mut chat = Chat::about("cats");
    chat.turn(&gateway);
    gateway.await_state("a", "unloaded");
    assert_eq!(chat.turn(&gateway), 3000);
    assert_eq!(gateway.starts(), "a a");
}

#[test]
fn a_conversation_outlasts_a_restart_in_a_file_that_only_its_owner_can_read() {
    let mut gateway = serve_one_slot("");
    let mut chat = Chat::about("cats");
    chat.turn(&gateway);
    assert!(gateway.journal("save").is_empty());
    gateway.signal(Signal::TERM);
    gateway.exit_code();
    gateway.start_again();
    assert_eq!(files(&gateway, "slot").len(), 1);
    #[cfg(unix)]
    for (path, mode) in [(&gateway.path(FOLDER), 0o700), (&files(&gateway, "slot")[0], 0o600)] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, mode);
    }
    assert_eq!(chat.turn(&gateway), 3000);
}

#[test]
fn an_idle_model_saves_once_so_that_neither_an_eviction_nor_a_kill_needs_to() {
    let mut gateway = serve_one_slot("gateway.warm-idle = 1ms");
    let mut chat = Chat::about("cats");
    chat.turn(&gateway);
    gateway.await_log("saved a conversation");
    gateway.ask("b").assert_ok();
    assert_eq!(gateway.journal("save").len(), 1);
    assert_eq!(chat.turn(&gateway), 3000);
    gateway.await_log("saved a conversation of 3027");
    gateway.signal(Signal::KILL);
    gateway.exit_code();
    gateway.start_again();
    assert_eq!(chat.turn(&gateway), 3020);
}

#[test]
fn side_requests_cost_neither_the_conversation_nor_a_save_each_turn() {
    let gateway = serve_one_slot("");
    let mut chat = Chat::about("cats");
    chat.turn(&gateway);
    for _ in 0..8 {
        title(&gateway);
        assert!(chat.turn(&gateway) >= 3000);
    }
    assert_eq!(gateway.journal("save").len(), 1);
}

#[test]
fn a_side_request_that_comes_in_mid_answer_waits_for_the_save() {
    let gateway = serve_one_slot("");
    let mut chat = Chat::about("cats");
    let mut request = chat.request();
    request["gate"] = json!("finish");
    let turn = gateway.post_in_background(CHAT, request);
    gateway.await_journal("gate", 1);
    let side = json!({"model": "a", "messages": [{"content": "Title?"}]});
    let side = gateway.post_in_background(CHAT, side);
    gateway.await_open_requests("a", 2);
    gateway.open_gate("finish");
    turn.join().unwrap().assert_ok();
    side.join().unwrap().assert_ok();
    assert!(gateway.journal("deferred").is_empty(), "it has reached the engine in mid-answer");
    assert_eq!(chat.turn_after_a_swap(&gateway), 3000);
}

#[test]
fn several_conversations_are_told_apart_by_content_and_kept_within_the_budget() {
    // Each file has 12 kB.
    let gateway =
        serve_one_slot("gateway.warm-disk = 0.033MiB\noverride-kv = toy.embedding_length=int:0");
    let mut chats = ["cats", "dogs", "owls"].map(Chat::about);
    for chat in &mut chats {
        assert!(chat.turn(&gateway) < 10);
    }
    gateway.ask("b").assert_ok();
    assert_eq!(files(&gateway, "slot").len(), 2);
    let [cats, dogs, owls] = &mut chats;
    assert_eq!([dogs.turn(&gateway), owls.turn(&gateway)], [3000, 3000]);
    assert!(cats.turn(&gateway) < 10);
}

// Its many files take half a minute under Wine.
#[test]
#[cfg(unix)]
fn only_the_latest_64_conversations_of_a_section_are_kept() {
    let gateway = serve_one_slot("");
    let mut chats: Vec<_> = (0..70).map(|topic| Chat::about(&topic.to_string())).collect();
    for chat in &mut chats {
        chat.turn(&gateway);
        title(&gateway);
    }
    gateway.ask("b").assert_ok();
    assert_eq!(files(&gateway, "slot").len(), 64);
    assert_eq!(chats[69].turn(&gateway), 3000);
    assert!(chats[0].turn_after_a_swap(&gateway) < 10);
}

#[test]
fn a_recurrent_model_is_rewound_once_for_each_answered_turn() {
    let home =
        Home::new("[*]\nnp = 1\n[a]\nmodel = hybrid.gguf\nrecurrent = 1\n[b]\nmodel = small.gguf");
    write_hybrid_model(&home.path("hybrid.gguf"));
    let gateway = home.serve("--models-max 1");
    let mut chat = Chat::about("cats");
    chat.turn(&gateway);
    title(&gateway);
    assert_eq!(chat.turn_after_a_swap(&gateway), 2997);
    assert_eq!(chat.turn_after_a_swap(&gateway), 3017);
    chat.0.pop();
    assert_eq!(chat.turn_after_a_swap(&gateway), 3037);
    assert_eq!(chat.turn_after_a_swap(&gateway), 3037);
    assert!(!gateway.log().contains("crashed"));
}

#[test]
fn a_preset_that_gains_nothing_stops_saving_and_says_why() {
    let window = "toy.attention.sliding_window=int:64,toy.attention.sliding_window_pattern=int:2";
    let gateway = serve_one_slot(&format!("recurrent = 1\noverride-kv = {window}"));
    let mut chat = Chat::about("cats");
    for _ in 0..5 {
        assert_eq!(chat.turn_after_a_swap(&gateway), 0);
    }
    assert_eq!(gateway.journal("save").len(), 2);
    assert_says(&gateway.log(), &["no longer keeps conversations warm", "swa-full"]);
    assert_says(&gateway.get("/api/status").text, &["swa-full"]);
}

#[test]
fn a_damaged_file_or_other_weights_or_cache_flags_never_reach_the_engine() {
    let truncate = |gateway: &Gateway| std::fs::write(&files(gateway, "slot")[0], [0; 64]).unwrap();
    let other_weights = |gateway: &Gateway| write_model(&gateway.path("small.gguf"), 0..10, 1);
    let other_flags = |gateway: &Gateway| {
        gateway.run("set a ctk q8_0");
        gateway.get("/models?reload=1").assert_ok();
    };
    for change in [&truncate as &dyn Fn(&Gateway), &other_weights, &other_flags] {
        let gateway = serve_one_slot("");
        let mut chat = Chat::about("cats");
        chat.turn(&gateway);
        gateway.ask("b").assert_ok();
        change(&gateway);
        assert_eq!(chat.turn(&gateway), 0);
        assert_eq!((gateway.journal("restore").len(), gateway.starts()), (0, "a b a".to_owned()));
    }
}

#[test]
fn a_file_is_checked_while_its_engine_still_loads() {
    let gateway = serve_one_slot("load-gate = load");
    gateway.open_gate("load");
    let mut chat = Chat::about("cats");
    chat.turn(&gateway);
    gateway.ask("b").assert_ok();
    std::fs::remove_file(gateway.path("load")).unwrap();
    std::fs::write(&files(&gateway, "slot")[0], [0; 64]).unwrap();
    let reply = gateway.post_in_background(CHAT, chat.request());
    gateway.await_log("its file is damaged");
    gateway.open_gate("load");
    reply.join().unwrap().assert_ok();
}

#[test]
fn a_full_disk_or_an_unusable_state_folder_costs_only_the_prefill() {
    let gateway = serve_one_slot("disk-is-full = 1");
    let mut chat = Chat::about("cats");
    assert_eq!([chat.turn(&gateway), chat.turn_after_a_swap(&gateway)], [0, 0]);
    assert_says(&gateway.log(), &["is the disk full?"]);
    assert_eq!(gateway.path(FOLDER).read_dir().unwrap().count(), 0);

    let gateway = Home::new(TWO_MODELS).serve("--state-dir small.gguf");
    Chat::about("cats").turn(&gateway);
    assert_says(&gateway.log(), &["the state folder cannot be used"]);
}

#[test]
fn with_warm_off_the_engine_is_started_and_left_as_it_is() {
    let gateway = serve_one_slot("gateway.warm = off");
    let mut chat = Chat::about("cats");
    assert_eq!([chat.turn(&gateway), chat.turn_after_a_swap(&gateway)], [0, 0]);
    assert!(gateway.values_of("--slot-save-path").ends_with(" -"));
}

#[test]
fn clients_may_use_slots_only_in_a_folder_of_the_sections_own() {
    let gateway = serve_one_slot("slot-save-path = .");
    let mut chat = Chat::about("cats");
    let save = |model, filename| {
        gateway.post("/slots/0?action=save", json!({"model": model, "filename": filename}))
    };
    save("b", "mine").assert_error(400, &["slot-save-path"]);
    save("a", "warmbunk-1.slot").assert_error(400, &["the gateway's own"]);
    chat.turn(&gateway);
    save("a", "mine").assert_ok();
    assert_eq!(chat.turn_after_a_swap(&gateway), 3000);
    assert!(gateway.path("mine").is_file());
    let links = gateway.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(
        links.filter(|it| it.extension().is_some_and(|it| it == "slot" || it == "part")).count(),
        0
    );
}

#[test]
fn a_file_makes_room_for_its_successor_before_another_conversations_does() {
    let gateway =
        serve_one_slot("gateway.warm-disk = 0.03MiB\noverride-kv = toy.embedding_length=int:0");
    let mut chats = ["cats", "dogs"].map(Chat::about);
    for round in 0..3 {
        for chat in &mut chats {
            assert_eq!(chat.turn_after_a_swap(&gateway) >= 3000, round > 0);
        }
    }
}

#[test]
fn a_section_with_a_smaller_context_leaves_a_long_file_alone() {
    let gateway = serve_one_slot("");
    let mut chat = Chat::about("cats");
    chat.turn(&gateway);
    gateway.post(CHAT, json!({"model": "b", "messages": chat.0})).assert_ok();
    assert!(gateway.journal("restore").is_empty());
    assert!(chat.turn(&gateway) >= 3000);
}

#[test]
fn a_slow_save_is_not_cut_short_by_the_stop_timeout() {
    let gateway = serve_one_slot("stop-timeout = 1ms\n");
    let mut chat = Chat::about("cats");
    chat.turn(&gateway);
    gateway.write("saves-are-slow", "");
    let swap = gateway.ask_in_background("b");
    gateway.await_journal("slow save", 40);
    std::fs::remove_file(gateway.path("saves-are-slow")).unwrap();
    swap.join().unwrap().assert_ok();
    assert_eq!(chat.turn(&gateway), 3000);
}
