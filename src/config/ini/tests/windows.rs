//! Presets as people write them on Windows.

use super::*;
use crate::config::ini::edit;

const PATHS: [&str; 7] = [
    r"C:\models\new\x.gguf",
    r"D:\My Models\Bob's\x.gguf",
    r"\\nas\share\a b\x.gguf",
    r"%USERPROFILE%\logs\",
    r"$env:TEMP\a b\",
    r".\logs\",
    r"C:\Bob's #1; (x86)\x.gguf",
];

#[test]
fn a_quoted_path_stays_as_it_is() {
    for path in PATHS {
        for lines in [
            format!("log-file = \"{path}\""),
            format!("log-file = \u{202a}\"{path}\""),
            format!("--log-file \"{path}\" --jinja"),
            format!("--log-file=\"{path}\"^\r\n --jinja"),
        ] {
            assert_eq!(options(&lines).text("log-file"), Some(path), "{lines}");
        }
    }
    assert_eq!(options(r"--log-file C:\logs\ -c 8").text("log-file"), Some(r"C:\logs\"));
}

#[test]
fn a_path_that_is_set_reads_back() {
    for path in PATHS {
        for file in ["[a]\r\nm = x\r\n", "[a]\r\n-m x --log-file y ^\r\n-c 8\r\n"] {
            let edited = edit::set(file.as_bytes(), "a", "log-file", path, &table()).unwrap();
            let found = read(&edited, &table(), &CommandLine::default());
            assert_eq!(found.sections[0].options.text("log-file"), Some(path), "{file}");
        }
    }
}

#[test]
fn commands_from_cmd_and_powershell_mean_the_same() {
    for lines in [
        "@echo off\nREM mine\n:: too\nSET A=1 \ncall LLAMA-SERVER.EXE ^\n -m x^\n -c 8 ^\n --jinja\npause",
        "set \"A=1\" && start llama-server.exe -m x -c 8 --jinja",
        "set A=1\nC:\\Program Files\\llama\\llama-server.exe ^\n-m \"x\" -c 8 --jinja",
        "$env:A = \"1\"\n& \"C:\\my llama\\llama-server.exe\" `\n -m 'x' `\n -c 8`\n --jinja",
        "$Env:A='1'; &\"C:\\my llama\\llama-server.exe\" -m x -c 8 --jinja *> log",
    ] {
        let section = preset(&format!("[a]\n{lines}")).sections.remove(0);
        assert_eq!(section.error, None, "{lines}");
        assert_eq!(section.options.args().join(" "), "--jinja --ctx-size 8 --model x", "{lines}");
        assert_eq!(section.policy.variables.get("A").map(String::as_str), Some("1"), "{lines}");
    }
}

#[test]
fn json_is_read_however_its_quotes_are_escaped() {
    for json in
        [r#""{\"a\":1}""#, r#""{""a"":1}""#, r#""{`"a`":1}""#, r#"'{\"a\":1}'"#, r#"{\"a\":1}"#]
    {
        let options = options(&format!("--chat-template-kwargs {json} --jinja"));
        assert_eq!(options.text("chat-template-kwargs"), Some(r#"{"a":1}"#), "{json}");
    }
}
