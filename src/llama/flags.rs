//! An engine's options, read from its `--help`, so that forks and later builds need no code here.

use std::collections::HashMap;
use std::sync::Arc;

/// Options whose value is a list with commas, to which each repetition of the flag adds.
pub const ADDITIVE: &[&str] = &[
    "alias",
    "control-vector",
    "control-vector-scaled",
    "lora",
    "lora-scaled",
    "override-kv",
    "override-tensor",
    "override-tensor-draft",
    "shard",
];

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Flag {
    /// As listed, dashes included: the positive names, then the negative ones.
    names: Vec<String>,
    positives: usize,
    /// What `--help` shows in place of the value; empty for a switch.
    pub placeholder: String,
    pub variable: Option<String>,
    pub description: String,
}

impl Flag {
    /// The router orders a child's arguments by this name.
    pub fn first_name(&self) -> &str {
        &self.names[0]
    }

    /// The name that the router passes on.
    pub fn positive(&self) -> &str {
        &self.names[self.positives - 1]
    }

    pub fn negative(&self) -> Option<&str> {
        self.names[self.positives..].last().map(String::as_str)
    }

    pub fn key(&self) -> &str {
        undashed(self.positive())
    }

    pub fn is(&self, key: &str) -> bool {
        let positives = &self.names[..self.positives];
        positives.iter().any(|name| undashed(name) == key)
    }

    pub fn is_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.is(key))
    }

    pub fn value_count(&self) -> usize {
        match self.placeholder.as_str() {
            "" => 0,
            "START END" => 2,
            _ => 1,
        }
    }

    pub fn takes_path(&self) -> bool {
        let placeholder = self.placeholder.as_str();
        let is_local = !self.is("hf-file");
        is_local
            && (matches!(placeholder, "FNAME" | "PATH" | "DIR")
                || placeholder.ends_with("FILE")
                || placeholder.starts_with("FNAME:")
                || placeholder.starts_with("FNAME,"))
    }

    /// Whether the value is a list with commas, to which each repetition of the flag adds.
    pub fn adds_up(&self) -> bool {
        self.is_any(ADDITIVE)
    }

    /// Whether the value is `on`, `off` or the like, which looks optional and is not.
    pub fn takes_on_or_off(&self) -> bool {
        self.placeholder.starts_with("[on|off")
    }

    /// The first word after `default: `.
    pub fn default(&self) -> Option<&str> {
        self.description.split_once("default: ")?.1.split([',', ')', ' ']).next()
    }

    /// For an option that is listed only to say that it is gone: what to use instead.
    pub fn replacement(&self) -> Option<&str> {
        let (_, advice) = self.description.split_once("argument has been removed")?;
        Some(advice.trim_start_matches(['.', ' ']))
    }

    fn from_head(line: &str) -> Self {
        let mut names = Vec::new();
        let mut rest = line;
        loop {
            let (word, after) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
            names.push(word.trim_end_matches(',').to_owned());
            rest = after;
            if !word.ends_with(',') || !after.trim_start().starts_with('-') {
                break;
            }
            rest = after.trim_start();
        }
        // One space leads to a placeholder, two or more to the description.
        let (placeholder, description) = rest.split_once("  ").unwrap_or((rest, ""));
        Self {
            positives: count_positives(&names),
            names,
            placeholder: placeholder.trim().to_owned(),
            variable: None,
            description: description.trim().to_owned(),
        }
    }

    fn continue_with(&mut self, line: &str) {
        let variable = line.strip_prefix("(env: ");
        if let Some(variable) = variable.and_then(|rest| rest.strip_suffix(')')) {
            self.variable = Some(variable.to_owned());
        } else if !line.is_empty() {
            self.description = format!("{} {line}", self.description).trim().to_owned();
        }
    }
}

/// Negatives start at the first `--no-` name that is not first, with the short names before it.
fn count_positives(names: &[String]) -> usize {
    let negative = names.iter().skip(1).position(|n| n.starts_with("--no-"));
    let Some(before) = negative else {
        return names.len();
    };
    let last_long = names[..=before].iter().rposition(|n| n.starts_with("--"));
    last_long.map_or(names.len(), |index| index + 1)
}

