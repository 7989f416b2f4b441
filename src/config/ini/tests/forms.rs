//! A file as people save, type or paste it reads like a clean one.

use proptest::prelude::*;

use super::*;

const CLEAN: &str =
    "[a]\nmodel = /my models/é.gguf\nctx-size = 8\nflash-attn = on\nno-mmap = true\n";

fn args_of(file: &[u8]) -> Vec<String> {
    let mut found = read(file, &table(), &CommandLine::default());
    assert_eq!(found.sections.len(), 1);
    let section = found.sections.remove(0);
    assert_eq!((&*section.id, section.error), ("a", None));
    section.options.args()
}

pub fn encodings(text: &str) -> Vec<Vec<u8>> {
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let marked = format!("\u{feff}{text}");
    let latin1 = text.chars().map(|letter| u8::try_from(letter).unwrap_or(b'?')).collect();
    let little = u16::to_le_bytes;
    let big = u16::to_be_bytes;
    vec![
        text.into(),
        latin1,
        utf16(text, little),
        utf16(&marked, little),
        utf16(&marked, big),
        marked.into(),
    ]
}

#[test]
fn any_encoding_and_line_end() {
    for end in ["\n", "\r\n", "\r"] {
        for file in encodings(&CLEAN.replace('\n', end)) {
            assert_eq!(args_of(&file), args_of(CLEAN.as_bytes()));
        }
    }
}

#[test]
fn typed_and_pasted_lines() {
    for text in [
        "\t[ a ] # x\n  Model=/my models/é.gguf\n\u{a0}CTX_SIZE\u{a0}=\u{a0}8\u{200b}\n  ; x\n  // x\nFA = on\nNo-Mmap",
        "[a]\nmodel: /my models/é.gguf\nctx size = 8\nflash-attn ; x = y\nno-mmap = yes",
        "[a]\nmodel “/my models/é.gguf”\n--ctx-size = 8 \\\n-fa: on\nllama_arg_mmap = 0",
        "```ini\n[a]\n-m '/my models/é.gguf' -c 8 -fa --no-mmap # x\n```",
        "[a]\n$ ./bin/llama-server \\\n  --model /my\\ models/é.gguf \\\n  --ctx-size=8 --port 1\\\n  –flash-attn on —no-mmap",
        "[a]\nC:\\llama\\llama-server.exe -m /my models/é.gguf ^\n-c 4 --ctx-size 6 -c 8 `\n-fa on --no-mmap",
        "[a]\n--model=\"/my models/é.gguf\" -fa\n-c 8\n--no-mmap",
    ] {
        assert_eq!(args_of(text.as_bytes()), args_of(CLEAN.as_bytes()), "{text}");
    }
}

#[test]
fn values_keep_what_belongs_to_them() {
    let json = r##"{"stop": "#;"}"##;
    for (line, key, value) in [
        (format!("chat-template-kwargs = {json} ; x"), "chat-template-kwargs", json),
        (format!("chat-template-kwargs = '{json}'"), "chat-template-kwargs", json),
        (format!("chat-template-kwargs = \"{json}\""), "chat-template-kwargs", json),
        (format!("chat-template-kwargs = {json:?}"), "chat-template-kwargs", json),
        (format!("--chat-template-kwargs '{json}' -c 8"), "chat-template-kwargs", json),
        (format!("--chat-template-kwargs {json:?} -c 8"), "chat-template-kwargs", json),
        ("-ot exps=CPU -np -1".into(), "ot", "exps=CPU"),
        ("-ot exps=CPU -np -1".into(), "np", "-1"),
        ("-ot a=CPU \\\n--override-tensor b=CPU -ot c=CPU".into(), "ot", "a=CPU,b=CPU,c=CPU"),
        ("--temp 0.7 > log 2>&1 &".into(), "temp", "0.7"),
        ("ot exps=CPU".into(), "ot", "exps=CPU"),
        ("--samplers top_k;top_p".into(), "samplers", "top_k;top_p"),
        ("--log-file C:\\logs\\it's\\".into(), "log-file", "C:\\logs\\it's\\"),
        ("log-file C:\\x".into(), "log-file", "C:\\x"),
        ("log-file = \"a\" or \"b\"".into(), "log-file", "\"a\" or \"b\""),
        ("log-file = ; x".into(), "log-file", ""),
    ] {
        assert_eq!(options(&line).text(key), Some(value), "{line}");
    }
}

#[test]
fn variables_come_from_keys_and_from_a_pasted_command() {
    let found = preset(
        "[*]\nenv.A = 1\nENV.b = 2\n[a]\nexport B=6\nC=7 \\\nA=3 CUDA_X=\"4 5\" llama-server -m x",
    );
    let variables: Vec<_> = found.sections[0]
        .policy
        .variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    assert_eq!(variables, ["A=3", "B=6", "C=7", "CUDA_X=4 5", "b=2"]);
}

fn check_spans(file: &[u8]) {
    let text = parse(file).text;
    for span in read(file, &table(), &CommandLine::default())
        .diagnostics
        .iter()
        .filter_map(|problem| problem.span)
    {
        assert!(text.line(span.line).get(span.start..span.end).is_some(), "{span:?}");
    }
}

pub const FRAGMENTS: &str = r#"(\[|\]|\[a\]\n|=|:|;|#|"|'|“|”|\{|\}|\\|\*| |\xA0|\n|\r|,|é|-|–|0|k|c|m|fa|env\.|A=|alias|samplers|temp|llama-server|llama serve|nice|&&|&|\^|`|\$env:A|C:|set|-c|\PC){0,40}"#;

proptest! {
    #[test]
    fn no_text_makes_the_reader_panic_or_point_outside_a_line(text in FRAGMENTS, encoding in 0..6_usize) {
        check_spans(&encodings(&text)[encoding]);
    }

    #[test]
    fn nor_do_any_bytes(file in proptest::collection::vec(any::<u8>(), 0..200)) {
        check_spans(&file);
    }
}
