//! llama-server's own figures, from the pass in which `--fit` measures a section without loading it.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::support::{Home, eventually, real_engine};

/// MiB of weights, context and compute.
pub type Figures = [f64; 3];

/// Whether the engine under test has this option.
pub fn has_option(name: &str) -> bool {
    let help = Command::new(real_engine()).arg("--help").output().unwrap();
    String::from_utf8_lossy(&help.stdout).contains(&format!("--{name} "))
}

/// A software device: an `rpc` worker that computes on this machine's CPU.
pub struct Worker {
    process: Child,
    pub address: String,
}

impl Worker {
    pub fn start() -> Self {
        let program = real_engine().with_file_name("ggml-rpc-server");
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        // Under a shell that ignores SIGPIPE, so that it outlives an engine that is killed.
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "trap '' PIPE; exec \"$0\" -H 127.0.0.1 -p $1 -t 1"]);
        command.arg(&program).arg(address.port().to_string());
        assert!(program.exists(), "no {}: build it beside llama-server", program.display());
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let worker = Self { process, address: address.to_string() };
        eventually("the worker listens", || TcpStream::connect(address).is_ok());
        worker
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Runs llama-server until it prints a line with `last_words`, kills it, and returns its lines.
pub fn start_until(home: &Home, flags: &str, last_words: &str) -> Vec<String> {
    let socket = home.path("server.sock");
    let mut command = Command::new(real_engine());
    command.args(flags.split_whitespace().map(|word| word.trim_matches('\'')));
    // Its tables leave out weights that are repacked for the CPU.
    command.args(["--log-verbosity", "4", "--no-repack", "--host"]).arg(&socket);
    command.current_dir(home.path("")).env_clear().envs(VULKAN_DEVICE);
    let mut server = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = Vec::new();
    for line in BufReader::new(server.stderr.take().unwrap()).split(b'\n') {
        lines.push(String::from_utf8_lossy(&line.unwrap()).into_owned());
        if lines[lines.len() - 1].contains(last_words) {
            server.kill().unwrap();
            server.wait().unwrap();
            let _ = std::fs::remove_file(socket);
            return lines;
        }
    }
    panic!("llama-server {flags} ended with {}:\n{}", server.wait().unwrap(), lines.join("\n"));
}

/// Has a Vulkan build use Mesa's software device, which it would otherwise pass over.
pub const VULKAN_DEVICE: [(&str, &str); 1] = [("GGML_VK_VISIBLE_DEVICES", "0")];

/// The engine's figures on one device and in RAM, for a section that `--fit` cannot change.
pub fn measure(home: &Home, flags: &str) -> [Figures; 2] {
    let log = start_until(home, flags, "fitting params to free memory took");
    let rows: Vec<Figures> = log.iter().filter_map(|line| table_row(line)).collect();
    assert!(matches!(rows.len(), 2 | 4), "{flags}:\n{}", log.join("\n"));
    let mut sums = [rows[0], rows[1]];
    // A drafter has a second table, which repeats the main model's weights unless it has a file.
    let first_part = if flags.contains("--model-draft") { 0 } else { 1 };
    for (sum, drafter) in sums.iter_mut().zip(&rows[2..]) {
        (first_part..3).for_each(|part| sum[part] += drafter[part]);
    }
    sums
}

/// Parses a row of the engine's table of memory, such as `| - RPC0 (127.0.0.1:50052) | 24102 =
/// 24102 + (17147 = 14327 + 2646 + 174) + -17147 |`.
fn table_row(line: &str) -> Option<Figures> {
    let (_, parts) = line.split_once("|   - ")?.1.rsplit_once('=')?;
    let numbers = parts.split(['+', ')', '|']).take(3).map(|number| number.trim().parse().ok());
    numbers.collect::<Option<Vec<f64>>>()?.try_into().ok()
}
