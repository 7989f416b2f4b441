//! What reading ahead gains a load that has had to wait: `cargo bench --bench read_ahead`.
//!
//! It copies a model into the temporary folder, which must be on a disk, and goes by that disk's
//! speed. A fast one leaves little to gain. To throttle it, run the benchmark in a cgroup, which
//! takes root:
//!
//! ```sh
//! systemd-run --scope -p 'IOReadBandwidthMax=/tmp 200M' cargo bench --bench read_ahead
//! ```
//!
//! `WARMBUNK_BENCH_MODEL` names a larger model than the tests' own.
#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout)]

#[allow(dead_code, unused_imports)]
#[path = "../tests/gateway/support/mod.rs"]
mod support;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;
use support::{Gateway, Home, real_engine, real_model, stand_in_engine};

const ROUNDS: usize = 7;

fn drop_from_cache(path: &Path) {
    let file = File::open(path).unwrap();
    file.sync_all().unwrap();
    rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
}

/// Reads the whole file, and returns how long that took.
fn read(path: &Path) -> Duration {
    let start = Instant::now();
    let mut file = std::io::BufReader::with_capacity(1 << 20, File::open(path).unwrap());
    std::io::copy(&mut file, &mut std::io::sink()).unwrap();
    start.elapsed()
}

/// Has `section` wait for another model's answer, and returns the seconds from the end of that
/// answer to its own first token. The other model is a stand-in, so that it takes no CPU time.
fn load_after_waiting(gateway: &Gateway, section: &str, wait: Duration) -> f64 {
    let stream = gateway.open_stream("other");
    let request = json!({"model": section, "prompt": "Hello", "n_predict": 1});
    let waiter = gateway.post_in_background("/completions", request);
    std::thread::sleep(wait);
    let start = Instant::now();
    gateway.open_gate("finish");
    stream.rest();
    waiter.join().unwrap().assert_ok();
    let seconds = start.elapsed().as_secs_f64();
    fs::remove_file(gateway.path("finish")).unwrap();
    // The pages of a running engine cannot be dropped.
    gateway.ask("other").assert_ok();
    seconds
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    let source = std::env::var_os("WARMBUNK_BENCH_MODEL")
        .map_or_else(|| real_model().to_owned(), PathBuf::from);
    let home = Home::new(&format!(
        "[*]\ngateway.hold = off\ngateway.patience = 1h\nc = 512\n\
        [other]\nmodel = small.gguf\ngateway.engine = {}\n\
        [ahead]\nmodel = copy.gguf\nthreads = 1\n\
        [plain]\nmodel = copy.gguf\nthreads = 1\ngateway.read-ahead = off\n",
        stand_in_engine().display()
    ));
    let model = home.path("copy.gguf");
    let megabytes = fs::copy(source, &model).unwrap() as f64 / 1e6;
    let gateway = home.with_engine(real_engine()).serve("--models-max 1");
    for section in ["ahead", "plain"] {
        load_after_waiting(&gateway, section, Duration::ZERO);
    }
    drop_from_cache(&model);
    let read_time = read(&model);
    let speed = megabytes / read_time.as_secs_f64();
    println!("the disk reads {megabytes:.0} MB in {read_time:.1?}, at {speed:.0} MB/s");

    // Each case: its name, its section, whether it starts cold, and how long it waits.
    let cases = [
        ("cached", "plain", false, Duration::from_millis(200)),
        ("read ahead, waiting as long as the read", "ahead", true, read_time),
        ("read ahead, waiting half as long", "ahead", true, read_time / 2),
        ("read ahead, not waiting", "ahead", true, Duration::ZERO),
        ("not read ahead", "plain", true, read_time),
    ];
    let mut times = cases.map(|_| Vec::new());
    for round in 0..ROUNDS {
        // In another order each round, so that a periodic disturbance does not hit one case.
        for index in (0..cases.len()).map(|step| (step + round) % cases.len()) {
            let (_, section, is_cold, wait) = cases[index];
            if is_cold {
                drop_from_cache(&model);
            } else {
                read(&model);
            }
            times[index].push(load_after_waiting(&gateway, section, wait));
        }
    }
    println!("from the end of the wait to the first token, medians of {ROUNDS}:");
    let cached = median(times[0].clone());
    for ((name, ..), times) in cases.iter().zip(times) {
        let each = format!("{times:.2?}");
        let seconds = median(times);
        println!("{name:<40} {seconds:5.2} s, {:.2} times cached  {each}", seconds / cached);
    }
}
