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
        let mut object = Self { text: text.trim_ascii(), is_empty: true, members: Vec::new() };
        for_each_member(text, |member| {
            object.is_empty = false;
            if let Some(key) = member.key().filter(|key| wanted.contains(&&**key)) {
                object.members.retain(|(earlier, _)| *earlier != key);
                object.members.push((key, member.value));
            }
        })?;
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

/// One member of a JSON object, as slices of its text.
pub struct Member<'a> {
    pub quoted_key: &'a str,
    pub value: &'a str,
}

impl<'a> Member<'a> {
    /// The key without its quotes and escapes. `None` for one that is too long to be looked for.
    pub fn key(&self) -> Option<Cow<'a, str>> {
        if self.quoted_key.len() > LONGEST_KEY {
            return None;
        }
        if self.quoted_key.contains('\\') {
            return serde_json::from_str(self.quoted_key).ok().map(Cow::Owned);
        }
        Some(Cow::Borrowed(self.quoted_key.trim_matches('"')))
    }
}

/// Checks that `text` is a JSON object, and calls `found` with each of its members.
pub fn for_each_member<'a>(text: &'a str, found: impl FnMut(Member<'a>)) -> serde_json::Result<()> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.deserialize_map(MemberVisitor(found))?;
    deserializer.end()
}

/// A serde visitor that hands each member of an object to a function.
struct MemberVisitor<F>(F);

impl<'a, F: FnMut(Member<'a>)> Visitor<'a> for MemberVisitor<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            (self.0)(Member { quoted_key: key.get(), value: value.get() });
        }
        Ok(())
    }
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
