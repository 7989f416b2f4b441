//! A server that notes each request, and answers with the bytes that a test gives it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::{Gateway, Home};

/// A request as it came.
#[derive(Clone)]
pub struct Received {
    /// The first line and the headers, which are in lower case but for their values.
    pub head: String,
    pub body: Vec<u8>,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn target(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

pub trait Connection: Read + Write {}

impl<S: Read + Write> Connection for S {}

pub struct Scripted {
    pub port: u16,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Scripted {
    /// Runs `script` on each request, and then closes its connection.
    pub fn start(
        tls: Option<ServerConfig>,
        script: impl Fn(&Received, &mut dyn Connection) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), received: Arc::default() };
        let received = server.received.clone();
        let serve = Arc::new(move |connection: &mut dyn Connection| {
            if let Some(request) = read_request(connection) {
                received.lock().push(request.clone());
                script(&request, connection);
            }
        });
        let tls = tls.map(Arc::new);
        std::thread::spawn(move || {
            for mut tcp in listener.incoming().flatten() {
                let session = tls.clone().map(|config| ServerConnection::new(config).unwrap());
                let serve = serve.clone();
                std::thread::spawn(move || match session {
                    Some(session) => serve(&mut StreamOwned::new(session, tcp)),
                    None => serve(&mut tcp),
                });
            }
        });
        server
    }

    /// Answers each request with `response`.
    pub fn answering(response: String) -> Self {
        Self::start(None, move |_, connection| send(connection, &response))
    }

    /// A gateway whose section `far` is this server, with `rest` after the port of its URL.
    pub fn behind_gateway(&self, rest: &str) -> Gateway {
        Home::new(&format!("[far]\ngateway.url = http://127.0.0.1:{}{rest}\n", self.port)).serve("")
    }

    pub fn count(&self) -> usize {
        self.received.lock().len()
    }

    pub fn last(&self) -> Received {
        self.received.lock().last().unwrap().clone()
    }
}

/// A whole response. `status` may have more lines of headers after it.
pub fn json_response(status: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
    )
}

pub fn send(connection: &mut dyn Connection, bytes: impl AsRef<[u8]>) {
    let _ = connection.write_all(bytes.as_ref()).and_then(|()| connection.flush());
}

fn read_request(connection: &mut dyn Connection) -> Option<Received> {
    let mut reader = BufReader::new(connection);
    let mut request = Received { head: String::new(), body: Vec::new() };
    while !request.head.ends_with("\r\n\r\n") {
        reader.read_line(&mut request.head).ok().filter(|length| *length > 0)?;
    }
    request
        .body
        .resize(request.header("content-length").map_or(0, |text| text.parse().unwrap()), 0);
    reader.read_exact(&mut request.body).ok()?;
    Some(request)
}
