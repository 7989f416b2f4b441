use serde_json::json;

use super::*;

const UPTIME: Duration = Duration::from_millis(1);

/// A prompt that asks about someone's crash, with lines in every format.
const PROMPT: &str = "why?\nE cudaMalloc failed: out of memory SECRET\n\
    0.00.000.001 E failed to allocate SECRET\n99.00.000.000 E failed to allocate SECRET\n\
    {\"type\":\"log\",\"level\":\"error\",\"msg\":\"out of memory SECRET\"}\n\
    error: std::bad_alloc SECRET\nggml.c:9: GGML_ASSERT(SECRET) failed\nthanks";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Timed,
    Coloured,
    Untimed,
    Bare,
    Json,
}

const STYLES: [Style; 5] =
    [Style::Timed, Style::Coloured, Style::Untimed, Style::Bare, Style::Json];

/// An engine's output as the gateway reads it, and what of it is shown.
struct Output {
    style: Style,
    log: EngineLog,
    shown: String,
}

impl Output {
    fn serving(style: Style, verbosity: u32) -> Self {
        let mut output = Self { style, log: EngineLog::default(), shown: String::new() };
        output.print("info", &format!("log_info: verbosity = {verbosity} (adjust with `-lv N`)"));
        output.log.clear();
        output.shown.clear();
        output
    }

    fn print(&mut self, level: &str, text: &str) {
        let letter = level[..1].to_uppercase();
        let printed = match self.style {
            Style::Timed => format!("0.00.000.500 {letter} {text}"),
            Style::Coloured => {
                format!("\x1b[34m0.00.000.500\x1b[0m \x1b[33m{letter} {text}\x1b[0m")
            }
            Style::Untimed => format!("{letter} {text}"),
            Style::Bare => text.to_owned(),
            Style::Json => json!({"type": "log", "level": level, "msg": text}).to_string(),
        };
        self.write(&printed);
    }

    /// In pieces of at most 8 KiB, as the pipe is read.
    fn write(&mut self, printed: &str) {
        let printed = format!("{printed}\n");
        for piece in printed.split_inclusive('\n').flat_map(|line| line.as_bytes().chunks(8192)) {
            let shown = self.log.push(std::str::from_utf8(piece).unwrap(), UPTIME);
            self.shown.extend(shown.map(|text| text + "\n"));
        }
    }
}

fn log(text: &str) -> EngineLog {
    let mut log = EngineLog::default();
    for line in text.lines() {
        log.push(line, UPTIME);
    }
    log
}

#[test]
fn the_first_error_explains_a_failed_start() {
    let noise = "0.00.503.001 I all is well, no error\n".repeat(50);
    let found = log(&format!(
        "{noise}\x1b[34m0.00.500.002\x1b[0m \x1b[31mE cannot open x\n{noise}0.00.500.003 E giving up"
    ));
    assert_eq!(found.startup_error().unwrap(), "cannot open x");
    assert_eq!(found.oom(), None);
}

#[test]
fn lack_of_memory_outranks_an_earlier_error() {
    let found = log("E cannot fit\nE cudaMalloc failed: out of memory\nE failed to allocate it");
    assert_eq!(found.startup_error().unwrap(), "cudaMalloc failed: out of memory");
    assert_eq!(found.oom(), Some(OomKind::Vram));
    assert_eq!(log("E failed to allocate CPU buffer").oom(), Some(OomKind::Ram));
}

#[test]
fn without_an_error_the_last_line_stands_in_but_not_for_a_crash() {
    let found = log("I one\nI two\n\n");
    assert_eq!(found.startup_error().unwrap(), "two");
    assert_eq!(found.last_errors(true), None);
    let aborted = log("I two\nggml.c:9: GGML_ASSERT(x) failed");
    assert_eq!(aborted.last_errors(true).unwrap(), "ggml.c:9: GGML_ASSERT(x) failed");
}

