//! The manual's examples, run in the order of their page on llama-server and SmolLM2.
//!
//! A comment before a block says `<!-- not run -->` if it needs a program or a host that the tests
//! lack, and `<!-- fails -->` if it shows an error. Every repository is the stand-in hub's.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::page::{Block, Page, ROOT};
use crate::presets::provide_files;
use crate::shapes;
use crate::shell::{commands, warmbunk_args};
use crate::support::hub::{REPO, StandInHub};
use crate::support::{Gateway, Home, real_engine, real_model};

const ADDRESS: &str = "localhost:8080";
/// So that SmolLM2 answers briefly, and always alike.
const SAMPLING: &str = "--temp 0 --n-predict 20";
/// What takes the place of the flags of `tune --all`, whose twenty loads would take too long.
const QUICK_SEARCH: &str = "--write --prompt-tokens 16 --generate-tokens 4 --repeats 1";
/// The sections that the pages speak of. `coder` has the shape of the model that they describe.
const PRESET: &str = "[coder]\nmodel = ~/models/coder.gguf\nctx-size = 32768\nn-gpu-layers = 99\n\
    gateway.ttl = 1h\n[bare]\nmodel = ~/models/coder.gguf\n[smol]\nmodel = ~/smol.gguf\nc = 1024\n";

/// The folder with the client libraries, which are installed at first use.
static SDKS: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut script = Command::new(format!("{ROOT}/scripts/get-sdks"));
    let output = script.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "scripts/get-sdks has failed");
    String::from_utf8(output.stdout).unwrap().trim().into()
});

/// A home folder with the real engine and a hub, and without a preset.
fn new_home() -> Home {
    let hub = StandInHub::start();
    hub.add("Toy-F16.gguf", real_model());
    let home = Home::new("").with_engine(real_engine()).with_hub(&hub);
    for name in ["models-preset.ini", "small.gguf", "large.gguf"] {
        std::fs::remove_file(home.path(name)).unwrap();
    }
    home.write(".curlrc", "fail-with-body\n");
    home.with_variable("WARMBUNK_ENGINE", real_engine()).with_variable("LLAMA_ARG_THREADS", "1")
}

/// A home folder with [`PRESET`].
fn furnished_home() -> Home {
    let home = new_home();
    home.write(".config/warmbunk/models-preset.ini", PRESET);
    shapes::write("qwen3-coder-30b-q4_k_xl", 0, &home.new_path("models/coder.gguf"));
    std::os::unix::fs::symlink(real_model(), home.path("smol.gguf")).unwrap();
    home
}

/// An example as it can run here.
fn adapted(example: &str, address: &str) -> String {
    let example = Regex::new(r"\w+/\S+-GGUF(:\w+)?").unwrap().replace_all(example, REPO);
    let example = Regex::new(r"--all .*").unwrap().replace(&example, QUICK_SEARCH);
    example.replace(ADDRESS, address)
}

/// The program and the arguments that run an example.
fn interpreter(home: &Home, language: &str, example: &str) -> Command {
    let (program, flags) = match language {
        "python" => (SDKS.join("bin/python"), "-c"),
        "js" => (SDKS.join("bin/node"), "--input-type=module --eval"),
        _ => ("/bin/sh".into(), "-c"),
    };
    let mut command = Command::new(program);
    command.args(flags.split(' ')).arg(example).stdin(Stdio::null());
    // Node finds its libraries from the working folder.
    command.current_dir(if language == "js" { SDKS.clone() } else { home.path("") });
    let binaries = Path::new(env!("CARGO_BIN_EXE_warmbunk")).parent().unwrap();
    command.env_clear().env("PATH", format!("{}:/usr/bin:/bin", binaries.display()));
    command.envs(home.command("").get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

/// Runs one command or program of a block. A question about France must get its answer.
fn run(home: &Home, address: &str, block: &Block, example: &str) {
    let is_local = example.contains(ADDRESS) || warmbunk_args(example).is_some();
    assert!(is_local, "{}: put `<!-- not run -->` before: {example}", block.place);
    provide_files(home, example);
    let mut example = adapted(example, address);
    if example.starts_with("warmbunk run") {
        example = format!("{example} {SAMPLING}");
    }
    let mut command = interpreter(home, &block.language, &example);
    let (_, port) = address.rsplit_once(':').unwrap();
    let output = command.env("LLAMA_ARG_PORT", port).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    let report =
        format!("{}: {example}\n{printed}{}", block.place, String::from_utf8_lossy(&output.stderr));
    let should_fail = block.note == "fails";
    assert_eq!(output.status.success(), !should_fail, "{report}");
    if example.contains("France") && !should_fail {
        assert!(printed.contains("Paris"), "{report}");
    }
}

/// The examples of a page that can run, each with its block.
fn examples(page: &Page) -> Vec<(&Block, String)> {
    let mut examples = Vec::new();
    for block in page.blocks.iter().filter(|block| block.note != "not run") {
        match block.language.as_str() {
            "python" | "js" => examples.push((block, block.text.clone())),
            _ => examples.extend(commands(block).into_iter().map(|command| (block, command))),
        }
    }
    assert!(!examples.is_empty(), "{} has no example", page.name);
    examples
}

fn run_all(gateway: &Gateway, page: &str) {
    for (block, example) in examples(&Page::read(page)) {
        run(gateway, &gateway.address, block, &example);
    }
}

#[test]
fn the_tutorial_leads_from_nothing_to_a_swap() {
    let page = Page::read("docs/tutorial.md");
    let mut examples = examples(&page).into_iter();
    let home = new_home();
    let flags = loop {
        let (block, example) = examples.next().unwrap();
        let args = warmbunk_args(&example).unwrap();
        if args[0] == "serve" {
            break args[1..].join(" ");
        }
        run(&home, "127.0.0.1:0", block, &example);
    };
    // Both models are one file here, and would share a process.
    assert_eq!(home.run("set smol gateway.share off").0, 0);
    let gateway = home.serve(&format!("{flags} {SAMPLING}"));
    for (block, example) in examples {
        run(&gateway, &gateway.address, block, &example);
    }
    gateway.await_log("stopping granite to make room for smol");
    assert!(gateway.read(".config/opencode/opencode.json").contains("granite"));
}

#[test]
fn the_requests_get_their_answers() {
    let gateway = furnished_home().serve(SAMPLING);
    run_all(&gateway, "docs/requests.md");
    run_all(&gateway, "docs/watching.md");
}

#[test]
fn the_commands_for_models_work() {
    let gateway = furnished_home().serve(SAMPLING);
    for page in ["memory", "speed", "presets", "clients", "models"] {
        run_all(&gateway, &format!("docs/{page}.md"));
    }
}
