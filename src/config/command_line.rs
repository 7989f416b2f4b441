//! llama-server flags given to the gateway, which apply to every section.

use std::sync::Arc;

use super::key_value::KeyValue;
use super::resolver::OptionResolver;
use super::{keys, split_names};
use crate::base::diagnostic::{Diagnostic, shorten};
use crate::llama::flags::{Flag, FlagTable, is_flag, undashed};
use crate::llama::option_groups::{COMMANDS, LISTENER_OPTIONS, ROUTER_OPTIONS, is_for_tools};
use crate::llama::options::{Options, Value};
use crate::llama::values;

/// The options that name a model's weights. Of several, llama-server is named after the first.
const WEIGHTS_OPTIONS: [&str; 4] = ["hf-repo", "docker-repo", "model", "model-url"];

/// The engine's flags on the gateway's command line, sorted by whom they are for.
#[derive(Clone, Debug, Default)]
pub struct CommandLine {
    /// The flags for every section, which win over the section's own keys.
    pub entries: Vec<KeyValue>,
    /// Settings that win over `entries` too, whatever the spelling. A trial of `tune` has them.
    pub overrides: Vec<KeyValue>,
    pub warnings: Vec<Diagnostic>,
    /// The name of the one model that `-m` or `-hf` asks for, which takes the preset's place.
    pub single_model: Option<String>,
    /// Whether keys that the engine's table lacks are left out, here and in every section. That is
    /// for a table which has only some of the options.
    pub skips_unknown_keys: bool,
    /// The flags for the tool server, in the order in which they were given.
    tools: Vec<(Arc<Flag>, Value)>,
}

impl CommandLine {
    /// Adds keys and values to [`Self::overrides`].
    pub fn add_overrides(&mut self, settings: &[(String, String)]) {
        self.overrides.extend(settings.iter().map(|(key, value)| KeyValue::unwritten(key, value)));
    }

    /// Reads `words`, and fails with the first error in them. `flags` are the default engine's.
    /// A section with an engine of its own has the entries checked again, against that one's.
    pub fn read(
        words: &[String],
        flags: &FlagTable,
        skips_unknown_keys: bool,
    ) -> Result<Self, Diagnostic> {
        let (command_line, others) = Self::read_among_words(words, flags, skips_unknown_keys)?;
        others.first().map_or(Ok(command_line), |word| Err(unexpected_word(word)))
    }

    /// As [`Self::read`], but also returns the words that are neither a flag nor a flag's value,
    /// such as a model's name after the flags. All words after `--` are among those.
    pub fn read_among_words(
        words: &[String],
        flags: &FlagTable,
        skips_unknown_keys: bool,
    ) -> Result<(Self, Vec<String>), Diagnostic> {
        let (entries, others) = split_into_entries(words, flags);
        let single_model = single_model_name(&entries, flags);
        let mut command_line = Self { single_model, skips_unknown_keys, ..Self::default() };
        for entry in entries {
            command_line.add(entry, flags)?;
        }
        command_line.options(flags)?;
        Ok((command_line, others))
    }

    /// The options of [`Self::entries`] and [`Self::overrides`], or the first error in them.
    pub fn options(&self, flags: &FlagTable) -> Result<Options, Diagnostic> {
        let resolver = OptionResolver { flags, skips_unknown_keys: self.skips_unknown_keys };
        let mut options = Options::default();
        for layer in [&self.entries, &self.overrides] {
            let problems = resolver.apply(layer, &mut options);
            if let Some(error) = problems.into_iter().find(Diagnostic::is_error) {
                return Err(error);
            }
        }
        Ok(options)
    }

    fn add(&mut self, entry: KeyValue, flags: &FlagTable) -> Result<(), Diagnostic> {
        let spelling = keys::find(&entry.key, flags);
        if let Some(spelling) = spelling
            && is_for_tools(&spelling.flag)
        {
            let (value, problem) = values::read(&entry.key, spelling, entry.value.as_deref());
            if let Some(error) = problem.filter(Diagnostic::is_error) {
                return Err(error);
            }
            self.tools.extend(value.map(|value| (spelling.flag.clone(), value)));
            return Ok(());
        }
        let is_for_single_model = self.single_model.is_some()
            && spelling.is_some_and(|found| {
                found.flag.is_any(&WEIGHTS_OPTIONS) || found.flag.is_any(&["mmproj", "alias"])
            });
        if is_for_single_model {
            self.entries.push(entry);
            return Ok(());
        }
        match spelling.and_then(|found| why_not_for_all_sections(&entry.key, &found.flag)) {
            Some(problem) if problem.is_error() => return Err(problem),
            Some(problem) => self.warnings.push(problem),
            None => self.entries.push(entry),
        }
        Ok(())
    }

