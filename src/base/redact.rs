//! Hiding keys and tokens in text that quotes a preset.

use std::sync::LazyLock;

use regex_lite::{Match, Regex};

/// The patterns in which a secret can stand. Each has the secret as its only group.
const FORMS: [&str; 14] = [
    r"\bhf_([A-Za-z0-9]{16,})",
    r"\bsk-([\w-]{16,})",
    r#"[-–—](?:api[-_]?keys?|hf[-_]token|hft|connect[-_]code)[ \t=:]+("[^"]*"|'[^']*'|[^\s`]+)"#,
    // Another server's flag.
    r#"\B--?(?:\w+[-_])*(?:token|password|secret|key|auth)[ \t=]+("[^"]*"|'[^']*'|-?[^\s`-][^\s`]*)"#,
    // All the rest of the line, since one that is shown has a fault, such as a space or a typo.
    r"(?m)^\s*gateway\.api[\w-]*[ \t]*[=:][ \t]*(\S(?:.*\S)?)",
    // A member of a YAML map that is written on one line.
    r#"[{,][ \t]*api[-_]?key[ \t]*:[ \t]*("[^"]*"|'[^']*'|[^\s`,}]+)"#,
    r#"\bauthorization:[ \t]*(?:bearer|basic)[ \t]+([^\s`"']+)"#,
    r"(?m)^\s*[\w.-]*(?:api[-_ ]?key|hft|hf[-_ ]token|connect[-_ ]code|secret|password|(?:env|gateway)\.\w*(?:token|key))\s*[=:]\s*((?:bearer +)?\S+)",
    // A key and its value with only a space between them.
    r"(?m)^\s*(?:gateway\.)?(?:api[-_]key|hft|hf[-_]token)[ \t]+(\S+)",
    // A variable, in a preset, a command or an MCP server's JSON.
    r#"(?-i:\b[A-Z0-9_]*(?:TOKEN|SECRET|PASSWORD|_KEY))"?[ \t]*[=:][ \t]*("[^"]*"|[^\s`]+)"#,
    r#""(?:authorization|(?:x-)?api[-_]?key|password|secret|token)"\s*:\s*"([^"]+)"#,
    r"://[^/\s:@]*:([^/\s]+)@",
    r"://([^/\s:@]+)@",
    r"[?&][\w-]*(?:token|key|signature)=([^\s&`]+)",
];

/// Any of [`FORMS`], in any case.
static PATTERN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&format!("(?i){}", FORMS.join("|"))).ok());

/// Replaces each secret in `text` with asterisks. The result has the same length in bytes, so that
/// spans into it still hold.
pub fn hide(text: &str) -> String {
    let mut hidden = text.to_owned();
    for secret in secrets_in(text) {
        hidden.replace_range(secret.range(), &"*".repeat(secret.len()));
    }
    hidden
}

/// Each secret in `text`, with any quotes around it.
pub fn secrets_in(text: &str) -> impl Iterator<Item = Match<'_>> {
    let found = PATTERN.iter().flat_map(|pattern| pattern.captures_iter(text));
    // Only the form that matched has its group set.
    found.filter_map(|groups| groups.iter().skip(1).flatten().next())
}

/// Returns the words of a command line with their secrets hidden.
pub fn hide_in_arguments(words: &[String]) -> Vec<String> {
    let mut hidden = Vec::new();
    let mut previous = "";
    for word in words {
        // Another flag may follow one such as `--no-auth`.
        let stand_in = if word.starts_with("--") { "--x" } else { "x" };
        let is_secret =
            previous.starts_with('-') && hide(&format!("{previous} {stand_in}")).ends_with('*');
        hidden.push(if is_secret { "*".repeat(word.len()) } else { hide(word) });
        previous = word;
    }
    hidden
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_their_names_stay() {
        for (text, hidden) in [
            ("`8 --hf-token abc` is no value", "`8 --hf-token ***` is no value"),
            ("hf_0123456789abcdef is no key", "hf_**************** is no key"),
            ("env.HF_TOKEN = 'é'", "env.HF_TOKEN = ****"),
            ("http://me:pw@host/a.gguf?token=t&x=1", "http://me:**@host/a.gguf?token=*&x=1"),
            ("https://tok@host https://me:a@b@host", "https://***@host https://me:***@host"),
            ("x --auth-token 'a b' --max-tokens 5", "x --auth-token ***** --max-tokens 5"),
            ("curl -H 'Authorization: Bearer abc'", "curl -H 'Authorization: Bearer ***'"),
            ("gateway.api-key = Bearer abc", "gateway.api-key = **********"),
            ("gateway.api-kye = a b ", "gateway.api-kye = *** "),
            ("far: {apiKey: abc, models: [a]}", "far: {apiKey: ***, models: [a]}"),
            ("x -token abc --api-auth me:pw", "x -token *** --api-auth *****"),
            ("x --no-auth --port 1 a-key b", "x --no-auth --port 1 a-key b"),
            ("env.auth_token = abc", "env.auth_token = ***"),
            ("https://host?api-key=abc&v=1", "https://host?api-key=***&v=1"),
            ("hf-token abc", "hf-token ***"),
            ("HF Token: abc", "HF Token: ***"),
            ("-m x –hf-token\tabc -c 8", "-m x –hf-token\t*** -c 8"),
            ("env GH_TOKEN=abc llama-server", "env GH_TOKEN=*** llama-server"),
            (r#"{"env": {"BRAVE_API_KEY": "a b"}}"#, r#"{"env": {"BRAVE_API_KEY": *****}}"#),
            (r#"{"Authorization": "Bearer a"}"#, r#"{"Authorization": "********"}"#),
            ("tokenizer.ggml.add_bos_token=bool:false", "tokenizer.ggml.add_bos_token=bool:false"),
            ("`api-key` has no effect on hf_repo", "`api-key` has no effect on hf_repo"),
        ] {
            assert_eq!(hide(text), hidden);
        }
    }
}
