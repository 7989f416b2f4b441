//! `/tools` and `/cors-proxy`, served by the real engine.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn home() -> Home {
    Home::new(TWO_MODELS).with_engine(real_engine())
}

/// The gateway's child that is no sentinel. No model is loaded in these tests.
fn tool_server(gateway: &Gateway) -> u32 {
    let is_engine = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.contains("--host"))
    };
    process::children(gateway.pid()).into_iter().find(is_engine).unwrap()
}

#[test]
fn without_a_flag_they_are_disabled_and_load_no_model() {
    let gateway = Home::new(TWO_MODELS).serve("");
    for path in ["/tools", "/cors-proxy", "/%74ools?model=a", "/upstream/a/tools"] {
        for reply in [gateway.get(path), gateway.post(path, json!({"model": "a"}))] {
            reply.assert_error(403, &["this feature is disabled", "--tools"]);
            assert_eq!(reply.json()["error"]["type"], "feature_disabled");
        }
    }
    assert_eq!(gateway.starts(), "");
}

#[test]
fn no_variable_for_tools_reaches_a_model() {
    let names = ["LLAMA_ARG_TOOLS", "LLAMA_ARG_AGENT", "LLAMA_ARG_MCP_SERVERS_CONFIG"];
    let home = names.iter().fold(Home::new(TWO_MODELS), |home, name| home.with_variable(name, "0"));
    let gateway = home.serve("");
    gateway.ask("a").assert_ok();
    for name in names {
        assert!(gateway.last_start()["variables"][name].is_null(), "{name}");
    }
}

#[test]
fn one_process_runs_the_tools_comes_back_after_a_crash_and_dies_with_the_gateway() {
    let gateway = home().with_variable("LLAMA_ARG_TOOLS", "read_file").serve("--api-key sesame");
    gateway.write("notes.txt", "a line of mine");
    let call = json!({"tool": "read_file", "params": {"path": "notes.txt"}});
    let read =
        |path| Reply::to(gateway.request(Method::POST, path).bearer_auth("sesame").json(&call));
    assert_eq!(gateway.post("/tools", call.clone()).status, 401);
    for path in ["/tools", "/upstream/a/tools"] {
        assert_says(&read(path).text, &["a line of mine"]);
    }
    let listed =
        Reply::to(gateway.request(Method::GET, "/tools").bearer_auth("sesame")).assert_ok();
    assert_eq!(listed.as_array().unwrap().len(), 1);

    signal(tool_server(&gateway), Signal::KILL);
    gateway.await_log("starting it again");
    eventually("the tools are back", || read("/tools").status == 200);
    let pid = tool_server(&gateway);
    gateway.signal(Signal::KILL);
    eventually("the tool server dies", || !is_alive(pid));
}

#[test]
fn with_tools_only_own_and_listed_pages_get_in() {
    let mut gateway = home().serve("--tools read_file --cors-origins https://chat.example");
    let status = |headers: &[(&str, &str)]| {
        let add = |request: reqwest::blocking::RequestBuilder, (name, value): &(&str, &str)| {
            request.header(*name, *value)
        };
        Reply::to(headers.iter().fold(gateway.request(Method::GET, "/tools"), add)).status
    };
    assert_eq!(status(&[("origin", &format!("http://{}", gateway.address))]), 200);
    assert_eq!(
        status(&[("origin", "https://chat.example"), ("sec-fetch-site", "cross-site")]),
        200
    );
    for header in [
        ("origin", "http://localhost:3000"),
        ("origin", "app://obsidian.md"),
        ("sec-fetch-site", "cross-site"),
        ("host", "host.docker.internal"),
    ] {
        assert_eq!(status(&[header]), 403, "{header:?}");
    }
    let pid = tool_server(&gateway);
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code(), Some(0));
    eventually("the tool server dies", || !is_alive(pid));
}

#[test]
fn tools_are_not_offered_to_the_network_without_a_key() {
    for flag in ["--tools read_file", "--ui-mcp-proxy"] {
        let (code, said) =
            home().run(&format!("serve --host 127.0.0.1,0.0.0.0 --reuse-port {flag}"));
        assert_eq!(code, 1, "{said}");
        assert_says(&said, &["no API key is set", "pass --api-key"]);
    }
}

#[test]
fn a_tool_that_the_engine_lacks_stops_the_start() {
    let (code, said) = home().run("serve --tools read_minds");
    assert_eq!(code, 1, "{said}");
    // The engine names the tool in its last line, but often exits before its log has printed that.
    assert_says(&said, &["the tool server", "check --tools"]);
}

fn engine_has(flag: &str) -> bool {
    let help = std::process::Command::new(real_engine()).arg("--help").output().unwrap();
    String::from_utf8_lossy(&help.stdout).contains(flag)
}

/// Notes its process id, and gives one answer that suits each of the protocol's three requests.
const MCP_SERVER: &str = r#"echo $$ >> mcp-pids
result='{"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},'
result="$result"' "tools": [{"name": "greet", "inputSchema": {"type": "object"}}],'
result="$result"' "content": [{"type": "text", "text": "'$GREETING'"}]}'
while read -r line; do
    case $line in *'"id":'*)
        id=${line#*'"id":'}
        echo '{"jsonrpc": "2.0", "id": '"${id%%[,\}]*}"', "result": '"$result}"
    esac
done"#;

#[test]
fn an_mcp_server_keeps_its_definition_private_and_dies_with_the_gateway() {
    let home = home();
    if !engine_has("--mcp-servers-json") {
        let (code, said) = home.run("serve --mcp-servers-json {}");
        assert_eq!(code, 2, "{said}");
        return assert_says(&said, &["unknown option `--mcp-servers-json`"]);
    }
    home.write("mcp.sh", MCP_SERVER);
    let server = json!({"command": "/bin/sh", "args": ["mcp.sh"], "env": {"GREETING": "sesame"}});
    let servers = json!({"mcpServers": {"mine": server}}).to_string();
    let gateway = home.with_variable("LLAMA_ARG_MCP_SERVERS_JSON", servers).serve("");
    let reply = gateway.post("/tools", json!({"tool": "mine_greet", "params": {}}));
    assert_eq!(reply.assert_ok()["plain_text_response"], "sesame");
    let command_line = std::fs::read_to_string(format!("/proc/{}/cmdline", tool_server(&gateway)));
    assert!(!command_line.unwrap().contains("sesame"));
    gateway.signal(Signal::KILL);
    for pid in gateway.read("mcp-pids").lines() {
        eventually("the MCP server dies", || !is_alive(pid.parse().unwrap()));
    }
}

#[test]
fn the_mcp_proxy_fetches_for_the_chat_page() {
    let allow_private = "--ui-mcp-proxy-allow-private-urls";
    let extra = if engine_has(allow_private) { allow_private } else { "" };
    let gateway = home().serve(&format!("--ui-mcp-proxy {extra}"));
    let fetched = gateway.get(&format!("/cors-proxy?url=http://{}/health", gateway.address));
    assert_eq!(fetched.assert_ok()["status"], "ok");
    assert_eq!(gateway.get("/tools").json()["error"]["type"], "feature_disabled");
}
