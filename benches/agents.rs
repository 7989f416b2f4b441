//! What a swap costs an agent, beside llama-server's own router: `cargo bench --bench agents`.
#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout)]

#[allow(dead_code, unused_imports)]
#[path = "../tests/gateway/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::{CHAT, Home, Router, real_engine, real_model};

/// Asks for a chat completion. `None` if the request fails.
fn chat(address: &str, model: &str, messages: &Value, tokens: u32) -> Option<Value> {
    let client = reqwest::blocking::Client::builder().no_proxy().timeout(Duration::from_secs(600));
    let request =
        json!({"model": model, "messages": messages, "max_tokens": tokens, "temperature": 0});
    let reply =
        client.build().unwrap().post(format!("http://{address}{CHAT}")).json(&request).send();
    reply.ok()?.error_for_status().ok()?.json().ok()
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

/// The seconds to the first token of a long conversation's next turn, its load included.
fn return_after_a_swap(name: &str, address: &str) -> f64 {
    let log: String = (0..370).map(|line| format!("Line {line} of the log is fine. ")).collect();
    let first = chat(address, "a", &json!([user(&log)]), 8).unwrap();
    chat(address, "b", &json!([user("Hello")]), 1).unwrap();
    let history = json!([user(&log), first["choices"][0]["message"], user("And now?")]);
    let start = Instant::now();
    let next = chat(address, "a", &history, 1).unwrap();
    let seconds = start.elapsed().as_secs_f64();
    let reused = &next["timings"]["cache_n"];
    let all = &next["usage"]["prompt_tokens"];
    println!("{name}: {reused} of {all} tokens reused, first token after {seconds:.1} s");
    seconds
}

/// Runs two agents of ten turns, each on a model of its own. Returns how many turns failed.
fn two_agents(address: &str) -> usize {
    let agent = |model| {
        let turn = |_: &u32| {
            std::thread::sleep(Duration::from_millis(300));
            chat(address, model, &json!([user("Hello")]), 4).is_none()
        };
        (0..10).filter(turn).count()
    };
    std::thread::scope(|scope| {
        let agents = ["a", "b"].map(|model| scope.spawn(move || agent(model)));
        agents.map(|agent| agent.join().unwrap()).iter().sum()
    })
}

fn main() {
    let preset = format!("[*]\nmodel = {}\n[a]\nc = 8192\n[b]\nc = 2048\n", real_model().display());
    let gateway = Home::new(&preset).with_engine(real_engine()).serve("--models-max 1");
    let router = Router::start(&gateway, "models-preset.ini");
    let sides = [
        ("warmbunk", &gateway.address, "log", "INFO loading "),
        ("router", &router.address, "router.log", "spawning server instance with name"),
    ];
    let [ours, theirs] = sides.map(|(name, address, log, load)| {
        let loads = || gateway.read(log).matches(load).count();
        let failed = two_agents(address);
        println!("{name}: two agents cause {} loads, and {failed} of 20 turns fail", loads());
        return_after_a_swap(name, address)
    });
    println!("the first token after a swap comes {:.1} times sooner", theirs / ours);
}
