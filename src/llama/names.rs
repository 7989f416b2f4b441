//! A section's name as llama-server's router spells it.

/// Returns `name` as the router lists it. That cuts what follows the last colon down to a
/// quantisation's tag, in capitals: `qwen3:8b` is `qwen3:8B`, and `u/X:UD-Q4_K_XL` is
/// `u/X:Q4_K_XL`.
pub fn router_spelling(name: &str) -> String {
    match name.rsplit_once(':') {
        Some((base, tag)) => {
            format!("{base}:{}", last_tag(tag).unwrap_or(tag).to_ascii_uppercase())
        }
        None => name.to_owned(),
    }
}

/// The word after the last `-` or `.`, if it could be a quantisation's tag.
pub fn last_tag(text: &str) -> Option<&str> {
    let (_, tag) = text.rsplit_once(['-', '.'])?;
    let is_word = !tag.is_empty()
        && tag.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    is_word.then_some(tag)
}

#[test]
fn only_what_follows_the_last_colon_is_respelt() {
    for (written, expected) in [
        ("qwen3:8b", "qwen3:8B"),
        ("u/X:UD-Q4_K_XL", "u/X:Q4_K_XL"),
        ("a:b:i1.q4_0", "a:b:Q4_0"),
        ("a:ü-x y", "a:ü-X Y"),
        ("a:b-", "a:B-"),
        ("plain-name.v2", "plain-name.v2"),
    ] {
        assert_eq!(router_spelling(written), expected);
    }
}
