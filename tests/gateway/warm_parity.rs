//! Warm return on the real engine, beside an engine that never stops: the gateway's must reuse as
//! much of each prompt, and give the same greedy reply.

mod edits;
mod replay;

use replay::{FILES_HAVE_CHECKPOINTS, OPAQUE_TEMPLATE, PLAIN_CHAT, Script, Setup, Stop};

use crate::support::dialect::{Conversation, Dialect, Form, Turn};
use crate::support::tiny::Kind;

const ONE_SLOT: &str = "parallel = 1";

/// How the requests after a stop relate to those before it.
#[derive(Clone, Copy, PartialEq)]
enum History {
    /// Each prompt starts with all of its conversation's last one.
    Grows,
    /// Some prompt goes back, which a hybrid or sliding-window model can follow only through
    /// checkpoints.
    GoesBack,
}

/// Runs a case on the three kinds of model, and on the hybrid one with both one slot and the
/// default. `variation` picks the others' slots, and the four of the six forms that are used.
fn check(variation: usize, history: History, case: fn(&mut Script)) {
    let slots = [ONE_SLOT, ""];
    let sections = [
        (Kind::Plain, slots[variation % 2]),
        (Kind::Sliding, slots[(variation + 1) % 2]),
        (Kind::Hybrid, ONE_SLOT),
        (Kind::Hybrid, ""),
    ];
    let setups = (variation..).zip(sections).map(|(number, (kind, lines))| {
        let dialect = [Dialect::Chat, Dialect::Responses, Dialect::Anthropic][number % 3];
        setup(kind, lines, Form { dialect, stream: number % 6 >= 3 }, history)
    });
    assert_parity(setups, case);
}

fn setup(kind: Kind, lines: &str, form: Form, history: History) -> Setup {
    let must_be_warm = *FILES_HAVE_CHECKPOINTS || kind == Kind::Plain || history == History::Grows;
    Setup { kind, lines: lines.to_owned(), form, must_be_warm }
}

fn assert_parity(setups: impl IntoIterator<Item = Setup>, case: fn(&mut Script)) {
    let shortfalls: String = setups.into_iter().map(|setup| setup.shortfalls(case)).collect();
    assert!(shortfalls.is_empty(), "\n{shortfalls}");
}

/// A conversation whose third question has just been answered.
fn three_questions(script: &mut Script) -> Conversation {
    let mut chat = script.opening();
    script.turn(&mut chat);
    script.turn(&mut chat);
    script.ask(&chat);
    chat
}

/// Puts another question in the place of the one at `place`, and drops all that follows.
fn replace_question(script: &mut Script, chat: &mut Conversation, place: usize) {
    chat.turns.truncate(place);
    chat.turns.push(Turn::User(script.text(100)));
}

/// A conversation with a tool, which has been called `steps` times.
fn tool_loop(script: &mut Script, steps: usize) -> Conversation {
    let mut chat = script.opening();
    chat.has_tool = true;
    for _ in 0..steps {
        script.call(&mut chat);
    }
    chat
}

#[test]
fn the_next_turn_with_a_stop_before_each() {
    check(0, History::Grows, |script| {
        let mut chat = script.opening();
        for stop in [Stop::Swap, Stop::Unload, Stop::Restart] {
            script.turn(&mut chat);
            script.stop(stop);
        }
        script.ask(&chat);
    });
}

#[test]
fn a_tool_loop_with_a_stop_before_each_step_and_before_the_users_turn() {
    check(1, History::GoesBack, |script| {
        let mut chat = tool_loop(script, 1);
        for _ in 0..2 {
            script.stop(Stop::Unload);
            script.call(&mut chat);
        }
        script.turn(&mut chat);
        script.stop(Stop::Unload);
        script.ask(&chat);
    });
}

#[test]
fn the_only_question_edited() {
    check(2, History::GoesBack, |script| {
        let mut chat = script.opening();
        script.ask(&chat);
        script.stop(Stop::Swap);
        replace_question(script, &mut chat, 0);
        script.ask(&chat);
    });
}

#[test]
fn the_last_question_edited() {
    check(3, History::GoesBack, |script| {
        let mut chat = three_questions(script);
        script.stop(Stop::Unload);
        replace_question(script, &mut chat, 4);
        script.ask(&chat);
    });
}

