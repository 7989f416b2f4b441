//! Ollama's API. Most tests steer the stand-in engine through `options.stop`.

mod answers;
#[cfg(target_os = "linux")]
mod libraries;
mod models;
#[cfg(target_os = "linux")]
mod pulling;
#[cfg(target_os = "linux")]
mod real;
mod requests;

use std::io::{BufRead, BufReader};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// `request` with the members of `more` laid over it.
fn merged(mut request: Value, more: Value) -> Value {
    for (key, value) in more.as_object().unwrap() {
        request[key] = value.clone();
    }
    request
}

/// A streamed chat with `model`, which the stand-in answers as `steering` says.
fn steered(model: &str, steering: Value) -> Value {
    let messages = json!([{"role": "user", "content": "Hi"}]);
    json!({"model": model, "messages": messages, "options": {"stop": [steering.to_string()]}})
}

/// An event of a chat completion.
fn event(delta: Value) -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": delta}]}))
}

/// A chat whose answer sends one chunk, and then waits at the gate `finish`.
fn gated(model: &str) -> Value {
    steered(model, json!({"first": event(json!({"content": "Hel"})), "gate": "finish"}))
}

/// Posts a request whose answer must be a stream, and returns its lines as they come.
fn lines(gateway: &Gateway, path: &str, body: Value) -> impl Iterator<Item = Value> + use<> {
    let response = gateway.request(Method::POST, path).json(&body).send().unwrap();
    assert_eq!(response.status(), 200, "{}", response.text().unwrap());
    assert_eq!(response.headers()["content-type"], "application/x-ndjson");
    BufReader::new(response).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

/// Asserts the status, and that the body is Ollama's error with each phrase.
#[track_caller]
fn assert_fails(reply: &Reply, status: u16, phrases: &[&str]) {
    assert_eq!(reply.status, status, "{}", reply.text);
    assert!(reply.headers["content-type"].to_str().unwrap().starts_with("application/json"));
    assert_says(reply.json()["error"].as_str().unwrap(), phrases);
}

/// The names in `/api/tags` or `/api/ps`.
fn names(gateway: &Gateway, path: &str) -> Vec<String> {
    let list = gateway.get(path).assert_ok();
    let models = list["models"].as_array().unwrap().iter();
    models.map(|model| model["model"].as_str().unwrap().to_owned()).collect()
}

/// The record of the latest request, once there have been `count`.
fn record(gateway: &Gateway, count: usize) -> Value {
    let records = || gateway.status()["requests"].as_array().unwrap().clone();
    eventually("the request is logged", || records().len() == count);
    records().pop().unwrap()
}
