//! A client that costs next to nothing itself.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use serde_json::Value;

/// The bytes of a POST with this body.
pub fn request(path: &str, body: &Value) -> Vec<u8> {
    let body = body.to_string();
    let headers = format!(
        "Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    format!("POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}").into_bytes()
}

/// Sends a request on a new connection, and returns that to read the reply from.
pub fn send(address: &str, request: &[u8]) -> BufReader<TcpStream> {
    let mut connection = TcpStream::connect(address).unwrap();
    connection.set_nodelay(true).unwrap();
    connection.write_all(request).unwrap();
    BufReader::with_capacity(64 << 10, connection)
}

/// Reads the headers of a reply that must be a 200, and returns its length if it has one.
pub fn read_head(reply: &mut impl BufRead) -> Option<usize> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert!(reply.read_line(&mut head).unwrap() > 0, "the reply ends after {head:?}");
    }
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
}

/// The milliseconds from connecting to the reply's last byte.
pub fn timed(address: &str, request: &[u8]) -> f64 {
    let start = Instant::now();
    let mut reply = send(address, request);
    let mut body = Vec::new();
    match read_head(&mut reply) {
        Some(length) => drop(reply.take(length as u64).read_to_end(&mut body).unwrap()),
        None => {
            while !body.ends_with(b"\r\n0\r\n\r\n") {
                assert!(reply.read_until(b'\n', &mut body).unwrap() > 0);
            }
        }
    }
    start.elapsed().as_secs_f64() * 1000.0
}
