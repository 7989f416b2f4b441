//! llama-server's `models-preset.ini`: reading it, editing it and writing it back.
//!
//! [`encoding`] turns bytes into lines, [`lines`] groups those into blocks under their headers,
//! and [`parse`] makes a [`Config`] of the blocks.

pub mod block;
pub mod edit;
pub mod encoding;
pub mod engine_config;
pub mod export;
pub mod free_text;
pub mod lines;
pub mod pasted;
pub mod quoting;
pub mod sections;
#[cfg(test)]
pub mod tests;

use super::duplicates::deduplicate;
use super::key_value::KeyValue;
use super::policy::Policy;
use super::server_checks::{address_problems, key_without_effect};
use super::{Config, GLOBAL, SourceText, WrittenSection};
use crate::base::diagnostic::Diagnostic;
use block::{Block, last_of_each_name};

/// Reads a preset. It never fails: whatever is wrong with the file is among the diagnostics.
pub fn parse(file: &[u8]) -> Config {
    let file_lines = encoding::decode(file);
    let (mut blocks, diagnostics) = last_of_each_name(lines::blocks(&file_lines));
    let global = match blocks.extract_if(.., |block| block.name == GLOBAL).last() {
        Some(block) => read_section(block, &WrittenSection::default()),
        None => WrittenSection::default(),
    };
    let sections = blocks.into_iter().map(|block| read_section(block, &global)).collect();
    let text = SourceText { lines: file_lines.into_iter().map(|line| line.text).collect() };
    Config {
        global,
        sections,
        diagnostics,
        text,
        api_keys: Vec::new(),
        models_max: None,
        loads_on_upstream_get: false,
    }
}

/// Reads the gateway's keys of a block over those of `inherited`, and keeps the engine's for later.
pub fn read_section(block: Block, inherited: &WrittenSection) -> WrittenSection {
    let Block { name, header, mut entries, mut diagnostics, .. } = block;
    let policy_entries: Vec<KeyValue> =
        entries.extract_if(.., |entry| Policy::own_key(&entry.key).is_some()).collect();
    let (kept, overridden) = deduplicate(&policy_entries, policy_key);
    diagnostics.extend(overridden);

    let mut policy = inherited.policy.clone();
    let mut engine_span = inherited.engine_span;
    let mut command_spans = inherited.command_spans;
    for entry in &kept {
        let key = policy_key(&entry.key);
        diagnostics.extend(policy.set(&key, entry).err());
        match key.as_str() {
            "gateway.engine" => engine_span = entry.value_span(),
            "gateway.command" => command_spans.command = entry.value_span(),
            "gateway.stop" => command_spans.stop = entry.value_span(),
            _ => {}
        }
    }
    // What `[*]` sets is for the sections that it suits, and they may complete it.
    if name != GLOBAL {
        for entry in kept.iter().filter(|entry| entry.value.as_deref() != Some("")) {
            let warning = key_without_effect(&policy_key(&entry.key), policy.kind());
            diagnostics.extend(warning.map(|warning| warning.at(entry.key_span())));
        }
        let span_of = |key: &str| {
            let entry = kept.iter().find(|entry| policy_key(&entry.key) == key);
            entry.and_then(|entry| entry.value_span()).or(header)
        };
        diagnostics.extend(address_problems(&policy, span_of));
    }
    diagnostics.extend(ttl_beside_pin(&policy, &policy_entries));
    if header.is_none() {
        let stray = policy_entries.iter().filter(|entry| policy_key(&entry.key) != "version");
        diagnostics.extend(keys_above_first_header(stray.chain(&entries)));
    }
    WrittenSection { name, header, entries, policy, engine_span, command_spans, diagnostics }
}

/// The one spelling of a key that is known to be the gateway's.
fn policy_key(written: &str) -> String {
    Policy::own_key(written).unwrap_or_default()
}

/// A warning if a pinned section sets a `gateway.ttl` among its own `entries`.
fn ttl_beside_pin(policy: &Policy, entries: &[KeyValue]) -> Option<Diagnostic> {
    if !policy.pin || policy.ttl.is_none() {
        return None;
    }
    let ttl = entries.iter().find(|entry| policy_key(&entry.key) == "gateway.ttl")?;
    let message = "`gateway.ttl` has no effect beside `gateway.pin`";
    Some(Diagnostic::warning(message, "keep one of the two").at(ttl.key_span()))
}

/// A warning at the first of `entries`, which stand under no header.
fn keys_above_first_header<'a>(entries: impl Iterator<Item = &'a KeyValue>) -> Option<Diagnostic> {
    let first = entries.filter_map(KeyValue::key_span).min()?;
    let message = "keys above the first header apply to no other section";
    let hint = "put `[*]` above them to apply them to all, or a name; with a model they are the model `default`";
    Some(Diagnostic::warning(message, hint).at(first))
}
