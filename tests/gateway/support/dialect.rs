//! A conversation, as a request in each dialect, and what the replies say.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use super::CHAT;
use super::bare::client;

/// The only tool. It takes a path.
const TOOL: &str = "read";
const IMAGE_TYPE: &str = "image/x-portable-pixmap";

/// What a client sends: the system prompt, the tool if it has one, and the history.
#[derive(Clone, Debug)]
pub struct Conversation {
    pub system: String,
    pub has_tool: bool,
    pub turns: Vec<Turn>,
}

/// One step of a history. A reasoning is empty where the client does not send it back.
#[derive(Clone, Debug)]
pub enum Turn {
    User(String),
    /// A user's question about an image, which is a PPM file in base64.
    Image {
        data: String,
        text: String,
    },
    Assistant {
        reasoning: String,
        text: String,
    },
    /// A call of the tool, and its result.
    Call {
        reasoning: String,
        path: String,
        result: String,
    },
}

/// An API for chat.
#[derive(Clone, Copy, Debug)]
pub enum Dialect {
    Chat,
    Responses,
    Anthropic,
}

/// How a client asks.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub dialect: Dialect,
    pub stream: bool,
}

/// A request for a greedy reply.
#[derive(Clone, Debug)]
pub struct Request {
    path: &'static str,
    pub body: Value,
}

/// What a reply says, in any dialect.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    /// The reasoning, followed by the content.
    pub text: String,
    /// The tokens of the prompt that the engine already had.
    pub reused: u64,
    /// The tokens of the prompt that it had to read.
    pub read: u64,
    /// The drafted tokens that it accepted, where the dialect tells.
    pub accepted_drafts: u64,
}

impl Form {
    /// The request to `model` for so many tokens of the conversation's next reply.
    pub fn request(self, model: &str, conversation: &Conversation, tokens: u32) -> Request {
        let Conversation { system, has_tool, turns } = conversation;
        let schema = json!({"type": "object", "properties": {"path": {"type": "string"}}});
        let mut tool = json!({"name": TOOL, "description": "Reads a file."});
        let items = |convert: fn(&Turn, &str) -> Vec<Value>| -> Vec<Value> {
            let numbered = turns.iter().enumerate();
            numbered.flat_map(|(place, turn)| convert(turn, &format!("call_{place}"))).collect()
        };
        let (path, mut body) = match self.dialect {
            Dialect::Chat => {
                tool["parameters"] = schema;
                tool = json!({"type": "function", "function": tool});
                let mut messages = items(chat_messages);
                messages.insert(0, json!({"role": "system", "content": system}));
                (CHAT, json!({"messages": messages, "max_tokens": tokens}))
            }
            Dialect::Responses => {
                tool["parameters"] = schema;
                tool["type"] = json!("function");
                let input = items(responses_items);
                let body =
                    json!({"instructions": system, "input": input, "max_output_tokens": tokens});
                ("/v1/responses", body)
            }
            Dialect::Anthropic => {
                tool["input_schema"] = schema;
                let messages = items(anthropic_messages);
                let body = json!({"system": system, "messages": messages, "max_tokens": tokens});
                ("/v1/messages", body)
            }
        };
        body["model"] = json!(model);
        body["temperature"] = json!(0);
        body["stream"] = json!(self.stream);
        if *has_tool {
            body["tools"] = json!([tool]);
        }
        Request { path, body }
    }
}

fn image_url(data: &str) -> String {
    format!("data:{IMAGE_TYPE};base64,{data}")
}

fn chat_messages(turn: &Turn, id: &str) -> Vec<Value> {
    let assistant = |reasoning: &str, mut message: Value| {
        message["role"] = json!("assistant");
        if !reasoning.is_empty() {
            message["reasoning_content"] = json!(reasoning);
        }
        message
    };
    match turn {
        Turn::User(text) => vec![json!({"role": "user", "content": text})],
        Turn::Image { data, text } => {
            let image = json!({"type": "image_url", "image_url": {"url": image_url(data)}});
            vec![json!({"role": "user", "content": [image, {"type": "text", "text": text}]})]
        }
        Turn::Assistant { reasoning, text } => vec![assistant(reasoning, json!({"content": text}))],
        Turn::Call { reasoning, path, result } => {
            let function = json!({"name": TOOL, "arguments": json!({"path": path}).to_string()});
            let call = json!({"id": id, "type": "function", "function": function});
            vec![
                assistant(reasoning, json!({"content": "", "tool_calls": [call]})),
                json!({"role": "tool", "tool_call_id": id, "content": result}),
            ]
        }
    }
}

