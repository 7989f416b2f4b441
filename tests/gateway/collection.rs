//! Finding, adding, listing and removing models.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use gguf_rs_lib::prelude::{GGUFBuilder, MetadataValue};
use serde_json::{Value, json};

use crate::support::*;

const PRESET: &str = "models-preset.ini";
const USERS_PRESET: &str = ".config/warmbunk/models-preset.ini";

/// A folder with no preset and no model.
fn bare_home() -> Home {
    let home = Home::new("");
    for file in [PRESET, "small.gguf", "large.gguf"] {
        fs::remove_file(home.path(file)).unwrap();
    }
    home
}

/// Each usable model as its name and the file names of its weights and projector.
fn models(home: &Home, args: &str) -> Vec<String> {
    let describe = |model: &Value| {
        assert_eq!(model["usable"], true, "{model}");
        let args: Vec<&str> =
            model["args"].as_array().unwrap().iter().flat_map(Value::as_str).collect();
        let files = ["--model", "--hf-repo", "--mmproj"].into_iter().filter_map(|flag| {
            let value = args.get(args.iter().position(|word| *word == flag)? + 1)?;
            value.rsplit('/').next()
        });
        format!("{} = {}", model["id"].as_str().unwrap(), files.collect::<Vec<_>>().join(" + "))
    };
    home.check(args)["models"].as_array().unwrap().iter().map(describe).collect()
}

/// Puts a small model into the download cache, as llama.cpp lays it out.
fn download(home: &Home, file: &str) {
    let blob = format!("hub/models--u--Big-GGUF/blobs/{file}.blob");
    home.add_small_models(&[&blob]);
    home.write("hub/models--u--Big-GGUF/refs/main", "1");
    let link = home.new_path(&format!("hub/models--u--Big-GGUF/snapshots/1/{file}"));
    symlink(home.path(&blob), link).unwrap();
}

/// Writes a manifest into the Ollama store at `store`. Each layer is a kind and a digest.
fn manifest(home: &Home, store: &str, name: &str, layers: &[(&str, &str)]) {
    let layer = |(kind, digest): &(&str, &str)| json!({"mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": format!("sha256:{digest}")});
    let layers: Vec<Value> = layers.iter().map(layer).collect();
    home.write(&format!("{store}/manifests/{name}"), &json!({"layers": layers}).to_string());
}

#[test]
fn add_makes_the_users_preset_and_knows_a_model_under_any_path() {
    let home = bare_home();
    home.add_small_models(&["a/m.gguf", "b/m.gguf"]);
    symlink("a/m.gguf", home.path("link.gguf")).unwrap();
    assert_says(&home.run("add a/m.gguf").1, &["Added [m] to", USERS_PRESET]);
    assert_says(&home.read(USERS_PRESET), &["gateway.engine = /", "stand-in-engine"]);
    assert_says(&home.run("add link.gguf").1, &["has it already, as [m]"]);
    assert_eq!(home.json("add b/m.gguf")["models"], json!([{"id": "m-2", "new": true}]));
    assert_eq!(home.json("add a/m.gguf --name mine")["models"][0]["new"], true);
    assert_eq!(home.json("add a/m.gguf --name mine")["models"][0]["new"], false);
    assert_eq!(models(&home, ""), ["m = m.gguf", "m-2 = m.gguf", "mine = m.gguf"]);
}

#[test]
fn add_keeps_the_users_bytes_and_settings() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let own = "\u{feff}[*]\r\n-c 1024\r\n[broken]\r\nnope = 1\r\n";
    for original in [own.as_bytes().to_vec(), utf16(own)] {
        let home = Home::new("");
        fs::write(home.path(PRESET), &original).unwrap();
        assert_eq!(home.run("add small.gguf").0, 0);
        assert!(fs::read(home.path(PRESET)).unwrap().starts_with(&original));
        assert_eq!(home.plan("small")["context_length"], 1024);
        assert_eq!(home.run("remove small").0, 0);
        assert_eq!(fs::read(home.path(PRESET)).unwrap(), original);
    }
}

#[test]
fn a_refused_add_leaves_the_preset_as_it_is() {
    let home = Home::new(TWO_MODELS);
    home.write("text.gguf", "no model");
    write_projector(&home.path("eyes.gguf"), "vision");
    write_model(&home.path("half-00001-of-00002.gguf"), 0..5, 1);
    fs::create_dir(home.path("empty")).unwrap();
    for (args, code, says) in [
        ("text.gguf", 1, "not a GGUF file"),
        ("eyes.gguf", 1, "is a projector"),
        ("half-00001-of-00002.gguf", 1, "half-00002-of-00002.gguf"),
        ("user/repo", 1, "warmbunk pull"),
        ("empty", 1, "warmbunk run USER/REPO"),
        ("large.gguf --name first", 1, "another model is called 'first'"),
        ("large.gguf --name a]b", 2, "write a name"),
        (". --name x", 1, "--name is for one model"),
        ("large.gguf --models-preset empty", 1, "not a plain file"),
    ] {
        let outcome = home.run(&format!("add {args}"));
        assert_eq!(outcome.0, code, "{args}");
        assert_says(&outcome.1, &[says]);
    }
    assert_eq!(home.read(PRESET), TWO_MODELS);
    home.write(PRESET, "[*]\nhf-repo = u/x\n");
    assert_says(&home.run("add large.gguf").1, &["nothing is changed", "[*]"]);
}

