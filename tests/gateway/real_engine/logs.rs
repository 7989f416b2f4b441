//! The engine's output, in each of its formats.

use rustix::process::Signal;
use serde_json::json;

use super::{question, serve, take_turn};
use crate::accuracy::server::has_option;
use crate::support::*;

/// The options for each format that this build has.
fn formats() -> Vec<&'static str> {
    let mut formats = vec!["", "log-prefix = false", "log-timestamps = false", "log-colors = on"];
    if has_option("log-jsonl") {
        formats.push("log-jsonl = true");
    }
    formats
}

#[test]
fn a_failed_load_is_quoted_in_plain_words() {
    let _turn = take_turn();
    for format in formats() {
        let gateway = serve(&format!("model = small.gguf\nverbose = true\n{format}"));
        let reply = gateway.ask("b");
        reply.assert_error(400, &["unknown model architecture: 'toy'"]);
        assert!(!reply.text.contains("msg"), "{}", reply.text);
        assert_says(&gateway.run("logs").1, &["error loading model: unknown model architecture"]);
    }
}

#[test]
fn a_verbose_engines_prompt_is_no_part_of_its_crash() {
    let _turn = take_turn();
    let lines = "E cudaMalloc failed: out of memory PRIVATE\n0.00.000.001 E failed to allocate PRIVATE\n\
        {\"type\":\"log\",\"level\":\"error\",\"msg\":\"out of memory PRIVATE\"}\nerror: bad_alloc PRIVATE\n";
    let messages = json!([{"role": "user", "content": format!("Why?\n{lines}")}]);
    for format in formats() {
        let gateway = serve(&format!("verbose = true\n{format}"));
        let request =
            json!({"model": "b", "messages": messages, "stream": true, "ignore_eos": true});
        let mut stream = gateway.events(CHAT, Some(request));
        stream.next();
        signal(gateway.pid_of("b"), Signal::ABORT);
        let end = stream.rest();
        let error = end.lines().rfind(|line| line.contains("crashed")).unwrap();
        assert!(!error.contains("PRIVATE") && !error.contains("free some"), "{format}: {error}");
        // Without times, a quoted line that starts with a level cannot be told from a message.
        let logs = gateway.run("logs").1;
        assert!(format.contains("timestamps") || !logs.contains("PRIVATE"), "{format}: {logs}");
        gateway.post(CHAT, question("b")).assert_ok();
    }
}
