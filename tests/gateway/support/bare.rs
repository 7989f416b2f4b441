//! A llama-server with no gateway before it, to compare with.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::TcpListener;
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use reqwest::blocking::Client;

use super::{Home, TIMEOUT, real_engine};

/// An HTTP client that opens a connection for each request, and waits as long as a real model
/// takes over a long prompt.
pub fn client() -> &'static Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        let builder = Client::builder().no_proxy().pool_max_idle_per_host(0);
        builder.timeout(4 * TIMEOUT).build().unwrap()
    });
    &CLIENT
}

/// The keys and values of a section's lines. Of two lines with one key, the later counts.
fn entries(lines: &str) -> BTreeMap<&str, &str> {
    lines.lines().filter_map(|line| line.split_once(" = ")).collect()
}

/// A preset's section with these lines, each key once.
pub fn section(name: &str, lines: &str) -> String {
    let lines = entries(lines).into_iter().map(|(key, value)| format!("{key} = {value}\n"));
    format!("[{name}]\n{}", lines.collect::<String>())
}

/// A running llama-server with one model. Dropping it kills the process.
pub struct BareEngine {
    process: Child,
    pub address: String,
}

impl BareEngine {
    /// Starts it in `home` as a section with these lines would be, and waits until it has loaded.
    pub fn start(home: &Home, lines: &str) -> Self {
        let client = client();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let log_name = format!("engine-{}.log", address.port());
        let log = File::create(home.path(&log_name)).unwrap();
        let mut command = Command::new(real_engine());
        command.env_clear().env("HOME", home.path("")).current_dir(home.path(""));
        command.args(["--port", &address.port().to_string()]);
        for (key, value) in entries(lines) {
            if let Some(variable) = key.strip_prefix("env.") {
                command.env(variable, value);
            } else if value == "false" {
                command.arg(format!("--no-{key}"));
            } else if !key.starts_with("gateway.") {
                command.args([&format!("--{key}"), value]);
            }
        }
        let process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let mut engine = Self { process, address: address.to_string() };
        let start = Instant::now();
        let health = format!("http://{address}/health");
        while !client.get(&health).send().is_ok_and(|reply| reply.status().is_success()) {
            let is_starting = engine.process.try_wait().unwrap().is_none();
            assert!(is_starting && start.elapsed() < TIMEOUT, "{}", home.read(&log_name));
            // A benchmark times this, so it looks more often than `eventually`.
            std::thread::sleep(Duration::from_millis(1));
        }
        engine
    }
}

impl Drop for BareEngine {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
