//! The result of one of `doctor`'s checks.

use serde::Serialize;

use crate::base::error::Error;

/// How a check has turned out. Only an error makes the command fail.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    Warning,
    Error,
}

/// The result of one check: a line of the text, or an entry of the JSON.
#[derive(Serialize)]
pub struct Check {
    name: &'static str,
    pub status: CheckStatus,
    message: String,
    hint: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, message: impl Into<String>) -> Self {
        Self { name, status: CheckStatus::Ok, message: message.into(), hint: None }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn warning(
        name: &'static str,
        message: impl Into<String>,
        hint: impl Into<String>,
    ) -> Self {
        Self { status: CheckStatus::Warning, ..Self::ok(name, message).with_hint(hint) }
    }

    pub fn error(name: &'static str, error: Error) -> Self {
        Self { status: CheckStatus::Error, ..Self::warning(name, error.summary(), error.next_step) }
    }
}

/// One check as a line of text, with its hint below it.
pub fn render(Check { name, status, message, hint }: &Check) -> String {
    let label = match status {
        CheckStatus::Ok => "ok",
        CheckStatus::Warning => "warning",
        CheckStatus::Error => "error",
    };
    let hint = hint.as_ref().map(|hint| format!("{:18}hint: {hint}\n", "")).unwrap_or_default();
    format!("{label:<8} {name:<8} {message}\n{hint}")
}
