//! `pull` beside curl, on loopback: `cargo bench --bench pull`. It needs curl, and 4 GiB in the
//! temporary folder.
#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout)]

#[allow(dead_code, unused_imports)]
#[path = "../tests/gateway/support/mod.rs"]
mod support;

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Instant;

use support::hub::{REPO, StandInHub};
use support::{Home, write_model};
use wait4::Wait4;

const ROUNDS: usize = 5;
const FILE: &str = "Toy-Q8_0.gguf";

/// Runs a command, and returns its seconds and its peak memory in MiB.
fn measure(mut command: Command) -> (f64, u64) {
    let start = Instant::now();
    let end = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap().wait4().unwrap();
    assert!(end.status.success(), "{command:?}");
    (start.elapsed().as_secs_f64(), end.rusage.maxrss >> 20)
}

fn main() {
    let hub = StandInHub::start();
    let home = Home::new("").with_hub(&hub);
    let original = home.path("original");
    write_model(&original, 0..10, 200);
    // By another program, since a child's peak memory starts at that of its parent.
    let digest = Command::new("sha256sum").arg(&original).output().unwrap().stdout;
    let digest = String::from_utf8_lossy(&digest[..64]).into_owned();
    hub.state().files.insert(FILE.to_owned(), (original, digest));
    let url = format!("{}/{REPO}/resolve/{}/{FILE}", hub.url, hub.state().commit);

    println!("2,000 MiB. pull also checks the SHA-256, and waits until the file is on the disk.");
    println!("pull s  pull MiB  curl s  curl and sync s  pull/curl  pull/(curl and sync)");
    for _ in 0..ROUNDS {
        let (pull, memory) = measure(home.command(&format!("pull {REPO}:Q8_0")));
        fs::remove_dir_all(home.path("hub")).unwrap();
        home.write("models-preset.ini", "");

        let mut command = Command::new("curl");
        command.args(["--fail", "--location", "--noproxy", "*", &url, "--output"]);
        command.arg(home.path("copy"));
        let (curl, _) = measure(command);
        let start = Instant::now();
        File::open(home.path("copy")).unwrap().sync_all().unwrap();
        let synced = curl + start.elapsed().as_secs_f64();
        fs::remove_file(home.path("copy")).unwrap();

        let ratios = format!("{:9.2}  {:20.2}", pull / curl, pull / synced);
        println!("{pull:6.2}  {memory:8}  {curl:6.2}  {synced:15.2}  {ratios}");
    }
}
