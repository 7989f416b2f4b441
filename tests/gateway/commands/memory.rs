//! What a command takes of the pretend card.

use super::*;

/// `a` takes 10,600 of the card's 16,000 MiB.
const LLAMA: &str = "[a]\nmodel = large.gguf\nngl = 99\nc = 4096\nvram-mib = 10600\n";

fn ask_in_turn(gateway: &Gateway, models: &[&str]) {
    for model in models {
        gateway.ask(model).assert_ok();
    }
    assert!(gateway.journal("start").iter().all(|start| start["fits"] == true));
}

fn unload(gateway: &Gateway, model: &str) {
    gateway.post("/models/unload", json!({"model": model})).assert_ok();
    gateway.await_state(model, "unloaded");
}

#[test]
fn a_first_load_has_the_card_alone_and_later_ones_only_the_room_that_it_took() {
    for (hides_processes, mib) in [(false, 2000), (true, 2000), (false, 0)] {
        let preset = LLAMA.to_owned() + &section("x", &format!("--vram-mib {mib}"));
        let card = Card { other_mib: 500, hides_processes, ..CARD };
        let mut gateway = Home::new(&preset).with_card(card).serve("");
        ask_in_turn(&gateway, &["a", "x", "a", "x"]);
        assert_eq!(gateway.starts(), "a x a");
        eventually("it is stored", || gateway.plan("x")["vram"] == mib << 20);
        gateway.signal(Signal::KILL);
        gateway.exit_code();
        eventually("its servers end", || !is_alive(gateway.last_pid()));
        gateway.start_again();
        ask_in_turn(&gateway, &["a", "x", "a"]);
        assert_eq!(gateway.starts(), "a x a a x");
    }
}

#[test]
fn what_a_request_makes_it_allocate_is_learnt_and_kept_for_it() {
    for hides_processes in [false, true] {
        let preset = LLAMA.to_owned() + &section("x", "--vram-mib 300");
        let gateway = Home::new(&preset).with_card(Card { hides_processes, ..CARD }).serve("");
        gateway.post(CHAT, json!({"model": "x", "hold_mib": 9000})).assert_ok();
        ask_in_turn(&gateway, &["a", "x", "a"]);
        assert_eq!(gateway.starts(), "x a x a");
    }
}

#[test]
fn a_declared_size_takes_the_place_of_learning_and_may_refuse() {
    let declared = |name, size| format!("{}gateway.vram = {size}\n", section(name, ""));
    let preset =
        [LLAMA.to_owned(), declared("x", "2GiB"), declared("y", "9GiB"), declared("z", "40GiB")];
    let gateway = Home::new(&preset.concat()).with_card(CARD).serve("");
    ask_in_turn(&gateway, &["a", "x"]);
    gateway.ask("z").assert_error(400, &["gateway.vram", "40.0 GiB"]);
    ask_in_turn(&gateway, &["a", "y", "a"]);
    assert_eq!(gateway.starts(), "a x y a");
}

#[test]
fn a_first_load_is_tried_beside_a_large_pinned_model() {
    let preset = format!("{LLAMA}gateway.pin = true\n{}", section("x", "--vram-mib 2000"));
    let gateway = Home::new(&preset).with_card(CARD).serve("");
    ask_in_turn(&gateway, &["a", "x"]);
    unload(&gateway, "x");
    assert_eq!(gateway.state("a"), "loaded");
}
