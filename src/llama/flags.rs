//! An engine's options, read from its `--help`, so that forks and later builds need no code here.

use std::collections::HashMap;
use std::sync::Arc;

/// The characters that may start a flag. Web pages and word processors turn `--` into the longer two.
pub const DASHES: [char; 3] = ['-', '–', '—'];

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

/// One option of the engine, with all of its names.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Flag {
    /// Its names as listed, dashes included: the positive ones, then the negative ones.
    names: Vec<String>,
    /// How many of `names` are positive. At least one is.
    positives: usize,
    /// What `--help` shows in place of the value; empty for a switch.
    pub placeholder: String,
    /// The environment variable that sets it too.
    pub variable: Option<String>,
    pub description: String,
}

impl Flag {
    /// The first name listed, by which the router orders a child's arguments.
    pub fn first_name(&self) -> &str {
        &self.names[0]
    }

    /// The name that the router passes on: the last positive one.
    pub fn positive(&self) -> &str {
        &self.names[self.positives - 1]
    }

    /// The name that turns it off, such as `--no-mmap`, if it has one.
    pub fn negative(&self) -> Option<&str> {
        self.names[self.positives..].last().map(String::as_str)
    }

    /// Its key in a preset: [`Self::positive`] without the dashes.
    pub fn key(&self) -> &str {
        undashed(self.positive())
    }

    /// Whether `key` is one of its positive names, without the dashes.
    pub fn is(&self, key: &str) -> bool {
        let positives = &self.names[..self.positives];
        positives.iter().any(|name| undashed(name) == key)
    }

    pub fn is_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.is(key))
    }

    /// How many words follow it on a command line.
    pub fn value_count(&self) -> usize {
        match self.placeholder.as_str() {
            "" => 0,
            "START END" => 2,
            _ => 1,
        }
    }

    /// Whether its value is a path on this machine, or a list of them.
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

    /// Its default value, which is the first word after `default: ` in its description.
    pub fn default(&self) -> Option<&str> {
        self.description.split_once("default: ")?.1.split([',', ')', ' ']).next()
    }

    /// What to use instead, for an option that is listed only to say that it is gone.
    pub fn replacement(&self) -> Option<&str> {
        let (_, advice) = self.description.split_once("argument has been removed")?;
        Some(advice.trim_start_matches(['.', ' ']))
    }

    /// Reads the line of `--help` that starts an option: its names, its placeholder and the start
    /// of its description.
    fn from_first_line(line: &str) -> Self {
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

    /// Reads one of the indented lines that follow.
    fn add_help_line(&mut self, line: &str) {
        let variable = line.strip_prefix("(env: ");
        if let Some(variable) = variable.and_then(|rest| rest.strip_suffix(')')) {
            self.variable = Some(variable.to_owned());
        } else if !line.is_empty() {
            self.description = format!("{} {line}", self.description).trim().to_owned();
        }
    }
}

/// Counts the positive names. The negative ones start at the first `--no-` name that is not first,
/// with the short names before it.
fn count_positives(names: &[String]) -> usize {
    let negative = names.iter().skip(1).position(|name| name.starts_with("--no-"));
    let Some(before) = negative else {
        return names.len();
    };
    let last_long = names[..=before].iter().rposition(|name| name.starts_with("--"));
    last_long.map_or(names.len(), |index| index + 1)
}

/// A flag's name without its leading dashes.
pub fn undashed(name: &str) -> &str {
    name.trim_start_matches('-')
}

/// Whether `word` is a flag, and not a value such as `-1`.
pub fn is_flag(word: &str) -> bool {
    word.starts_with(DASHES) && word.trim_start_matches(DASHES).starts_with(char::is_alphabetic)
}

/// Writes a key as long flags are named: in lower case, with single dashes between its words and
/// none before them.
pub fn normalise(key: &str) -> String {
    key.trim_start_matches(DASHES).to_lowercase().replace(['_', ' ', '–'], "-")
}

/// One way to write an option.
#[derive(Clone, Debug)]
pub struct Spelling {
    pub flag: Arc<Flag>,
    /// Whether this spelling turns the option off, as `no-mmap` does.
    pub negative: bool,
}

/// All options of one engine, by each of their spellings.
#[derive(Debug, Default)]
pub struct FlagTable {
    spellings: HashMap<String, Spelling>,
}

impl FlagTable {
    /// Reads the output of `--help`.
    pub fn from_help(help: &str) -> Self {
        let mut flags: Vec<Flag> = Vec::new();
        for line in help.lines() {
            if line.starts_with("---") {
                // A heading, such as `----- common params -----`.
                continue;
            }
            if line.starts_with('-') {
                flags.push(Flag::from_first_line(line));
            } else if let Some(flag) = flags.last_mut() {
                flag.add_help_line(line.trim());
            }
        }
        let mut table = Self::default();
        for flag in flags {
            table.add(Arc::new(flag));
        }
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

    /// Every spelling that [`Self::find`] knows, in no order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.spellings.keys().map(String::as_str)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// The options of the stand-in engine.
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
