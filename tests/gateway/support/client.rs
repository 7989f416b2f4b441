//! Talking to a gateway.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread::JoinHandle;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use super::{Gateway, TIMEOUT, assert_says, eventually};

pub const CHAT: &str = "/v1/chat/completions";

/// A whole HTTP response.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    /// Sends the request, and reads all of its response.
    pub fn to(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().unwrap(),
        }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    /// Asserts that the status is 200, and returns the body as JSON.
    #[track_caller]
    pub fn assert_ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        self.json()
    }

    /// Asserts the status, that only a 503 has `Retry-After`, and that the message has each phrase.
    #[track_caller]
    pub fn assert_error(&self, status: u16, phrases: &[&str]) {
        assert_eq!(self.status, status, "{}", self.text);
        assert_eq!(self.headers.contains_key("retry-after"), status == 503);
        assert_says(self.json()["error"]["message"].as_str().unwrap(), phrases);
    }
}

/// A stream of server-sent events.
pub struct Events(BufReader<Response>);

impl Events {
    /// Reads one event, with the empty line that ends it.
    pub fn next(&mut self) -> String {
        let mut event = String::new();
        while !event.ends_with("\n\n") {
            assert!(self.0.read_line(&mut event).unwrap() > 0, "the stream ended after {event:?}");
        }
        event
    }

    /// Reads to the end of the stream.
    pub fn rest(mut self) -> String {
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).unwrap();
        rest
    }
}

impl Gateway {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let client = Client::builder().no_proxy().timeout(TIMEOUT).build().unwrap();
        client.request(method, format!("http://{}{path}", self.address))
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path))
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(&body))
    }

    /// Sends a chat request that has nothing but the model's name.
    pub fn ask(&self, model: &str) -> Reply {
        self.post(CHAT, json!({"model": model}))
    }

    pub fn post_in_background(&self, path: &str, body: Value) -> JoinHandle<Reply> {
        let request = self.request(Method::POST, path).json(&body);
        std::thread::spawn(|| Reply::to(request))
    }

    pub fn ask_in_background(&self, model: &str) -> JoinHandle<Reply> {
        self.post_in_background(CHAT, json!({"model": model}))
    }

    /// Opens a stream, by a POST if there is a body and otherwise by a GET.
    pub fn events(&self, path: &str, body: Option<Value>) -> Events {
        let request = match body {
            Some(body) => self.request(Method::POST, path).json(&body),
            None => self.request(Method::GET, path),
        };
        let response = request.send().unwrap();
        assert_eq!(response.status(), 200);
        Events(BufReader::new(response))
    }

    /// Opens a stand-in's stream, which sends its first event and then waits at the gate `finish`.
    pub fn open_stream(&self, model: &str) -> Events {
        let mut events =
            self.events(CHAT, Some(json!({"model": model, "stream": true, "gate": "finish"})));
        assert_eq!(events.next(), "data: first\n\n");
        events
    }

    /// Writes a chat request by hand, for what a well-behaved client library would not send.
    pub fn send_raw(&self, headers: &str, body: &str) -> TcpStream {
        let mut connection = TcpStream::connect(&self.address).unwrap();
        connection.set_read_timeout(Some(TIMEOUT)).unwrap();
        write!(connection, "POST {CHAT} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n{body}")
            .unwrap();
        connection
    }

    /// Sends a chat request whose client leaves when the connection is dropped.
    pub fn ask_and_hold(&self, body: Value) -> TcpStream {
        let body = body.to_string();
        self.send_raw(&format!("Content-Length: {}", body.len()), &body)
    }

    /// The model's entry in `/models`.
    pub fn entry(&self, model: &str) -> Value {
        let list = self.get("/models").assert_ok();
        list["data"].as_array().unwrap().iter().find(|entry| entry["id"] == model).unwrap().clone()
    }

    /// The body of `/api/status`.
    pub fn status(&self) -> Value {
        self.get("/api/status").assert_ok()
    }

    /// The model's state in `/models`, such as `loaded`.
    pub fn state(&self, model: &str) -> Value {
        self.entry(model)["status"]["value"].clone()
    }

    #[track_caller]
    pub fn await_state(&self, model: &str, state: &str) {
        eventually(&format!("{model} is {state}"), || self.state(model) == state);
    }

    /// Waits until exactly so many requests are queued for `model`.
    #[track_caller]
    pub fn await_waiting(&self, model: &str, requests: u64) {
        eventually(&format!("{requests} requests wait for {model}"), || {
            let status = self.status();
            let mut queues = status["waiting"].as_array().unwrap().iter();
            queues.any(|queue| queue["model"] == model && queue["requests"] == requests)
        });
    }

    /// Waits until exactly so many requests have got past the queue of `model` and not yet ended.
    #[track_caller]
    pub fn await_open_requests(&self, model: &str, requests: u64) {
        eventually(&format!("{model} has {requests} open requests"), || {
            let status = self.status();
            let mut models = status["models"].as_array().unwrap().iter();
            models.any(|entry| entry["id"] == model && entry["open_requests"] == requests)
        });
    }
}
