//! `warmbunk plan` against the engine's own figures, which are stored for each of two builds.

#[path = "server.rs"]
pub mod server;

use super::shapes;
use crate::support::{Home, real_engine};
use server::Figures;

/// The figures of May's build, from `llama-fit-params`.
const MAY: &str = include_str!("engine.tsv");
/// The figures of December's build, from llama-server itself.
const DECEMBER: &str = include_str!("server.tsv");

/// One case's error: the plan less the engine's figure, in MiB of weights, context and compute.
pub struct Row {
    pub case: String,
    pub on_gpu: Figures,
    pub in_ram: Figures,
    pub gpu_total: f64,
}

impl Row {
    /// The largest error in weights or context, which the plan calls exact.
    pub fn worst_exact_part(&self) -> f64 {
        [&self.on_gpu[..2], &self.in_ram[..2]]
            .concat()
            .into_iter()
            .map(f64::abs)
            .fold(0.0, f64::max)
    }
}

/// Whether the engine is of December's kind, to which `server.tsv` applies.
pub fn is_current() -> bool {
    server::has_option("spec-draft-n-ubatch")
}

/// The lines below the comment and the heading: a shape, flags, and six figures.
fn rows(table: &str) -> Vec<Vec<&str>> {
    table.lines().skip(2).map(|line| line.split('\t').collect()).collect()
}

fn home_with_shapes() -> Home {
    let home = Home::new("").with_engine(real_engine());
    shapes::write_all(&home.path(""));
    home
}

/// Plans each row of the table that applies to the engine under test.
pub fn compare() -> Vec<Row> {
    // `llama-fit-params`, which made May's table, has one slot unless told.
    let (table, shared) = if is_current() { (DECEMBER, "") } else { (MAY, "[*]\nnp = 1\n") };
    let rows = rows(table);
    let home = home_with_shapes();
    let mut preset = shared.to_owned();
    for (number, row) in rows.iter().enumerate() {
        preset += &format!("[{number}]\n--model {} {}\n", row[0], row[1]);
    }
    home.write("models-preset.ini", &preset);
    let plans = home.json("plan --vram 80GiB --ram 128GiB");
    let compare = |(number, row): (usize, &Vec<&str>)| {
        let plan = &plans["models"][number];
        assert!(plan["error"].is_null(), "{}", plan["error"]);
        let theirs: Vec<f64> = row[2..].iter().map(|mib| mib.parse().unwrap()).collect();
        let errors = |pool: &serde_json::Value, theirs: &[f64]| {
            let ours = ["weights", "context", "compute"].map(|part| pool[part].as_f64().unwrap());
            [0, 1, 2].map(|part| ours[part] / 1048576.0 - theirs[part])
        };
        Row {
            case: row[..2].join(" "),
            on_gpu: errors(&plan["devices"][0], &theirs[..3]),
            in_ram: errors(&plan["host"], &theirs[3..]),
            gpu_total: theirs[..3].iter().sum(),
        }
    };
    rows.iter().enumerate().map(compare).collect()
}

/// Every `step`th row of `server.tsv`: as it is stored, and as the engine gives it now.
pub fn measure_again(step: usize) -> Vec<(String, String)> {
    let home = home_with_shapes();
    let worker = server::Worker::start();
    let measure = |row: Vec<&str>| {
        let flags = format!("--rpc {} --model {} {}", worker.address, row[0], row[1]);
        let figures = server::measure(&home, &flags).concat();
        let figures: Vec<String> = figures.iter().map(f64::to_string).collect();
        (row.join("\t"), format!("{}\t{}\t{}", row[0], row[1], figures.join("\t")))
    };
    rows(DECEMBER).into_iter().step_by(step).map(measure).collect()
}

/// `server.tsv` with new figures. A line may be added with only its shape and flags.
pub fn new_table() -> String {
    let heading = DECEMBER.lines().take(2).map(str::to_owned);
    let rows = measure_again(1).into_iter().map(|(_, measured)| measured);
    heading.chain(rows).map(|line| line + "\n").collect()
}
