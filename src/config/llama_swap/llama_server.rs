//! Recognising a llama-server command, and turning its flags into a section's keys.
//!
//! No engine is asked, so a flag's value is whatever stands between it and the next flag.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::config::command::is_variable_name;
use crate::config::ini::pasted;
use crate::llama::flags::{ADDITIVE, FlagTable, is_flag, normalise, undashed};
use crate::llama::options::is_true;

/// Usual spellings that the table of flags lacks, and the key for each.
const SPELLINGS: [(&str, &str); 10] = [
    ("-t", "threads"),
    ("-tb", "threads-batch"),
    ("-n", "n-predict"),
    ("--predict", "n-predict"),
    ("-s", "seed"),
    ("-cb", "cont-batching"),
    ("-nocb", "no-cont-batching"),
    ("-l", "logit-bias"),
    ("-r", "reverse-prompt"),
    ("--temperature", "temp"),
];

/// The options whose repetitions add up, and cannot be written as one list.
const REPEATABLE: [&str; 4] = ["dry-sequence-breaker", "logit-bias", "reverse-prompt", "spec-type"];

const WEIGHTS: [&str; 4] = ["model", "hf-repo", "model-url", "docker-repo"];

/// A command that runs llama-server, or a fork of it, directly.
pub struct LlamaCommand {
    /// The variables that stand before the program.
    pub variables: Vec<(String, String)>,
    /// `None` for a plain `llama-server`, which the gateway's own engine stands for.
    pub engine: Option<String>,
    pub args: Vec<String>,
}

/// One option of a llama-server command.
pub struct EngineOption {
    /// The flag as it is written.
    pub flag: String,
    pub key: String,
    pub value: String,
}

impl LlamaCommand {
    /// `None` for any other program, and for a wrapper such as `docker`, `taskset` or a shell.
    pub fn recognise(words: &[String]) -> Option<Self> {
        let mut variables = Vec::new();
        let mut words = words.iter().peekable();
        words.next_if(|word| pasted::program::file_name(word) == "env");
        while let Some((name, value)) = words.peek().and_then(|word| word.split_once('='))
            && is_variable_name(name)
        {
            variables.push((name.to_owned(), value.to_owned()));
            words.next();
        }
        let program = words.next()?;
        let name = pasted::program::file_name(program);
        let is_script =
            [".sh", ".py", ".bat", ".cmd", ".ps1"].iter().any(|end| name.ends_with(end));
        if name == "llama" {
            words.next_if(|word| matches!(word.as_str(), "serve" | "server"))?;
        } else if !name.contains("llama-server") || is_script {
            return None;
        }
        let is_plain = name == "llama-server" && !program.contains(['/', '\\']);
        let engine = (!is_plain).then(|| program.clone());
        Some(Self { variables, engine, args: words.cloned().collect() })
    }

    /// Reads a command as a shell would, with comments in its lines and any shell's quotes.
    /// llama-swap passes those on, so this is for a command that cannot work as it is.
    ///
    /// Where YAML has folded the lines into one, a comment ends at the next flag.
    pub fn recognise_leniently(
        command: &str,
        has_own_lines: bool,
        flags: &FlagTable,
    ) -> Option<Self> {
        static GAP_BEFORE_FLAG: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"(\s#[^\n]*?[^#\s])\s+(--?[a-zA-Z])").ok());
        let mut text = command.to_owned();
        if !has_own_lines {
            text = GAP_BEFORE_FLAG.as_ref()?.replace_all(command, "$1\n$2").into_owned();
        }
        let lines: Option<Vec<_>> = text.lines().map(|line| pasted::words(line.trim())).collect();
        let mut words = lines?.concat();
        // The marks at the ends of lines that YAML has folded.
        words.retain(|word| !matches!(word.as_str(), "\\" | "^" | "`"));
        let mut meant = Self::recognise(&words)?;
        let groups = meant.args.chunk_by(|_, next| !is_whole_flag(next));
        meant.args = groups.flat_map(|group| with_one_value(group, flags)).collect();
        Some(meant)
    }

    /// Its options, each once and in their order, or why a section cannot hold them.
    pub fn options(&self, flags: &FlagTable) -> Result<Vec<EngineOption>, &'static str> {
        let mut options: Vec<EngineOption> = Vec::new();
        let mut indices = HashMap::new();
        for group in self.args.chunk_by(|_, next| !is_whole_flag(next)) {
            let option = read_option(group, flags).ok_or("a word in it belongs to no flag")?;
            let name = option_name(&option.key, flags);
            let index = *indices.entry(name.clone()).or_insert(options.len());
            let Some(earlier) = options.get_mut(index) else {
                options.push(option);
                continue;
            };
            // A fork's `--spec-type KIND:a=1,b=2` has commas of its own.
            let has_parameters = earlier.value.contains(':') || option.value.contains(':');
            if ADDITIVE.contains(&name.as_str()) || (name == "spec-type" && !has_parameters) {
                earlier.value += &format!(",{}", option.value);
            } else if REPEATABLE.contains(&name.as_str()) {
                return Err("a flag in it is repeated, and its values add up");
            } else {
                *earlier = option;
            }
        }
        if !WEIGHTS.iter().any(|key| indices.contains_key(*key)) {
            return Err("it names no model");
        }
        Ok(options)
    }
}

