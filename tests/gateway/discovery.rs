//! Models that are found in a folder or in the download cache.

mod companions;

use serde_json::{Value, json};

use crate::support::*;

fn listed(report: &Value) -> Vec<String> {
    let line = |model: &Value| {
        let args = model["args"].as_array().unwrap().iter().filter_map(Value::as_str);
        format!("{}: {}", model["id"].as_str().unwrap(), args.collect::<Vec<_>>().join(" "))
    };
    report["models"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_folder_gives_models_with_their_shards_and_companions() {
    let home = Home::new("[*]\nc = 1\n[plain]\nc = 2\n");
    let companions =
        ["d/mmproj-x.gguf", "d/mtp-x.gguf", "d/set/mmproj-F16.gguf", "d/set/dflash-x.gguf"];
    let ignored =
        ["d/deep/er/x.gguf", "d/x.GGUF", "d/set/x-00002-of-00002.gguf", "d/y-00002-of-00002.gguf"];
    home.add_small_models(
        &[&["d/plain.gguf", "d/set/x-00001-of-00002.gguf"], &companions[..], &ignored].concat(),
    );
    let set = "set: --model-draft d/set/dflash-x.gguf --ctx-size 1 --model d/set/x-00001-of-00002.gguf --mmproj d/set/mmproj-F16.gguf";
    assert_eq!(
        listed(&home.check("--models-dir d")),
        ["plain: --ctx-size 2 --model d/plain.gguf", set]
    );

    std::fs::remove_file(home.path("models-preset.ini")).unwrap();
    assert_says(&home.run("serve --models-dir absent").1, &["cannot read the folder absent"]);
    home.serve("--models-dir d").ask("plain").assert_ok();
}

#[test]
fn cached_models_are_listed_and_a_section_resolves_to_its_file() {
    let home = Home::new("[mine]\nhf = org/repo:f16\n");
    let snapshot = |file| format!("hub/models--org--repo/snapshots/1/{file}.gguf");
    home.add_small_models(&[&snapshot("x-BF16"), &snapshot("Q4/x-UD-Q4_K_XL")]);
    write_projector(&home.path(&snapshot("mmproj-F32")), "vision");
    home.write(&snapshot("x-F16"), "GGUF");
    home.write("hub/models--org--repo/refs/main", "1\n");
    let cached = |tag| format!("org/repo:{tag}: --hf-repo org/repo:{tag}");
    let report = home.check("");
    assert_eq!(listed(&report)[1..], ["BF16", "F16", "Q4_K_XL"].map(cached));
    let usable: Vec<&Value> =
        report["models"].as_array().unwrap().iter().map(|model| &model["usable"]).collect();
    assert_eq!(json!(usable), json!([false, true, false, true]));
    assert_says(&report["diagnostics"].to_string(), &["x-F16.gguf is truncated"]);

    home.write("models-preset.ini", "[mine]\nhf = org/repo:f16\ndedup-cache-models = on\n");
    assert_eq!(listed(&home.check(""))[1..], ["BF16", "Q4_K_XL"].map(cached));
}