fn responses_items(turn: &Turn, id: &str) -> Vec<Value> {
    let (reasoning, mut items) = match turn {
        Turn::User(text) => return vec![json!({"role": "user", "content": text})],
        Turn::Image { data, text } => {
            let image = json!({"type": "input_image", "image_url": image_url(data)});
            let content = json!([image, {"type": "input_text", "text": text}]);
            return vec![json!({"role": "user", "content": content})];
        }
        Turn::Assistant { reasoning, text } => {
            let content = json!([{"type": "output_text", "text": text}]);
            (reasoning, vec![json!({"type": "message", "role": "assistant", "content": content})])
        }
        Turn::Call { reasoning, path, result } => {
            let arguments = json!({"path": path}).to_string();
            let call = json!({
                "type": "function_call", "call_id": id, "name": TOOL, "arguments": arguments
            });
            let output = json!({"type": "function_call_output", "call_id": id, "output": result});
            (reasoning, vec![call, output])
        }
    };
    if !reasoning.is_empty() {
        let content = json!([{"type": "reasoning_text", "text": reasoning}]);
        items.insert(0, json!({"type": "reasoning", "summary": [], "content": content}));
    }
    items
}

fn anthropic_messages(turn: &Turn, id: &str) -> Vec<Value> {
    let assistant = |reasoning: &str, block: Value| {
        let mut content = vec![block];
        if !reasoning.is_empty() {
            content.insert(0, json!({"type": "thinking", "thinking": reasoning, "signature": ""}));
        }
        json!({"role": "assistant", "content": content})
    };
    match turn {
        Turn::User(text) => vec![json!({"role": "user", "content": text})],
        Turn::Image { data, text } => {
            let source = json!({"type": "base64", "media_type": IMAGE_TYPE, "data": data});
            let image = json!({"type": "image", "source": source});
            vec![json!({"role": "user", "content": [image, {"type": "text", "text": text}]})]
        }
        Turn::Assistant { reasoning, text } => {
            vec![assistant(reasoning, json!({"type": "text", "text": text}))]
        }
        Turn::Call { reasoning, path, result } => {
            let call = json!({"type": "tool_use", "id": id, "name": TOOL, "input": {"path": path}});
            let result = json!({"type": "tool_result", "tool_use_id": id, "content": result});
            vec![assistant(reasoning, call), json!({"role": "user", "content": [result]})]
        }
    }
}

impl Request {
    /// Sends it to the server at `address`, and reads the whole reply.
    pub fn send(&self, address: &str) -> Answer {
        let mut answer = Answer::default();
        for event in self.events(address) {
            answer.add(&event);
        }
        assert!(answer.read > 0, "the reply has no token counts: {answer:?}");
        answer
    }

    /// Sends it, and returns the reply's events as they come. A plain reply is one event.
    pub fn events(&self, address: &str) -> impl Iterator<Item = Value> + use<> {
        let url = format!("http://{address}{}", self.path);
        let response = client().post(url).json(&self.body).send().unwrap();
        assert!(response.status().is_success(), "{}", response.text().unwrap());
        BufReader::new(response).lines().filter_map(|line| {
            let line = line.unwrap();
            let event: Value = serde_json::from_str(line.trim_start_matches("data: ")).ok()?;
            assert!(event["error"].is_null(), "{event}");
            Some(event)
        })
    }
}

impl Answer {
    /// Takes the text and the counts from a plain reply, or from one event of a stream.
    pub fn add(&mut self, event: &Value) {
        let choice = &event["choices"][0];
        let mut parts = vec![&choice["message"], &choice["delta"], &event["delta"]];
        parts.extend(event["content"].as_array().into_iter().flatten());
        let outputs = event["output"].as_array().into_iter().flatten();
        parts.extend(outputs.map(|item| &item["content"][0]));
        for part in parts {
            let fields = ["reasoning_content", "thinking", "content", "text"];
            self.text.extend(part.as_str());
            self.text.extend(fields.iter().filter_map(|field| part[field].as_str()));
        }
        if let Some((reused, read)) = prompt_counts(event) {
            self.reused = reused;
            self.read = read;
        }
        if let Some(accepted) = event["timings"]["draft_n_accepted"].as_u64() {
            self.accepted_drafts = accepted;
        }
    }
}

/// The tokens reused and read, if the event tells them.
fn prompt_counts(event: &Value) -> Option<(u64, u64)> {
    if let Some(reused) = event["timings"]["cache_n"].as_u64() {
        return Some((reused, event["timings"]["prompt_n"].as_u64()?));
    }
    let usage = ["/usage", "/message/usage", "/response/usage"]
        .iter()
        .find_map(|path| event.pointer(path))?;
    let input = usage["input_tokens"].as_u64()?;
    // Anthropic's count of the input leaves the reused tokens out, and OpenAI's has them.
    if let Some(reused) = usage["cache_read_input_tokens"].as_u64() {
        return Some((reused, input));
    }
    let reused = usage["input_tokens_details"]["cached_tokens"].as_u64()?;
    Some((reused, input - reused))
}
