//! The commands in a block of shell, and whether the real command line takes them.

use std::collections::BTreeSet;
use std::process::Command;

use crate::page::{Block, Page};
use crate::source::{code_in, matches};
use crate::support::real_engine;

/// Flags of llama-server that are newer than the oldest build that the tests run on.
const LATER_ENGINE_FLAGS: [&str; 1] = ["--mcp-servers-config"];

/// The commands of a block, each with the lines that continue it. In a `console` block they follow
/// `$ `, and the rest is output. Other languages have none.
pub fn commands(block: &Block) -> Vec<String> {
    let prompt = match block.language.as_str() {
        "sh" | "bat" | "powershell" => "",
        "console" => "$ ",
        _ => return Vec::new(),
    };
    let mut commands = Vec::new();
    let mut lines = block.text.lines();
    while let Some(line) = lines.next() {
        let Some(start) = line.strip_prefix(prompt) else {
            continue;
        };
        let mut command = start.to_owned();
        while command.ends_with('\\') || shell_words::split(&command).is_err() {
            let more = lines.next().unwrap_or_else(|| panic!("{}: unfinished", block.place));
            command = format!("{command}\n{more}");
        }
        commands.push(command);
    }
    commands
}

/// The arguments that a command gives to warmbunk. `None` if it runs another program.
pub fn warmbunk_args(command: &str) -> Option<Vec<String>> {
    let words = shell_words::split(command).unwrap().into_iter();
    let mut words = words.skip_while(|word| word == "sudo" || word.contains('='));
    if words.next()? != "warmbunk" {
        return None;
    }
    Some(
        words
            .take_while(|word| !["|", ">", ">>", "<", "&", "&&"].contains(&word.as_str()))
            .collect(),
    )
}

/// What `warmbunk ARGS --help` prints. It fails if the words before `--help` are wrong usage.
pub fn help(args: &[impl AsRef<str>]) -> String {
    let args: Vec<&str> = args.iter().map(AsRef::as_ref).collect();
    let mut command = Command::new(env!("CARGO_BIN_EXE_warmbunk"));
    let output = command.args(&args).arg("--help").env_clear().output().unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The words of a text that are flags, without any `=VALUE`.
fn flags_in(text: &str) -> BTreeSet<String> {
    matches(r"(?m)(?:^| )(--?[a-z][a-z0-9-]*)", text)
}

/// Most commands pass the flags that they do not know on to the engine, so those are looked up too.
#[test]
fn every_command_is_one_that_warmbunk_takes() {
    let engine_help = Command::new(real_engine()).arg("--help").output().unwrap().stdout;
    let mut other_flags = flags_in(&String::from_utf8(engine_help).unwrap());
    other_flags.extend(LATER_ENGINE_FLAGS.map(String::from));
    // llama-swap's flags are in no help.
    let respelt: Vec<_> = matches(r#""([a-z-]+)""#, &code_in("src/cli/llama_swap_flags.rs"));
    other_flags.extend(respelt.iter().map(|name| format!("-{name}")));
    let mut count = 0;
    for block in Page::all().iter().flat_map(|page| &page.blocks) {
        for args in commands(block).iter().filter_map(|command| warmbunk_args(command)) {
            let own_flags = flags_in(&help(&args));
            for flag in flags_in(&args.join(" ")) {
                let is_known = own_flags.contains(&flag) || other_flags.contains(&flag);
                assert!(is_known, "{}: no command takes {flag}", block.place);
            }
            count += 1;
        }
    }
    assert!(count > 0);
}
