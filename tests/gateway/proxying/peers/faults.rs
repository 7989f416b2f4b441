//! Peers that are down, that break off, that refuse the key, or that lead in a circle.

use std::net::TcpListener;

use serde_json::json;

use crate::proxying::scripted::{Scripted, json_response, send};
use crate::support::*;

const STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n";

fn section(name: &str, address: &str) -> String {
    format!("[{name}]\ngateway.url = http://{address}\n")
}

#[test]
fn a_peer_that_is_down_is_named_and_serves_once_it_is_back() {
    let mut far = Home::new(TWO_MODELS).serve("");
    let near = Home::new(&section("b", &far.address)).serve("");
    let stream = near.open_stream("b");
    far.signal(Signal::KILL);
    far.exit_code();
    assert_says(&stream.rest(), &["\"error\"", &far.address, "broke off"]);
    near.ask("b").assert_error(503, &["'b'", &far.address, "refuses connections", "gateway.url"]);
    far.start_again_on_its_port();
    near.ask("b").assert_ok();
}

/// Linux drops the attempts that find a listener's backlog full, as a firewall would.
#[test]
#[cfg(target_os = "linux")]
fn a_peer_that_drops_connections_or_a_handshake_is_given_up() {
    let [full, mute] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    socket2::SockRef::from(&full).listen(0).unwrap();
    let [full_address, mute_address] = [&full, &mute].map(|own| own.local_addr().unwrap());
    let _filler = std::net::TcpStream::connect(full_address).unwrap();
    let preset = section("full", &full_address.to_string())
        + &format!("[mute]\ngateway.url = https://{mute_address}\n");
    let home = Home::new(&preset).with_variable("SSL_CERT_FILE", "own.crt");
    home.write("own.crt", &rcgen::generate_simple_self_signed([]).unwrap().cert.pem());
    let gateway = home.serve("");
    let handshake = gateway.ask_in_background("mute");
    gateway.ask("full").assert_error(503, &["'full'", "has not taken the connection"]);
    handshake.join().unwrap().assert_error(503, &["'mute'", "has not finished the TLS handshake"]);
}

#[test]
fn a_peer_that_never_answers_is_given_up_after_the_stall_timeout() {
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let preset = section("far", &mute.local_addr().unwrap().to_string());
    let gateway = Home::new(&format!("{preset}gateway.stall-timeout = 100ms")).serve("");
    gateway.ask("far").assert_error(503, &["'far'", "has gone silent", "gateway.stall-timeout"]);
}

#[test]
fn a_request_that_was_read_is_not_sent_again() {
    let peer = Scripted::start(None, |request, connection| {
        if !request.text().contains("drop") {
            send(connection, json_response("200 OK", "{}"));
        }
    });
    let gateway = peer.behind_gateway("");
    gateway.ask("far").assert_ok();
    let reply = gateway.post(CHAT, json!({"model": "far", "drop": true}));
    reply.assert_error(503, &["'far'", "without an answer", "not sent again"]);
    gateway.ask("far").assert_ok();
    assert_eq!(peer.count(), 3);
}

#[test]
fn an_answer_that_is_cut_in_any_way_ends_in_an_error() {
    let chunked =
        format!("{STREAM_HEAD}transfer-encoding: chunked\r\n\r\n11\r\ndata: {{}}\n\ndata: {{\r\n");
    let cut_streams = [
        format!("{STREAM_HEAD}\r\ndata: {{}}\n\ndata: {{"),
        format!("{chunked}0\r\n\r\n"),
        chunked,
    ];
    let peer = Scripted::start(None, |request, connection| {
        let request: serde_json::Value = serde_json::from_slice(&request.body).unwrap();
        send(connection, request["response"].as_str().unwrap());
    });
    let gateway = peer.behind_gateway("");
    let ask =
        |path, response: &str| gateway.post(path, json!({"model": "far", "response": response}));
    for response in &cut_streams {
        for (path, start) in [(CHAT, "data: {\"error\""), ("/v1/messages", "event: error\n")] {
            let text = ask(path, response).text;
            assert!(text.starts_with(&format!("data: {{}}\n\n{start}")), "{text}");
            assert_says(&text, &["'far'", "broke off"]);
        }
    }
    let whole = json_response("200 OK", "{\"a\": 1}");
    ask(CHAT, &whole[..whole.len() - 2]).assert_error(503, &["'far'", "broke off"]);
    for end in ["data:[DONE]", "data: {\"finish_reason\": \"stop\"}\n\n", "data: {\"error\":1}\n\n"]
    {
        assert_eq!(ask(CHAT, &format!("{STREAM_HEAD}\r\n{end}")).text, end);
    }
}

