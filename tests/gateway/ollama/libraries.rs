//! Ollama's own libraries for Python and JavaScript, which check the form of every reply.

use std::path::PathBuf;
use std::process::Command;

use super::*;

#[test]
fn the_official_libraries_work() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/get-sdks");
    let installed = Command::new(script).output().unwrap();
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    let sdks = PathBuf::from(String::from_utf8(installed.stdout).unwrap().trim());

    let gateway = Home::new(TWO_MODELS).serve("");
    let function = json!({"name": "weather", "arguments": "{\"city\":\"Paris\"}"});
    let message = json!({"content": "Hi", "tool_calls": [{"id": "1", "function": function}]});
    let steering = json!({"reply": {"choices": [{"message": message}]}, "first": event(message)});
    for (program, flags, source) in [
        ("bin/python", &["-c"][..], include_str!("libraries.py")),
        ("bin/node", &["--input-type=module", "--eval"], include_str!("libraries.mjs")),
    ] {
        let mut command = Command::new(sdks.join(program));
        command.args(flags).arg(source).arg(format!("http://{}", gateway.address));
        let output = command.arg(steering.to_string()).current_dir(&sdks).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
