//! A conversation's messages in OpenAI's form, and dropping the oldest when they do not fit.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::media::{self, Part};
use super::request::{Text, list};
use super::tool_calls::{OpenCalls, SentCall};
use crate::base::error::Error;

/// The bytes of text that take about as much of the context as an image does.
const IMAGE_WEIGHT: usize = 3000;
/// The same for what a template puts around a message.
const MESSAGE_WEIGHT: usize = 16;

/// A message as Ollama's clients send it.
#[derive(Default, Deserialize)]
pub struct ClientMessage<'a> {
    pub role: String,
    #[serde(borrow)]
    pub content: Option<Text<'a>>,
    #[serde(borrow)]
    pub thinking: Option<Text<'a>>,
    #[serde(borrow)]
    pub images: Option<&'a RawValue>,
    #[serde(borrow)]
    pub tool_calls: Option<&'a RawValue>,
    pub tool_name: Option<String>,
    pub tool_call_id: Option<String>,
}

/// A message as the engine gets it.
#[derive(Serialize)]
pub struct Message<'a> {
    pub role: String,
    content: Content<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<SentCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<String>,
    /// Its text, also where that is one of several parts.
    #[serde(skip)]
    pub text: Option<Text<'a>>,
    /// How much of the context it takes, in bytes of text.
    #[serde(skip)]
    pub weight: usize,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(Text<'a>),
    Empty(&'static str),
    Parts(Vec<Part<'a>>),
}

/// Translates a conversation, and pairs the results of tools with their calls.
pub fn translate(messages: Vec<ClientMessage>) -> Result<Vec<Message>, Error> {
    let mut open_calls = OpenCalls::default();
    messages.into_iter().map(|message| translate_one(message, &mut open_calls)).collect()
}

fn translate_one<'a>(
    message: ClientMessage<'a>,
    open_calls: &mut OpenCalls,
) -> Result<Message<'a>, Error> {
    let role = message.role.to_lowercase();
    let text = message.content.filter(|text| !text.is_empty());
    let thinking = message.thinking.filter(|text| !text.is_empty());
    let files: Vec<Text> = list("images", message.images)?;
    let weight = [text, thinking].iter().flatten().map(|text| text.escaped().len()).sum::<usize>()
        + message.tool_calls.map_or(0, |calls| calls.get().len())
        + files.len() * IMAGE_WEIGHT
        + MESSAGE_WEIGHT;
    let content = if files.is_empty() {
        text.map_or(Content::Empty(""), Content::Text)
    } else {
        let text_part = text.map(|text| Ok(Part::Text { text }));
        let parts = text_part.into_iter().chain(files.into_iter().map(media::part));
        Content::Parts(parts.collect::<Result<_, _>>()?)
    };
    let (tool_call_id, name) = if role == "tool" {
        open_calls.answer(message.tool_call_id, message.tool_name)
    } else {
        (None, None)
    };
    let tool_calls = open_calls.open(list("tool_calls", message.tool_calls)?);
    let reasoning_content = thinking;
    Ok(Message { role, content, reasoning_content, tool_calls, name, tool_call_id, text, weight })
}

/// Drops old messages that weigh at least `weight`, as far as there are any, and returns what they
/// have weighed.
///
/// The system's messages, the user's last one and the last step stay. Many templates refuse a
/// conversation that starts with a reply, or has a result without its call, so whole turns go.
pub fn drop_oldest(messages: &mut Vec<Message>, weight: usize) -> usize {
    let last_question = messages.iter().rposition(|message| message.role == "user");
    let last_step = messages.iter().rposition(|message| message.role != "tool").unwrap_or(0);
    let mut dropped = 0;
    let mut is_done = weight == 0;
    let mut index = 0;
    messages.retain(|message| {
        let is_in_last_turn = Some(index) > last_question;
        let may_come_first = message.role == "user" || (is_in_last_turn && message.role != "tool");
        is_done |= (dropped >= weight && may_come_first) || index >= last_step;
        let stays = is_done || message.role == "system" || Some(index) == last_question;
        if !stays {
            dropped += message.weight;
        }
        index += 1;
        stays
    });
    dropped
}

#[test]
fn whole_turns_are_dropped_and_then_whole_steps() {
    // Each letter is a role's first.
    let kept = |roles: &str, count: usize| {
        let message = |letter| {
            let mut names = ["system", "user", "assistant", "tool"].into_iter();
            let role = names.find(|name| name.starts_with(letter)).unwrap().to_owned();
            ClientMessage { role, ..ClientMessage::default() }
        };
        let mut messages = translate(roles.chars().map(message).collect()).unwrap();
        drop_oldest(&mut messages, count * MESSAGE_WEIGHT);
        messages.iter().map(|message| &message.role[..1]).collect::<String>()
    };
    for (roles, count, expected) in [
        ("suauau", 0, "suauau"),
        ("suauau", 1, "suau"),
        ("suatauau", 3, "suau"),
        ("uasuau", 9, "su"),
        ("suattatatt", 1, "suatatt"),
        ("suauatatt", 9, "suatt"),
        ("su", 9, "su"),
    ] {
        assert_eq!(kept(roles, count), expected, "{roles} without {count}");
    }
}
