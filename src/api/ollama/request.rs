//! Reading a request's body, and writing the one that takes its place.
//!
//! Texts, images and schemas stay slices of the body. So they are copied once, and a schema keeps
//! the order of its keys, which a model's answer follows.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::api::request::fields::invalid_json;
use crate::api::request::object::{Object, json_text};
use crate::base::diagnostic::shorten;
use crate::base::error::Error;
use crate::base::units::parse_duration;
use crate::schedule::messages::KeepAlive;

/// The most items in a list. An item takes more memory than its text, so `--max-body` is no bound.
const MOST_ITEMS: usize = 1 << 16;
/// No model has a name as long.
const LONGEST_NAME: usize = 2 << 10;
/// The keys that [`Fields::envelope`] reads.
const ENVELOPE_KEYS: [&str; 4] = ["model", "name", "stream", "keep_alive"];

/// What a request says besides its content.
pub struct Envelope {
    /// The name as the client has written it, which the reply repeats.
    pub model: String,
    pub is_stream: bool,
    pub keep_alive: Option<KeepAlive>,
}

/// Chosen members of a request, or of an object in it. `null` counts as absent.
pub struct Fields<'a>(Object<'a>);

impl<'a> Fields<'a> {
    /// Checks a body, and keeps its envelope and the members `keys`.
    pub fn of_body(body: &'a [u8], keys: &[&str]) -> Result<Self, Error> {
        let text = json_text(body).ok_or_else(|| invalid_json("it is not UTF-8"))?.trim();
        if text.is_empty() {
            return Err(Error::permanent("missing request body", "send a JSON object"));
        }
        if !text.starts_with('{') {
            return Err(invalid_json("it is not an object"));
        }
        Object::read(text, &[&ENVELOPE_KEYS, keys].concat()).map(Self).map_err(invalid_json)
    }

    /// The members `keys` of the object under `key`.
    pub fn object(&self, key: &str, keys: &[&str]) -> Result<Option<Self>, Error> {
        let read = |text| Object::read(text, keys).map_err(|error| bad_field(key, error));
        self.0.get(key).map(|text| read(text).map(Self)).transpose()
    }

    /// A member, or an error that names it if it has another type.
    pub fn get<T: Deserialize<'a>>(&self, key: &str) -> Result<Option<T>, Error> {
        self.0.get(key).map(|text| parse(key, text)).transpose()
    }

    /// A string that is not empty.
    pub fn text(&self, key: &str) -> Result<Option<Text<'a>>, Error> {
        Ok(self.get::<Text>(key)?.filter(|text| !text.is_empty()))
    }

    /// The items of a list.
    pub fn list<T: Deserialize<'a>>(&self, key: &str) -> Result<Vec<T>, Error> {
        list(key, self.get(key)?)
    }

    pub fn envelope(&self) -> Result<Envelope, Error> {
        let key = if self.text("model")?.is_some() { "model" } else { "name" };
        let name = self.get::<String>(key)?.filter(|name| !name.is_empty()).ok_or_else(|| {
            Error::permanent("model is required", "set `model` to a name from GET /api/tags")
        })?;
        Ok(Envelope {
            model: if name.len() > LONGEST_NAME { shorten(&name) } else { name },
            is_stream: self.get("stream")?.unwrap_or(true),
            keep_alive: self.0.get("keep_alive").map(keep_alive).transpose()?,
        })
    }
}

/// Reads the JSON of `keep_alive`: a number of seconds, or a string such as `"5m"`.
fn keep_alive(json: &str) -> Result<KeepAlive, Error> {
    let written = json.trim_matches('"').trim_start_matches('+');
    let magnitude = written.strip_prefix('-');
    let duration = parse_duration(magnitude.unwrap_or(written));
    let lacks_unit = json.starts_with('"') && written.parse::<f64>().is_ok();
    match duration {
        Some(Duration::ZERO) => Ok(KeepAlive::For(Duration::ZERO)),
        Some(_) if magnitude.is_some() => Ok(KeepAlive::Forever),
        Some(duration) if !lacks_unit => Ok(KeepAlive::For(duration)),
        _ => Err(Error::permanent(
            format!("`keep_alive` is not a duration: {}", shorten(json)),
            "write a number of seconds, or a string with a unit such as \"5m\"",
        )),
    }
}

