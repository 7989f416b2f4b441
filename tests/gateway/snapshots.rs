//! What the commands print, compared with the files in `snapshots/`.
//!
//! After a deliberate change, `INSTA_UPDATE=always cargo test --test gateway snapshots` rewrites them.

use std::process::{Command, Output};

use crate::support::*;

/// The columns of `bench` that are measured on the real clock.
const TIMED_COLUMNS: [&str; 2] = ["CPU %", "load s"];

/// Compares `text` with the snapshot `name`, with test folders and log times replaced.
#[track_caller]
fn assert_snapshot(name: &str, text: &str) {
    let filters =
        vec![(r"(/[^/\s]+)*/\.tmp\w{6}", "[HOME]"), (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "[TIME]")];
    insta::with_settings!(
        {filters => filters, prepend_module_to_snapshot => false, omit_expression => true},
        { insta::assert_snapshot!(name, text) }
    );
}

/// The exit status and both streams, each under a heading.
fn transcript(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    format!(
        "{status}\n----- stdout -----\n{}----- stderr -----\n{}",
        String::from_utf8(stdout).unwrap(),
        String::from_utf8(stderr).unwrap()
    )
}

/// Runs warmbunk with only these arguments, and with no variables, whose values help would show.
fn bare_transcript(args: &[&str]) -> String {
    transcript(Command::new(env!("CARGO_BIN_EXE_warmbunk")).args(args).env_clear())
}

/// Replaces each figure in [`TIMED_COLUMNS`] by `#`. Without a `separator`, the columns are aligned.
fn without_timings(table: &str, separator: Option<&str>) -> String {
    let (heading, rows) = table.split_once('\n').unwrap();
    let mut masked = format!("{heading}\n");
    for row in rows.lines() {
        let mut row = row.to_owned();
        for column in TIMED_COLUMNS {
            let start = heading.find(column).unwrap();
            let cell = match separator {
                Some(separator) => {
                    let cells_before = heading[..start].matches(separator).count();
                    let mut cells = row.split(separator);
                    let before = cells.by_ref().take(cells_before);
                    let start: usize = before.map(|cell| cell.len() + separator.len()).sum();
                    start..start + cells.next().unwrap_or_default().len()
                }
                None => start..row.len().min(start + column.len()),
            };
            if row.get(cell.clone()).is_some_and(|text| text.trim().parse::<f64>().is_ok()) {
                let width = if separator.is_some() { 1 } else { cell.len() };
                row.replace_range(cell, &"#".repeat(width));
            }
        }
        masked += &format!("{row}\n");
    }
    masked
}

#[test]
fn help() {
    assert_snapshot("help", &bare_transcript(&["--help"]));
}

#[test]
fn help_of_serve() {
    assert_snapshot("serve_help", &bare_transcript(&["serve", "--help"]));
}

#[test]
fn a_usage_error() {
    assert_snapshot("usage_error", &bare_transcript(&["plan", "--vram", "8"]));
}

#[test]
fn plan_on_an_imagined_card() {
    let home = Home::new(
        "[*]\nmodel = large.gguf\nc = 4096\n[whole]\nngl = 99\n[auto]\nngl = 99\nn-cpu-moe = auto\n\
         [fitted]\n[small]\nmodel = small.gguf\nngl = 99\n[lost]\nmodel = lost.gguf\n",
    );
    assert_snapshot("plan", &transcript(&mut home.command("plan --vram 8GiB --ram 64GiB")));
}

#[test]
fn check_with_errors() {
    let home = Home::new(
        "[*]\nmodel = small.gguf\n[sound]\n[typo]\nn-cpu-meo = 3\n[value]\nctx-size = plenty\n\
         [lost]\nmodel = lost.gguf\n[conflict]\nfa = off\nctv = q8_0\n[policy]\ngateway.ttl = soon\n",
    );
    assert_snapshot("check", &transcript(&mut home.command("check")));
}

#[test]
fn ps_with_a_model_that_answers_and_one_that_waits() {
    let preset = "[*]\nmodel = small.gguf\nngl = 99\nvram-mib = 600\ngateway.patience = 1h\n\
        [a]\nc = 4096\n[b]\nc = 2048\n[idle]\nc = 1024\n[typo]\nn-cpu-meo = 3\n";
    let card = Card { other_mib: 1000, ..CARD };
    let gateway = Home::new(preset).with_card(card).serve("--models-max 1");
    let _stream = gateway.open_stream("a");
    gateway.await_log("a takes");
    let _waiter = gateway.ask_and_hold(serde_json::json!({"model": "b"}));
    gateway.await_log("b waits for a");
    assert_snapshot("ps", &transcript(&mut gateway.command("ps")));
}

#[test]
fn bench_in_each_format() {
    let preset = "[a]\nm = large.gguf\nngl = 99\nc = 4096\nvram-mib = 13500\nexpert-mib = 1000\n";
    let home = Home::new(preset).with_card(Card { total_mib: 8000, ..CARD });
    for (format, separator) in [("table", None), ("markdown", Some(" | ")), ("csv", Some(","))] {
        let args = format!("bench --set n-cpu-moe=5,6,8 --format {format}");
        let table = String::from_utf8(home.command(&args).output().unwrap().stdout).unwrap();
        assert_snapshot(&format!("bench_{format}"), &without_timings(&table, separator));
    }
}
