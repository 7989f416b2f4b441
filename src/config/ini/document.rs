//! A preset file, as far as it can be read before any engine has been asked for its options.

use std::collections::{BTreeSet, HashMap};

use super::lines::{self, Block, KeyValue};
use super::scope::winners;
use super::text::{self, Line};
use crate::base::diagnostic::{Diagnostic, Span};
use crate::config::policy::{EngineChoice, Policy};

pub const GLOBAL: &str = "*";

/// A block with its policy read, and only the engine's keys left.
#[derive(Debug, Default)]
pub struct Draft {
    pub block: Block,
    pub policy: Policy,
    /// Where `gateway.engine` is set, here or in `[*]`.
    pub engine_span: Option<Span>,
}

#[derive(Debug)]
pub struct Document {
    lines: Vec<Line>,
    pub global: Draft,
    pub drafts: Vec<Draft>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Document {
    pub fn parse(file: &[u8]) -> Self {
        let lines = text::lines(file);
        let (mut blocks, diagnostics) = last_of_each_name(lines::blocks(&lines));
        let global = blocks.extract_if(.., |block| block.name == GLOBAL).last();
        let global = global.map(|block| Draft::read(block, &Draft::default())).unwrap_or_default();
        let drafts = blocks.into_iter().map(|block| Draft::read(block, &global)).collect();
        Self { lines, global, drafts, diagnostics }
    }

    /// The engines that must be asked for their options.
    pub fn engines(&self) -> BTreeSet<EngineChoice> {
        self.drafts.iter().chain([&self.global]).map(|draft| draft.policy.engine_choice()).collect()
    }

    /// An engine that can stand in for the default one, because no section needs that.
    pub fn engine_for_all(&self) -> Option<EngineChoice> {
        if self.global.policy.engine.is_some() {
            return Some(self.global.policy.engine_choice());
        }
        let mut sections = self.drafts.iter().filter(|draft| draft.block.header.is_some());
        let first = sections.clone().next()?;
        sections.all(|draft| draft.policy.engine.is_some()).then(|| first.policy.engine_choice())
    }

    pub fn line(&self, number: usize) -> &str {
        self.lines.get(number.wrapping_sub(1)).map_or("", |line| &line.text)
    }

    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.drafts.iter().chain([&self.global]).map(|draft| &draft.block)
    }

    fn names(&self) -> BTreeSet<&str> {
        self.blocks().map(|block| block.name.as_str()).collect()
    }

    fn broken_lines(&self) -> BTreeSet<&str> {
        let errors =
            self.blocks().flat_map(|block| &block.diagnostics).filter(|problem| problem.is_error());
        errors.filter_map(Diagnostic::line).map(|number| self.line(number)).collect()
    }

    /// Why this looks like `earlier` caught in the middle of being saved, if it does. A file that
    /// ends between two sections cannot be told from one whose last section was deleted.
    pub fn looks_cut_from(&self, earlier: &Self) -> Option<&'static str> {
        let has_sections = |document: &Self| document.blocks().any(|block| block.header.is_some());
        let (last, old_lines) =
            (self.line(self.lines.len()), || earlier.lines.iter().map(|line| &line.text));
        // Editors keep a file's last line end, and leave the last line bare only when adding one.
        let is_cut = !text::trim(last).is_empty()
            && self.lines.len() < earlier.lines.len()
            && old_lines().all(|old| old != last)
            && (earlier.line(earlier.lines.len()).is_empty()
                || old_lines().any(|old| old.starts_with(last)));
        let lost_a_section = !earlier.names().is_subset(&self.names());
        if !has_sections(self) && has_sections(earlier) {
            Some("it has no sections")
        } else if is_cut {
            Some("it ends in the middle of a line")
        } else if lost_a_section && !self.broken_lines().is_subset(&earlier.broken_lines()) {
            Some("a section has gone and a line is broken")
        } else {
            None
        }
    }
}

impl Draft {
    fn read(mut block: Block, inherited: &Self) -> Self {
        let (mut policy, mut engine_span) = (inherited.policy.clone(), inherited.engine_span);
        let own: Vec<KeyValue> =
            block.entries.extract_if(.., |entry| Policy::own_key(&entry.key).is_some()).collect();
        let key_of = |written: &str| Policy::own_key(written).unwrap_or_default();
        let (entries, mut problems) = winners(&own, key_of);
        for entry in entries {
            let key = key_of(&entry.key);
            problems.extend(policy.set(&key, entry).err());
            if key == "gateway.engine" {
                engine_span = entry.value_span();
            }
        }
        if let Some(ttl) = own
            .iter()
            .find(|entry| key_of(&entry.key) == "gateway.ttl" && policy.pin && policy.ttl.is_some())
        {
            let message = "`gateway.ttl` has no effect beside `gateway.pin`";
            problems.push(Diagnostic::warning(message, "keep one of the two").at(ttl.key_span()));
        }
        block.diagnostics.extend(problems);
        if block.header.is_none() {
            block.diagnostics.extend(stray_keys(
                own.iter().filter(|e| key_of(&e.key) != "version").chain(&block.entries),
            ));
        }
        Self { block, policy, engine_span }
    }
}

fn stray_keys<'a>(entries: impl Iterator<Item = &'a KeyValue>) -> Option<Diagnostic> {
    let first = entries.filter_map(KeyValue::key_span).min()?;
    let message = "keys above the first header apply to no other section";
    let hint = "put `[*]` above them to apply them to all, or a name; with a model they are the model `default`";
    Some(Diagnostic::warning(message, hint).at(first))
}

/// As in the router, a repeated header discards the earlier section.
pub fn last_of_each_name(blocks: Vec<Block>) -> (Vec<Block>, Vec<Diagnostic>) {
    let last: HashMap<String, Option<Span>> =
        blocks.iter().map(|block| (block.name.clone(), block.header)).collect();
    let (kept, replaced): (Vec<Block>, Vec<Block>) =
        blocks.into_iter().partition(|block| last.get(&block.name) == Some(&block.header));
    let warnings = replaced.iter().filter(|block| block.header.is_some()).map(
        |Block { name, header, .. }| {
            let line = last.get(name).copied().flatten().map_or(0, |span| span.line);
            let message =
                format!("[{name}] is repeated on line {line}, which replaces this section");
            Diagnostic::warning(message, "merge the two, or rename one").at(*header).within(name)
        },
    );
    (kept, warnings.collect())
}