#[test]
fn commands_that_run_at_once_lose_no_section() {
    let home = bare_home();
    let start = |number: u32| {
        let file = format!("d{}/m.gguf", number % 4);
        if number < 4 {
            home.add_small_models(&[&file]);
        }
        home.command(&format!("add {file}")).stdout(Stdio::null()).spawn().unwrap()
    };
    for mut child in Vec::from_iter((0..6).map(start)) {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(models(&home, ""), ["m", "m-2", "m-3", "m-4"].map(|id| format!("{id} = m.gguf")));
}

#[test]
fn a_tree_gives_every_quant_once_with_its_projector() {
    let home = bare_home();
    home.add_small_models(&[
        "d/alone/weights-Q4_0.gguf",
        "d/pub/Eye-GGUF/Eye-Q4_0.gguf",
        "d/pub/Eye-GGUF/Eye-Q8_0.GGUF",
        "d/.trash/old.gguf",
    ]);
    write_model(&home.new_path("d/pub/Eye-GGUF/BF16/Eye-BF16-00001-of-00002.gguf"), 0..5, 1);
    write_model(&home.path("d/pub/Eye-GGUF/BF16/Eye-BF16-00002-of-00002.gguf"), 5..10, 1);
    write_projector(&home.path("d/pub/Eye-GGUF/mmproj-F16.gguf"), "vision");
    for (target, link) in [("..", "d/pub/loop"), ("self", "d/self"), ("pub", "d/same")] {
        symlink(target, home.path(link)).unwrap();
    }
    assert_says(&home.run("init d").1, &["Wrote 4 models"]);
    assert_eq!(
        models(&home, ""),
        [
            "alone = weights-Q4_0.gguf",
            "Eye-Q4_0 = Eye-Q4_0.gguf + mmproj-F16.gguf",
            "Eye-Q8_0 = Eye-Q8_0.GGUF + mmproj-F16.gguf",
            "Eye-BF16 = Eye-BF16-00001-of-00002.gguf + mmproj-F16.gguf",
        ]
    );
    let (_, said) = home.run("add d/pub/Eye-GGUF/BF16/Eye-BF16-00002-of-00002.gguf");
    assert_says(&said, &["already, as [Eye-BF16]"]);
}

#[test]
fn init_finds_the_stores_of_other_programs_and_needs_no_engine() {
    let home = bare_home();
    home.write(".lmstudio-home-pointer", &format!("\u{feff}{}\r\n", home.path(".lm").display()));
    home.write(".lm/settings.json", &json!({"downloadsFolder": home.path(".disk")}).to_string());
    home.add_small_models(&[".disk/pub/repo/Studio-Q4_0.gguf", ".ollama/models/blobs/sha256-aa"]);
    download(&home, "Big-Q8_0.gguf");
    manifest(&home, ".ollama/models", "registry.ollama.ai/library/toy/1b", &[("model", "aa")]);
    let (code, said) = home.run("init --engine llama-server");
    assert_eq!(code, 0);
    assert_says(&said, &["Wrote 3 models", "warmbunk engine install"]);
    assert!(!home.read(PRESET).contains("gateway.engine"));
    let mut found = models(&home, "");
    found.sort();
    assert_eq!(
        found,
        ["Big-Q8_0 = Big-GGUF:Q8_0", "Studio-Q4_0 = Studio-Q4_0.gguf", "toy:1b = sha256-aa"]
    );
    assert_eq!(home.run("add").1.matches("has it already").count(), 3);
}

#[test]
fn ollamas_models_keep_their_names_and_those_that_cannot_load_say_why() {
    let home = bare_home();
    home.add_small_models(&["o/blobs/sha256-aa", "o/blobs/sha256-bb"]);
    write_projector(&home.path("o/blobs/sha256-cc"), "vision");
    home.write("o/blobs/sha256-dd", r#"{"temperature": 0.6, "stop": ["x"]}"#);
    let own_format = GGUFBuilder::new()
        .add_metadata("general.architecture", MetadataValue::String("gptoss".to_owned()));
    fs::write(home.path("o/blobs/sha256-ee"), own_format.build_to_bytes().unwrap().0).unwrap();
    for (name, layers) in [
        ("registry.ollama.ai/library/toy/latest", &[("model", "aa"), ("params", "dd")][..]),
        ("hf.co/u/Eye/Q4_0", &[("model", "bb"), ("projector", "cc")]),
        ("registry.ollama.ai/library/gpt-oss/20b", &[("model", "ee")]),
        ("registry.ollama.ai/library/far/cloud", &[]),
        ("registry.ollama.ai/library/lost/latest", &[("model", "ff")]),
        ("registry.ollama.ai/library/odd/latest", &[("model", "../sha256-aa")]),
    ] {
        manifest(&home, "o", name, layers);
    }
    home.write("o/manifests/registry.ollama.ai/library/torn/latest", "{");
    assert_says(&home.run("add o/blobs/sha256-ee").1, &["stock llama.cpp cannot load it"]);
    assert_says(&home.run("add o/blobs/sha256-bb").1, &["Added [hf.co/u/Eye:Q4_0]"]);
    let (code, said) = home.run("add o");
    assert_eq!(code, 0);
    let left_out = ["far:cloud", "lost", "odd", "torn"].map(|name| format!("{name} is left out"));
    assert_says(&said, &left_out.each_ref().map(String::as_str));
    assert_says(
        &said,
        &["gpt-oss:20b is left out: stock llama.cpp cannot load it", "warmbunk search"],
    );
    assert_eq!(models(&home, ""), ["hf.co/u/Eye:Q4_0 = sha256-bb + sha256-cc", "toy = sha256-aa"]);
    assert_says(&home.read(USERS_PRESET), &["temp = 0.6\n"]);
}

#[test]
fn remove_deletes_only_a_download_that_is_asked_for_and_that_nothing_else_uses() {
    let snapshot = "hub/models--u--Big-GGUF/snapshots/1";
    let home = Home::new(&format!(
        "[own]\nm = small.gguf\n[a]\nhf-repo = u/Big-GGUF:Q8_0\n[b]\nm = {snapshot}/Big-Q8_0.gguf\n\
         [c]\nhf-repo = u/Big-GGUF:Q4_0\n"
    ));
    download(&home, "Big-Q8_0.gguf");
    download(&home, "Big-Q4_0.gguf");
    let has = |quant: &str| home.path(&format!("{snapshot}/Big-{quant}.gguf")).exists();
    assert_says(&home.run("remove own --delete").1, &["m = small.gguf", "only downloads"]);
    assert_says(&home.run("remove a --delete").1, &["'b' uses its download too"]);
    assert_says(&home.run("remove c").1, &["warmbunk remove u/Big-GGUF:Q4_0 --delete"]);
    assert!(home.path("small.gguf").exists() && has("Q8_0") && has("Q4_0"));
    for name in ["u/Big-GGUF:Q4_0", "u/Big-GGUF:Q8_0 --delete", "absent"] {
        assert_eq!(home.run(&format!("remove {name}")).0, 1, "{name}");
    }
    assert_says(&home.run("remove u/Big-GGUF:Q4_0 --delete").1, &["frees 10"]);
    assert!(has("Q8_0") && !has("Q4_0"));
    assert_eq!(home.read(PRESET), format!("[b]\nm = {snapshot}/Big-Q8_0.gguf\n"));
}

#[test]
fn a_gateway_drops_even_the_last_model_that_is_removed() {
    let gateway = Home::new("[only]\nmodel = small.gguf\n").serve("");
    assert_eq!(gateway.run("remove only").0, 0);
    eventually("it has gone", || gateway.json("ps")["models"] == json!([]));
}

#[test]
fn list_has_the_size_fit_and_speed_that_plan_gives() {
    let preset = "[*]\nc = 4096\n[cpu]\nm = large.gguf\nngl = 0\n[whole]\nm = large.gguf\nngl = 99\n\
        [gone]\nm = gone.gguf\n";
    let home = Home::new(preset).with_card(Card { total_mib: 8000, ..CARD });
    let listed = home.json("list")["models"].take();
    let planned = home.plan("cpu");
    assert!(listed[0]["generation_tps"]["expected"].as_f64().unwrap() > 0.0);
    assert_eq!(listed[0]["file_size"], planned["file_size"]);
    assert_eq!(listed[0]["generation_tps"], planned["generation_tps"]);

    let (code, table) = home.run("list");
    let rows: Vec<&str> = table.lines().collect();
    assert_eq!((code, rows.len()), (0, 4), "{table}");
    assert_says(rows[2], &["whole", "9.8 GiB", "4096", " no ", "warmbunk plan whole"]);
    assert_says(rows[3], &["gone", "gone.gguf"]);
}

#[test]
fn without_a_model_or_an_engine_each_error_names_the_way_out() {
    let home = bare_home();
    for command in ["serve", "check", "list", "add", "init", "remove x", "set x c 1", "doctor"] {
        let (code, said) = home.run(command);
        assert_eq!(code, 1, "{command}");
        assert_says(&said, &["warmbunk run USER/REPO", "warmbunk pull"]);
    }
    for command in ["serve", "check", "connect codex --port 1", "set x c 1", "tune x", "doctor"] {
        let (code, said) = home.run(&format!("{command} --engine llama-server"));
        assert_eq!(code, 1, "{command}");
        assert_says(&said, &["warmbunk engine install"]);
    }
}
