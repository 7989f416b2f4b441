//! The JSON of an error that the gateway itself gives.

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, ErrorKind};

/// The body of an error reply, in any dialect.
#[derive(Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: ErrorDetails,
    /// `error` in Anthropic's dialect and on a WebSocket, and otherwise absent.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
}

/// An error's fields. The first three are llama-server's, and the others are warmbunk's own.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ErrorDetails {
    /// The HTTP status.
    pub code: u16,
    /// The cause and the next step in one text, which is all that most clients show.
    pub message: String,
    /// The dialect's name for this kind of error.
    #[serde(rename = "type")]
    pub type_name: String,
    /// What went wrong. An older gateway does not send it.
    pub cause: Option<String>,
    /// What to do about it. An older gateway does not send it.
    pub next_step: Option<String>,
    /// Whether the model is in the state that a load or an unload asked for.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub already_done: bool,
}

impl ErrorDetails {
    /// Describes `error`, which has the HTTP status `code`.
    pub fn new(error: &Error, code: u16, type_name: &str) -> Self {
        Self {
            code,
            message: error.to_string(),
            type_name: type_name.to_owned(),
            cause: Some(error.summary()),
            next_step: Some(error.next_step.clone()),
            already_done: error.kind == ErrorKind::AlreadyDone,
        }
    }

    /// The error as a command reports it. Without a cause, the whole message stands for one.
    pub fn into_error(self) -> Error {
        let kind = if self.already_done { ErrorKind::AlreadyDone } else { ErrorKind::Permanent };
        let next_step = self.next_step.unwrap_or_else(|| "see its log".to_owned());
        Error::new(kind, self.cause.unwrap_or(self.message), next_step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Error {
        serde_json::from_str::<ErrorDetails>(json).unwrap().into_error()
    }

    #[test]
    fn an_error_keeps_its_parts_even_if_they_contain_semicolons() {
        for kind in [ErrorKind::Permanent, ErrorKind::AlreadyDone] {
            let error = Error::new(kind, "a; b", "c; d");
            let sent = serde_json::to_string(&ErrorDetails::new(&error, 400, "any")).unwrap();
            assert_eq!(read(&sent), error);
        }
    }

    #[test]
    fn an_older_gateways_message_is_shown_whole() {
        let error = read(r#"{"code": 400, "message": "it failed; try again", "type": "any"}"#);
        assert_eq!(error, Error::permanent("it failed; try again", "see its log"));
    }
}
