//! Reading and changing single values in a reply's JSON, without parsing the reply.
//!
//! Both search for a key in its quotes. Inside a JSON string every quote is escaped, so a model's
//! own text cannot match.

use bytes::Bytes;
use memchr::memmem;
use serde::de::DeserializeOwned;
use serde_json::json;

/// The value after the last occurrence of `key` in `json`, at any depth.
pub fn last_value<T: DeserializeOwned>(json: &[u8], key: &str) -> Option<T> {
    let marker = format!("\"{key}\":");
    let value = &json[memmem::rfind(json, marker.as_bytes())? + marker.len()..];
    T::deserialize(&mut serde_json::Deserializer::from_slice(value)).ok()
}

/// Whether `text` occurs in `json`.
pub fn contains(json: &[u8], text: &str) -> bool {
    memmem::find(json, text.as_bytes()).is_some()
}

/// Replaces one JSON string by another, wherever it is the value of `key`.
#[derive(Clone)]
pub struct Rename {
    key: String,
    from: String,
    to: String,
}

impl Rename {
    pub fn new(key: &str, from: &str, to: &str) -> Self {
        Self {
            key: format!("\"{key}\":"),
            from: json!(from).to_string(),
            to: json!(to).to_string(),
        }
    }

    /// `json` with each replacement made. It is copied only if there is one.
    pub fn apply(&self, json: Bytes) -> Bytes {
        let mut pieces = Vec::new();
        let mut done = 0;
        for at in memmem::find_iter(&json, self.from.as_bytes()) {
            if json[..at].trim_ascii_end().ends_with(self.key.as_bytes()) {
                pieces.extend([&json[done..at], self.to.as_bytes()]);
                done = at + self.from.len();
            }
        }
        if pieces.is_empty() {
            return json;
        }
        pieces.push(&json[done..]);
        pieces.concat().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_value_of_the_key_is_renamed() {
        let reply = r#"{"content":"a","text":"\"model\":\"a\"","model": "a","more":{"model":"a"}}"#;
        let expected =
            r#"{"content":"a","text":"\"model\":\"a\"","model": "b\"","more":{"model":"b\""}}"#;
        assert_eq!(Rename::new("model", "a", "b\"").apply(reply.into()), expected);
    }
}
