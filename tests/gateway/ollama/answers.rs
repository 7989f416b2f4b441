//! What a client gets for an engine's answer.

use super::*;

fn piece(index: u32, function: Value) -> String {
    event(json!({"tool_calls": [{"index": index, "function": function}]}))
}

#[test]
fn each_chunk_is_passed_on_at_once_and_the_last_has_the_counts() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let timings = json!({"cache_n": 7, "prompt_n": 3, "prompt_ms": 1.5, "predicted_n": 2, "predicted_ms": 4.0});
    let ending = json!({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "length"}], "timings": timings});
    let steering = json!({
        "first": event(json!({"role": "assistant", "content": null})) + ":\n\n" + &event(json!({"reasoning_content": "Hm"})),
        "gate": "finish",
        "last": format!("data: {ending}\n\ndata: [DONE]\n\n"),
        "bytewise": true,
    });
    let mut chunks = lines(&gateway, "/api/chat", steered("A:Latest", steering));
    let first = chunks.next().unwrap();
    assert_eq!(first["message"], json!({"role": "assistant", "content": "", "thinking": "Hm"}));
    assert_eq!((&first["model"], &first["done"]), (&json!("A:Latest"), &json!(false)));
    gateway.open_gate("finish");
    assert_eq!(chunks.next().unwrap()["message"]["content"], "Hi");
    let last = chunks.next().unwrap();
    let counts = json!({"done": true, "done_reason": "length", "prompt_eval_count": 10,
        "prompt_eval_duration": 1_500_000, "eval_count": 2, "eval_duration": 4_000_000});
    assert_eq!(merged(last.clone(), counts), last);
    assert_eq!(chunks.next(), None);

    let record = record(&gateway, 1);
    let logged = json!({"path": "/api/chat", "model": "a", "status": 200, "reused_tokens": 7});
    assert_eq!(merged(record.clone(), logged), record);
    assert_says(&gateway.get("/metrics").text, &["warmbunk_generated_tokens_total{model=\"a\"} 2"]);
}

#[test]
fn calls_arrive_whole_with_objects_as_their_arguments() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let pieces = piece(0, json!({"name": "f", "arguments": "{\n \"b\":"}))
        + &piece(1, json!({"name": "g"}))
        + &piece(0, json!({"arguments": "1}"}))
        + &event(json!({"tool_calls": [{"index": 0, "id": "new", "function": {"name": "h"}}]}));
    let usage =
        "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":5,\"completion_tokens\":6}}\n\n";
    let chunks: Vec<Value> =
        lines(&gateway, "/api/chat", steered("a", json!({"first": pieces + usage}))).collect();
    let calls = json!([
        {"function": {"index": 0, "name": "f", "arguments": {"b": 1}}},
        {"function": {"index": 1, "name": "g", "arguments": {}}},
        {"id": "new", "function": {"index": 2, "name": "h", "arguments": {}}},
    ]);
    assert_eq!((chunks.len(), &chunks[0]["message"]["tool_calls"]), (2, &calls));
    assert_eq!([&chunks[1]["prompt_eval_count"], &chunks[1]["eval_count"]], [5, 6]);
    assert_ne!(chunks[1]["eval_duration"], 0);
}

#[test]
fn a_stream_that_fails_ends_in_an_error() {
    let gateway = Home::new(TWO_MODELS).serve("");
    for (last, phrase) in [
        ("data: {\"error\":{\"message\":\"no memory\"}}\n\n".to_owned(), "no memory"),
        ("data: <html>\n\n".to_owned(), "not in the form of OpenAI's API"),
        (":\n\n".to_owned(), "broke off"),
        (
            piece(0, json!({"name": "f", "arguments": "{"})) + "data: [DONE]\n\n",
            "error parsing tool call",
        ),
    ] {
        let steering = json!({"first": event(json!({"content": "Hel"})), "last": last});
        let chunks: Vec<Value> = lines(&gateway, "/api/chat", steered("a", steering)).collect();
        assert_eq!((chunks.len(), &chunks[0]["message"]["content"]), (2, &json!("Hel")));
        assert_says(chunks[1]["error"].as_str().unwrap(), &[phrase]);
    }

    let mut chunks = lines(&gateway, "/api/chat", gated("a"));
    chunks.next().unwrap();
    signal(gateway.pid_of("a"), Signal::KILL);
    assert_says(chunks.next().unwrap()["error"].as_str().unwrap(), &["model 'a'", "; "]);
    assert_eq!(chunks.next(), None);
}

#[test]
fn a_heartbeat_is_a_chunk_without_content_and_a_client_that_leaves_cancels() {
    let preset = "[a]\nmodel = small.gguf\nload-gate = loaded\ngateway.heartbeat-after = 10ms\n";
    let gateway = Home::new(preset).serve("");
    let mut chunks = lines(&gateway, "/api/generate", merged(gated("a"), json!({"prompt": "Hi"})));
    let heartbeat = chunks.next().unwrap();
    assert_eq!((&heartbeat["response"], &heartbeat["done"]), (&json!(""), &json!(false)));
    gateway.open_gate("loaded");
    assert!(chunks.any(|chunk| chunk["response"] == "Hel"));
    drop(chunks);
    gateway.await_journal("hangup", 1);
    assert_eq!(record(&gateway, 1)["status"], 499);
}

#[test]
fn a_large_image_is_translated_too() {
    let home = Home::new("[a]\nmodel = small.gguf\nmmproj = eyes.gguf\n");
    write_projector(&home.path("eyes.gguf"), "vision");
    let gateway = home.serve("");
    let reply = json!({"choices": [{"message": {"content": "A cat", "reasoning": "Hm"}}]});
    let messages = json!([{"role": "user", "images": ["/9j/".repeat(1 << 19)]}]);
    let request = merged(
        steered("a", json!({"reply": reply})),
        json!({"messages": messages, "stream": false}),
    );
    let answer = gateway.post("/api/chat", request).assert_ok();
    assert_eq!(
        answer["message"],
        json!({"role": "assistant", "content": "A cat", "thinking": "Hm"})
    );
    assert_eq!(answer["done_reason"], "stop");
}

#[test]
fn a_command_and_a_peer_answer_too() {
    let far = Home::new(TWO_MODELS).serve("--api-key far-key");
    let gateway = Home::new(&format!(
        "[own]\ngateway.command = \"{}\" --host 127.0.0.1 --port ${{PORT}}\n\
         [far]\ngateway.url = http://{}\ngateway.model = b\ngateway.api-key = far-key\n",
        stand_in_engine().display(),
        far.address
    ))
    .serve("");
    for model in names(&gateway, "/api/tags") {
        assert_eq!(
            gateway.post("/api/chat", json!({"model": model})).assert_ok()["done_reason"],
            "load"
        );
        let chunks: Vec<Value> =
            lines(&gateway, "/api/chat", steered(&model, json!({"chunks": 2}))).collect();
        let texts: Vec<&Value> = chunks.iter().map(|chunk| &chunk["message"]["content"]).collect();
        assert_eq!(texts, [" token", " token", ""], "{chunks:?}");
        let shown = gateway.post("/api/show", json!({"model": model})).assert_ok();
        assert_eq!(shown["capabilities"], json!(["completion", "tools"]));
    }
    assert_eq!((far.starts(), names(&gateway, "/api/ps")), ("b".into(), vec!["own:latest".into()]));
    drop(far);
    assert_fails(&gateway.post("/api/chat", steered("far", json!({}))), 503, &["'far'"]);
}
