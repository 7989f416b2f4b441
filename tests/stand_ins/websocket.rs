//! `/v1/realtime`: a WebSocket that sends back what it gets.

use std::io;
use std::net::{TcpListener, TcpStream};

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use tungstenite::WebSocket;
use tungstenite::handshake::server::create_response_with_body;
use tungstenite::protocol::Role;

pub async fn echo(mut request: Request) -> Response {
    let Ok(response) = create_response_with_body(&request, Body::empty) else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    tokio::spawn(serve(hyper::upgrade::on(&mut request)));
    response
}

/// The WebSocket blocks, so it runs in a thread, at the other end of a pair of sockets.
async fn serve(upgrade: hyper::upgrade::OnUpgrade) -> io::Result<()> {
    let mut client = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let near = TcpStream::connect(listener.local_addr()?)?;
    let (far, _) = listener.accept()?;
    std::thread::spawn(move || {
        let mut socket = WebSocket::from_raw_socket(far, Role::Server, None);
        while let Ok(message) = socket.read() {
            let _ = socket.send(message);
        }
    });
    near.set_nonblocking(true)?;
    let mut near = tokio::net::TcpStream::from_std(near)?;
    tokio::io::copy_bidirectional(&mut client, &mut near).await.map(drop)
}
