//! The `samplers` list, whose semicolons the router takes for the start of a comment.

use crate::config::ini::text::{is_blank, trim};

/// The letter that stands for a sampler in `sampler-seq`.
pub fn letter(name: &str) -> Option<char> {
    Some(match name.to_ascii_lowercase().replace('-', "_").as_str() {
        "adaptive_p" => 'a',
        "dry" => 'd',
        "infill" => 'i',
        "min_p" => 'm',
        "penalties" => 'e',
        "temperature" | "temp" => 't',
        "top_k" => 'k',
        "top_n_sigma" => 's',
        "top_p" => 'p',
        "typ_p" | "typ" | "typical_p" | "typical" => 'y',
        "xtc" => 'x',
        _ => return None,
    })
}

/// Whether `name` is a sampler's own. Older engines take other spellings as a flag only.
pub fn is_canonical(name: &str) -> bool {
    let is_other_spelling = name.contains(|it: char| it == '-' || it.is_ascii_uppercase())
        || ["temp", "typ", "typical", "typical_p"].contains(&name);
    letter(name).is_some() && !is_other_spelling
}

/// The list at the start of `text`, as written, if it has more than one item. An item is a known
/// sampler, or any one word that touches its semicolon.
pub fn leading_list(text: &str) -> Option<&str> {
    let is_word = |item: &str| {
        !item.is_empty() && item.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
    let is_item =
        |item: &&str| letter(trim(item)).is_some() || is_word(item.trim_end_matches(is_blank));
    let items: Vec<&str> = text.split('#').next()?.split(';').take_while(is_item).collect();
    let length = items.iter().map(|item| item.len() + 1).sum::<usize>().checked_sub(1)?;
    (items.len() > 1).then(|| trim(&text[..length]))
}
