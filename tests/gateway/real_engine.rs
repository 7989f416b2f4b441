//! llama-server itself, with SmolLM2.

mod logs;
mod memory;

use parking_lot::{Mutex, MutexGuard};
use reqwest::Method;
use reqwest::blocking::multipart::{Form, Part};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Lets one test at a time run a real engine, since several starve each other of cores.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock()
}

fn home(preset: &str) -> Home {
    let home = Home::new(preset).with_engine(real_engine());
    std::os::unix::fs::symlink(real_model(), home.path("smollm2-135m-instruct.gguf")).unwrap();
    home
}

/// Models `a` and `b`; `lines` go into `b`.
fn serve(lines: &str) -> Gateway {
    let shared = "model = smollm2-135m-instruct.gguf\nthreads = 1\nctx-size = 2048\ntemp = 0\ngateway.share = off";
    home(&format!("[*]\n{shared}\n[a]\nalias = first\n[b]\n{lines}")).serve("--models-max 1")
}

fn question(model: &str) -> Value {
    let messages = json!([{"role": "user", "content": "What is the capital of France?"}]);
    json!({"model": model, "messages": messages, "max_tokens": 12})
}

fn with(mut request: Value, more: Value) -> Value {
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    request
}

fn story(tokens: u32) -> Option<Value> {
    Some(with(question("a"), json!({"stream": true, "ignore_eos": true, "max_tokens": tokens})))
}

#[test]
fn the_starter_preset_answers_in_every_dialect() {
    let _turn = take_turn();
    let gateway = home(include_str!("../../presets/starter.ini")).serve("--temp 0 --threads 1");
    let responses =
        json!({"model": "smol", "input": question("")["messages"], "max_output_tokens": 12});
    let completion =
        json!({"model": "smol", "prompt": "The capital of France is", "max_tokens": 4});
    for (path, request, last_event) in [
        (CHAT, question("smol"), "[DONE]"),
        ("/v1/messages", question("smol-long"), "message_stop"),
        ("/v1/responses", responses, "response.completed"),
        ("/v1/completions", completion, "[DONE]"),
    ] {
        assert_says(&gateway.post(path, request.clone()).assert_ok().to_string(), &["Paris"]);
        let stream = gateway.events(path, Some(with(request, json!({"stream": true}))));
        assert_says(&stream.rest(), &["Paris", last_event]);
    }
    assert_eq!(gateway.entry("smol-long")["meta"]["n_ctx"], 8192);
}

#[test]
fn the_other_routes_reach_the_engine() {
    let _turn = take_turn();
    let gateway = serve("embeddings = true\npooling = mean");
    let tokens =
        gateway.post("/tokenize", json!({"model": "first", "content": "Hello there"})).assert_ok();
    let text = gateway.post("/detokenize", with(tokens, json!({"model": "a"}))).assert_ok();
    assert_eq!(text["content"], "Hello there");
    assert_eq!(
        gateway.get("/props?model=a").assert_ok()["default_generation_settings"]["n_ctx"],
        2048
    );

    // This model can do none of these, and the engine itself says so.
    let infill = json!({"model": "a", "input_prefix": "", "input_suffix": ""});
    gateway.post("/infill", infill).assert_error(501, &["Infill"]);
    gateway
        .post("/v1/rerank", json!({"model": "a", "query": "", "documents": [""]}))
        .assert_error(501, &["reranking"]);
    let form =
        Form::new().part("file", Part::bytes(&b"RIFF"[..]).file_name("x.wav")).text("model", "a");
    let audio = gateway.request(Method::POST, "/v1/audio/transcriptions").multipart(form);
    Reply::to(audio).assert_error(501, &["audio"]);

    let embedded =
        gateway.post("/v1/embeddings", json!({"model": "b", "input": "Hello"})).assert_ok();
    assert_eq!(embedded["data"][0]["embedding"].as_array().unwrap().len(), 576);
}

#[test]
fn a_context_overflow_arrives_as_the_engines_400() {
    let _turn = take_turn();
    let messages = json!([{"role": "user", "content": "word ".repeat(3000)}]);
    let reply = serve("").post(CHAT, json!({"model": "a", "messages": messages, "stream": true}));
    reply.assert_error(400, &["exceeds the available context size"]);
    assert_eq!(reply.json()["error"]["type"], "exceed_context_size_error");
}

