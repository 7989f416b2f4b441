//! The names of llama-server's samplers.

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
    let is_other_spelling = name
        .contains(|letter: char| letter == '-' || letter.is_ascii_uppercase())
        || ["temp", "typ", "typical", "typical_p"].contains(&name);
    letter(name).is_some() && !is_other_spelling
}
