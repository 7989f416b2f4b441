//! A header and the lines under it, before any key has been given a meaning.

use std::collections::{BTreeMap, HashMap};

use crate::base::diagnostic::{Diagnostic, Span};
use crate::config::key_value::KeyValue;

/// The name of the block that holds the keys above the first header.
pub const UNNAMED: &str = "default";

/// A header and the lines under it.
#[derive(Debug, Default)]
pub struct Block {
    pub name: String,
    /// `None` for what stands above the first header.
    pub header: Option<Span>,
    pub entries: Vec<KeyValue>,
    pub diagnostics: Vec<Diagnostic>,
    /// The warning that a pasted engine path is not run. It joins `diagnostics` only if the block
    /// turns out to have no `gateway.engine`.
    pub engine_warning: Option<Diagnostic>,
    /// For each command that goes on over several lines, the number of its first and of its last.
    pub continued: BTreeMap<usize, usize>,
}

/// Keeps the last block of each name, as the router does, and warns of each that it discards.
pub fn last_of_each_name(blocks: Vec<Block>) -> (Vec<Block>, Vec<Diagnostic>) {
    let last_headers: HashMap<String, Option<Span>> =
        blocks.iter().map(|block| (block.name.clone(), block.header)).collect();
    let mut kept = Vec::new();
    let mut warnings = Vec::new();
    for block in blocks {
        let last_header = last_headers.get(&block.name).copied().flatten();
        if block.header == last_header {
            kept.push(block);
        } else if let (Some(header), Some(last_header)) = (block.header, last_header) {
            let message = format!(
                "[{}] is repeated on line {}, which replaces this section",
                block.name, last_header.line
            );
            let warning = Diagnostic::warning(message, "merge the two, or rename one");
            warnings.push(warning.at(header).within(&block.name));
        }
    }
    (kept, warnings)
}