#[test]
fn a_swap_and_a_shutdown_each_let_the_stream_finish() {
    let _turn = take_turn();
    let mut gateway = serve("");
    let mut stream = gateway.events(CHAT, story(60));
    stream.next();
    assert_says(&gateway.post(CHAT, question("b")).assert_ok().to_string(), &["Paris"]);
    assert_says(&stream.rest(), &["\"finish_reason\":\"length\"", "[DONE]"]);

    let mut stream = gateway.events(CHAT, story(60));
    stream.next();
    gateway.signal(Signal::TERM);
    assert_says(&stream.rest(), &["\"finish_reason\":\"length\"", "[DONE]"]);
    assert_eq!(gateway.exit_code(), Some(0));
}

#[test]
fn a_client_that_leaves_stops_the_generation() {
    let _turn = take_turn();
    let gateway = serve("");
    gateway.post(CHAT, question("a")).assert_ok();
    let slots = || gateway.get("/slots?model=a").assert_ok().as_array().unwrap().clone();
    let is_generating = || slots().iter().any(|slot| slot["is_processing"] == true);
    for stream in [true, false] {
        let client = gateway.ask_and_hold(with(story(1900).unwrap(), json!({"stream": stream})));
        eventually("it generates", is_generating);
        drop(client);
        eventually("it stops", || !is_generating());
        let decoded =
            slots().into_iter().filter_map(|slot| slot["next_token"][0]["n_decoded"].as_u64());
        assert!(decoded.max().unwrap() < 1900);
    }
}

#[test]
fn a_crash_is_an_error_event_and_the_next_request_loads_again() {
    let _turn = take_turn();
    let gateway = serve("");
    let mut stream = gateway.events(CHAT, story(1900));
    stream.next();
    signal(gateway.pid_of("a"), Signal::KILL);
    assert_says(&stream.rest(), &["data: {\"error\"", "'a' crashed"]);
    gateway.post(CHAT, question("a")).assert_ok();
}

#[test]
fn a_rejected_flag_evicts_nothing_and_a_failed_load_is_quoted() {
    let _turn = take_turn();
    let gateway = serve("device = Nowhere0\n[c]\nmodel = small.gguf");
    gateway.post(CHAT, question("a")).assert_ok();
    gateway.ask("b").assert_error(400, &["invalid device: Nowhere0"]);
    assert_eq!(gateway.state("a"), "loaded");
    gateway.ask("c").assert_error(400, &["unknown model architecture: 'toy'"]);
}

#[test]
fn the_router_accepts_an_export_and_gives_it_the_same_options() {
    let _turn = take_turn();
    let preset = "version = 1\n[*]\n  Temp = 0,5\ngateway.ttl = 5m\n[a]\nalias = z\nload-mode = none\njinja = no\n\
        -m \"smollm2-135m-instruct.gguf\" -c 512 -fa -nkvo \\\nchat-template-kwargs = '{\"x\": 1}'\n";
    let home = home(preset);
    let (code, exported) = home.run("export");
    assert_eq!(code, 0, "{exported}");
    home.write("exported.ini", &exported);

    let list = Router::start(&home, "exported.ini").models().unwrap();
    let mut theirs = list["data"][0]["status"]["args"].as_array().unwrap()[1..].to_vec();
    // Only newer routers set the colours.
    for own in ["--host", "--port", "--alias", "--log-colors"] {
        if let Some(at) = theirs.iter().position(|word| word == own) {
            theirs.drain(at..at + 2);
        }
    }
    assert_eq!(json!(theirs), home.check("")["models"][0]["args"]);
    assert_eq!(list["data"][0]["aliases"], json!(["z"]));
}

/// Some need a later build or a fork, so an option or a drafter may be unknown to this one.
#[test]
fn the_example_presets_lack_only_their_files_and_engines() {
    let later = ["moe-cache-mib", "shared-device-memory-mib", "draft-dflash", "reasoning-preserve"];
    let home = home("");
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/presets")).unwrap();
    for example in examples.map(|entry| entry.unwrap().path()) {
        let text = std::fs::read_to_string(&example).unwrap();
        home.write("models-preset.ini", &text.replace("gateway.engine", "; gateway.engine"));
        for problem in home.check("")["diagnostics"].as_array().unwrap() {
            let message = problem["message"].as_str().unwrap();
            let is_excused = message.contains("No such file")
                || later.iter().any(|name| {
                    message.contains(&format!("`{name}` is"))
                        || message.ends_with(&format!("option `{name}`"))
                });
            assert!(
                is_excused || problem["severity"] == "note",
                "{}: {message}",
                example.display()
            );
        }
    }
}

