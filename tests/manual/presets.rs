//! The manual's presets pass `warmbunk check` on the real engine.

use std::fs;

use crate::page::{Page, ROOT};
use crate::source::matches;
use crate::support::system::write_script;
use crate::support::{Home, real_engine, write_model, write_projector};

/// Writes a model at each path below `~/` that `text` names and that does not exist yet.
pub fn provide_files(home: &Home, text: &str) {
    for name in matches::<Vec<_>>(r"~/(\S+\.gguf)", text) {
        let path = home.new_path(&name);
        if name.contains("mmproj") {
            write_projector(&path, "vision");
        } else if !path.exists() {
            write_model(&path, 0..10, 1);
        }
    }
}

#[test]
fn every_preset_is_without_errors_and_warnings() {
    let home = Home::new("").with_engine(real_engine());
    let programs = home.path("bin");
    let home = home.with_variable("PATH", programs);
    let mut problems = Vec::new();
    for block in Page::all().iter().flat_map(|page| &page.blocks) {
        if block.language != "ini" || block.note == "not run" {
            continue;
        }
        provide_files(&home, &block.text);
        // `check` looks for a command's program, and does not run it.
        for name in matches::<Vec<_>>(r"gateway\.command = ([\w.-]+) ", &block.text) {
            write_script(&home.new_path(&format!("bin/{name}")), "exit 1");
        }
        home.write("models-preset.ini", &block.text);
        let report = home.check("");
        assert!(report["models"][0].is_object(), "{}: {report}", block.place);
        for problem in report["diagnostics"].as_array().unwrap() {
            if problem["severity"] != "note" {
                problems.push(format!("{}: {}", block.place, problem["message"]));
            }
        }
    }
    assert!(problems.is_empty(), "{problems:#?}");
}

#[test]
fn the_recipes_for_cards_are_the_files_in_presets() {
    let settings = |text: &str| matches::<Vec<_>>(r"(?m)^([^;\n].*)", text);
    let recipes = Page::read("docs/recipes.md");
    for (size, block) in [6, 8, 16].into_iter().zip(&recipes.blocks) {
        let file = fs::read_to_string(format!("{ROOT}/presets/{size}gb.ini")).unwrap();
        assert_eq!(settings(&block.text), settings(&file), "{}", block.place);
    }
}
