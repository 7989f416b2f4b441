//! Resumable streams and the WebSocket on llama-server itself. A build that lacks them must be
//! left as it was without them.

use std::io::Read;
use std::net::TcpStream;

use reqwest::Method;
use reqwest::blocking::{Client, Response};
use serde_json::{Value, json};
use tungstenite::{HandshakeError, WebSocket};

use crate::support::*;

const LOOKUP: &str = "/v1/streams/lookup";

/// `variant` shares the process of `a`.
fn serve() -> Gateway {
    let shared = format!("model = {}\nthreads = 1\nctx-size = 2048", real_model().display());
    let preset = format!("[*]\n{shared}\n[a]\n[variant]\ntemp = 0\n[b]\nctx-size = 512");
    Home::new(&preset).with_engine(real_engine()).serve("--models-max 1")
}

/// The status and the text of the router's answer.
fn ask_router(router: &Router, method: Method, path: &str, body: &str) -> Reply {
    let client = Client::builder().no_proxy().build().unwrap();
    Reply::to(
        client.request(method, format!("http://{}{path}", router.address)).body(body.to_owned()),
    )
}

fn has_resumable_streams(router: &Router) -> bool {
    ask_router(router, Method::POST, LOOKUP, "{}").status == 200
}

fn start_story(gateway: &Gateway, model: &str, tokens: u32) -> Response {
    let messages = json!([{"role": "user", "content": "Tell a story."}]);
    let body = json!({"model": model, "messages": messages, "stream": true, "ignore_eos": true, "max_tokens": tokens});
    let request = gateway.request(Method::POST, CHAT).header("x-conversation-id", "chat::1");
    request.json(&body).send().unwrap().error_for_status().unwrap()
}

fn look_up(gateway: &Gateway) -> Value {
    gateway.post(LOOKUP, json!({"conversation_ids": ["chat::1", "other"]})).assert_ok()
}

fn is_generating(gateway: &Gateway) -> bool {
    let slots = gateway.get("/slots?model=a").assert_ok();
    slots.as_array().unwrap().iter().any(|slot| slot["is_processing"] == true)
}

fn open_requests(gateway: &Gateway) -> u64 {
    let status = gateway.status();
    status["models"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|model| model["open_requests"].as_u64())
        .sum()
}

#[test]
fn a_stream_outlives_its_client_and_a_swap_waits_for_it() {
    let gateway = serve();
    let can_resume = has_resumable_streams(&Router::start(&gateway, "models-preset.ini"));
    let mut start = [0; 1001];
    let tokens = if can_resume { 150 } else { 1900 };
    start_story(&gateway, "variant", tokens).read_exact(&mut start).unwrap();
    if !can_resume {
        eventually("it stops", || !is_generating(&gateway));
        eventually("it is logged", || gateway.log().contains("completions 499"));
        assert_eq!(look_up(&gateway), json!([]));
        return;
    }
    let found = look_up(&gateway);
    assert_eq!(
        [&found[0]["conversation_id"], &found[0]["is_done"]],
        [&json!("chat::1"), &json!(false)]
    );
    let other =
        gateway.request(Method::POST, "/tokenize").json(&json!({"model": "b", "content": ""}));
    let other = std::thread::spawn(|| Reply::to(other));
    gateway.await_log("b waits for a");

    let rest = gateway.events("/v1/stream?conv_id=chat%3A%3A1&from=1001", None).rest();
    let whole = String::from_utf8_lossy(&start).into_owned() + &rest;
    let events: Vec<&str> = whole.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
    assert_eq!(events.last(), Some(&"[DONE]"));
    for event in &events[..events.len() - 1] {
        assert_eq!(serde_json::from_str::<Value>(event).unwrap()["model"], "variant");
    }
    assert_says(&whole, &["\"predicted_n\":150"]);
    other.join().unwrap().assert_ok();
    gateway
        .get("/v1/stream?conv_id=chat::1")
        .assert_error(404, &["stream is unknown or has expired"]);
}