#[test]
fn the_reply_after_a_warm_return_is_that_of_an_engine_that_never_stopped() {
    let _turn = take_turn();
    let log: String = (0..105).map(|line| format!("Line {line} of the log is fine. ")).collect();
    for slots in ["", "parallel = 1"] {
        let gateway = serve(&format!("threads = 2\n{slots}"));
        let ask = |messages: &Value| {
            gateway
                .post(CHAT, json!({"model": "b", "messages": messages, "max_tokens": 16}))
                .assert_ok()
        };
        let opening = json!({"role": "user", "content": log});
        let first = ask(&json!([opening]));
        let history = json!([opening, first["choices"][0]["message"], {"role": "user", "content": "Tell a story."}]);
        // The title has the conversation saved, and moved to the engine's own cache.
        gateway.post(CHAT, question("b")).assert_ok();
        let never_stopped = ask(&history);
        gateway.post(CHAT, question("b")).assert_ok();
        gateway.post(CHAT, question("a")).assert_ok();
        let warm = ask(&history);

        let reused = [&warm, &never_stopped].map(|it| it["timings"]["cache_n"].as_u64().unwrap());
        assert!(reused[0] >= reused[1] && reused[1] > 1024, "{reused:?}");
        assert_eq!(warm["choices"][0]["message"], never_stopped["choices"][0]["message"]);
        assert_eq!(gateway.log().matches("from a saved conversation").count(), 1);
    }
}

#[test]
fn a_shared_process_samples_with_each_sections_values_in_every_dialect() {
    let _turn = take_turn();
    let shared = "model = smollm2-135m-instruct.gguf\nthreads = 1\nctx-size = 512\nparallel = 1";
    let gateway = home(&format!("[*]\n{shared}\n[cold]\ntemp = 0.25\n[hot]\ntop-k = 7")).serve("");
    for path in [CHAT, "/v1/messages", "/v1/responses", "/v1/completions"] {
        for (model, expected) in [("cold", [0.25, 40.0]), ("hot", [0.8, 7.0])] {
            let prompts = json!({"input": "Hi", "prompt": "Hi", "max_tokens": 2, "stream": true});
            let reply = gateway.events(path, Some(with(question(model), prompts))).rest();
            assert!(
                reply.contains(&format!("\"model\":\"{model}\"")) && !reply.contains("cold+"),
                "{reply}"
            );
            let used = &gateway.get("/slots?model=hot").assert_ok()[0]["params"];
            let used = ["temperature", "top_k"]
                .map(|key| (used[key].as_f64().unwrap() * 100.0).round() / 100.0);
            assert_eq!(used, expected, "{path}");
        }
    }
    assert_eq!(gateway.log().matches("INFO loading").count(), 1);
}

#[test]
fn bench_times_only_the_new_tokens_at_a_depth() {
    let _turn = take_turn();
    let home = home("[a]\nmodel = smollm2-135m-instruct.gguf\nctx-size = 512");
    let row = &home.json("bench --prompt-tokens 48 --generate-tokens 4 --depth 100 --repeats 2")["rows"]
        [0];
    assert_eq!(
        [&row["outcome"], &row["depth"], &row["prompt_tokens"]],
        [&json!("ok"), &json!(100), &json!(48)]
    );
    assert!(
        ["prompt_tps", "generation_tps", "cpu_percent"]
            .iter()
            .all(|key| row[key].as_f64() > Some(0.0))
    );
}

#[test]
fn streams_back_to_back_and_in_a_burst_all_end_well() {
    let _turn = take_turn();
    let gateway = serve("");
    let stream = || assert_says(&gateway.events(CHAT, story(1)).rest(), &["[DONE]"]);
    (0..100).for_each(|_| stream());
    std::thread::scope(|scope| (0..50).for_each(|_| drop(scope.spawn(stream))));
}

#[test]
fn a_long_prompt_is_not_taken_for_a_hang() {
    let _turn = take_turn();
    let gateway = serve("device = none\nctx-size = 8192\ngateway.stall-timeout = 2s");
    let outlasts_two_limits = |words: usize| {
        let prompt = "word ".repeat(words);
        let request =
            json!({"model": "b", "prompt": prompt, "n_predict": 1, "cache_prompt": false});
        gateway.post("/completion", request).assert_ok()["timings"]["prompt_ms"].as_f64().unwrap()
            > 4000.0
    };
    // A faster machine needs a longer prompt.
    assert!([250, 500, 1000, 2000, 4000, 8000].into_iter().any(outlasts_two_limits));
    assert_eq!(gateway.log().matches("INFO loading").count(), 1);
}

#[test]
fn a_frozen_engine_is_replaced() {
    let _turn = take_turn();
    let gateway = serve(&format!("gateway.stall-timeout = {SILENCE_LIMIT}"));
    gateway.post(CHAT, question("b")).assert_ok();
    let frozen = gateway.pid_of("b");
    signal(frozen, Signal::STOP);
    eventually("it answers again", || gateway.post(CHAT, question("b")).status == 200);
    gateway.await_log("'b' stopped answering");
    assert!(!is_alive(frozen));
}
