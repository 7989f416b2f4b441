//! llama-server flags given to the gateway, which apply to every section.

use std::sync::Arc;

use super::ini::lines::KeyValue;
use super::ini::scope::{COMMANDS, LISTENER_OPTIONS, ROUTER_OPTIONS, Scope, is_for_tools};
use super::ini::{keys, pasted};
use crate::base::diagnostic::Diagnostic;
use crate::llama::flags::{Flag, FlagTable};
use crate::llama::options::{Options, Value};
use crate::llama::values;

#[derive(Clone, Debug, Default)]
pub struct CommandLine {
    pub entries: Vec<KeyValue>,
    /// Over `entries`, whatever the spelling.
    pub overrides: Vec<KeyValue>,
    pub warnings: Vec<Diagnostic>,
    /// For the tool server, in the order in which they were given.
    tools: Vec<(Arc<Flag>, Value)>,
}

impl CommandLine {
    /// As if each key stood at its end, with that value.
    pub fn set_all(&mut self, settings: &[(String, String)]) {
        self.overrides.extend(settings.iter().map(|(key, value)| KeyValue::unwritten(key, value)));
    }

    /// `flags` are the default engine's. A section's own engine reads the result again.
    pub fn read(words: &[String], flags: &FlagTable) -> Result<Self, Diagnostic> {
        let mut read = Self::default();
        for entry in pasted::arguments(words, flags)? {
            let spelling = keys::find(&entry.key, flags);
            if let Some(spelling) = spelling.filter(|it| is_for_tools(&it.flag)) {
                match values::read(&entry.key, spelling, entry.value.as_deref()) {
                    (_, Some(problem)) if problem.is_error() => return Err(problem),
                    (value, _) => read.tools.extend(value.map(|it| (spelling.flag.clone(), it))),
                }
                continue;
            }
            match spelling.and_then(|found| objection(&entry.key, &found.flag)) {
                Some(problem) if problem.is_error() => return Err(problem),
                Some(problem) => read.warnings.push(problem),
                None => read.entries.push(entry),
            }
        }
        let problems = Scope { flags, skips_unknown_keys: false }
            .apply(&read.entries, &mut Options::default());
        problems.into_iter().find(Diagnostic::is_error).map_or(Ok(read), Err)
    }

    /// The tool server's options: those among `inherited`, and these flags over them.
    pub fn tool_options(&self, mut inherited: Options, flags: &FlagTable) -> Options {
        inherited.retain(is_for_tools);
        let mut options = inherited;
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

/// `--agent` is short for `--tools all --ui-mcp-proxy`. It is replaced where it stands, so that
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

fn objection(name: &str, flag: &Flag) -> Option<Diagnostic> {
    let in_section = format!("write `{} = ...` in that model's section", flag.key());
    if flag.is_any(&["model", "hf-repo", "model-url", "docker-repo"]) {
        return Some(Diagnostic::error(format!("`{name}` belongs to one model"), in_section));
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
