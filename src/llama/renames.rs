//! Options that other builds of the engine know by another name.

use super::flags::normalise;

/// The older name, and the newer one for the same thing.
const SYNONYMS: [(&str, &str); 9] = [
    ("draft-max", "spec-draft-n-max"),
    ("draft-min", "spec-draft-n-min"),
    ("draft-p-min", "spec-draft-p-min"),
    ("model-draft", "spec-draft-model"),
    ("gpu-layers-draft", "spec-draft-ngl"),
    ("cache-type-k-draft", "spec-draft-type-k"),
    ("cache-type-v-draft", "spec-draft-type-v"),
    ("webui", "ui"),
    ("no-webui", "no-ui"),
];

/// The names that `key` has in other builds. It may be an option's name or its variable's.
pub fn other_names(key: &str) -> Vec<String> {
    if let Some(name) = key.strip_prefix("LLAMA_ARG_") {
        return vec![format!("LLAMA_{name}")];
    }
    if let Some(name) = key.strip_prefix("LLAMA_") {
        return vec![format!("LLAMA_ARG_{name}")];
    }
    let key = normalise(key);
    let pairs = SYNONYMS.into_iter().flat_map(|(old, new)| [(old, new), (new, old)]);
    pairs.filter(|(from, _)| *from == key).map(|(_, to)| to.to_owned()).collect()
}

/// The option that took the place of `key`, but whose value means something else.
pub fn successor(key: &str) -> Option<&'static str> {
    matches!(key, "checkpoint-every-n-tokens" | "cpent").then_some("checkpoint-min-step")
}
