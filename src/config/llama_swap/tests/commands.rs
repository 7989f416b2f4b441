//! What each kind of `cmd` becomes.

use super::*;
use crate::config::command::Quoting;
use crate::config::llama_swap::words;

/// The section's lines for a `cmd`, which is written as a block in this `style`, joined by `|`.
fn section_of(style: &str, command: &str) -> String {
    let lines = command.replace('\n', "\n      ");
    let text = preset(&format!("models:\n  a:\n    cmd: {style}\n      {lines}\n"));
    Vec::from_iter(text.lines().skip(1)).join("|")
}

#[test]
fn llama_server_becomes_an_ordinary_section() {
    for (command, section) in [
        ("llama-server --host 0.0.0.0 --port ${PORT} -a b -m x", "model = x"),
        (
            "env A=1 B=2 /opt/llama-server-cuda -m x",
            "gateway.engine = /opt/llama-server-cuda|model = x|env.A = 1|env.B = 2",
        ),
        ("llama serve --model=x --top_p 1", "gateway.engine = llama|model = x|top-p = 1"),
        (
            "llama-server -m x \\\n# ${none} --jinja\n-fa -t -1 -khad",
            "model = x|flash-attn = on|threads = -1|-khad = true",
        ),
        (
            "llama-server --ctx-size 1 -m x -c 2 --mmap --no-mmap",
            "ctx-size = 2|model = x|no-mmap = true",
        ),
        (
            "llama-server -m x -ot a=CPU --override-tensor 'b\\.c=CPU'",
            "model = x|override-tensor = a=CPU,b\\.c=CPU",
        ),
        ("llama-server -m '/my models/#1' --stop #2", "model = '/my models/#1'|stop = '#2'"),
        (
            "llama-server -m x --say '-- a\nb' --log p${PORT}",
            r#"model = x|say = json"-- a\nb"|log = p5800"#,
        ),
        ("llama-server -m \"x y", "model = x y"),
        (
            r#""C:\My Apps\llama-server.exe" -m D:\a\b.gguf --j "{\"a\": 1}""#,
            r#"gateway.engine = C:\My Apps\llama-server.exe|model = D:\a\b.gguf|j = {"a": 1}"#,
        ),
        (r"LLAMA-SERVER.EXE -m it's\b.gguf", r"model = it's\b.gguf"),
        (
            r"/mnt/c/llama-server.exe -m 'C:\a b'",
            r"gateway.engine = /mnt/c/llama-server.exe|model = C:\a b",
        ),
    ] {
        assert_eq!(section_of("|", command), section);
    }
}

#[test]
fn a_command_that_llama_swap_would_garble_is_read_as_it_was_meant() {
    for (style, command, section) in [
        (
            "|",
            "llama-server -m x # don't use -c 1\n--jinja # yes\n-c 2",
            "model = x|jinja = true|ctx-size = 2",
        ),
        (
            ">",
            "llama-server -m x # don't\n# --mlock\n-c 2 # more\n--jinja",
            "model = x|ctx-size = 2|jinja = true",
        ),
        ("|", "llama-server.exe ^\n-m C:\\x ^\n--j '{\"a\": 1}'", r#"model = C:\x|j = {"a": 1}"#),
        (
            ">",
            "llama-server \\\n-m my x.gguf \\\n--jinja true --j {\"a\": 1}",
            r#"model = my x.gguf|jinja = true|j = {"a": 1}"#,
        ),
        (">", "# the old one\n\nllama-server -m x > log 2>&1", "model = x"),
    ] {
        assert_eq!(section_of(style, command), section);
    }
}

#[test]
fn any_other_command_keeps_its_words() {
    for command in [
        "taskset -c 0-7 llama-server -m x --port ${PORT}",
        "llama-server --models-dir d --port ${PORT}",
        "llama-server -m x --lora-scaled a 0.5 --port ${PORT}",
        "llama-server -m x -l 1+1 -l 2+1 --port ${PORT}",
        "./llama-server.sh -m x ${PORT}",
        r#""C:\whisper\server.exe" --inference-path "" ${PORT}"#,
        r##"sh -c "a; exec b > c" "#1" ${PORT}"##,
    ] {
        assert_eq!(section_of("|", command), format!("gateway.command = {command}"));
    }
    let script = section_of("|", "sh -c 'a\nb ${PORT}'");
    assert_eq!(script, r#"gateway.command = json"sh -c \"a\nb ${PORT}\"""#);
    let long = section_of(">", &format!("run {}-p ${{PORT}}", "--a-flag value ".repeat(8)));
    assert_eq!(long.matches(" \\|    --a-flag").count(), 1, "{long}");
}

#[test]
fn a_servers_own_key_goes_to_it_and_guards_the_gateway() {
    let yaml = "models:\n  a: {cmd: 'llama-server -m x --api-key k1'}\n  \
        b: {cmd: 'vllm ${PORT}', env: [VLLM_API_KEY=k2]}\n";
    let keys = |yaml: &str| {
        let config = served(yaml).unwrap();
        Vec::from_iter(config.api_keys.iter().map(|key| key.expose())).join(" ")
    };
    assert_eq!(keys(yaml), "k1 k2");
    assert_eq!(keys(&format!("{yaml}apiKeys: [${{env.SECRET}}]")), "hunter2");
    assert!(preset(yaml).contains("gateway.api-key = k2") && !preset(yaml).contains("k1"));
    let with_file = served("models: {a: {cmd: 'llama-server -m x --api-key-file f'}}").unwrap();
    assert!(with_file.sections[0].diagnostics[0].is_error());
}

proptest::proptest! {
    #[test]
    fn joined_words_split_into_the_same(
        words in proptest::collection::vec(r#"[a é"'\\#;$`^\n-]{0,5}"#, 1..4),
        is_for_windows: bool,
    ) {
        let quoting = if is_for_windows { Quoting::Windows } else { Quoting::Posix };
        proptest::prop_assert_eq!(quoting.split(&words::join(&words, quoting)), Some(words));
    }
}