#[test]
fn a_stop_or_a_new_turn_ends_a_stream_and_frees_its_model() {
    let gateway = serve();
    let mut first = start_story(&gateway, "a", 1900);
    let mut second = start_story(&gateway, "a", 1900);
    let stop = gateway.request(Method::DELETE, "/upstream/a/v1/stream?conv_id=chat::1");
    assert_eq!(Reply::to(stop).status, 204);
    for stream in [&mut first, &mut second] {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        assert!(!text.contains("[DONE]"));
    }
    eventually("it stops", || !is_generating(&gateway) && open_requests(&gateway) == 0);
    assert_eq!(look_up(&gateway), json!([]));
}

#[test]
fn the_streams_routes_answer_as_the_routers_do() {
    let gateway = serve();
    let router = Router::start(&gateway, "models-preset.ini");
    for (method, path, body, status) in [
        (Method::GET, "/v1/stream", "", 400),
        (Method::GET, "/v1/stream?conv_id=x", "", 404),
        (Method::DELETE, "/v1/stream", "", 400),
        (Method::DELETE, "/v1/stream?conv_id=x", "", 204),
        (Method::POST, LOOKUP, "nonsense", 200),
        (Method::POST, LOOKUP, r#"{"conversation_ids": ["x", 1]}"#, 200),
    ] {
        let ours = Reply::to(gateway.request(method.clone(), path).body(body));
        assert_eq!(ours.status, status, "{method} {path}");
        if !has_resumable_streams(&router) {
            continue;
        }
        let theirs = ask_router(&router, method, path, body);
        assert_eq!(theirs.status, status);
        if status < 400 {
            assert_eq!(ours.text, theirs.text);
        } else {
            let error = &theirs.json()["error"];
            ours.assert_error(status, &[error["message"].as_str().unwrap()]);
            assert_eq!(ours.json()["error"]["type"], error["type"]);
        }
    }
    assert_eq!(gateway.state("a"), "unloaded");
}

/// The socket, or the status that refuses it.
fn connect(address: &str, path: &str) -> Result<WebSocket<TcpStream>, u16> {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    match tungstenite::client(format!("ws://{address}{path}"), stream) {
        Ok((socket, _)) => Ok(socket),
        Err(HandshakeError::Failure(tungstenite::Error::Http(reply))) => {
            Err(reply.status().as_u16())
        }
        Err(error) => panic!("{error}"),
    }
}

/// The error that the session starts with.
fn first_error(address: &str, path: &str) -> Result<Value, u16> {
    let message = connect(address, path)?.read().unwrap();
    Ok(serde_json::from_str::<Value>(message.to_text().unwrap()).unwrap()["error"].take())
}

#[test]
fn the_websocket_reaches_the_engine_as_through_the_router() {
    let gateway = serve();
    let router = Router::start(&gateway, "models-preset.ini");
    gateway.post("/tokenize", json!({"model": "a", "content": ""})).assert_ok();
    let theirs = first_error(&router.address, "/v1/realtime?model=a");
    for path in ["/v1/realtime?model=a", "/upstream/a/v1/realtime"] {
        assert_eq!(first_error(&gateway.address, path), theirs);
    }
    eventually("its lease ends", || open_requests(&gateway) == 0);
}

#[test]
fn a_websocket_that_cannot_work_loads_nothing() {
    let gateway = Home::new(TWO_MODELS).serve("");
    for (query, phrase) in [
        ("", "model name is missing"),
        ("?model=nobody", "'nobody' not found"),
        ("?model=a", "does not support realtime transcription"),
    ] {
        let error = first_error(&gateway.address, &format!("/v1/realtime{query}")).unwrap();
        assert_says(error["message"].as_str().unwrap(), &[phrase]);
    }
    assert_eq!(gateway.starts(), "");
}

/// No model small enough for a test hears audio, so the stand-in echoes instead.
#[test]
fn an_open_websocket_holds_its_model() {
    let gateway = Home::new(TWO_MODELS).serve("--models-max 1");
    gateway.ask("a").assert_ok();
    let mut socket = connect(&gateway.address, "/v1/realtime?model=first").unwrap();
    let other = gateway.ask_in_background("b");
    gateway.await_log("b waits for a");
    let audio = tungstenite::Message::binary(vec![7; 300_000]);
    socket.send(audio.clone()).unwrap();
    assert!(socket.read().unwrap() == audio);
    assert_eq!(gateway.starts(), "a");
    drop(socket);
    other.join().unwrap().assert_ok();
}
