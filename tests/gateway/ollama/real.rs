//! llama-server itself, with tiny models.

use fastrand::Rng;

use super::*;
use crate::support::tiny::{self, Kind};

/// Sections `a` and `b`, which take turns. `lines` go into `b`.
fn serve(lines: &str) -> Gateway {
    let shared =
        "model = tiny.gguf\nthreads = 1\nctx-size = 3072\nparallel = 1\ngateway.share = off";
    let home = Home::new(&format!("[*]\n{shared}\n[a]\n[b]\n{lines}")).with_engine(real_engine());
    tiny::write(&home.path("tiny.gguf"), Kind::Plain, 1);
    tiny::write_projector(&home.path("eyes.gguf"));
    home.serve("--models-max 1")
}

fn chat(model: &str, messages: &[Value]) -> Value {
    json!({"model": model, "messages": messages, "options": {"num_predict": 2, "temperature": 0}})
}

/// A question of about `tokens`, and a reply.
fn turn(dice: &mut Rng, tokens: usize) -> [Value; 2] {
    let question = json!({"role": "user", "content": tiny::text(dice, tokens)});
    [json!({"role": "assistant", "content": "ok"}), question]
}

#[test]
fn an_overlong_conversation_loses_its_oldest_turns_and_comes_back_warm() {
    let gateway = serve("gateway.heartbeat-after = 1ms");
    let mut dice = Rng::with_seed(1);
    let mut messages = vec![json!({"role": "user", "content": "Hi"})];
    messages.extend((0..8).flat_map(|_| turn(&mut dice, 400)));
    let prompt_tokens = |request| {
        let last = lines(&gateway, "/api/chat", request).last().unwrap();
        last["prompt_eval_count"].as_u64().unwrap_or_else(|| panic!("{last}"))
    };
    let first = prompt_tokens(chat("a", &messages));
    assert!((1024..=2304).contains(&first), "{first}");
    // This one's overflow comes after a heartbeat.
    assert_eq!(prompt_tokens(chat("b", &messages)), first);
    messages.extend(turn(&mut dice, 5));
    prompt_tokens(chat("a", &messages));
    let record = record(&gateway, 3);
    assert!(record["reused_tokens"].as_u64() > Some(first * 9 / 10), "{record}");
    assert_eq!((&record["status"], &record["error"]), (&json!(200), &Value::Null));

    let whole = merged(chat("a", &messages), json!({"truncate": false}));
    let one_long = chat("a", &turn(&mut dice, 3100)[1..]);
    for request in [whole, one_long] {
        assert_fails(
            &gateway.post("/api/chat", request),
            400,
            &["exceeds the context length", "`ctx-size`"],
        );
    }
}

#[test]
fn embeddings_are_cut_and_normalised() {
    let gateway = serve("embeddings = true\npooling = mean\nubatch-size = 64\nbatch-size = 64");
    let length = |vector: &Value| {
        let numbers = vector.as_array().unwrap().iter();
        numbers.map(|number| number.as_f64().unwrap().powi(2)).sum::<f64>().sqrt()
    };
    let request = json!({"model": "b", "input": ["a", tiny::text(&mut Rng::with_seed(1), 4000)], "dimensions": 8});
    let reply = gateway.post("/api/embed", request.clone()).assert_ok();
    let vectors = reply["embeddings"].as_array().unwrap();
    assert_eq!((vectors.len(), vectors[1].as_array().unwrap().len()), (2, 8));
    assert!(vectors.iter().all(|vector| (length(vector) - 1.0).abs() < 1e-5), "{reply}");
    assert!((65..80).contains(&reply["prompt_eval_count"].as_u64().unwrap()), "{reply}");
    let refusal = gateway.post("/api/embed", merged(request, json!({"truncate": false})));
    assert_fails(&refusal, 400, &["exceeds the context length", "`ubatch-size`"]);

    let old = gateway.post("/api/embeddings", json!({"model": "b", "prompt": "a"})).assert_ok();
    assert!((length(&old["embedding"]) - 1.0).abs() > 0.01, "{old}");
    assert_eq!(
        gateway.post("/api/embed", json!({"model": "b"})).assert_ok()["embeddings"],
        json!([])
    );
}

#[test]
fn the_engine_reads_an_image() {
    const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
    let gateway = serve("mmproj = eyes.gguf");
    let [without, with] = [json!([]), json!([PIXEL])].map(|images| {
        let request = chat("b", &[json!({"role": "user", "content": "Hi", "images": images})]);
        let reply = gateway.post("/api/chat", merged(request, json!({"stream": false})));
        reply.assert_ok()["prompt_eval_count"].as_u64().unwrap()
    });
    assert!(with >= without + 16, "{with} and {without}");
}
