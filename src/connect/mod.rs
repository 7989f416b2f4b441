//! The config files of agents, editors and chat apps, for `warmbunk connect`.
//!
//! Each client has a file here with a `merge` function, which takes the text of the client's config
//! and returns it with the gateway's models in it. A new config is the merge into an empty text.

pub mod aider;
pub mod choices;
pub mod claude_code;
pub mod cline;
pub mod codex;
pub mod continue_dev;
pub mod environment;
pub mod error;
pub mod json;
pub mod model;
pub mod open_webui;
pub mod opencode;
pub mod setup;
#[cfg(test)]
mod tests;
pub mod tool_call;
pub mod tool_cure;
pub mod yaml;
pub mod zed;

use std::path::{Path, PathBuf};

use crate::estimate::advice::AGENT_CONTEXT;
use crate::platform::system::System;
use environment::Environment;
use setup::{KEY_VARIABLE, Merge};

/// A client whose config warmbunk can write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Client {
    Opencode,
    ClaudeCode,
    Codex,
    Aider,
    Continue,
    Cline,
    Zed,
    OpenWebui,
}

impl Client {
    /// Where its main config is, or would be.
    pub fn config_path(self, environment: &Environment) -> PathBuf {
        match self {
            Self::Opencode => opencode::config_path(environment),
            Self::ClaudeCode => {
                environment.folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json")
            }
            Self::Codex => environment.folder("CODEX_HOME", ".codex").join("config.toml"),
            Self::Aider => environment.home.join(".aider.conf.yml"),
            Self::Continue => {
                environment.folder("CONTINUE_GLOBAL_DIR", ".continue").join("config.yaml")
            }
            Self::Cline => cline::config_path(environment),
            Self::Zed => zed::config_path(environment),
            Self::OpenWebui => open_webui::config_path(environment),
        }
    }

    /// All of its config files, given the main one, each with the function that edits it.
    pub fn files(self, main: PathBuf) -> Vec<(PathBuf, Merge)> {
        match self {
            Self::Opencode => vec![(main, opencode::merge)],
            Self::ClaudeCode => vec![(main, claude_code::merge)],
            Self::Codex => vec![(main, codex::merge)],
            Self::Aider => aider::files(main),
            Self::Continue => vec![(main, continue_dev::merge)],
            Self::Cline => cline::files(main),
            Self::Zed => vec![(main, zed::merge)],
            Self::OpenWebui => vec![(main, open_webui::merge)],
        }
    }

    /// Whether its config is JSON, and so can be printed as it is under `--json`.
    pub fn has_json_config(self) -> bool {
        matches!(self, Self::Opencode | Self::ClaudeCode | Self::Zed)
    }

    /// Whether it is of little use with a model that cannot call tools.
    pub fn needs_tools(self) -> bool {
        self != Self::OpenWebui
    }

    /// The least context, in tokens, that leaves room for work beside its own prompt and tools.
    pub fn least_context(self) -> u64 {
        match self {
            Self::Opencode | Self::ClaudeCode | Self::Codex | Self::Cline | Self::Zed => {
                AGENT_CONTEXT
            }
            Self::Aider | Self::Continue => AGENT_CONTEXT / 4,
            Self::OpenWebui => 0,
        }
    }

    /// How to start it on the gateway's models. `config` is its main config.
    pub fn advice(self, config: &Path) -> String {
        let (start, variable) = match self {
            Self::Opencode => ("Run `opencode`, and pick a model with /models.", KEY_VARIABLE),
            Self::ClaudeCode => ("Run `claude`.", KEY_VARIABLE),
            Self::Codex => ("Run `codex`.", KEY_VARIABLE),
            Self::Aider => ("Run `aider`, and pick a model with /model.", aider::KEY_VARIABLE),
            Self::Continue => ("Pick a model in Continue's list, or run `cn`.", KEY_VARIABLE),
            Self::Cline => return cline::ADVICE.to_owned(),
            Self::Zed => return zed::ADVICE.to_owned(),
            Self::OpenWebui => {
                return open_webui::advice(&System::THIS.quote(&config.to_string_lossy()));
            }
        };
        format!("{start} If the gateway has a key, put it in {variable}.")
    }
}