#[test]
fn a_question_edited_in_a_conversation_that_has_come_back_before() {
    check(2, History::GoesBack, |script| {
        let mut chat = script.opening();
        script.turn(&mut chat);
        script.stop(Stop::Unload);
        script.turn(&mut chat);
        script.stop(Stop::Unload);
        replace_question(script, &mut chat, 2);
        script.ask(&chat);
    });
}

/// With this template the engine makes no checkpoint before a question. A sliding window that
/// never stops goes back there all the same, since it holds more tokens than a file does.
#[test]
fn a_question_edited_where_the_engine_does_not_find_the_users_messages() {
    let setups = |more: &str| {
        let sections = [
            (ONE_SLOT, Dialect::Chat),
            ("", Dialect::Anthropic),
            ("parallel = 2", Dialect::Responses),
        ];
        sections.map(|(slots, dialect)| {
            let lines = format!("chat-template-file = {OPAQUE_TEMPLATE}\n{slots}\n{more}");
            setup(Kind::Sliding, &lines, Form { dialect, stream: false }, History::GoesBack)
        })
    };
    assert_parity(setups("gateway.warm-idle = never"), |script| {
        let mut chat = script.opening();
        script.ask(&chat);
        script.stop(Stop::Swap);
        replace_question(script, &mut chat, 0);
        script.turn(&mut chat);
        script.stop(Stop::Unload);
        script.ask(&chat);
        script.stop(Stop::Restart);
        replace_question(script, &mut chat, 2);
        script.ask(&chat);
    });
    assert_parity(setups("gateway.warm-idle = 1s"), |script| {
        let mut chat = script.opening();
        script.ask(&chat);
        script.stop(Stop::UnloadOnceSaved);
        replace_question(script, &mut chat, 0);
        script.ask(&chat);
    });
}

#[test]
fn an_earlier_question_edited() {
    check(4, History::GoesBack, |script| {
        let mut chat = three_questions(script);
        script.stop(Stop::Unload);
        replace_question(script, &mut chat, 2);
        script.ask(&chat);
    });
}

#[test]
fn the_question_repeated() {
    check(5, History::GoesBack, |script| {
        let chat = three_questions(script);
        for _ in 0..2 {
            script.stop(Stop::Unload);
            script.ask(&chat);
        }
    });
}

#[test]
fn a_turn_taken_back() {
    check(0, History::GoesBack, |script| {
        let mut chat = three_questions(script);
        script.stop(Stop::Swap);
        chat.turns.truncate(3);
        script.ask(&chat);
    });
}

#[test]
fn a_side_request_that_forks_the_history() {
    check(1, History::GoesBack, |script| {
        let mut chat = script.opening();
        script.turn(&mut chat);
        script.turn(&mut chat);
        // As a request for a summary does. One comes before a stop, and one after it.
        let mut fork = chat.clone();
        replace_question(script, &mut fork, 4);
        script.ask(&fork);
        script.stop(Stop::Unload);
        script.turn(&mut chat);
        script.stop(Stop::Unload);
        let mut fork = chat.clone();
        replace_question(script, &mut fork, 6);
        script.ask(&fork);
        script.ask(&chat);
    });
}

#[test]
fn a_request_for_a_title_on_each_side_of_the_stop() {
    check(2, History::Grows, |script| {
        let mut chat = script.opening();
        let title = Conversation { system: script.text(200), ..chat.clone() };
        script.turn(&mut chat);
        script.ask(&title);
        script.turn(&mut chat);
        script.ask(&title);
        script.stop(Stop::Unload);
        script.ask(&title);
        script.ask(&chat);
    });
}

#[test]
fn reasoning_that_the_client_drops() {
    check(3, History::GoesBack, |script| {
        let mut chat = tool_loop(script, 4);
        script.turn(&mut chat);
        script.stop(Stop::Unload);
        for turn in &mut chat.turns {
            if let Turn::Assistant { reasoning, .. } | Turn::Call { reasoning, .. } = turn {
                reasoning.clear();
            }
        }
        script.ask(&chat);
    });
}

#[test]
fn a_users_turn_after_a_tool_loop_of_40_steps() {
    check(4, History::GoesBack, |script| {
        let mut chat = tool_loop(script, 40);
        script.turn(&mut chat);
        script.stop(Stop::Swap);
        script.ask(&chat);
    });
}

#[test]
fn two_sessions_that_share_a_system_prompt() {
    check(5, History::GoesBack, |script| {
        let mut first = script.opening();
        let mut second = first.clone();
        replace_question(script, &mut second, 0);
        for round in 0..3 {
            if round > 0 {
                script.stop(Stop::Unload);
            }
            script.turn(&mut first);
            script.turn(&mut second);
        }
    });
}

