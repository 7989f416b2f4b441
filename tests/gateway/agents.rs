//! Turns, shared processes, `current` and heartbeats.

mod real_variants;

use serde_json::{Value, json};

use crate::support::*;

const VARIANTS: &str = "[*]\nmodel = small.gguf\ntop-k = 7\n\
    [cold]\ntemp = 0.25\nchat-template-kwargs = {\"a\": 1}\n[hot]\ntemp = 1.5\n";

/// The body that the engine got, and the model that its reply names.
fn sent(gateway: &Gateway, path: &str, request: Value) -> (Value, Value) {
    let mut reply = gateway.post(path, request).assert_ok();
    (serde_json::from_str(reply["body"].as_str().unwrap()).unwrap(), reply["model"].take())
}

#[test]
fn a_model_is_held_against_another_client_but_not_against_its_own() {
    for (session, starts) in [("other", "a"), ("mine", "a b a")] {
        let preset = TWO_MODELS.replace("[a]", "[a]\ngateway.hold = 1h\ngateway.patience = 1h");
        let gateway = Home::new(&preset).serve("--models-max 1");
        let ask = |model: &str, session: &str, gate: Option<&str>| {
            let request =
                gateway.request(reqwest::Method::POST, CHAT).header("x-session-id", session);
            let request = request.json(&json!({"model": model, "gate": gate}));
            std::thread::spawn(|| request.send().map(|reply| reply.text()).is_ok())
        };
        let first = ask("a", "mine", Some("finish"));
        gateway.await_journal("gate", 1);
        let side = ask("b", session, None);
        // What comes in a reply's last moment is taken for the next request of its client.
        eventually("b has waited for half a second", || {
            let status = gateway.status();
            let since = status["waiting"][0]["since"].as_f64();
            since.is_some_and(|since| status["now"].as_f64().unwrap() - since > 0.5)
        });
        gateway.open_gate("finish");
        first.join().unwrap();
        if session == "mine" {
            side.join().unwrap();
        }
        ask("a", "mine", None).join().unwrap();
        assert_eq!(gateway.starts(), starts);
    }
}

#[test]
fn variants_share_a_process_and_each_request_carries_its_sections_values() {
    let gateway = Home::new(VARIANTS).serve("--models-max 1");
    for path in [CHAT, "/completion", "/v1/responses", "/v1/messages"] {
        let cold = json!({"model": "cold", "temperature": 0.25, "chat_template_kwargs": {"a": 1}});
        assert_eq!(sent(&gateway, path, json!({"model": "cold"})), (cold, json!("cold")));
        let own = json!({"model": "hot", "temperature": 0});
        assert_eq!(sent(&gateway, path, own.clone()), (own, json!("hot")));
    }
    assert_eq!([gateway.values_of("--top-k"), gateway.values_of("--temperature")], ["7", "-"]);
    assert_eq!([gateway.state("cold"), gateway.state("hot")], ["loaded", "loaded"]);
    assert_eq!(gateway.get("/models").assert_ok()["data"].as_array().unwrap().len(), 2);

    gateway.run("set hot temp 2");
    gateway.get("/models?reload=1").assert_ok();
    assert_eq!(sent(&gateway, CHAT, json!({"model": "hot"})).0["temperature"], 2);
    assert_eq!(gateway.journal("start").len(), 1);
}

#[test]
fn a_value_that_a_dialect_cannot_carry_gets_a_process_of_its_own() {
    let preset = "[*]\nmodel = small.gguf\n[plain]\n[picky]\nmin-p = 0.5\n[long]\nc = 512";
    let gateway = Home::new(preset).serve("--models-max 1");
    gateway.ask("plain").assert_ok();
    assert_eq!(sent(&gateway, CHAT, json!({"model": "picky"})).0["min_p"], 0.5);
    gateway.post("/v1/messages", json!({"model": "picky"})).assert_ok();
    gateway.ask("picky").assert_ok();
    gateway.ask("long").assert_ok();
    assert_eq!([gateway.starts(), gateway.values_of("--min-p")], ["plain picky long", "- 0.5 -"]);
}

#[test]
fn autocomplete_does_not_become_current() {
    let gateway = Home::new(TWO_MODELS).serve("");
    gateway.ask("a").assert_ok();
    for path in ["/v1/completions", "/completion", "/infill"] {
        gateway.post(path, json!({"model": "b"})).assert_ok();
        assert_eq!(gateway.ask("current").assert_ok()["model"], "a");
    }
}

