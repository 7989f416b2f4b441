//! `warmbunk run`, on the real engine.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::installing::Releases;
use crate::support::hub::REPO;
use crate::support::{Home, assert_says, eventually, real_engine, real_model};

const QUESTION: &str = "What is the capital of France?";

fn home_with_model() -> Home {
    let preset =
        format!("[smol]\nmodel = {}\nctx-size = 1024\nthreads = 1\n", real_model().display());
    Home::new(&preset).with_engine(real_engine())
}

/// The exit code, stdout and stderr of `warmbunk ARGS PROMPT`.
fn run(home: &Home, args: &str, prompt: &str) -> (i32, String, String) {
    let output = home.command(args).arg(prompt).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[test]
fn from_no_engine_no_model_and_no_preset_to_an_answer() {
    let mut releases = Releases::new();
    releases.publish("b1", "vulkan-", &format!("exec '{}' \"$@\"", real_engine().display()));
    releases.server.add("Toy-F16.gguf", real_model());
    let home = &releases.home;
    fs::remove_file(home.path("models-preset.ini")).unwrap();
    let args = format!("run {REPO} --engine llama-server --temp 0 -n 12 -t 1");

    let (code, answer, remarks) = run(home, &args, QUESTION);
    assert_eq!(code, 0, "{remarks}");
    assert!(answer.contains("Paris") && !answer.contains("t/s"), "{answer}");
    assert_says(&remarks, &["b1-vulkan is in use", "Added [Toy-F16]", " t/s"]);
    let preset = home.read(".config/warmbunk/models-preset.ini");
    assert!(
        preset.contains(&format!("hf-repo = {REPO}:F16")) && !preset.contains("temp"),
        "{preset}"
    );
    assert!(home.socket_folders().is_empty());

    releases.server.state().requests.clear();
    assert_eq!(run(home, &args, QUESTION).1, answer);
    assert_eq!(home.read(".config/warmbunk/models-preset.ini"), preset);
    assert_eq!(releases.server.state().requests, []);
}

#[test]
fn it_uses_the_running_gateway_and_adds_a_file_to_its_preset() {
    let gateway = Home::new("[*]\nthreads = 1\n").with_engine(real_engine()).serve("");
    let mut command = gateway.command(&format!("run {} --temp 0 -n 3", real_model().display()));
    gateway.write("question", QUESTION);
    let output = command.stdin(File::open(gateway.path("question")).unwrap()).output().unwrap();
    assert_says(&String::from_utf8_lossy(&output.stderr), &["Added [", "[3 tokens", "cut short"]);
    assert_eq!(gateway.json("ps")["models"][0]["state"], "loaded");
}

#[test]
fn mistakes_name_their_cause() {
    let home = home_with_model();
    for (args, prompt, code, phrase) in [
        ("run smal", "hi", 1, "smol"),
        ("run gone/model.gguf", "hi", 1, "does not exist"),
        ("run models-preset.ini", "hi", 1, "GGUF"),
        ("run smol --temperatur 1", "hi", 2, "temp"),
        ("run smol", &"word ".repeat(2000), 1, "context"),
    ] {
        let (exit, answer, remarks) = run(&home, args, prompt);
        assert_eq!((exit, &*answer), (code, ""), "{args}: {remarks}");
        assert_says(&remarks, &[phrase, "hint:"]);
    }
}

/// A command on a terminal of its own.
struct Terminal {
    process: Child,
    screen: PathBuf,
    /// How much of the screen has been waited for.
    seen: usize,
}

impl Terminal {
    fn open(home: &Home, args: &str) -> Self {
        let inner = home.command(args);
        let words = [inner.get_program()].into_iter().chain(inner.get_args());
        let line: Vec<String> = words.map(|word| format!("'{}'", word.display())).collect();
        let process = Command::new("script")
            .args([
                "--quiet",
                "--return",
                "--command",
                &format!("exec {}", line.join(" ")),
                "/dev/null",
            ])
            .env_clear()
            .envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .envs([("TERM", "xterm"), ("SHELL", "/bin/sh")])
            .current_dir(home.path(""))
            .stdin(Stdio::piped())
            .stdout(File::create(home.path("screen")).unwrap())
            .spawn()
            .unwrap();
        Self { process, screen: home.path("screen"), seen: 0 }
    }

    /// Waits for `phrase`, and returns what has appeared up to there.
    fn read_until(&mut self, phrase: &str) -> String {
        let mut new = String::new();
        eventually(phrase, || {
            new =
                String::from_utf8_lossy(&fs::read(&self.screen).unwrap()[self.seen..]).into_owned();
            new.contains(phrase)
        });
        new.truncate(new.find(phrase).unwrap() + phrase.len());
        self.seen += new.len();
        new
    }

    fn press(&mut self, keys: &str) {
        self.process.stdin.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    /// Types a line at the next prompt.
    fn enter(&mut self, line: &str) {
        self.read_until(">>> ");
        self.press(&format!("{line}\r"));
    }

    /// Waits for an answer's end, and returns the tokens of its whole prompt.
    fn prompt_tokens(&mut self) -> u32 {
        let answer = self.read_until(" reused");
        let figures = regex_lite::Regex::new(r"(\d+) read.*, (\d+) reused").unwrap();
        let (_, counts) = figures.captures(&answer).unwrap().extract::<2>();
        counts.iter().map(|count| count.parse::<u32>().unwrap()).sum()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn a_chat_edits_lines_and_remembers_until_it_is_cleared() {
    let home = home_with_model();
    let mut terminal = Terminal::open(&home, "run smol --temp 0 -n 12");
    // The cursor goes back two places, to mend a typo.
    terminal.enter("What is the capital of Frane?\x1b[D\x1b[Dc");
    terminal.read_until("Paris");
    let alone = terminal.prompt_tokens();
    terminal.enter(QUESTION);
    assert!(terminal.prompt_tokens() > alone + 12);
    terminal.enter("/clear");
    terminal.read_until("starts anew");
    terminal.enter(QUESTION);
    assert_eq!(terminal.prompt_tokens(), alone);
    terminal.enter("/bye");
    assert!(terminal.process.wait().unwrap().success());
    assert!(home.socket_folders().is_empty());
}

#[test]
fn ctrl_c_stops_the_answer_and_not_the_chat() {
    let home = home_with_model();
    let mut terminal = Terminal::open(&home, "run smol --temp 0 --ignore-eos -n 900");
    terminal.enter(QUESTION);
    terminal.read_until("Paris");
    terminal.press("\x03");
    assert!(!terminal.read_until(">>> ").contains("t/s"));
    terminal.press("\x04");
    assert!(terminal.process.wait().unwrap().success());
}
