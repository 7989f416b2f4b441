//! What the clients ask, and what counts as a good end.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::setup::MODELS;
use crate::support::{CHAT, TIMEOUT, tiny};
use crate::{World, ollama, real};

/// Ends the round for all clients when it is dropped, as after one's failed check.
struct EndsRound<'a>(&'a World);

impl Drop for EndsRound<'_> {
    fn drop(&mut self) {
        self.0.requests_left.store(0, SeqCst);
    }
}

/// Sends random requests until the round has none left, and counts how each ends.
pub fn run(world: &World, mut dice: Rng) {
    let _ends_round = EndsRound(world);
    let client = Client::builder().no_proxy().timeout(TIMEOUT).build().unwrap();
    // Long enough to be kept warm. To the stand-in, each byte is a token.
    let conversation = tiny::text(&mut dice, if world.is_real { 1200 } else { 400 });
    let mut model = MODELS[0];
    while world.requests_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
        if dice.u8(..8) == 0 {
            model = dice.choice(MODELS).unwrap();
        }
        let path = dice.choice([CHAT, "/v1/messages", "/v1/responses", ollama::PATH]).unwrap();
        let kind = dice.u8(..100);
        let request = if path == ollama::PATH {
            ollama::request(model, &mut dice)
        } else if world.is_real {
            real::request(path, model, (kind < 50).then_some(&conversation), &mut dice)
        } else {
            stand_in_request(model, (kind < 6).then_some(&conversation), &mut dice)
        };
        let generation = world.generation.load(SeqCst);
        let address = world.gateway.read().address.clone();
        let end = match kind {
            97.. => Ok(misbehave(&address, model, &mut dice)),
            _ => ask(world, client.post(format!("http://{address}{path}")), path, &request),
        };
        let end = end.unwrap_or_else(|error| {
            let was_killed = generation % 2 == 1 || world.generation.load(SeqCst) != generation;
            assert!(
                was_killed && !error.is_timeout(),
                "a request to {model} has no end: {error:?}"
            );
            "lost with the gateway"
        });
        world.count(end, 1);
        if end == "answered" {
            world.count("answered: command", (model == "command").into());
            world.count("answered: peer", (model == "peer").into());
            world.count("answered: Ollama", (path == ollama::PATH).into());
        }
        if end.contains("error") {
            model = dice.choice(MODELS).unwrap();
            sleep(Duration::from_millis(50));
        }
    }
}

/// Asks for a stream or for an echo. With a `conversation`, it is one that is kept warm.
fn stand_in_request(model: &str, conversation: Option<&str>, dice: &mut Rng) -> Value {
    let mut request = json!({"model": model, "tag": dice.u32(..)});
    if let Some(conversation) = conversation {
        request["messages"] = json!([{"role": "user", "content": conversation}]);
    } else if dice.bool() {
        request["stream"] = json!(true);
        request["chunks"] = json!(dice.u8(1..40));
    }
    request
}

/// Sends a request, checks its reply, and returns how it ended.
fn ask(
    world: &World,
    post: RequestBuilder,
    path: &str,
    request: &Value,
) -> reqwest::Result<&'static str> {
    let response = post.json(request).send()?;
    let status = response.status();
    let may_retry = response.headers().contains_key("retry-after");
    let text = response.text()?;
    if status != 200 {
        assert!(status == 503 && may_retry, "no fault here is a lasting one: {status} {text}");
        assert_explains(&serde_json::from_str(&text).unwrap());
        return Ok("refused with an error");
    } else if path == ollama::PATH {
        return Ok(ollama::check(&text, request, world.is_real));
    } else if world.is_real {
        return Ok(real::check(&text, request));
    } else if request["stream"] == true {
        return Ok(check_stream(&text, request));
    }
    let reply: Value = serde_json::from_str(&text).unwrap();
    let echo: Value = serde_json::from_str(reply["body"].as_str().unwrap()).unwrap();
    assert_eq!((&reply["model"], &echo["tag"]), (&request["model"], &request["tag"]));
    Ok("answered")
}

pub fn assert_explains(error: &Value) {
    // Ollama's error is only a text.
    let message = error["error"]["message"].as_str().or(error["error"].as_str());
    assert!(message.unwrap().contains("; "), "no next step in {error}");
}

/// The data of each event of a stream.
pub fn events_of(text: &str) -> Vec<&str> {
    assert!(text.ends_with("\n\n"), "half an event ends {text}");
    text.lines().filter_map(|line| line.strip_prefix("data: ")).collect()
}

/// Checks that a stream is this request's, and in order. Returns how it ended.
fn check_stream(text: &str, request: &Value) -> &'static str {
    let mut events = events_of(text);
    let last = events.pop().unwrap_or_else(|| panic!("no event in {text:?} for {request}"));
    let parsed = events.iter().map(|event| serde_json::from_str::<Value>(event).unwrap());
    // Heartbeats have a type.
    let chunks: Vec<Value> = parsed.filter(|event| event["type"].is_null()).collect();
    for (number, chunk) in chunks.iter().enumerate() {
        assert_eq!(
            [&chunk["model"], &chunk["tag"], &chunk["number"]],
            [&request["model"], &request["tag"], &json!(number)]
        );
    }
    if last == "[DONE]" {
        assert_eq!(request["chunks"], chunks.len());
        return "answered";
    }
    let last: Value = serde_json::from_str(last).unwrap();
    // In the Responses dialect, one more event repeats the error.
    assert_explains(if last["type"] == "response.failed" { &last["response"] } else { &last });
    "ended in an error event"
}

/// Leaves halfway through its request, or in the queue, or stops reading an endless answer.
fn misbehave(address: &str, model: &str, dice: &mut Rng) -> &'static str {
    let messages = json!([{"role": "user", "content": "Go on."}]);
    let request = json!({"model": model, "stream": true, "chunks": u32::MAX, "messages": messages, "ignore_eos": true});
    let body = request.to_string();
    let whole = format!(
        "POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let sent = if dice.u8(..4) == 0 { dice.usize(..whole.len()) } else { whole.len() };
    if let Ok(mut connection) = TcpStream::connect(address) {
        let _ = connection.write_all(&whole.as_bytes()[..sent]);
        if sent == whole.len() && dice.u8(..4) == 0 {
            connection.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
            let _ = connection.read(&mut [0; 64]);
            sleep(Duration::from_millis(dice.u64(..40)));
        }
    }
    "left by their client"
}
