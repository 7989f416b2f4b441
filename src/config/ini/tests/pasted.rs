//! Commands as people paste them, and template names as they guess them.

use super::*;

/// The arguments of a section that holds `lines`, and the messages about it.
fn reading(lines: &str) -> (String, Vec<String>) {
    let mut found = preset(&format!("[a]\n{lines}"));
    let section = found.sections.remove(0);
    assert_eq!(section.error, None, "{lines}");
    let messages = found.diagnostics.into_iter().map(|problem| problem.message);
    (section.options.args().join(" "), messages.collect())
}

const MEANT: &str = "--jinja --ctx-size 4096 --model x";

#[test]
fn a_separator_after_a_flag_does_not_swallow_the_flags_that_follow() {
    for lines in [
        "m = x\n--ctx-size = 4096 --jinja",
        "--ctx-size =4096 --jinja -m= x",
        "-c: 4096 -m : x --jinja ; note",
        "--jinja -c = 4096 --model = 'x'",
        "--model = x\n--ctx-size = 4096 --jinja \\",
        "llama-server -m = x -c = 4096 --jinja = true",
    ] {
        assert_eq!(reading(lines), (MEANT.to_owned(), vec![]), "{lines}");
    }
    let json = r#"{"a": "b --c"}"#;
    let kwargs = options(&format!("--chat-template-kwargs = {json} ; was --jinja"));
    assert_eq!(kwargs.text("chat-template-kwargs"), Some(json));
}

#[test]
fn a_wrappers_own_flags_do_not_reach_the_engine() {
    for (start, left_out) in [
        ("llama serve", None),
        ("llama.exe server", None),
        ("exec nohup llama-server", None),
        ("time -p /usr/bin/env -i A=1 llama-server", None),
        ("export A=1 && llama-server", None),
        ("taskset -c 0-7 llama-server", Some("`taskset`")),
        ("A=1 nice -n -5 llama serve", Some("`nice`")),
        ("numactl --interleave=all -m 0 \\\n  llama-server \\\n", Some("`numactl`")),
        ("sudo -u me -E llama-server", Some("`sudo`")),
        ("cd /opt/llama && llama-server", Some("`cd`")),
        ("my-wrapper -t 3 llama-server", Some("`my-wrapper`")),
        ("/opt/fork/llama-server", Some("`/opt/fork/llama-server`")),
        ("nohup ./llama serve", Some("`./llama`")),
        ("llama-server-cuda", Some("`llama-server-cuda`")),
        ("gateway.engine = ./fork\n/opt/llama-server", None),
    ] {
        let (args, messages) = reading(&format!("{start} -m x -c 4096 --jinja > log 2>&1 &"));
        assert_eq!(args, MEANT, "{start}");
        assert_eq!(messages.len(), usize::from(left_out.is_some()), "{start}: {messages:?}");
        assert!(left_out.is_none_or(|name| messages[0].contains(name)), "{start}: {messages:?}");
    }
}

#[test]
fn a_setting_that_names_the_engine_is_no_command() {
    for line in ["gateway.engine = /a/llama-server", "gateway.engine /a/llama-server"] {
        let found = preset(&format!("[a]\nm = x\n{line}"));
        assert_eq!(found.sections[0].policy.engine.as_deref(), Some("/a/llama-server"));
    }
    assert_eq!(options("--log-file llama-server -c 8").text("log-file"), Some("llama-server"));
}

#[test]
fn a_template_is_a_built_in_name_or_jinja() {
    let flags = FlagTable::from_help(
        "-m, --model FNAME  weights\n--jinja, --no-jinja  templates\n\
         --chat-template JINJA_TEMPLATE  list of built-in templates:\n  chatml, gemma,\n  llama3\n",
    );
    for (lines, severity, says) in [
        ("chatml", None, ""),
        ("{{ messages }}", None, ""),
        ("llama3\njinja = false", None, ""),
        ("llama3", Some(Severity::Warning), "`jinja = false`"),
        ("ChatML", Some(Severity::Warning), "`chatml`"),
        ("llama-3", Some(Severity::Error), "names are llama3, "),
        ("qwen", Some(Severity::Error), "the model's own"),
        ("qwen.jinja", Some(Severity::Error), "`chat-template-file = qwen.jinja`"),
    ] {
        let file = format!("[a]\nm = x\nchat-template = {lines}");
        let problem = read(file.as_bytes(), &flags, &CommandLine::default()).diagnostics.pop();
        assert_eq!(problem.as_ref().map(|problem| problem.severity), severity, "{lines}");
        assert!(problem.is_none_or(|problem| problem.hint.contains(says)), "{lines}");
    }
}

#[test]
fn tool_flags_count_in_their_order_and_reach_no_section() {
    let flags = FlagTable::from_help(
        "-m, --model FNAME  weights\n--tools TOOL1,TOOL2,...  tools\n\
         --ui-mcp-proxy, --no-ui-mcp-proxy  proxy\n-ag, --agent, -no-ag, --no-agent  both\n\
         --mcp-servers-config PATH  servers\n",
    );
    for (line, expected) in [
        ("-ag", "--tools all --ui-mcp-proxy"),
        ("--agent --tools read_file", "--tools read_file --ui-mcp-proxy"),
        ("--tools all --no-agent", "--no-ui-mcp-proxy"),
        ("--mcp-servers-config a.json", "--mcp-servers-config a.json"),
    ] {
        let command_line = CommandLine::read(&words(line), &flags, false).unwrap();
        let tools = command_line.tool_options(Options::default(), &flags);
        assert_eq!(tools.args().join(" "), expected);
        let found = read(b"[a]\nm = x\ntools = all", &flags, &command_line);
        assert_eq!(found.sections[0].options.args(), ["--model", "x"]);
        assert!(found.diagnostics[0].hint.contains("once for all models"));
    }
}
