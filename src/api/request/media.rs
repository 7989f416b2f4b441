//! Whether a chat request carries images or sound, in any dialect.

use std::fmt;

use serde::Deserializer as _;
use serde::de::{SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::object::Object;
use crate::api::dialect::{AUDIO_PART, IMAGE_PARTS};
use crate::api::json_bytes::contains;

/// The kinds of input besides text that a request has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Media {
    pub has_image: bool,
    pub has_audio: bool,
}

impl Media {
    /// Looks through `messages`, which is the JSON text of a request's list of messages.
    pub fn in_messages(messages: &str) -> Self {
        let mut media = Self::default();
        // Most requests have only text, and a search is much faster than a parse.
        let mentions = |word| contains(messages.as_bytes(), word);
        if !mentions("image") && !mentions(AUDIO_PART) {
            return media;
        }
        for_each_member(messages, "content", |content| {
            for_each_member(content, "type", |quoted| {
                let part_type = quoted.trim_matches('"');
                media.has_image |= IMAGE_PARTS.contains(&part_type);
                media.has_audio |= part_type == AUDIO_PART;
            });
        });
        media
    }
}

/// Calls `found` with the member `key` of each object in `array`. It builds no tree.
fn for_each_member(array: &str, key: &str, mut found: impl FnMut(&str)) {
    if !array.starts_with('[') {
        return;
    }
    let items = EachItem(|item: &str| {
        if item.starts_with('{')
            && let Some(value) = Object::read(item, &[key]).ok().and_then(|item| item.get(key))
        {
            found(value);
        }
    });
    // A syntax error would have been met when the whole body was read.
    let _ = serde_json::Deserializer::from_str(array).deserialize_seq(items);
}

/// A serde visitor that calls a function with the text of each item of an array.
struct EachItem<F>(F);

impl<'a, F: FnMut(&str)> Visitor<'a> for EachItem<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.0(item.get());
        }
        Ok(())
    }
}

#[test]
fn only_the_type_of_a_part_of_a_message_counts() {
    for (messages, has_image, has_audio) in [
        (r#"[{"content": "x"}, {"content": [1, {"type": "image_url"}]}]"#, true, false),
        (r#"[{"content": [{"type": "input_audio"}, {"type": "image"}]}]"#, true, true),
        (r#"[{"content": [{"type": "tool_use", "input": {"type": "image"}}]}]"#, false, false),
        (r#"[{"content": "an image", "type": "image"}]"#, false, false),
        (r#""input_image""#, false, false),
    ] {
        assert_eq!(Media::in_messages(messages), Media { has_image, has_audio }, "{messages}");
    }
}
