//! The printed preset reads back as what `--config` serves.

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::config::llama_swap::draft::can_be_alias;
use crate::config::policy::Policy;
use crate::config::{WrittenSection, ini, split_names};

/// Short texts of all that means something in a preset or in a command.
const TEXT: &str = r#"[a1 é"'\\#;=,:/\[\]{}*^`“\t\n-]{0,6}"#;

/// The section's names, and all that it sets but its aliases.
fn meaning(section: &WrittenSection) -> (Vec<String>, Vec<String>, &Policy) {
    let (aliases, others): (Vec<_>, Vec<_>) =
        section.entries.iter().partition(|entry| entry.key == "alias");
    let mut names = aliases
        .iter()
        .flat_map(|entry| split_names(entry.value.as_ref().unwrap()))
        .collect::<Vec<_>>();
    names.push(section.name.clone());
    (
        names,
        others.iter().map(|entry| format!("{} = {:?}", entry.key, entry.value)).collect(),
        &section.policy,
    )
}

#[test]
fn names_stay_as_clients_know_them() {
    let names = ["3.10", "007", "true", "org/m:q4_0", "My Model #1", "a,b", "opus[1m]", "default"];
    let models = names.map(|name| {
        let key = if name.contains('#') { format!("'{name}'") } else { name.to_owned() };
        format!("  {key}: {{cmd: 'llama-server -m x'}}\n")
    });
    let yaml =
        format!("models:\n{}  z: {{cmd: 'llama-server -m x', aliases: ['c, d']}}", models.concat());
    let config = ini::parse(preset(&yaml).as_bytes());
    let read = Vec::from_iter(config.sections.iter().map(|section| &*section.name));
    assert_eq!(read, [&names[..], &["z", "c, d"]].concat());
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(200))]
    #[test]
    fn the_preset_means_what_the_config_does(texts in prop::array::uniform8(TEXT)) {
        let [id, alias, value, word, variable, parameter, description, upstream] = &texts;
        let filters = json!({"setParams": {"a": parameter, "b": [parameter]}});
        let env = [format!("A={variable}")];
        let [value, word] = [value, word].map(|text| shell_words::quote(text));
        let config = json!({"models": {
            id: {"cmd": format!("/llama-server -m x --say {value} -zz {word}"), "aliases": [alias], "env": env},
            "other": {
                "cmd": format!("run ${{PORT}} {}{word}", "--flag value ".repeat(value.len())),
                "cmdStop": word, "filters": filters, "description": description, "useModelName": upstream,
            },
        }});
        let yaml = config.to_string();
        let direct = served(&yaml).unwrap();
        let (text, _) = crate::config::llama_swap::preset::write(&translated(&yaml).unwrap());
        let read = ini::parse(text.as_bytes());
        prop_assert_eq!(direct.sections.len(), read.sections.len(), "{}", text);
        for (direct, read) in direct.sections.iter().zip(&read.sections) {
            let (names, entries, policy) = meaning(direct);
            let (read_names, read_entries, read_policy) = meaning(read);
            prop_assert_eq!((entries, policy), (read_entries, read_policy), "{}", text);
            // A name that neither a header nor a list can hold is lost, with a warning.
            for name in names.iter().filter(|name| can_be_alias(name) || ini::sections::is_section_name(name)) {
                prop_assert!(read_names.contains(name), "{}", text);
            }
        }
    }
}