#[test]
fn a_refused_key_is_the_sections_and_is_never_shown() {
    let body = r#"{"error":{"message":"peer-key is no good"}}"#;
    let peer = Scripted::start(None, move |request, connection| {
        let status = if request.target() == CHAT { "401 No" } else { "429 No\r\nretry-after: 7" };
        send(connection, json_response(status, body));
    });
    peer.behind_gateway("")
        .ask("far")
        .assert_error(401, &["'far'", "wants a key", "gateway.api-key"]);
    let gateway = peer.behind_gateway("\ngateway.api-key = peer-key");
    let refused = gateway.ask("far");
    refused.assert_error(401, &["'far'", "refuses the key in `gateway.api-key`"]);
    let other = gateway.post("/v1/embeddings", json!({"model": "far"}));
    assert_eq!((other.status, other.headers["retry-after"].as_bytes()), (429, &b"7"[..]));
    assert_eq!(other.json()["error"]["message"], "*** is no good");
    gateway.await_log("embeddings 429");
    assert!(!(refused.text + &gateway.log()).contains("peer-key"));
}

#[test]
fn an_error_with_the_status_200_shows_no_key_either() {
    let error = r#"{"error":{"message":"peer-key or query-key is no good"}}"#;
    for response in [json_response("200 OK", error), format!("{STREAM_HEAD}\r\ndata: {error}\n\n")]
    {
        let peer = Scripted::answering(response);
        let gateway = peer.behind_gateway("/?key=query-key\ngateway.api-key = peer-key");
        let request = json!({"model": "far", "messages": [{"role": "user", "content": "Hi"}]});
        for path in [CHAT, "/api/chat"] {
            assert_says(&gateway.post(path, request.clone()).text, &["*** or *** is no good"]);
        }
    }
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Scripted::answering(json_response("200 OK", "{}"));
    let place = format!("http://127.0.0.1:{}/new", elsewhere.port);
    let peer = Scripted::answering(json_response(&format!("307 Go\r\nlocation: {place}"), ""));
    let gateway = peer.behind_gateway("\ngateway.api-key = peer-key");
    gateway.ask("far").assert_error(502, &["'far'", &place, "gateway.url"]);
    assert_eq!(elsewhere.count(), 0);
}

#[test]
fn a_loop_is_refused_but_a_way_back_to_another_model_is_not() {
    let [first, second] = [(); 2].map(|()| Home::new(TWO_MODELS).serve(""));
    let sections = section("self", &first.address)
        + &section("round", &second.address)
        + &section("back", &second.address);
    first.write("models-preset.ini", &format!("[a]\nmodel = small.gguf\n{sections}"));
    let sections = section("round", &first.address) + &section("back", &first.address);
    second.write("models-preset.ini", &format!("{sections}gateway.model = a\n"));
    for gateway in [&first, &second] {
        gateway.get("/models?reload=1").assert_ok();
    }
    for name in ["self", "round"] {
        first.ask(name).assert_error(508, &[name, "loop of peers", "gateway.url"]);
    }
    first.ask("back").assert_ok();
    second.await_log("model=back");
    assert_eq!(second.log().matches("model=round").count(), 1);
}
