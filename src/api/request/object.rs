//! Reading chosen members of a JSON object, in memory that does not depend on the object's shape.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer as _;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The longest key or scalar that is decoded. None that is looked for is as long, even with each
/// letter escaped.
const LONGEST_KEY: usize = 256;

/// A body as text, without a byte order mark. `None` if it is not UTF-8.
pub fn json_text(body: &[u8]) -> Option<&str> {
    Some(str::from_utf8(body).ok()?.trim_start_matches('\u{feff}'))
}

/// The members of a JSON object that were asked for, each as a slice of its text.
/// Of two with one key the last counts, as it does for the engine.
pub struct Object<'a> {
    /// The whole object, from brace to brace.
    pub text: &'a str,
    /// Whether it has no members at all, wanted or not.
    pub is_empty: bool,
    members: Vec<(Cow<'a, str>, &'a str)>,
}

impl<'a> Object<'a> {
    /// Checks all of `text`, and keeps the members whose keys are `wanted`.
    pub fn read(text: &'a str, wanted: &[&str]) -> serde_json::Result<Self> {
        let object = Self { text: text.trim_ascii(), is_empty: true, members: Vec::new() };
        let mut deserializer = serde_json::Deserializer::from_str(text);
        let object = deserializer.deserialize_map(Collector { object, wanted })?;
        deserializer.end()?;
        Ok(object)
    }

    /// A member's text, which may be `null`.
    pub fn raw(&self, key: &str) -> Option<&'a str> {
        self.members.iter().find(|(own, _)| own == key).map(|(_, value)| *value)
    }

    /// A member's text, unless it is `null`.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.raw(key).filter(|value| *value != "null")
    }

    /// A member that is itself an object, with those of its members that are `wanted`.
    pub fn object(&self, key: &str, wanted: &[&str]) -> Option<Self> {
        let text = self.get(key).filter(|value| value.starts_with('{'))?;
        Self::read(text, wanted).ok()
    }

    /// A member that is a number, a boolean or a short string.
    pub fn scalar<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        // The parser would copy a long string into its error.
        let value = self.get(key).filter(|value| value.len() <= LONGEST_KEY)?;
        serde_json::from_str(value).ok()
    }
}

/// A serde visitor that keeps the wanted members of an object.
struct Collector<'a, 'w> {
    object: Object<'a>,
    wanted: &'w [&'w str],
}

impl<'a> Visitor<'a> for Collector<'a, '_> {
    type Value = Object<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Object<'a>, M::Error> {
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            self.object.is_empty = false;
            let Some(key) = decode_key(key.get()) else {
                continue;
            };
            if self.wanted.contains(&&*key) {
                self.object.members.retain(|(earlier, _)| *earlier != key);
                self.object.members.push((key, value.get()));
            }
        }
        Ok(self.object)
    }
}

fn decode_key(quoted: &str) -> Option<Cow<'_, str>> {
    if quoted.len() > LONGEST_KEY {
        return None;
    }
    if quoted.contains('\\') {
        return serde_json::from_str(quoted).ok().map(Cow::Owned);
    }
    Some(Cow::Borrowed(quoted.trim_matches('"')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_of_two_keys_counts_however_it_is_spelt() {
        let text = r#" {"a": 1, "b": {"a": 2}, "\u0061": [3], "c": null} "#;
        let object = Object::read(text, &["a", "c"]).unwrap();
        assert_eq!([object.get("a"), object.get("b"), object.get("c")], [Some("[3]"), None, None]);
        assert_eq!(object.raw("c"), Some("null"));
        assert!(Object::read("{} {}", &[]).is_err());
    }
}