#[test]
fn a_verbose_load_is_diagnosed_in_every_style() {
    for style in STYLES {
        let mut output = Output { style, log: EngineLog::default(), shown: String::new() };
        output.print("info", "log_info: verbosity = 5 (adjust with `-lv N`)");
        output.print("debug", "loading a tensor");
        output.print("info", "load_tensors: CUDA0 model buffer size = 94.00 MiB");
        output.print("error", "cudaMalloc failed: out of memory");
        assert_eq!(output.log.buffers.totals()["CUDA0"].weights.in_mib(), 94.0, "{style:?}");
        assert_eq!(output.log.startup_error().unwrap(), "cudaMalloc failed: out of memory");
        assert_eq!(output.log.oom(), Some(OomKind::Vram), "{style:?}");
    }
}

#[test]
fn json_records_are_shown_as_plain_output_is() {
    let shown = [Style::Timed, Style::Json].map(|style| {
        let mut output = Output::serving(style, 3);
        output.print("info", "sampler params: \n\ttop_k = 40\n");
        output.print("warn", "got exception: {\"error\":{\"message\":\"SECRET\"}}");
        output.write("ggml.c:9: fatal error");
        output.shown
    });
    assert_eq!(
        shown,
        ["I sampler params:\ntop_k = 40\nW got exception\nggml.c:9: fatal error\n"; 2]
    );
    let mut output = Output::serving(Style::Json, 3);
    output.write("{\"type\":\"fit_memory_breakdown\",\"data\":{\"rows\":[]}}");
    output.print("cont", ".");
    assert_eq!(output.shown, "");
}

#[test]
fn a_verbose_engines_prompts_are_no_evidence() {
    let long_line = "E out of memory SECRET          ".repeat(2000);
    for style in STYLES {
        for padding in 0..32 {
            let mut output = Output::serving(style, 5);
            output.print("debug", &format!("prompt: {}{long_line}\n{PROMPT}", "x".repeat(padding)));
            assert_eq!(output.log.last_errors(true), None, "{style:?}");
            assert_eq!(output.log.oom(), None, "{style:?}");
            // Without times, a line that starts with a level cannot be told from a message.
            assert!(style == Style::Untimed || output.shown.is_empty(), "{}", output.shown);
        }
    }
}

#[test]
fn a_verbose_engines_abort_is_quoted_only_if_it_did_abort() {
    for style in STYLES {
        let mut output = Output::serving(style, 5);
        output.print("debug", PROMPT);
        output.write("ggml.c:7: fatal error");
        assert_eq!(output.log.last_errors(true).unwrap(), "ggml.c:7: fatal error");
        assert_eq!(output.log.last_errors(false).is_some(), style == Style::Json);
    }
}

#[test]
fn an_error_that_quotes_a_request_is_cut_off_and_the_next_one_counts() {
    let openers = [
        ("error", "anthropic string not as expected: out of memory SECRET"),
        ("warn", "common_chat_peg_parse: unparsed peg-native output: SECRET"),
        ("error", "slot 0 | got exception: SECRET"),
    ];
    for style in [Style::Timed, Style::Coloured, Style::Json] {
        for (level, opener) in openers {
            let mut output = Output::serving(style, 3);
            output.print(level, &format!("{opener}\n{PROMPT}"));
            assert_eq!(output.log.oom(), None, "{style:?} {opener}");
            output.print("error", "CUDA error: out of memory");
            assert_eq!(output.log.oom(), Some(OomKind::Vram));
            let told = output.log.last_errors(true).unwrap() + &output.shown;
            assert!(!told.contains("SECRET"), "{told}");
        }
    }
}

proptest::proptest! {
    #[test]
    fn no_output_panics(lines in proptest::collection::vec("(4294967295\\.){0,3}[0-9]* ?[DE]? ?(got exception)?\\PC{0,20}", 0..9)) {
        let mut output = Output::serving(Style::Timed, 3);
        for line in &lines {
            output.write(line);
        }
        proptest::prop_assert!(output.shown.lines().count() <= lines.len());
    }
}