pub fn undashed(name: &str) -> &str {
    name.trim_start_matches('-')
}

/// One way to write an option.
#[derive(Clone, Debug)]
pub struct Spelling {
    pub flag: Arc<Flag>,
    pub negative: bool,
}

#[derive(Debug, Default)]
pub struct FlagTable {
    spellings: HashMap<String, Spelling>,
}

impl FlagTable {
    pub fn from_help(help: &str) -> Self {
        let mut flags: Vec<Flag> = Vec::new();
        for line in help.lines() {
            if line.starts_with("---") {
                continue;
            } else if line.starts_with('-') {
                flags.push(Flag::from_head(line));
            } else if let Some(flag) = flags.last_mut() {
                flag.continue_with(line.trim());
            }
        }
        let mut table = Self::default();
        flags.into_iter().for_each(|flag| table.add(Arc::new(flag)));
        table
    }

    fn add(&mut self, flag: Arc<Flag>) {
        let mut spell = |key: String, negative: bool| {
            let flag = flag.clone();
            self.spellings.insert(key, Spelling { flag, negative });
        };
        for (index, name) in flag.names.iter().enumerate() {
            spell(undashed(name).to_owned(), index >= flag.positives);
        }
        if let Some(variable) = &flag.variable {
            spell(variable.clone(), false);
            if flag.negative().is_some() && variable.starts_with("LLAMA_ARG_") {
                spell(variable.replacen("LLAMA_ARG_", "LLAMA_ARG_NO_", 1), true);
            }
        }
    }

    /// Finds a flag's name without its dashes, or its variable's name.
    pub fn find(&self, key: &str) -> Option<&Spelling> {
        self.spellings.get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.spellings.keys().map(String::as_str)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn table() -> FlagTable {
        FlagTable::from_help(include_str!("../../tests/stand_ins/help.txt"))
    }

    /// A later build, in which `load-mode` has replaced the switches.
    pub fn newer_table() -> FlagTable {
        let help = include_str!("../../tests/stand_ins/help.txt").replace("--mlock ", "--gone ");
        FlagTable::from_help(&help.replace("--mmap, --no-mmap ", "-lm,   --load-mode MODE "))
    }

    #[test]
    fn every_spelling_finds_its_option() {
        let table = table();
        for (key, passed_as, negative, values) in [
            ("c", "--ctx-size", false, 1),
            ("C", "--cpu-mask", false, 1),
            ("LLAMA_ARG_CTX_SIZE", "--ctx-size", false, 1),
            ("temp", "--temperature", false, 1),
            ("md", "--model-draft", false, 1),
            ("ot", "--override-tensor", false, 1),
            ("fa", "--flash-attn", false, 1),
            ("kvo", "--kv-offload", false, 0),
            ("nkvo", "--kv-offload", true, 0),
            ("LLAMA_ARG_NO_MMAP", "--mmap", true, 0),
            ("no-mmproj", "--mmproj-auto", true, 0),
            ("no-host", "--no-host", false, 0),
            ("control-vector-layer-range", "--control-vector-layer-range", false, 2),
        ] {
            let found = table.find(key).unwrap();
            let flag = &found.flag;
            assert_eq!(
                (flag.positive(), found.negative, flag.value_count()),
                (passed_as, negative, values),
                "{key}"
            );
        }
    }

    #[test]
    fn headings_and_wrapped_lines_are_not_options() {
        let table = table();
        for key in ["", "general", "1", "no-mlock"] {
            assert!(table.find(key).is_none(), "{key}");
        }
    }

    proptest::proptest! {
        #[test]
        fn any_help_text_gives_usable_flags(help in "(-{0,3}(no-)?[a-cé]{0,2},? {0,3}\n?){0,30}") {
            let table = FlagTable::from_help(&help);
            for key in table.keys() {
                let flag = &table.find(key).unwrap().flag;
                proptest::prop_assert!(flag.positive().starts_with('-'));
            }
        }
    }
}
