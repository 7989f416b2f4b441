//! A running `warmbunk serve`.

use std::fs::File;
use std::ops::Deref;
use std::process::Child;

use super::{Home, Signal, eventually, signal};

/// A gateway's process, with its [`Home`]. Dropping it kills the process.
pub struct Gateway {
    home: Home,
    process: Child,
    pub address: String,
}

impl Deref for Gateway {
    type Target = Home;
    fn deref(&self) -> &Home {
        &self.home
    }
}

impl Gateway {
    pub(super) fn start(home: Home, args: &str) -> Self {
        let process = spawn(&home, "0", args);
        let mut gateway = Self { home, process, address: String::new() };
        gateway.await_address();
        gateway
    }

    /// Starts a new process in the same folder, without flags, after the last one has exited.
    pub fn start_again(&mut self) {
        self.process = spawn(&self.home, "0", "");
        self.await_address();
    }

    /// Like [`Self::start_again`], at the address that it had.
    pub fn start_again_on_its_port(&mut self) {
        self.process = spawn(&self.home, self.address.rsplit_once(':').unwrap().1, "");
        self.await_address();
    }

    fn await_address(&mut self) {
        eventually("the gateway listens", || {
            assert!(self.process.try_wait().unwrap().is_none(), "it exited");
            let log = self.log();
            let rest =
                log.split_once("listening on http://").and_then(|(_, rest)| rest.split_once('\n'));
            let Some((address, _)) = rest else {
                return false;
            };
            self.address = address.to_owned();
            true
        });
    }

    pub fn log(&self) -> String {
        self.read("log")
    }

    #[track_caller]
    pub fn await_log(&self, phrase: &str) {
        eventually(phrase, || self.log().contains(phrase));
    }

    /// The process id of the model's latest load.
    pub fn pid_of(&self, model: &str) -> u32 {
        let log = self.log();
        let (_, rest) = log.rsplit_once(&format!("loading {model} (pid ")).unwrap();
        rest.split(')').next().unwrap().parse().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, kind: Signal) {
        signal(self.process.id(), kind);
    }

    /// Waits for the gateway to exit, and returns its code. `None` if a signal ended it.
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the gateway exits", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap().code()
    }
}

fn spawn(home: &Home, port: &str, args: &str) -> Child {
    let log = File::create(home.path("log")).unwrap();
    home.command(&format!("serve --port {port} {args}")).stderr(log).spawn().unwrap()
}

impl Drop for Gateway {
    #[allow(clippy::print_stderr)]
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "the end of the gateway's log:\n{}",
                lines[lines.len().saturating_sub(200)..].join("\n")
            );
        }
    }
}
