//! One entry of `models`, as it is written.

use super::filters::Filters;
use super::node::{Field, Node};
use super::reader::{Reader, UnusedKeys};
use super::source::{Passage, Place};
use super::words::without_comments;
use crate::base::diagnostic::Diagnostic;
use crate::config::command::is_variable_name;

const KEYS: [&str; 14] = [
    "cmd",
    "cmdStop",
    "proxy",
    "checkEndpoint",
    "env",
    "macros",
    "aliases",
    "ttl",
    "unloadTimeout",
    "unlisted",
    "useModelName",
    "filters",
    "name",
    "description",
];

pub const HEARTBEATS: &str =
    "a client that waits gets heartbeats, which leave the answer's text alone";
pub const TIMEOUTS: &str = "`gateway.stall-timeout` limits how long a server may be silent";

const UNUSED_KEYS: UnusedKeys = &[
    (&["metadata", "capabilities"], "/v1/models shows what a model's own files say of it"),
    (&["concurrencyLimit"], "requests wait for their turn, and get no 429"),
    (&["sendLoadingState"], HEARTBEATS),
    (&["timeouts"], TIMEOUTS),
    (&["compat"], "an open WebSocket keeps its model loaded"),
    (&["capacities", "evict_cost"], "each model's memory and the cost of its load are measured"),
];

/// A value, and where it is written.
pub type Placed<T> = (T, Place);

/// A command with its macros filled in, and not yet split.
pub struct CommandText {
    pub text: String,
    pub place: Place,
    /// The lines in which its words are written: its own, and then those of its macros.
    pub passages: Vec<Passage>,
    /// Whether its line breaks are those of the file.
    pub has_own_lines: bool,
}

pub struct Model {
    pub id: String,
    pub place: Place,
    pub command: Option<CommandText>,
    pub stop: Option<CommandText>,
    pub proxy: Option<Placed<String>>,
    pub health: Option<Placed<String>>,
    pub upstream_name: Option<Placed<String>>,
    pub variables: Vec<Placed<(String, String)>>,
    pub aliases: Vec<Placed<String>>,
    /// In seconds. `None` for the global one.
    pub ttl: Option<Placed<i64>>,
    pub stop_timeout: Option<Placed<i64>>,
    pub is_unlisted: bool,
    pub description: Option<String>,
    pub filters: Filters,
    pub errors: Vec<Diagnostic>,
}

impl Model {
    pub fn read(reader: &mut Reader, field: &Field) -> Self {
        let id = reader.fill_variables(&field.key, field.place);
        let node = &field.node;
        reader.map(Some(field));
        reader.enter_model(&id, field);
        reader.note_other_keys(node, &KEYS, UNUSED_KEYS);
        Self {
            id,
            place: field.place,
            command: command(reader, node.get("cmd")),
            stop: command(reader, node.get("cmdStop")),
            proxy: placed(node.get("proxy"), |field| reader.text(field)),
            health: placed(node.get("checkEndpoint"), |field| reader.text(field)),
            upstream_name: placed(node.get("useModelName"), |field| reader.text(field)),
            variables: variables(reader, node.get("env")),
            aliases: reader.list(node.get("aliases")),
            ttl: placed(node.get("ttl"), |field| reader.number(field).filter(|ttl| *ttl >= 0)),
            stop_timeout: placed(node.get("unloadTimeout"), |field| {
                reader.number(field).filter(|seconds| *seconds > 0)
            }),
            is_unlisted: reader.switch(node.get("unlisted")) == Some(true),
            description: description(reader, node),
            filters: Filters::read(reader, node.get("filters")),
            errors: reader.take_errors(),
        }
    }
}

/// Reads a field, and pairs its value with its place.
pub fn placed<T>(
    field: Option<&Field>,
    read: impl FnOnce(Option<&Field>) -> Option<T>,
) -> Option<Placed<T>> {
    Some((read(field)?, field?.place))
}

/// `name` and `description` together, on one line.
pub fn description(reader: &mut Reader, node: &Node) -> Option<String> {
    let parts = ["name", "description"].map(|key| reader.text(node.get(key)));
    let text = Vec::from_iter(parts.into_iter().flatten()).join(": ");
    (!text.is_empty()).then(|| Vec::from_iter(text.split_whitespace()).join(" "))
}

fn command(reader: &mut Reader, field: Option<&Field>) -> Option<CommandText> {
    let Field { key, place, node } = field?;
    let Some(written) = node.text() else {
        let hint = format!("write `{key}: |`, and the command in the lines below it");
        reader.error(*place, format!("`{key}` is not text"), &hint);
        return None;
    };
    // A macro in a comment need not exist, and a macro may have comments of its own.
    let own_lines = written.lines().filter(|line| !line.trim_start().starts_with('#'));
    let expansion = reader.expand_macros(&Vec::from_iter(own_lines).join("\n"), *place);
    let text = reader.fill_variables(&without_comments(&expansion.text), *place);
    let passages = [vec![node.passage()], expansion.passages].concat();
    let has_own_lines = node.is_literal_block();
    (!text.trim().is_empty()).then_some(CommandText {
        text,
        place: *place,
        passages,
        has_own_lines,
    })
}

fn variables(reader: &mut Reader, field: Option<&Field>) -> Vec<Placed<(String, String)>> {
    let mut variables = Vec::new();
    for (entry, place) in reader.list(field) {
        let Some((name, value)) = entry.split_once('=').filter(|(name, _)| is_variable_name(name))
        else {
            let message = "an item of `env` is left out, since it sets no variable".to_owned();
            reader.warn(place, message, "write `NAME=value`");
            continue;
        };
        let mut later_words = value.split(' ').skip(1).filter_map(|word| word.split_once('='));
        if later_words.any(|(name, _)| is_variable_name(name)) {
            let message = format!("all of this item is the value of `{name}`, as in llama-swap");
            reader.warn(place, message, "to set several variables, give each an item of its own");
        }
        variables.push(((name.to_owned(), value.to_owned()), place));
    }
    variables
}
