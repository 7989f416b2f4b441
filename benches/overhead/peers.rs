//! The bare engine and nginx.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::support::{Home, eventually};

/// A server to compare the gateway with. Dropping it kills its process.
pub struct Peer {
    process: Child,
    pub address: String,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Peer {
    /// Starts an engine, and returns before it listens.
    pub fn spawn_engine(program: &Path, home: &Home, args: &[&str]) -> Self {
        let port = free_port();
        let mut command = Command::new(program);
        command.args(args).args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        command
            .env_clear()
            .env("STAND_IN_DIR", home.path(""))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Self { process: command.spawn().unwrap(), address: format!("127.0.0.1:{port}") }
    }

    /// Starts an engine, and waits until it is ready.
    pub fn engine(program: &Path, home: &Home, args: &[&str]) -> Self {
        let engine = Self::spawn_engine(program, home, args);
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let health = || client.get(format!("http://{}/health", engine.address)).send();
        eventually("the bare engine is ready", || {
            health().is_ok_and(|reply| reply.status() == 200)
        });
        engine
    }

    /// Starts nginx before `engine`, set up as for streams: it buffers nothing, and logs each
    /// request.
    pub fn nginx(home: &Home, engine: &Self) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let target = &engine.address;
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"))
            .concat();
        home.write("nginx.conf", &format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
            http {{ {folders} access_log nginx.log; client_max_body_size 0;
                server {{ listen {address}; location / {{ proxy_pass http://{target};
                    proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off; }} }} }}"
        ));
        let program = which::which("nginx").or_else(|_| which::which("/usr/sbin/nginx"));
        let mut command = Command::new(program.expect("nginx is not installed"));
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(home.path(""));
        let process = command.spawn().unwrap();
        eventually("nginx listens", || TcpStream::connect(&address).is_ok());
        Self { process, address }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
