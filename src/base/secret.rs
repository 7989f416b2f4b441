//! A key that must not be shown.

use std::borrow::Cow;
use std::fmt;

/// What stands in the place of a secret.
const HIDDEN: &str = "[hidden]";
/// A shorter key is a placeholder, and hiding it would garble every line.
const SHORTEST_SECRET: usize = 3;

/// A key or a token. Only [`Self::expose`] gives its text, so no log or listing can by mistake.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(HIDDEN)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(HIDDEN)
    }
}

/// Returns `line` without any of `secrets`.
pub fn hide_secrets<'a>(line: &'a str, secrets: &[String]) -> Cow<'a, str> {
    let mut line = Cow::from(line);
    for secret in secrets {
        if secret.len() >= SHORTEST_SECRET && line.contains(secret) {
            line = line.replace(secret, HIDDEN).into();
        }
    }
    line
}
