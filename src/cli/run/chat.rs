//! The chat in a terminal.

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::answer::{Conversation, Outcome};
use super::gateway::RunGateway;
use crate::base::error::Error;
use crate::blocking;
use crate::cli::output::remark;
use crate::platform::signals::{StopRequest, StopSignals};

const HELP: &str = "\
/clear    start a new conversation
/bye      leave, as Ctrl-D does
Ctrl-C    stop the answer, or empty the line
End a line with \\ to go on in the next. Pasted lines stay together.";

/// Asks and answers until the user leaves.
pub async fn chat(
    conversation: &mut Conversation,
    gateway: &RunGateway,
    signals: &mut StopSignals,
) -> Result<Outcome, Error> {
    let client = &gateway.client;
    // The model loads while the user types. If it cannot, the first question says why.
    let _ = client.load(&conversation.model).await;
    remark(&format!(
        "Chatting with {}. /help lists the commands, and Ctrl-D leaves.",
        conversation.model
    ));
    if gateway.is_own() {
        remark(&format!("Until then, other programs can use it at http://{}/v1.", client.address));
    }
    let mut editor = DefaultEditor::new().map_err(unreadable)?;
    loop {
        remark("");
        let reading = blocking::compute(move || (read_message(&mut editor), editor));
        let message;
        (message, editor) = tokio::select! {
            read = reading => read,
            request = signals.next_request() => return Ok(Outcome::Stopped(request)),
        };
        let message = match message {
            Ok(message) => message,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(Outcome::Finished),
            Err(error) => return Err(unreadable(error)),
        };
        match message.trim() {
            "" => {}
            "/bye" | "/exit" | "/quit" => return Ok(Outcome::Finished),
            "/clear" => {
                conversation.clear();
                remark("The conversation starts anew.");
            }
            word if is_command(word) => remark(HELP),
            _ => match conversation.ask(client, message, signals).await {
                Ok(stopped @ Outcome::Stopped(StopRequest::Terminate)) => return Ok(stopped),
                Ok(_) => {}
                Err(error) => {
                    remark(&format!("error: {}\nhint: {}", error.summary(), error.next_step));
                }
            },
        }
    }
}

/// Whether a message is one word such as `/help`, and not a path or a question about one.
fn is_command(message: &str) -> bool {
    let word = message.strip_prefix('/');
    word.is_some_and(|word| word.chars().all(|letter| letter.is_alphabetic() || letter == '?'))
}

/// Reads lines until one does not end in a backslash.
fn read_message(editor: &mut DefaultEditor) -> Result<String, ReadlineError> {
    let mut message = editor.readline(">>> ")?;
    while message.ends_with('\\') {
        message.pop();
        message = format!("{message}\n{}", editor.readline("... ")?);
    }
    editor.add_history_entry(&message)?;
    Ok(message)
}

fn unreadable(error: ReadlineError) -> Error {
    Error::permanent(
        format!("cannot read the terminal: {error}"),
        "give the prompt after the model",
    )
}
