//! The routes of other kinds of server: audio, images, pages and WebSockets.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Barrier};

use reqwest::Method;
use serde_json::json;
use tungstenite::Message;
use tungstenite::client::IntoClientRequest;

use crate::proxying::scripted::{Scripted, json_response, send};
use crate::support::*;

#[test]
fn every_route_that_names_the_model_reaches_it() {
    let peer = Scripted::answering(json_response("200 OK", "{}"));
    let gateway = peer.behind_gateway("\nalias = comfyui_auto");
    let posts = "/v1/audio/speech /v1/audio/voices /v1/audio/translations /inference /rerank \
        /v1/images/generations /sdapi/v1/txt2img /audioapi/v1/tasks/run /v1/embeddings /slots/0 /new";
    for path in posts.split(' ') {
        gateway.post(path, json!({"model": "far"})).assert_ok();
        assert_eq!(peer.last().target(), path);
    }
    for (method, path, target) in [
        (Method::GET, "/v1/audio/voices?model=far", "/v1/audio/voices?model=far"),
        (Method::GET, "/sdapi/v1/loras?model=far", "/sdapi/v1/loras?model=far"),
        (Method::GET, "/props?model=far", "/props?model=far"),
        (Method::GET, "/upstream/far/v1/stream?a=1", "/v1/stream?a=1"),
        (Method::PUT, "/upstream/far/api/a%2Fb.json", "/api/a%2Fb.json"),
        (Method::DELETE, "/upstream/far/jobs/1", "/jobs/1"),
        (Method::POST, "/upstream/far/upload", "/upload"),
        (Method::POST, "/inference?model=far", "/inference?model=far"),
        (Method::GET, "/comfyui/queue", "/queue"),
    ] {
        let body = if method == Method::GET { &b""[..] } else { b"RIFF\xff\0" };
        Reply::to(gateway.request(method.clone(), path).body(body)).assert_ok();
        let got = peer.last();
        assert!(got.head.starts_with(&format!("{method} {target} ")), "{}", got.head);
        assert_eq!(
            (&got.body[..], got.header("content-length").is_some()),
            (body, !body.is_empty())
        );
    }
    let count = peer.count();
    gateway.get("/v1/audio/voices").assert_error(404, &["no route"]);
    let mut climber = TcpStream::connect(&gateway.address).unwrap();
    climber.write_all(b"GET /upstream/far/%2e%2e/keys HTTP/1.0\r\n\r\n").unwrap();
    assert_says(&std::io::read_to_string(climber).unwrap(), &["400", "`..`"]);
    assert_eq!(peer.count(), count);
}

#[test]
fn a_form_passes_byte_for_byte_but_for_the_name() {
    let peer = Scripted::answering(json_response("200 OK", "{}"));
    let gateway = peer.behind_gateway("\ngateway.model = whisper-1\ngateway.force.a = 1");
    let form = |name: &str| {
        let file =
            b"--x\r\nContent-Disposition: form-data; name=\"file\"; filename=\"far\"\r\n\r\n";
        let sound: Vec<u8> = (0..=255).cycle().take(2 << 20).collect();
        let field = format!("\r\n--x\r\ncontent-disposition: form-data; name=model\r\n\r\n{name}");
        [&file[..], &sound, field.as_bytes(), b"\r\n--x--\r\n"].concat()
    };
    for path in ["/v1/audio/transcriptions", "/v1/images/edits"] {
        let request = gateway.request(Method::POST, path).body(form("far"));
        Reply::to(request.header("content-type", "multipart/form-data; boundary=x")).assert_ok();
        assert!(peer.last().body == form("whisper-1"));
    }
}

#[test]
fn the_start_of_a_sound_arrives_before_its_end_is_made() {
    let has_start = Arc::new(Barrier::new(2));
    let client_has_start = has_start.clone();
    let peer = Scripted::start(None, move |_, connection| {
        send(
            connection,
            "HTTP/1.1 200 OK\r\ncontent-type: audio/wav\r\ncontent-length: 9\r\n\r\nRIFF",
        );
        client_has_start.wait();
        send(connection, b"\xff\n\n\0x");
    });
    let gateway = peer.behind_gateway("");
    let request = gateway.request(Method::POST, "/v1/audio/speech");
    let mut response = request.json(&json!({"model": "far", "stream": true})).send().unwrap();
    assert_eq!(response.content_length(), Some(9));
    let mut sound = vec![0; 4];
    response.read_exact(&mut sound).unwrap();
    has_start.wait();
    response.read_to_end(&mut sound).unwrap();
    assert_eq!(sound, b"RIFF\xff\n\n\0x");
    gateway.await_log("/v1/audio/speech 200");
}

#[test]
fn a_pages_redirect_stays_under_its_prefix() {
    let peer = Scripted::start(None, |request, connection| {
        let response = match request.target() {
            "/base/" => "302 Go\r\nlocation: /base/ui".to_owned(),
            "/base/ui" => {
                format!("307 Go\r\nlocation: http://{}/base/ui/?a", request.header("host").unwrap())
            }
            _ => "200 OK".to_owned(),
        };
        send(connection, json_response(&response, "{}"));
    });
    peer.behind_gateway("/base").get("/upstream/far").assert_ok();
    assert_eq!(peer.last().target(), "/base/ui/?a");
}

#[test]
fn a_websocket_passes_on_any_path_without_the_clients_key() {
    let peer = Scripted::start(None, |request, connection| {
        let key = request.header("sec-websocket-key").unwrap().as_bytes();
        let accept = tungstenite::handshake::derive_accept_key(key);
        let upgrade =
            "connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-protocol: realtime";
        send(
            connection,
            format!("HTTP/1.1 101 Go\r\n{upgrade}\r\nsec-websocket-accept: {accept}\r\n\r\n"),
        );
        let role = tungstenite::protocol::Role::Server;
        let mut socket = tungstenite::WebSocket::from_raw_socket(connection, role, None);
        while let Ok(message) = socket.read() {
            let _ = socket.send(message);
        }
    });
    let gateway = peer.behind_gateway("\ngateway.model = real");
    for (path, target) in [
        ("/v1/realtime?model=far", "/v1/realtime?model=real"),
        ("/v1/listen?model=far", "/v1/listen?model=real"),
        ("/upstream/far/ws", "/ws"),
    ] {
        let mut request = format!("ws://{}{path}", gateway.address).into_client_request().unwrap();
        let offer = "realtime, openai-insecure-api-key.clients-own".parse().unwrap();
        request.headers_mut().insert("sec-websocket-protocol", offer);
        let tcp = TcpStream::connect(&gateway.address).unwrap();
        tcp.set_read_timeout(Some(TIMEOUT)).unwrap();
        let (mut socket, _) = tungstenite::client(request, tcp).unwrap();
        socket.send(Message::text("hello")).unwrap();
        assert_eq!(socket.read().unwrap(), Message::text("hello"));
        let got = peer.last();
        assert_eq!(
            (got.target(), got.header("sec-websocket-protocol")),
            (target, Some("realtime"))
        );
    }
}