/// Parses the JSON of the member `key`.
pub fn parse<'a, T: Deserialize<'a>>(key: &str, json: &'a str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(|error| bad_field(key, error))
}

/// Parses the member `key`, which is a list if it is there.
pub fn list<'a, T: Deserialize<'a>>(
    key: &str,
    json: Option<&'a RawValue>,
) -> Result<Vec<T>, Error> {
    let Some(json) = json else {
        return Ok(Vec::new());
    };
    json.deserialize_seq(BoundedList(PhantomData)).map_err(|error| bad_field(key, error))
}

/// The error for a member that has the wrong form.
pub fn bad_field(key: &str, problem: impl Display) -> Error {
    // The position counts from the member's start, and so would mislead.
    let problem = problem.to_string();
    let problem = shorten(problem.split(" at line ").next().unwrap_or_default());
    Error::permanent(format!("`{key}` is not valid: {problem}"), "correct it, or leave it out")
}

/// A serde visitor for a list of at most [`MOST_ITEMS`].
struct BoundedList<T>(PhantomData<T>);

impl<'a, T: Deserialize<'a>> Visitor<'a> for BoundedList<T> {
    type Value = Vec<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut sequence: A) -> Result<Vec<T>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element()? {
            if items.len() == MOST_ITEMS {
                return Err(A::Error::custom(format!("it has over {MOST_ITEMS} items")));
            }
            items.push(item);
        }
        Ok(items)
    }
}

/// A JSON string as it stands in the body, with its quotes and escapes.
#[derive(Clone, Copy, Serialize)]
pub struct Text<'a>(&'a RawValue);

impl<'a> Text<'a> {
    /// What is between the quotes.
    pub fn escaped(self) -> &'a str {
        let quoted = self.0.get();
        &quoted[1..quoted.len() - 1]
    }

    pub fn is_empty(self) -> bool {
        self.escaped().is_empty()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?;
        if !json.get().starts_with('"') {
            return Err(D::Error::custom(format!("{} is not a string", shorten(json.get()))));
        }
        Ok(Self(json))
    }
}

/// The body of a translated request, written one member at a time.
pub struct BodyWriter(Vec<u8>);

impl BodyWriter {
    /// Starts a request for `model`, with room for about `length` bytes.
    pub fn new(model: &str, length: usize) -> Self {
        let mut json = Vec::with_capacity(length + 256);
        json.extend_from_slice(b"{\"model\":");
        let _ = serde_json::to_writer(&mut json, model);
        Self(json)
    }

    /// Adds a member, whose key needs no escapes.
    pub fn add(&mut self, key: &'static str, value: &impl Serialize) {
        self.0.extend([b",\"", key.as_bytes(), b"\":"].concat());
        let _ = serde_json::to_writer(&mut self.0, value);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.push(b'}');
        self.0
    }
}

#[test]
fn keep_alive_is_seconds_or_a_duration_with_its_unit() {
    let millis = |count| Some(KeepAlive::For(Duration::from_millis(count)));
    for (json, expected) in [
        ("0", millis(0)),
        ("\"0\"", millis(0)),
        ("\"-0s\"", millis(0)),
        ("1.5", millis(1500)),
        ("\"300ms\"", millis(300)),
        ("\"1m30s\"", millis(90_000)),
        ("\"1.5h\"", millis(5_400_000)),
        ("-1", Some(KeepAlive::Forever)),
        ("\"-1\"", Some(KeepAlive::Forever)),
        ("\"-1s\"", Some(KeepAlive::Forever)),
        ("\"5\"", None),
        ("\"soon\"", None),
        ("true", None),
    ] {
        assert_eq!(keep_alive(json).ok(), expected, "{json}");
    }
}
