//! Two cards of one name, which NVML reads separately.

use serde_json::{Value, json};

use super::assert_all_fitted;
use crate::support::*;

const SECOND: Card = Card { index: 1, ..CARD };

/// Each card has room for one of these.
const PRESET: &str = "[*]\nmodel = large.gguf\nngl = 99\nc = 4096\nvram-mib = 10600\ngateway.share = off\n\
    [left]\ndevice = CUDA0\n[right]\ndevice = CUDA1\n[other]\ndevice = CUDA1\n[split]\nts = 1,1\n";

fn serve(first: Card, second: Card) -> Gateway {
    Home::new(PRESET).with_card(first).with_card(second).serve("")
}

/// For each card, its models with the MiB that they hold of it.
fn occupants(gateway: &Gateway) -> Value {
    let occupant = |model: &Value| json!([model["id"], model["bytes"].as_u64().unwrap() >> 20]);
    let on_card =
        |card: &Value| Value::from_iter(card["models"].as_array().unwrap().iter().map(occupant));
    gateway.status()["devices"].as_array().unwrap().iter().map(on_card).collect()
}

#[test]
fn a_load_evicts_only_from_its_own_card_and_waits_for_that_cards_memory() {
    let gateway = serve(CARD, Card { release_ms: 700, ..SECOND });
    for model in ["left", "right", "other", "left"] {
        gateway.ask(model).assert_ok();
    }
    assert_eq!(gateway.starts(), "left right other");
    assert_all_fitted(&gateway);
    assert_eq!(occupants(&gateway), json!([[["left", 10_600]], [["other", 10_600]]]));
}

#[test]
fn a_model_too_large_for_either_card_is_split_across_both() {
    let gateway = serve(Card { total_mib: 8000, ..CARD }, Card { total_mib: 8000, ..SECOND });
    gateway.ask("right").assert_error(400, &["Pretend GPU has 7.8 GiB"]);
    gateway.ask("split").assert_ok();
    assert_eq!(occupants(&gateway), json!([[["split", 5300]], [["split", 5300]]]));
}

#[test]
fn another_program_is_in_the_way_only_on_its_own_card() {
    let gateway = serve(CARD, Card { other_mib: 8192, ..SECOND });
    gateway.ask("left").assert_ok();
    gateway.ask("right").assert_error(503, &[&format!("(pid {OTHER_PID}, 8.0 GiB)")]);
    assert_eq!(gateway.state("left"), "loaded");
}
