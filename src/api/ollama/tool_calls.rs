//! Calls of tools, in both directions.
//!
//! To Ollama a call is whole, its arguments are an object, and its id may be missing. To OpenAI it
//! comes in pieces, its arguments are a string, and its result must repeat its id.

use std::borrow::Cow;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::completion::{CallPiece, FunctionPiece};
use crate::base::diagnostic::shorten;
use crate::base::error::Error;

/// The most calls that a result is compared with.
const MOST_OPEN: usize = 256;

/// A tool that the model may call. Its `type` is written anew, since only the engine demands one.
#[derive(Deserialize)]
pub struct Tool<'a> {
    #[serde(borrow)]
    pub function: &'a RawValue,
}

impl Serialize for Tool<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tool = serializer.serialize_struct("Tool", 2)?;
        tool.serialize_field("type", "function")?;
        tool.serialize_field("function", self.function)?;
        tool.end()
    }
}

/// An earlier call, as a client sends it back.
#[derive(Deserialize)]
pub struct ClientCall<'a> {
    id: Option<String>,
    #[serde(borrow)]
    function: ClientFunction<'a>,
}

#[derive(Deserialize)]
struct ClientFunction<'a> {
    name: String,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

/// An earlier call, as the engine gets it.
#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
pub struct SentCall<'a> {
    id: String,
    function: SentFunction<'a>,
}

#[derive(Serialize)]
struct SentFunction<'a> {
    name: String,
    arguments: Cow<'a, str>,
}

/// The calls of a conversation's latest reply that have no result yet.
#[derive(Default)]
pub struct OpenCalls {
    /// The id and the tool's name of each.
    open: Vec<(String, String)>,
    /// How many calls the conversation has had.
    count: usize,
}

impl OpenCalls {
    /// Translates a message's calls. A missing id is made from the call's place in the conversation,
    /// so that every later turn starts with the same prompt and stays warm.
    pub fn open<'a>(&mut self, calls: Vec<ClientCall<'a>>) -> Vec<SentCall<'a>> {
        if !calls.is_empty() {
            self.open.clear();
        }
        let translate = |ClientCall { id, function }: ClientCall<'a>| {
            self.count += 1;
            // Mistral's templates demand nine letters or digits.
            let id = given(id).unwrap_or_else(|| format!("call{:05}", self.count));
            if self.open.len() < MOST_OPEN {
                self.open.push((id.clone(), function.name.clone()));
            }
            let json = function.arguments.map_or("{}", RawValue::get);
            // Some clients send OpenAI's string already.
            let arguments = serde_json::from_str::<String>(json).map_or(json.into(), Cow::Owned);
            SentCall { id, function: SentFunction { name: function.name, arguments } }
        };
        calls.into_iter().map(translate).collect()
    }

    /// The id and the tool's name for a result. It answers the call with its id, or else the first
    /// of its tool, or else the first.
    pub fn answer(
        &mut self,
        id: Option<String>,
        name: Option<String>,
    ) -> (Option<String>, Option<String>) {
        if self.open.is_empty() {
            return (given(id), given(name));
        }
        let by_id = self.open.iter().position(|call| Some(&call.0) == id.as_ref());
        let by_name = self.open.iter().position(|call| Some(&call.1) == name.as_ref());
        let (id, name) = self.open.remove(by_id.or(by_name).unwrap_or(0));
        (Some(id), Some(name))
    }
}

fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// A new call, as the client gets it.
#[derive(Serialize)]
pub struct WholeCall {
    #[serde(skip_serializing_if = "String::is_empty")]
    id: String,
    function: WholeFunction,
}

#[derive(Serialize)]
struct WholeFunction {
    index: usize,
    name: String,
    arguments: Box<RawValue>,
}

/// The calls of an answer that is under way.
#[derive(Default)]
pub struct ArrivingCalls(Vec<ArrivingCall>);

struct ArrivingCall {
    index: Option<usize>,
    id: String,
    name: String,
    arguments: String,
}

impl ArrivingCalls {
    /// Adds a piece. Some servers give all calls the same index or none, so a new id starts a call too.
    pub fn add(&mut self, piece: CallPiece) {
        let id = given(piece.id);
        let FunctionPiece { name, arguments } = piece.function.unwrap_or_default();
        let is_continued = |call: &&mut ArrivingCall| match &id {
            Some(id) => call.id == *id,
            None => call.index.is_some() || name.is_none(),
        };
        let latest = self.0.iter_mut().rfind(|call| call.index == piece.index);
        let arguments = arguments.unwrap_or_default();
        let Some(call) = latest.filter(is_continued) else {
            let (id, name) = (id.unwrap_or_default(), name.unwrap_or_default());
            return self.0.push(ArrivingCall { index: piece.index, id, name, arguments });
        };
        call.arguments += &arguments;
        if let Some(name) = given(name) {
            call.name = name;
        }
    }

    /// Takes the calls, once the answer has ended. If that `was_cut` by its limit of tokens, an
    /// unfinished call is left out, and otherwise it is an error.
    pub fn take(&mut self, was_cut: bool) -> Result<Vec<WholeCall>, Error> {
        let mut calls = Vec::new();
        for ArrivingCall { id, name, arguments, .. } in std::mem::take(&mut self.0) {
            // A line break would end the line. In JSON it can only be white space.
            let json = match arguments.trim() {
                "" if !was_cut => "{}".to_owned(),
                text => text.replace(['\n', '\r'], " "),
            };
            match RawValue::from_string(json).ok().filter(|json| json.get().starts_with('{')) {
                Some(arguments) => {
                    let function = WholeFunction { index: calls.len(), name, arguments };
                    calls.push(WholeCall { id, function });
                }
                None if was_cut => {}
                None => {
                    let (name, arguments) = (shorten(&name), shorten(&arguments));
                    let cause = format!("error parsing tool call: `{name}` got {arguments}");
                    return Err(Error::retryable(cause, "try again, or use another model"));
                }
            }
        }
        Ok(calls)
    }
}
