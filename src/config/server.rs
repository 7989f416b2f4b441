//! The keys that put another server in the place of llama-server.

use serde::{Deserialize, Serialize};
use url::Url;

use super::command::{CommandTemplate, PID, Quoting};
use super::server_url::ServerUrl;
use crate::base::diagnostic::Diagnostic;
use crate::base::secret::Secret;

/// What answers a section's requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ServerKind {
    /// A llama-server, with the section's options.
    #[default]
    #[serde(rename = "llama-server")]
    Llama,
    /// The server that `gateway.command` starts.
    Command,
    /// A server at `gateway.url` that somebody else runs.
    Peer,
}

/// How a command's server shows that it is ready.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HealthCheck {
    /// It answers a GET of this path with success.
    Path(String),
    /// It takes connections.
    Port,
}

impl Default for HealthCheck {
    fn default() -> Self {
        Self::Path("/health".to_owned())
    }
}

/// How a section's server is started, reached and stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ServerSettings {
    pub command: Option<CommandTemplate>,
    pub stop: Option<CommandTemplate>,
    pub health: HealthCheck,
    pub url: Option<ServerUrl>,
    /// The key that the server demands.
    pub api_key: Option<Secret>,
    /// By the keys that are written, so that a section with a bad command is still a command's.
    has_command: bool,
    has_url: bool,
}

impl ServerSettings {
    pub const KEYS: [&str; 5] =
        ["gateway.command", "gateway.stop", "gateway.health", "gateway.url", "gateway.api-key"];

    pub fn kind(&self) -> ServerKind {
        if self.has_command {
            ServerKind::Command
        } else if self.has_url {
            ServerKind::Peer
        } else {
            ServerKind::Llama
        }
    }

    /// Its URL, if it has one with a port of its own.
    pub fn fixed_url(&self) -> Option<&Url> {
        self.url.as_ref()?.fixed()
    }

    /// The command, or else the URL, without secrets. `None` for llama-server.
    pub fn summary(&self) -> Option<String> {
        let command = self.command.as_ref().map(ToString::to_string);
        command.or_else(|| self.url.as_ref().map(ToString::to_string))
    }

    /// Sets one of [`Self::KEYS`]. An empty value takes back an inherited one.
    pub fn set(&mut self, key: &str, text: &str) -> Result<(), Diagnostic> {
        let given = (!text.is_empty()).then_some(text);
        let command = |text| CommandTemplate::parse(text, Quoting::NATIVE);
        match key {
            "gateway.command" => {
                self.has_command = given.is_some();
                self.command = given.map(command).transpose()?;
                if text.contains(PID) {
                    let message = "`${PID}` is not known before the command has started";
                    return Err(Diagnostic::error(message, "use it in `gateway.stop`"));
                }
            }
            "gateway.stop" => self.stop = given.map(command).transpose()?,
            "gateway.health" => self.health = given.map(health).transpose()?.unwrap_or_default(),
            "gateway.url" => {
                self.has_url = given.is_some();
                self.url = given.map(ServerUrl::parse).transpose()?;
            }
            _ => self.api_key = given.map(api_key).transpose()?,
        }
        Ok(())
    }
}

fn health(text: &str) -> Result<HealthCheck, Diagnostic> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(HealthCheck::Port);
    }
    let is_path_letter = |letter: char| letter.is_ascii_graphic() && !"#<>`".contains(letter);
    if text.starts_with('/') && text.chars().all(is_path_letter) {
        return Ok(HealthCheck::Path(text.to_owned()));
    }
    let hint = "write a path such as `/health`, or `none` to wait for the port";
    Err(Diagnostic::bad_value("gateway.health", text, hint))
}

fn api_key(text: &str) -> Result<Secret, Diagnostic> {
    if text.chars().all(|letter| letter.is_ascii_graphic()) {
        return Ok(Secret::new(text));
    }
    let message = "`gateway.api-key` has a space, or a character that is not ASCII";
    Err(Diagnostic::error(message, "write the key alone, without `Bearer`"))
}
