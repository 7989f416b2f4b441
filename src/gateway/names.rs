//! A section's name as Ollama's clients write it: in any case, with or without the tag `:latest`,
//! and with `hf.co/` before a repository.

use std::borrow::Cow;

use crate::catalog::Catalog;
use crate::llama::names::router_spelling;

/// The tag that a name without one has, to Ollama.
pub const DEFAULT_TAG: &str = ":latest";
const HUB_PREFIXES: [&str; 2] = ["hf.co/", "huggingface.co/"];

/// The catalog's spelling of `name`. One that the catalog has stays as it is, and so does one that
/// it has in no spelling.
pub fn respell<'a>(catalog: &Catalog, name: &'a str) -> Cow<'a, str> {
    if catalog.named(name).is_some() {
        return name.into();
    }
    let untagged = without_default_tag(name);
    if catalog.named(untagged).is_some() || catalog.means_current(untagged) {
        return untagged.into();
    }
    let found = find(catalog, untagged).or_else(|| find_download(catalog, untagged));
    found.map_or(name.into(), |known| known.to_owned().into())
}

/// `name` without `:latest` at its end.
pub fn without_default_tag(name: &str) -> &str {
    match name.split_at_checked(name.len().saturating_sub(DEFAULT_TAG.len())) {
        Some((rest, tag)) if tag.eq_ignore_ascii_case(DEFAULT_TAG) => rest,
        _ => name,
    }
}

/// Every name in the catalog: those of the sections in their order, and then the aliases.
fn all_names(catalog: &Catalog) -> impl Iterator<Item = &str> {
    let sections = catalog.entries().iter().map(|entry| &entry.section);
    let aliases = sections.clone().flat_map(|section| &section.aliases).map(String::as_str);
    sections.map(|section| &*section.id).chain(aliases)
}

fn find<'a>(catalog: &'a Catalog, untagged: &str) -> Option<&'a str> {
    all_names(catalog).find(|known| without_default_tag(known).eq_ignore_ascii_case(untagged))
}

/// The name under which a download is listed. It has no host and a short tag, and has a quant even
/// if none was asked for.
fn find_download<'a>(catalog: &'a Catalog, untagged: &str) -> Option<&'a str> {
    let name = HUB_PREFIXES.iter().find_map(|host| untagged.strip_prefix(host)).unwrap_or(untagged);
    if !name.contains('/') {
        return None;
    }
    let is_of_repository = |known: &&str| {
        known.split_once(':').is_some_and(|(repository, _)| repository.eq_ignore_ascii_case(name))
    };
    find(catalog, name)
        .or_else(|| find(catalog, &router_spelling(name)))
        .or_else(|| all_names(catalog).find(is_of_repository))
}
