//! What an engine gets for a request, and which requests reach none.

use super::*;

const PNG: &str = "iVBORw0KGgoAAAANSUhEUg==";

/// Sends `request` with `options`, and returns the path and the body that the engine has got.
fn translated(gateway: &Gateway, path: &str, request: Value, options: Value) -> (String, Value) {
    let steering = json!({"note": true, "reply": {"content": "Hi"}}).to_string();
    let options = merged(options, json!({"stop": [steering]}));
    let request = merged(request, json!({"model": "a", "stream": false, "options": options}));
    gateway.post(path, request).assert_ok();
    let mut noted = gateway.journal("request").pop().unwrap();
    let body = noted["body"].as_object_mut().unwrap();
    body.retain(|key, _| !["model", "stream", "stop"].contains(&key.as_str()));
    (noted["uri"].as_str().unwrap().to_owned(), noted["body"].take())
}

#[test]
fn options_are_renamed_and_those_of_a_load_cause_none() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let messages = json!([{"role": "user", "content": "Hi"}]);
    let schema = json!({"type": "object"});
    for (request, options, expected) in [
        (
            json!({"tools": [{"function": {"name": "f"}}]}),
            json!({}),
            json!({"tools": [{"type": "function", "function": {"name": "f"}}]}),
        ),
        (
            json!({"tools": [], "format": "", "think": null}),
            json!({"num_ctx": 99, "id_slot": 1}),
            json!({}),
        ),
        (
            json!({"format": "json", "think": false}),
            json!({"num_predict": 5.0, "top_k": 3, "temperature": 0.5, "num_ctx": 8192, "min_p": null}),
            json!({"max_tokens": 5, "top_k": 3, "temperature": 0.5,
                "response_format": {"type": "json_object", "schema": schema},
                "chat_template_kwargs": {"enable_thinking": false}}),
        ),
        (
            json!({"format": schema, "think": "low", "logprobs": true}),
            json!({"num_predict": -1, "seed": -1, "repeat_last_n": -1, "num_gpu": 0}),
            json!({"repeat_last_n": 4096, "logprobs": true, "top_logprobs": 1,
                "response_format": {"type": "json_schema", "json_schema": {"name": "schema", "schema": schema}},
                "chat_template_kwargs": {"enable_thinking": true, "reasoning_effort": "low"}}),
        ),
    ] {
        let request = merged(request, json!({"messages": messages}));
        let expected = merged(expected, json!({"messages": messages}));
        assert_eq!(
            translated(&gateway, "/api/chat", request, options),
            (CHAT.to_owned(), expected)
        );
    }
    assert_eq!(gateway.starts(), "a");
}

#[test]
fn results_are_paired_with_calls_by_id_name_or_order() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let call = |name: &str| json!({"function": {"name": name, "arguments": {"x": 1}}});
    let calls = [call("f"), call("f"), call("g"), merged(call("f"), json!({"id": "own"}))];
    let messages = json!([
        {"role": "User", "content": "Go"},
        {"role": "assistant", "thinking": "Hm", "tool_calls": calls},
        {"role": "tool", "content": "1", "tool_call_id": "own"},
        {"role": "tool", "content": "2", "tool_name": "g"},
        {"role": "tool", "content": "3"},
        {"role": "tool", "content": "4", "tool_call_id": "an id that the client has dropped"},
    ]);
    let (_, body) = translated(&gateway, "/api/chat", json!({"messages": messages}), json!({}));
    let [question, reply, results @ ..] = &body["messages"].as_array().unwrap()[..] else {
        panic!("{body}");
    };
    assert_eq!(
        [&question["role"], &reply["content"], &reply["reasoning_content"]],
        ["user", "", "Hm"]
    );
    let function = json!({"name": "f", "arguments": "{\"x\":1}"});
    assert_eq!(
        reply["tool_calls"][0],
        json!({"type": "function", "id": "call00001", "function": function})
    );
    let ids: Vec<&Value> = results.iter().map(|result| &result["tool_call_id"]).collect();
    assert_eq!(ids, ["own", "call00003", "call00001", "call00002"]);
}

#[test]
fn generate_takes_the_template_or_none_or_fills_a_gap() {
    let home = Home::new("[a]\nmodel = small.gguf\nmmproj = eyes.gguf\n");
    write_projector(&home.path("eyes.gguf"), "vision");
    let gateway = home.serve("");
    let image =
        json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{PNG}")}});
    let wrapped = format!("data:image/x;base64,{}\r\n{}", &PNG[..8], &PNG[8..]);
    let messages = json!([
        {"role": "system", "content": "S"},
        {"role": "user", "content": [{"type": "text", "text": "P"}, image, image]},
    ]);
    for (request, path, expected) in [
        (json!({"system": "S", "images": [PNG, wrapped]}), CHAT, json!({"messages": messages})),
        (json!({"raw": true}), "/v1/completions", json!({"prompt": "P"})),
        (json!({"template": "{{ .Prompt }}"}), "/v1/completions", json!({"prompt": "P"})),
        (json!({"suffix": "X"}), "/infill", json!({"input_prefix": "P", "input_suffix": "X"})),
    ] {
        let request = merged(request, json!({"prompt": "P"}));
        assert_eq!(
            translated(&gateway, "/api/generate", request, json!({})),
            (path.to_owned(), expected)
        );
    }
}

