//! Asking the model one question, and printing its answer as it arrives.
//!
//! Only the answer goes to stdout. Reasoning, waiting and speed go to stderr.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use console::style;
use indicatif::ProgressBar;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::api::client::GatewayClient;
use crate::api::client::chat::AnswerPiece;
use crate::base::error::Error;
use crate::base::usage::TokenUsage;
use crate::cli::output::remark;
use crate::llama::request_defaults::Fields;
use crate::platform::signals::{StopRequest, StopSignals};

const SPINNER_INTERVAL: Duration = Duration::from_millis(250);

/// How an answer, or a chat, has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Finished,
    Stopped(StopRequest),
}

/// The questions and answers so far.
pub struct Conversation {
    pub model: String,
    /// This run's settings, which go with each request.
    fields: Fields,
    system: Option<Value>,
    turns: Vec<Value>,
}

impl Conversation {
    pub fn new(model: String, fields: Fields, system: Option<String>) -> Self {
        let system = system.map(|text| json!({"role": "system", "content": text}));
        Self { model, fields, system, turns: Vec::new() }
    }

    /// Forgets everything but the system prompt.
    pub fn clear(&mut self) {
        self.turns.clear();
    }

    /// Prints the answer to `question`. The two join the conversation if any of the answer came.
    pub async fn ask(
        &mut self,
        client: &GatewayClient,
        question: String,
        signals: &mut StopSignals,
    ) -> Result<Outcome, Error> {
        let question = json!({"role": "user", "content": question});
        let messages: Vec<&Value> =
            self.system.iter().chain(&self.turns).chain([&question]).collect();
        let mut request = Value::Object(self.fields.clone());
        request["model"] = json!(self.model);
        request["messages"] = json!(messages);
        request["stream"] = json!(true);

        let spinner = ProgressBar::new_spinner();
        let mut answer = PrintedAnswer::default();
        let receive = async {
            let mut stream = client.chat(&request).await?;
            while let Some(piece) = stream.next().await? {
                if !piece.text.is_empty() || !piece.reasoning.is_empty() {
                    spinner.finish_and_clear();
                }
                if !answer.add(piece) {
                    break;
                }
            }
            Ok(Outcome::Finished)
        };
        let outcome = tokio::select! {
            outcome = receive => outcome,
            () = show_waiting(&spinner, client, &self.model) => Ok(Outcome::Finished),
            request = signals.next_request() => Ok(Outcome::Stopped(request)),
        };
        spinner.finish_and_clear();
        answer.finish();
        if !answer.text.is_empty() {
            let mut reply = json!({"role": "assistant", "content": answer.text});
            if !answer.reasoning.is_empty() {
                reply["reasoning_content"] = answer.reasoning.into();
            }
            self.turns.extend([question, reply]);
        }
        outcome
    }
}

/// Shows on a terminal what the question waits for, until the spinner is finished. It never returns.
async fn show_waiting(spinner: &ProgressBar, client: &GatewayClient, model: &str) {
    while !spinner.is_hidden() {
        sleep(SPINNER_INTERVAL).await;
        if spinner.is_finished() {
            break;
        }
        let status = client.status().await.unwrap_or_default();
        let wait = status.model(model).and_then(|model| status.wait_for(model));
        if !spinner.is_finished() {
            spinner.set_message(
                wait.map_or("reading the prompt".to_owned(), |wait| wait.reason.clone()),
            );
            spinner.tick();
        }
    }
    std::future::pending().await
}

/// An answer, as far as it has been printed.
#[derive(Default)]
struct PrintedAnswer {
    reasoning: String,
    text: String,
    is_cut_short: bool,
    usage: Option<TokenUsage>,
}

impl PrintedAnswer {
    /// Prints a piece, and returns whether stdout still has a reader.
    fn add(&mut self, piece: AnswerPiece) -> bool {
        self.is_cut_short |= piece.is_cut_short;
        self.usage = piece.usage.or(self.usage.take());
        if !piece.reasoning.is_empty() {
            let heading = if self.reasoning.is_empty() { "Thinking: " } else { "" };
            let shown = style(format!("{heading}{}", without_controls(&piece.reasoning)));
            let _ = write!(std::io::stderr(), "{}", shown.for_stderr().dim().italic());
            self.reasoning += &piece.reasoning;
        }
        if piece.text.is_empty() {
            return true;
        }
        if self.text.is_empty() {
            self.end_reasoning();
        }
        self.text += &piece.text;
        let mut stdout = std::io::stdout();
        let shown = if stdout.is_terminal() { without_controls(&piece.text) } else { piece.text };
        stdout.write_all(shown.as_bytes()).and_then(|()| stdout.flush()).is_ok()
    }

    /// Puts an empty line below the reasoning, if there is any.
    fn end_reasoning(&self) {
        if !self.reasoning.is_empty() {
            remark(if self.reasoning.ends_with('\n') { "" } else { "\n" });
        }
    }

    /// Ends the answer's last line, and prints its speed.
    fn finish(&self) {
        if self.text.is_empty() {
            self.end_reasoning();
        } else if !self.text.ends_with('\n') {
            let _ = writeln!(std::io::stdout());
        }
        if let Some(usage) = &self.usage {
            let cut = if self.is_cut_short { "; cut short by n-predict or ctx-size" } else { "" };
            remark(&style(format!("[{}{cut}]", speed(usage))).for_stderr().dim().to_string());
        }
    }
}

/// An answer's tokens and speeds, in words.
fn speed(usage: &TokenUsage) -> String {
    let rate = |tokens: u64, milliseconds: f64| {
        if tokens > 1 && milliseconds > 0.0 {
            format!(" at {:.1} t/s", tokens as f64 * 1000.0 / milliseconds)
        } else {
            String::new()
        }
    };
    let TokenUsage { generated_tokens, read_tokens, reused_tokens, .. } = usage;
    let (writing, reading) =
        (rate(*generated_tokens, usage.generation_ms), rate(*read_tokens, usage.prompt_ms));
    format!(
        "{generated_tokens} tokens{writing}; {read_tokens} read{reading}, {reused_tokens} reused"
    )
}

/// A model's text without the characters that a terminal would take for commands.
fn without_controls(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "")
}

#[test]
fn a_models_text_cannot_command_the_terminal() {
    assert_eq!(without_controls("a\x1b]0;title\x07\r\u{9b}2J\n\tb"), "a]0;title2J\n\tb");
}
