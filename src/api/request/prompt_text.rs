//! Finding the text of a prompt in a request. The stored signatures of conversations depend on it.

use super::outline::{Outline, each_string};

/// Keys whose values clients change from turn to turn without changing the prompt.
const IGNORED_KEYS: [&str; 4] = ["type", "ttl", "scope", "status"];
/// The start of a string that does not count. Claude Code starts its system prompt with such a
/// line, which differs in each request.
const IGNORED_TEXT: &str = "x-anthropic-billing-header:";

/// Calls `found` with each piece of a prompt's text. `parts` are JSON values in `outline`, in the
/// order in which a template renders them.
pub fn find_text(parts: &[&str], outline: &Outline, mut found: impl FnMut(&str)) {
    for json in parts {
        find_content(json, outline, &mut found);
    }
}

/// How a prompt's messages end.
#[derive(Default)]
pub struct Ending<'a> {
    /// Whether the last is the result of a tool, and not a message that the user wrote.
    pub is_tool_result: bool,
    /// Whether any of them is the model's.
    pub has_reply: bool,
    /// The last text of the last message, as it stands in the request.
    pub last_text: &'a str,
}

/// Finds out how the messages in `parts` end.
pub fn find_ending<'a>(parts: &[&'a str], outline: &'a Outline) -> Ending<'a> {
    let mut ending = Ending::default();
    // Anthropic's results stand inside a user's message, whose role may come before or after them.
    let mut has_result_in_message = false;
    let mut has_result_of_its_own = false;
    for json in parts {
        let mut key = "";
        each_string(json.as_bytes(), |start, end| {
            let string = &json[start..end];
            if json[end + 1..].trim_ascii_start().starts_with(':') {
                key = string;
                return;
            }
            match (key, string) {
                ("type", "tool_result") => has_result_in_message = true,
                ("role", "tool") | ("type", "function_call_output") => has_result_of_its_own = true,
                ("role", "user") => has_result_of_its_own = false,
                ("role", "assistant") => {
                    has_result_in_message = false;
                    has_result_of_its_own = false;
                    ending.has_reply = true;
                }
                ("" | "content" | "text", _) => ending.last_text = outline.original(string),
                _ => {}
            }
        });
    }
    ending.is_tool_result = has_result_in_message || has_result_of_its_own;
    ending
}

/// Calls `found` with the text in one JSON value.
///
/// Only the strings that are values count, so that neither the layout matters, nor whether a text
/// is wrapped in a list of parts. A list of tokens has no strings, and counts with its digits and
/// commas.
fn find_content(json: &str, outline: &Outline, found: &mut impl FnMut(&str)) {
    if !json.contains('"') {
        json.split(|letter: char| !letter.is_ascii_digit() && letter != ',').for_each(found);
        return;
    }
    let mut key = "";
    each_string(json.as_bytes(), |start, end| {
        let string = outline.original(&json[start..end]);
        if json[end + 1..].trim_ascii_start().starts_with(':') {
            key = string;
        } else if !IGNORED_KEYS.contains(&key) && !string.starts_with(IGNORED_TEXT) {
            found(string);
        }
    });
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::backend::llama::warm::signature::Prompt;

    fn of(messages: &Value) -> Prompt {
        let json = messages.to_string();
        let outline = Outline::of(&json).unwrap();
        let mut text = String::new();
        find_text(&[&outline.text], &outline, |piece| text += piece);
        Prompt::new(text.into())
    }

    #[test]
    fn a_next_turn_starts_with_the_last_however_its_text_is_wrapped() {
        let text = "a \"quoted\": line\\".repeat(200);
        let marked =
            json!([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]);
        let first = of(&json!(["x-anthropic-billing-header: cch=1", {"content": marked}]));
        let next =
            of(&json!(["x-anthropic-billing-header: cch=2", {"content": text}, {"content": text}]));
        assert_eq!(first.signature.share_in(&next), 1.0);
        assert!((0.45..=0.5).contains(&next.signature.share_in(&first)));
        assert_eq!(first.signature.share_in(&of(&json!([{"content": format!("b{text}")}]))), 0.0);
    }

    #[test]
    fn another_last_word_is_not_a_next_turn() {
        let ask = |question: &str| of(&json!(["x".repeat(600), question]));
        let shares = ["Why? And then?", "How?", "Why"]
            .map(|next| ask("Why?").signature.share_in(&ask(next)));
        assert_eq!(shares, [1.0, 512.0 / 604.0, 512.0 / 604.0]);
    }

    #[test]
    fn a_tool_step_is_told_from_a_users_turn_in_each_dialect() {
        let user = json!({"role": "user", "content": "tool"});
        let reply = json!({"role": "assistant", "content": "x"});
        for result in [
            json!({"role": "tool", "content": "x"}),
            json!({"type": "function_call_output", "output": "x"}),
            json!({"role": "user", "content": [{"type": "tool_result"}]}),
        ] {
            let ends = |messages: Value| {
                let json = messages.to_string();
                let outline = Outline::of(&json).unwrap();
                find_ending(&[&outline.text], &outline).is_tool_result
            };
            assert!(ends(json!([user, reply, result])), "{result}");
            assert!(!ends(json!([user, reply, result, reply, user])), "{result}");
        }
    }

    #[test]
    fn the_last_text_is_found_whatever_the_order_of_the_keys() {
        for (json, has_reply) in [
            (r#""Why?""#, false),
            (r#"[{"content":"x","role":"system"},{"content":"Why?","role":"user"}]"#, false),
            (r#"[{"role":"assistant"},{"content":[{"text":"Why?","type":"text"}]}]"#, true),
        ] {
            let outline = Outline::of(json).unwrap();
            let ending = find_ending(&[&outline.text], &outline);
            assert_eq!((ending.last_text, ending.has_reply), ("Why?", has_reply), "{json}");
        }
    }

    #[test]
    fn a_list_of_tokens_has_one_too() {
        let tokens = |count| of(&json!((0..count).collect::<Vec<u32>>()));
        assert!(tokens(2000).is_long() && tokens(2000).signature.share_in(&tokens(3000)) == 1.0);
    }

    #[test]
    fn the_stored_hashes_stay_what_they_are() {
        let stored = r#"{"blocks":[15118679849337335497],"end":14243079154977499138,"length":300}"#;
        assert_eq!(serde_json::to_string(&of(&json!("x".repeat(300))).signature).unwrap(), stored);
    }
}