#[test]
fn a_context_brings_its_conversation_back() {
    let gateway = Home::new(TWO_MODELS).serve("");
    let request = steered("a", json!({"first": event(json!({"content": "Grüß \"dich\""}))}));
    let request = merged(request, json!({"prompt": "One", "system": "S"}));
    let context = lines(&gateway, "/api/generate", request).last().unwrap()["context"].take();
    let (_, body) = translated(
        &gateway,
        "/api/generate",
        json!({"prompt": "Two", "context": context}),
        json!({}),
    );
    let turns = [("system", "S"), ("user", "One"), ("assistant", "Grüß \"dich\""), ("user", "Two")];
    assert_eq!(
        body["messages"],
        json!(turns.map(|(role, text)| json!({"role": role, "content": text})))
    );
}

#[test]
fn a_bad_request_is_explained_and_loads_nothing() {
    let gateway = Home::new(TWO_MODELS).serve("--max-body 2MiB");
    let with_image = |image| json!({"messages": [{"role": "user", "images": [image]}]});
    for (route, fields, status, phrase) in [
        ("chat", json!({"model": "nobody"}), 404, "model 'nobody' not found"),
        ("show", json!({"model": "nobody"}), 404, "model 'nobody' not found"),
        ("chat", json!({"model": ""}), 400, "model is required"),
        ("chat", json!({"stream": "yes"}), 400, "`stream`"),
        ("chat", json!({"keep_alive": "5"}), 400, "`keep_alive`"),
        ("chat", json!({"options": {"top_k": "many"}}), 400, "`top_k`"),
        ("chat", json!({"options": 1}), 400, "`options`"),
        ("chat", json!({"format": "yaml"}), 400, "`format`"),
        ("chat", json!({"tools": [{"name": "f"}]}), 400, "`tools`"),
        ("chat", json!({"think": "hard"}), 400, "`think`"),
        ("chat", json!({"messages": [{"role": "user", "content": [1]}]}), 400, "not a string"),
        ("chat", json!({"messages": vec![json!({"role": ""}); 70_000]}), 400, "over 65536 items"),
        ("chat", with_image("photos/cat.png"), 400, "not base64"),
        ("chat", with_image(PNG), 500, "`mmproj`"),
        ("chat", json!({"padding": "x".repeat(2 << 20)}), 413, "--max-body"),
        ("generate", json!({"raw": true, "system": "S"}), 400, "raw mode"),
        ("generate", json!({"template": "{{ .System }}"}), 400, "chat-template-file"),
        ("generate", json!({"context": [1, 2, 3]}), 400, "`context`"),
        ("embed", json!({"input": "x"}), 501, "embeddings = true"),
        ("embed", json!({"input": [1]}), 400, "`input`"),
        ("create", json!({}), 501, "warmbunk add"),
        ("blobs/sha256:aa", json!({}), 501, "does not offer"),
        ("tags", json!({}), 404, "send a GET"),
    ] {
        let request = merged(merged(steered("a", json!({})), json!({"prompt": "Hi"})), fields);
        assert_fails(&gateway.post(&format!("/api/{route}"), request), status, &[phrase]);
    }
    for (body, phrase) in
        [("", "missing request body"), ("[]", "not an object"), ("{", "not valid JSON")]
    {
        assert_fails(
            &Reply::to(gateway.request(Method::POST, "/api/chat").body(body)),
            400,
            &[phrase],
        );
    }
    assert_fails(
        &Reply::to(gateway.request(Method::DELETE, "/api/delete")),
        501,
        &["warmbunk remove"],
    );
    assert_eq!(gateway.starts(), "");
}

#[test]
fn ollamas_port_has_the_same_guards_and_no_prefix() {
    let flags = "--ollama-port 0 --api-prefix /llm --api-key secret --cors-origins http://own.test";
    let mut gateway = Home::new(TWO_MODELS).serve(flags);
    let page = Reply::to(gateway.request(Method::GET, "/")).text;
    assert_says(&page, &["<title>warmbunk", "Ollama is running"]);

    let log = gateway.log();
    let (_, rest) = log.split_once("Ollama's clients may use http://").unwrap();
    gateway.address = rest.lines().next().unwrap().to_owned();
    assert_eq!(gateway.get("/").text, "Ollama is running");
    assert_eq!(Reply::to(gateway.request(Method::HEAD, "/")).status, 200);
    assert_eq!(
        Reply::to(gateway.request(Method::GET, "/").header("accept", "text/html")).text,
        page
    );

    assert_fails(&gateway.get("/api/tags"), 401, &["Invalid API Key"]);
    let load = || {
        let request = gateway.request(Method::POST, "/api/chat").bearer_auth("secret");
        request
            .header("content-type", "multipart/form-data; boundary=x")
            .body("\u{feff}{\"model\":\"a\"}")
    };
    assert_fails(
        &Reply::to(load().header("origin", "http://other.test")),
        403,
        &["--cors-origins"],
    );
    assert_eq!(Reply::to(load()).assert_ok()["done_reason"], "load");

    let (_, port) = gateway.address.rsplit_once(':').unwrap();
    let (code, output) = gateway.run(&format!("serve --port 0 --ollama-port {port}"));
    assert_ne!(code, 0);
    assert_says(&output, &["stop Ollama", "--ollama-port"]);
}