#[test]
fn a_new_session_after_a_restart_of_the_gateway() {
    check(0, History::GoesBack, |script| {
        let mut chat = tool_loop(script, 2);
        script.turn(&mut chat);
        script.turn(&mut chat);
        script.stop(Stop::Restart);
        replace_question(script, &mut chat, 0);
        script.ask(&chat);
    });
}

/// The budget holds the first session's first turn and two of the other conversations. It does not
/// hold the whole session and all three.
#[test]
fn a_new_session_after_the_budget_has_pushed_out_the_one_before() {
    let lines = format!("{ONE_SLOT}\ngateway.warm-disk = 8MiB");
    assert_parity([setup(Kind::Hybrid, &lines, PLAIN_CHAT, History::GoesBack)], |script| {
        let mut chat = script.opening();
        chat.system = script.text(4500);
        for _ in 0..12 {
            script.turn(&mut chat);
        }
        for _ in 0..3 {
            let other = Conversation { system: script.text(3700), ..script.opening() };
            script.ask(&other);
        }
        script.stop(Stop::Restart);
        replace_question(script, &mut chat, 0);
        script.ask(&chat);
    });
}

/// Not with the default slots, which the engine empties when a request starts. A turn that ends in
/// that very moment cannot be saved, so the outcome there depends on timing, unless
/// `cache-idle-slots` is off.
#[test]
fn eight_conversations_at_once() {
    const FOUR_SLOTS: &str = "parallel = 4";
    let sections = [
        (Kind::Plain, FOUR_SLOTS, Dialect::Responses),
        (Kind::Sliding, ONE_SLOT, Dialect::Anthropic),
        (Kind::Hybrid, FOUR_SLOTS, Dialect::Chat),
        (Kind::Hybrid, "cache-idle-slots = false", Dialect::Chat),
    ];
    let setups = sections.map(|(kind, lines, dialect)| {
        // Older engines do not say what each of several slots holds, so a save may miss one.
        let must_be_warm = *FILES_HAVE_CHECKPOINTS || lines == ONE_SLOT;
        Setup { kind, lines: lines.to_owned(), form: Form { dialect, stream: true }, must_be_warm }
    });
    assert_parity(setups, |script| {
        let mut chats: Vec<Conversation> = (0..8).map(|_| script.opening()).collect();
        for round in 0..3 {
            if round > 0 {
                script.stop(Stop::Unload);
            }
            let replies = script.ask_at_once(&chats);
            for (chat, reasoning) in chats.iter_mut().zip(replies) {
                script.go_on(chat, reasoning);
            }
        }
    });
}

#[test]
fn a_model_with_a_draft() {
    // The model drafts for itself, so its drafts are accepted unless their state is wrong.
    let lines = "spec-type = draft-simple\nspec-draft-model = tiny.gguf\nspec-draft-n-max = 3\n\
        spec-draft-p-min = 0\nspec-draft-type-k = f32\nspec-draft-type-v = f32\nparallel = 1";
    let kinds = [Kind::Plain, Kind::Sliding, Kind::Hybrid];
    assert_parity(kinds.map(|kind| setup(kind, lines, PLAIN_CHAT, History::GoesBack)), |script| {
        let mut chat = script.opening();
        script.turn(&mut chat);
        script.stop(Stop::Unload);
        script.ask(&chat);
        script.stop(Stop::Unload);
        replace_question(script, &mut chat, 2);
        script.ask(&chat);
    });
}

#[test]
fn a_conversation_with_images() {
    let setups = [
        (Kind::Plain, Dialect::Responses),
        (Kind::Sliding, Dialect::Anthropic),
        (Kind::Hybrid, Dialect::Chat),
    ];
    // The engines that save no checkpoints cannot save a slot that has a projector.
    let setups = setups.map(|(kind, dialect)| Setup {
        kind,
        lines: "mmproj = projector.gguf".to_owned(),
        form: Form { dialect, stream: false },
        must_be_warm: *FILES_HAVE_CHECKPOINTS,
    });
    assert_parity(setups, |script| {
        let mut chat = script.opening();
        chat.turns = vec![script.question_with_image()];
        script.turn(&mut chat);
        script.turn(&mut chat);
        script.stop(Stop::Unload);
        script.ask(&chat);
        script.stop(Stop::Unload);
        // A new session, which shares only the system prompt.
        chat.turns = vec![script.question_with_image()];
        script.ask(&chat);
    });
}