    /// The tool server's options: those among `inherited`, and these flags over them.
    pub fn tool_options(&self, inherited: Options, flags: &FlagTable) -> Options {
        let mut options = inherited;
        options.retain(is_for_tools);
        expand_agent(&mut options, flags);
        for (flag, value) in &self.tools {
            options.set(flag, value.clone(), None);
            expand_agent(&mut options, flags);
        }
        for key in ROUTER_OPTIONS {
            if options.text(key) == Some("") {
                options.remove(key);
            }
        }
        options
    }
}

/// The error for a word on the command line that means nothing there.
pub fn unexpected_word(word: &str) -> Diagnostic {
    let hint = "options start with a dash; `warmbunk --help` lists the commands";
    Diagnostic::error(format!("unexpected word `{}`", shorten(word)), hint)
}

/// The name that llama-server gives the model in `entries`: the first of its aliases in byte order,
/// or else its repository or path as it is typed. `None` if they name no weights.
fn single_model_name(entries: &[KeyValue], flags: &FlagTable) -> Option<String> {
    let mut options = Options::default();
    OptionResolver { flags, skips_unknown_keys: true }.apply(entries, &mut options);
    let mut named = WEIGHTS_OPTIONS.iter().filter_map(|key| options.text(key));
    let weights = named.find(|name| !name.is_empty())?;
    let aliases = split_names(options.text("alias").unwrap_or_default());
    Some(aliases.into_iter().next().unwrap_or_else(|| weights.to_owned()))
}

/// Pairs each flag with its values, and returns the other words apart. A shell has split `words`
/// already, and taken off their quotes.
fn split_into_entries(words: &[String], flags: &FlagTable) -> (Vec<KeyValue>, Vec<String>) {
    let mut entries = Vec::new();
    let mut others = Vec::new();
    let mut words = words.iter().map(String::as_str).peekable();
    while let Some(word) = words.next() {
        if word == "--" {
            others.extend(words.map(str::to_owned));
            break;
        }
        if !is_flag(word) {
            others.push(word.to_owned());
            continue;
        }
        if let Some((key, value)) = word.split_once('=') {
            entries.push(KeyValue::unwritten(key, value));
            continue;
        }
        let values: Vec<&str> = match flags.find(undashed(word)) {
            Some(found) => words.by_ref().take(found.flag.value_count()).collect(),
            None => words.next_if(|next| !is_flag(next)).into_iter().collect(),
        };
        let value = (!values.is_empty()).then(|| values.join(" "));
        entries.push(KeyValue { key: word.to_owned(), value, spans: None });
    }
    (entries, others)
}

/// Replaces `--agent` with `--tools all --ui-mcp-proxy`. That happens where it stands, so that
/// `--agent --tools read_file` gives that one tool, as it does in llama-server.
fn expand_agent(options: &mut Options, flags: &FlagTable) {
    let Some(agent) = options.remove("agent") else {
        return;
    };
    let tools = if agent.value == Value::Switch(true) { "all" } else { "" };
    for (key, value) in [("tools", Value::Text(tools.to_owned())), ("ui-mcp-proxy", agent.value)] {
        if let Some(found) = flags.find(key) {
            options.set(&found.flag, value, None);
        }
    }
}

/// The problem with a flag that cannot apply to every section. `name` is the flag as it was typed.
fn why_not_for_all_sections(name: &str, flag: &Flag) -> Option<Diagnostic> {
    let in_section = format!("write `{} = ...` in that model's section", flag.key());
    if flag.is_any(&WEIGHTS_OPTIONS) {
        let hint = "give it a GGUF file or a repository, or leave it out to serve the preset";
        return Some(Diagnostic::error(format!("`{name}` names no model"), hint));
    }
    // The router starts with these too, and passes them on to no child.
    if flag.is_any(&["mmproj", "alias"]) {
        return Some(Diagnostic::warning(
            format!("`{name}` belongs to one model, and is left out"),
            in_section,
        ));
    }
    if flag.is_any(LISTENER_OPTIONS) && !flag.key().starts_with("connect") {
        let message = format!("this command does not take `{name}`");
        return Some(Diagnostic::error(message, "leave it out; it is for `warmbunk serve`"));
    }
    let hint = if flag.is_any(LISTENER_OPTIONS) {
        "leave it out, and reach the gateway through a VPN or an SSH tunnel"
    } else if flag.is_any(ROUTER_OPTIONS) {
        "leave it out; this command's --help lists what it takes"
    } else if flag.is_any(COMMANDS) {
        "run llama-server itself with it"
    } else {
        return None;
    };
    Some(Diagnostic::error(format!("warmbunk does not support `{name}`"), hint))
}
