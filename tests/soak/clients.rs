//! What the clients ask, and what counts as a good end.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::support::{CHAT, TIMEOUT};
use crate::{MODELS, World};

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
    let conversation = format!("{} ", dice.u64(..)).repeat(70);
    let mut model = MODELS[0];
    while world.requests_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
        if dice.u8(..8) == 0 {
            model = dice.choice(MODELS).unwrap();
        }
        let mut request = json!({"model": model, "tag": dice.u32(..)});
        let kind = dice.u8(..100);
        match kind {
            0..45 => {
                request["stream"] = json!(true);
                request["chunks"] = json!(dice.u8(1..40));
            }
            45..50 => request["messages"] = json!([{"role": "user", "content": conversation}]),
            _ => {}
        }
        let generation = world.generation.load(SeqCst);
        let address = world.gateway.read().address.clone();
        let path = dice.choice([CHAT, "/v1/messages", "/v1/responses"]).unwrap();
        let end = match kind {
            97.. => Ok(misbehave(&address, request, &mut dice)),
            _ => ask(&client, &format!("http://{address}{path}"), &request),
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
        if end.contains("error") {
            model = dice.choice(MODELS).unwrap();
            sleep(Duration::from_millis(50));
        }
    }
}

/// Sends a request, checks its reply, and returns how it ended.
fn ask(client: &Client, url: &str, request: &Value) -> reqwest::Result<&'static str> {
    let response = client.post(url).json(request).send()?;
    let status = response.status();
    let may_retry = response.headers().contains_key("retry-after");
    let text = response.text()?;
    if status != 200 {
        assert!(status == 503 && may_retry, "no fault here is a lasting one: {status} {text}");
        assert_explains(&serde_json::from_str(&text).unwrap());
        return Ok("refused with an error");
    } else if request["stream"] == true {
        return Ok(check_stream(&text, request));
    }
    let reply: Value = serde_json::from_str(&text).unwrap();
    let echo: Value = serde_json::from_str(reply["body"].as_str().unwrap()).unwrap();
    assert_eq!((&reply["model"], &echo["tag"]), (&request["model"], &request["tag"]));
    Ok("answered")
}

fn assert_explains(error: &Value) {
    assert!(error["error"]["message"].as_str().unwrap().contains("; "), "no next step in {error}");
}

/// Checks that a stream is this request's, and in order. Returns how it ended.
fn check_stream(text: &str, request: &Value) -> &'static str {
    assert!(text.ends_with("\n\n"), "half an event ends {text}");
    let mut events: Vec<&str> =
        text.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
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
fn misbehave(address: &str, mut request: Value, dice: &mut Rng) -> &'static str {
    request["stream"] = json!(true);
    request["chunks"] = json!(u32::MAX);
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