/// Whether `word` is a flag, and not a value such as `-1` or `--- stop here`.
fn is_whole_flag(word: &str) -> bool {
    let name = word.split('=').next().unwrap_or_default();
    is_flag(name)
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

/// A flag and the words up to the next. Those are joined if they are JSON or a path that lacks its
/// quotes, and dropped if they say that a switch is on.
fn with_one_value(group: &[String], flags: &FlagTable) -> Vec<String> {
    let [flag, values @ ..] = group else {
        return Vec::new();
    };
    let value = values.join(" ");
    let is_json = serde_json::from_str::<serde_json::Map<_, _>>(&value).is_ok();
    let is_switch = flags.find(undashed(flag)).is_some_and(|found| found.flag.value_count() == 0);
    if is_json || value.ends_with(".gguf") {
        vec![flag.clone(), value]
    } else if is_switch && is_true(&value) == Some(true) {
        vec![flag.clone()]
    } else {
        group.to_vec()
    }
}

/// Reads a flag and the words up to the next. `None` if they are not its value.
fn read_option(group: &[String], flags: &FlagTable) -> Option<EngineOption> {
    let (first, rest) = group.split_first().filter(|(first, _)| is_whole_flag(first))?;
    let (flag, attached) =
        first.split_once('=').map_or((&**first, None), |(flag, value)| (flag, Some(value)));
    let values: Vec<&str> = attached.into_iter().chain(rest.iter().map(String::as_str)).collect();
    let key = key_of(flag, flags);
    let known = flags.find(&key).map(|found| &found.flag);
    let value = match values[..] {
        // A comment, a shell's mark, or a quote that Windows does not know.
        [value] if ["#", "^", "`", "&"].contains(&value) || value.starts_with("'{") => return None,
        [_] if known.is_some_and(|flag| flag.value_count() == 0) => return None,
        [value] => value.to_owned(),
        [] if known.is_some_and(|flag| flag.takes_on_or_off()) => "on".to_owned(),
        [] => "true".to_owned(),
        [start, end] if key == "control-vector-layer-range" => format!("{start} {end}"),
        _ => return None,
    };
    Some(EngineOption { flag: flag.to_owned(), key, value })
}

/// The key for a flag, spelt out if it is a short one. An unknown short flag keeps its dash, so that
/// it still wins over a long spelling above it, and loses to one below.
fn key_of(flag: &str, flags: &FlagTable) -> String {
    if let Some((_, key)) = SPELLINGS.iter().find(|(spelling, _)| *spelling == flag) {
        return (*key).to_owned();
    }
    if flag.starts_with("--") {
        return normalise(flag);
    }
    match flags.find(undashed(flag)) {
        Some(found) if found.negative => undashed(found.flag.negative().unwrap_or(flag)).to_owned(),
        Some(found) => found.flag.key().to_owned(),
        None => flag.to_owned(),
    }
}

/// A name for the option of `key`, which is the same for its other spellings and its negation.
fn option_name(key: &str, flags: &FlagTable) -> String {
    match flags.find(key) {
        Some(found) => found.flag.key().to_owned(),
        // `--no-host` is no negation of `--host`.
        None if key == "no-host" => key.to_owned(),
        None => key.strip_prefix("no-").unwrap_or(key).to_owned(),
    }
}
