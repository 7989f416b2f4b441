//! Which files go with a model, and what is listed of them before it is loaded.

use serde_json::{Value, json};

use crate::support::*;

const MIB: u64 = 1 << 20;

/// Writes a file into the cache of `org/repo`, and returns its path.
fn cached(home: &Home, name: &str) -> std::path::PathBuf {
    home.write("hub/models--org--repo/refs/main", "1");
    home.new_path(&format!("hub/models--org--repo/snapshots/1/{name}.gguf"))
}

fn weights_mib(home: &Home, model: &str) -> u64 {
    home.plan(&format!("{model} --vram 24GiB"))["devices"][0]["weights"].as_u64().unwrap() / MIB
}

#[test]
fn a_draft_that_the_engine_finds_by_itself_is_sized_and_not_listed() {
    let preset = "[*]\nngl = 99\nc = 512\n[plain]\nhf = org/repo\n\
        [found]\nhf = org/repo:Q4_0\nspec-type = draft-eagle3\n";
    let home = Home::new(preset);
    write_model(&cached(&home, "x-Q4_0"), 0..10, 100);
    write_model(&cached(&home, "x-eagle3-F16"), 0..10, 40);
    write_model(&cached(&home, "x-eagle3-Q4_1"), 0..10, 10);
    assert_eq!([weights_mib(&home, "plain"), weights_mib(&home, "found")], [1000, 1100]);
    let report = home.check("");
    let ids: Vec<&Value> =
        report["models"].as_array().unwrap().iter().map(|it| &it["id"]).collect();
    assert_eq!(ids, ["plain", "found", "org/repo:Q4_0"]);
}

#[test]
fn an_unloaded_model_is_listed_with_its_source_and_companions() {
    let home = Home::new("[blind]\nhf = org/repo\nno-mmproj = true\n");
    write_model(&cached(&home, "x-Q4_0"), 0..10, 1);
    write_model(&cached(&home, "mtp-x-Q4_0"), 0..10, 1);
    write_projector(&cached(&home, "mmproj-F32"), "vision");
    write_projector(&cached(&home, "x-mmproj-Q8_0"), "audio");
    home.add_small_models(&["d/local.gguf"]);
    let gateway = home.serve("--models-dir d");
    let listed = |model| {
        let it = gateway.entry(model);
        json!([
            it["source"],
            it["can_remove"],
            it["sidecars"],
            it["architecture"]["input_modalities"]
        ])
    };
    assert_eq!(
        listed("org/repo:Q4_0"),
        json!(["cache", true, ["mmproj", "mtp"], ["text", "audio"]])
    );
    assert_eq!(listed("blind"), json!(["preset", false, ["mmproj", "mtp"], ["text"]]));
    assert_eq!(listed("local"), json!(["models_dir", false, null, ["text"]]));
}

#[test]
fn a_section_configures_the_cached_model_under_either_spelling() {
    let preset = "[org/repo:UD-q4_k_xl]\nc = 768\n[org/repo:Q8_0]\nmodel = small.gguf\n\
        [qwen3:8b]\nmodel = small.gguf\nc = 256\n";
    let home = Home::new(preset);
    write_model(&cached(&home, "x-UD-Q4_K_XL"), 0..10, 1);
    write_model(&cached(&home, "x-Q8_0"), 0..10, 1);
    let gateway = home.serve("");
    assert_eq!(gateway.get("/models").assert_ok()["data"].as_array().unwrap().len(), 3);
    for name in ["org/repo:Q4_K_XL", "org/repo:UD-q4_k_xl", "qwen3:8B", "qwen3:8b", "org/repo:Q8_0"]
    {
        gateway.ask(name).assert_ok();
    }
    assert_eq!(gateway.values_of("--ctx-size"), "768 256 -");
    assert_eq!(gateway.values_of("--hf-repo"), "org/repo:Q4_K_XL - -");
    assert_eq!(gateway.entry("qwen3:8b")["aliases"], json!(["qwen3:8B"]));
}

#[test]
fn a_file_in_the_wrong_place_evicts_nothing() {
    let preset = "[*]\nmodel = small.gguf\n[a]\n[b]\nmmproj = large.gguf\n[c]\nlora = large.gguf\n\
        [d]\nmodel-draft = eye.gguf\n";
    let home = Home::new(preset);
    write_projector(&home.path("eye.gguf"), "vision");
    let gateway = home.serve("--models-max 1");
    gateway.ask("a").assert_ok();
    gateway.ask("b").assert_error(400, &["large.gguf is a model, not a projector"]);
    gateway.ask("c").assert_error(400, &["large.gguf is a model, not a LoRA adapter"]);
    gateway.ask("d").assert_error(400, &["eye.gguf is a projector, not a model"]);
    assert_eq!(gateway.state("a"), "loaded");
}

#[test]
fn a_file_that_is_cut_while_its_request_waits_evicts_nothing() {
    let preset = "[a]\nmodel = small.gguf\n[b]\nmodel = large.gguf\ngateway.patience = 0";
    let gateway = Home::new(preset).serve("--models-max 1");
    let stream = gateway.open_stream("a");
    let waiter = gateway.ask_in_background("b");
    gateway.await_log("b waits for a");
    // Longer than an inspection is believed.
    std::thread::sleep(std::time::Duration::from_millis(200));
    let file = std::fs::File::options().write(true).open(gateway.path("large.gguf")).unwrap();
    file.set_len(MIB).unwrap();
    gateway.open_gate("finish");
    stream.rest();
    waiter.join().unwrap().assert_error(400, &["large.gguf is truncated"]);
    gateway.ask("a").assert_ok();
    assert_eq!(gateway.starts(), "a");
}

#[test]
fn the_files_of_shard_count_wherever_they_lie() {
    let preset = "[*]\nngl = 99\nc = 512\ngateway.engine = ./sharding\n\
        [moved]\nmodel = x-00001-of-00002.gguf\nshard = far/x-00002-of-00002.gguf\n\
        [renamed]\nmodel = first.gguf\nshard = far/x-00002-of-00002.gguf\n\
        [twice]\nmodel = small.gguf\nshard = large.gguf\n";
    let home = Home::new(preset);
    let engine = stand_in_engine().display();
    let help = "[ \"$1\" = --help ] && echo '--ple, --shard FNAME,...  more files'";
    home.write_script("sharding", &format!("{help}\nexec '{engine}' \"$@\""));
    write_model(&home.path("x-00001-of-00002.gguf"), 0..4, 100);
    write_model(&home.path("first.gguf"), 0..4, 100);
    write_model(&home.new_path("far/x-00002-of-00002.gguf"), 4..10, 100);
    assert_eq!([weights_mib(&home, "moved"), weights_mib(&home, "renamed")], [1000, 1000]);
    assert_says(&home.run("check").1, &["large.gguf repeats the model's tensor"]);
}