#[test]
fn a_value_that_a_request_might_read_differently_keeps_its_section_apart() {
    let lines =
        ["repeat-last-n = -1", "top-k = -1", "min-p = 2", "temp = 1e-40", "sampler-seq = k"];
    for line in lines {
        let gateway = Home::new(&format!("[*]\nmodel = small.gguf\n[a]\n[b]\n{line}")).serve("");
        gateway.ask("a").assert_ok();
        assert_eq!(sent(&gateway, CHAT, json!({"model": "b"})).0, json!({"model": "b"}), "{line}");
        assert_eq!(gateway.starts(), "a b");
    }
    let home = Home::new("[*]\nmodel = small.gguf\n[a]\n[b]\nn-predict = -1");
    let gateway = home.with_variable("LLAMA_ARG_N_PREDICT", "5").serve("");
    gateway.ask("a").assert_ok();
    gateway.ask("b").assert_ok();
    assert_eq!(gateway.values_of("--n-predict"), "- -1");
}

#[test]
fn a_shared_process_fails_and_is_announced_under_each_sections_name() {
    let gateway = Home::new(&VARIANTS.replace("top-k = 7", "fail-load = broken")).serve("");
    let mut events = gateway.events("/models/sse", None);
    gateway.ask("hot").assert_error(400, &["model 'hot' failed to load"]);
    assert_says(&(events.next() + &events.next()), &["\"cold\"", "\"hot\""]);
}

#[test]
fn current_is_the_chat_model_last_used_and_causes_no_swap() {
    let gateway = Home::new(&format!("{TWO_MODELS}[e]\nembeddings = true")).serve("--models-max 2");
    gateway.ask("current").assert_error(400, &["none has been yet"]);
    gateway.ask("a").assert_ok();
    gateway.ask("b").assert_ok();
    gateway.post("/v1/embeddings", json!({"model": "e"})).assert_ok();
    assert_eq!(gateway.ask("current").assert_ok()["model"], "b");
    assert_eq!(gateway.starts(), "a b e");
    assert!(!gateway.get("/v1/models").text.contains("current"));
}

fn loading_slowly() -> Gateway {
    Home::new(&format!("{TWO_MODELS}load-gate = loaded\ngateway.heartbeat-after = 10ms")).serve("")
}

#[test]
fn a_waiting_stream_beats_in_its_dialect_and_then_carries_the_answer_untouched() {
    let gateway = loading_slowly();
    let beats = [
        (CHAT, ": keep-alive\n\n"),
        ("/v1/messages", "event: ping\ndata: {\"type\":\"ping\"}\n\n"),
    ];
    let open = |path| gateway.events(path, Some(json!({"model": "b", "stream": true})));
    let mut streams = beats.map(|(path, beat)| (open(path), beat));
    for (stream, beat) in &mut streams {
        assert_eq!([stream.next(), stream.next()], [*beat, *beat]);
    }
    gateway.open_gate("loaded");
    for (stream, beat) in streams {
        assert_eq!(stream.rest().replace(beat, ""), "data: first\n\ndata: [DONE]\n\n");
    }
}

#[test]
fn a_response_is_created_once_and_keeps_its_id() {
    let gateway = loading_slowly();
    let event = |kind| {
        format!("event: response.{kind}\ndata: {}\n\n", json!({"response": {"id": "resp_engine"}}))
    };
    let request =
        json!({"model": "b", "stream": true, "first": event("created") + &event("completed")});
    let mut stream = gateway.events("/v1/responses", Some(request));
    let created = stream.next();
    let created: Value =
        serde_json::from_str(created.strip_prefix("event: response.created\ndata: ").unwrap())
            .unwrap();
    gateway.open_gate("loaded");
    let rest = stream.rest();
    assert_says(&rest, &["response.completed", created["response"]["id"].as_str().unwrap()]);
    assert!(!rest.contains("response.created") && !rest.contains("resp_engine"), "{rest}");
}

#[test]
fn an_error_has_its_status_before_the_first_beat_and_is_an_event_after_it() {
    let gateway = loading_slowly();
    let request = |model| json!({"model": model, "stream": true, "status": 400});
    gateway.post(CHAT, request("a")).assert_error(400, &["too long"]);
    let streams = [CHAT, "/v1/messages", "/v1/responses"]
        .map(|path| gateway.events(path, Some(request("b"))));
    gateway.open_gate("loaded");
    let phrases = ["\ndata: {\"error\":", "event: error\n", "\"code\":\"context_length_exceeded\""];
    for (stream, phrase) in streams.into_iter().zip(phrases) {
        assert_says(&stream.rest(), &[phrase, "too long"]);
    }
}
