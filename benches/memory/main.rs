//! How right `warmbunk plan` is, and what it costs: `cargo bench --bench memory`.
//! With `-- --measure` it writes `server.tsv` anew, from the engine in `WARMBUNK_TEST_ENGINE`.
#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout)]

#[allow(dead_code)]
mod accuracy;
mod shapes;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/gateway/support/mod.rs"]
mod support;

use std::process::{Command, Stdio};
use std::time::Instant;

use support::{Home, real_engine};
use wait4::Wait4;

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// The median milliseconds and megabytes of a whole process.
fn cost(command: &mut Command) -> (f64, f64) {
    let run = |_| {
        let start = Instant::now();
        let ended =
            command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap().wait4().unwrap();
        assert!(ended.status.success(), "{command:?} failed");
        (start.elapsed().as_secs_f64() * 1000.0, ended.rusage.maxrss as f64 / 1e6)
    };
    let (milliseconds, megabytes) = (0..21).map(run).unzip();
    (median(milliseconds), median(megabytes))
}

fn main() {
    if std::env::args().any(|word| word == "--measure") {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/memory/server.tsv");
        std::fs::write(path, accuracy::new_table()).unwrap();
        return;
    }
    let home = Home::new("[a]\nmodel = m\nngl = 99\nc = 32768\nn-cpu-moe = auto");
    let home = home.with_engine(real_engine());
    shapes::write("qwen35-35b-q4_k_xl", 248_320, &home.path("m"));
    let (time, memory) = cost(&mut home.command("plan --vram 12GiB --ram 64GiB"));
    println!("plan of a 22 GB model with 248,320 tokens: {time:.1} ms, {memory:.1} MB");
    let fit_params = real_engine().with_file_name("llama-fit-params");
    if fit_params.exists() {
        let mut command = Command::new(fit_params);
        let (their_time, their_memory) =
            cost(command.args(["--fit-print", "on", "-c", "32768", "-m"]).arg(home.path("m")));
        let slower = their_time / time;
        let larger = their_memory / memory;
        println!("llama-fit-params on it: {slower:.0} times as long, {larger:.0} times the memory");
    }

    let rows = accuracy::compare();
    let exact = rows.iter().filter(|row| row.worst_exact_part() <= 2.0).count();
    let worst =
        rows.iter().max_by(|a, b| a.worst_exact_part().total_cmp(&b.worst_exact_part())).unwrap();
    println!("weights and context, on the GPU and in RAM, within 2 MiB: {exact} of {}", rows.len());
    println!("  worst: {:.1} MiB, for {}", worst.worst_exact_part(), worst.case);
    let compute = || rows.iter().map(|row| row.on_gpu[2]);
    let low = compute().fold(0.0, f64::min);
    let high = compute().fold(0.0, f64::max);
    let typical = median(compute().map(f64::abs).collect());
    println!("compute buffer: off by a median of {typical:.0} MiB, from {low:.0} to {high:+.0}");
    let shares = rows.iter().map(|row| row.on_gpu.iter().sum::<f64>().abs() / row.gpu_total);
    println!("all three together: off by a median of {:.1}%", 100.0 * median(shares.collect()));
}
