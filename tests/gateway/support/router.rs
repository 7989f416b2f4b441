//! llama-server's own router, to compare with.

use std::fs::File;
use std::net::TcpListener;
use std::process::{Child, Command};

use super::{Home, eventually, real_engine};

/// A running llama-server in router mode, which keeps one model loaded at a time.
pub struct Router {
    process: Child,
    pub address: String,
}

impl Router {
    pub fn start(home: &Home, preset: &str) -> Self {
        Self::start_with(home, preset, "")
    }

    /// Starts it with more flags. It logs to `router.log`.
    pub fn start_with(home: &Home, preset: &str, flags: &str) -> Self {
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let log = File::create(home.path("router.log")).unwrap();
        let mut command = Command::new(real_engine());
        command.args(["--models-preset", preset, "--port", &free.port().to_string()]);
        command
            .args(flags.split_whitespace())
            .env("HOME", home.path(""))
            .current_dir(home.path(""))
            .env("LLAMA_CACHE", "hub")
            .env("LLAMA_ARG_MODELS_MAX", "1");
        let process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let mut router = Self { process, address: free.to_string() };
        eventually("the router answers", || {
            assert!(
                router.process.try_wait().unwrap().is_none(),
                "the router refuses:\n{}",
                home.read(preset)
            );
            router.get("/health").is_some()
        });
        router
    }

    pub fn models(&self) -> Option<serde_json::Value> {
        self.get("/models")
    }

    fn get(&self, path: &str) -> Option<serde_json::Value> {
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let reply = client.get(format!("http://{}{path}", self.address)).send().ok()?;
        reply.error_for_status().ok()?.json().ok()
    }
}

/// Kills the router. Its children end when their input closes.
impl Drop for Router {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
