//! What translating Ollama's API costs, beside the same chat in OpenAI's on the same gateway.

use serde_json::{Value, json};

use crate::interleaved;
use crate::latency::conversation;
use crate::support::{CHAT, Home};
use crate::wire::{request, timed};

pub fn run() {
    let gateway = Home::new("[a]\nmodel = small.gguf\ngateway.warm = off\n").serve("");
    let message = json!({"role": "assistant", "content": "Paris."});
    let whole = json!({"reply": {"choices": [{"message": message, "finish_reason": "stop"}]}});
    println!("{:<26} OpenAI ms Ollama ms  added ms     ratio", "median");
    for (title, kilobytes, steering, rounds) in [
        ("1 kB", 1, &whole, 5000),
        ("1 kB, 10 chunks", 1, &json!({"chunks": 10}), 5000),
        ("1 kB, 1,000 chunks", 1, &json!({"chunks": 1000}), 200),
        ("400 kB", 400, &whole, 400),
    ] {
        let requests = in_both_dialects(kilobytes, steering);
        let samples = interleaved(rounds, |side| timed(&gateway.address, &requests[side]));
        let [openai, ollama] = samples.map(|sample| sample.median());
        let (added, ratio) = (ollama - openai, ollama / openai);
        println!("  {title:<24} {openai:>9.3} {ollama:>9.3} {added:>9.3} {ratio:>9.2}");
    }
}

/// A chat that the stand-in answers as `steering` says: OpenAI's request, and then Ollama's.
fn in_both_dialects(kilobytes: usize, steering: &Value) -> [Vec<u8>; 2] {
    let stop = json!([steering.to_string()]);
    let mut openai = conversation(kilobytes);
    openai["stream"] = json!(steering["reply"].is_null());
    let mut ollama = openai.clone();
    ollama["options"] = json!({"stop": stop});
    openai["stop"] = stop;
    [request(CHAT, &openai), request("/api/chat", &ollama)]
}
