//! Coding agents' configs. Each is an edit of a file's text; a new config is the edit of no text.

pub mod aider;
pub mod claude_code;
pub mod codex;
pub mod continue_dev;
pub mod json;
pub mod model;
pub mod opencode;
#[cfg(test)]
mod tests;
pub mod yaml;

use std::path::{Path, PathBuf};

use model::Model;

/// What the gateway is called in a client's config, and how its entries are found again.
const NAME: &str = "warmbunk";
/// Not `LLAMA_API_KEY`, which may hold a list.
const KEY_VARIABLE: &str = "WARMBUNK_API_KEY";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Client {
    Opencode,
    ClaudeCode,
    Codex,
    Aider,
    Continue,
}

/// What a client is to be told.
pub struct Setup {
    /// Without `/v1` or a final slash.
    pub url: String,
    pub models: Vec<Model>,
    /// The one to code with.
    pub main: Model,
    /// Whether the user named `main`. If not, a config keeps the choice that it has.
    pub is_chosen: bool,
}

impl Setup {
    fn openai_url(&self) -> String {
        format!("{}/v1", self.url)
    }

    fn find(&self, id: &str) -> Option<&Model> {
        self.models.iter().find(|model| model.id == id)
    }

    /// For a client that knows one model, given the one that its config names now.
    fn only_model(&self, earlier: Option<&str>) -> &Model {
        earlier.filter(|_| !self.is_chosen).and_then(|id| self.find(id)).unwrap_or(&self.main)
    }

    /// For a client that knows several providers: the default to write, unless `earlier` stands.
    fn new_default(&self, earlier: Option<&str>, prefix: &str) -> Option<String> {
        let is_gone =
            |name: &str| name.strip_prefix(prefix).is_some_and(|id| self.find(id).is_none());
        (self.is_chosen || earlier.is_none_or(is_gone)).then(|| format!("{prefix}{}", self.main.id))
    }
}

/// Why a file is left as it is.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MergeError {
    #[error("is not valid {0}: {1}")]
    Syntax(&'static str, String),
    #[error("has something other than {expected} {place}")]
    Shape { expected: &'static str, place: String },
    #[error("is laid out in a way that warmbunk cannot edit safely")]
    Layout,
}

impl MergeError {
    fn shape(expected: &'static str, key: Option<&str>) -> Self {
        let place = key.map_or("at its top".to_owned(), |key| format!("as `{key}`"));
        Self::Shape { expected, place }
    }
}

pub type Merge = fn(&Setup, &str) -> Result<String, MergeError>;

/// What decides where a client looks for its config.
pub struct Surroundings {
    pub home: PathBuf,
    pub variable: fn(&str) -> Option<PathBuf>,
    pub exists: fn(&Path) -> bool,
}

impl Surroundings {
    fn folder(&self, variable: &str, in_home: &str) -> PathBuf {
        (self.variable)(variable).unwrap_or_else(|| self.home.join(in_home))
    }
}

impl Client {
    /// Where its main config is, or would be.
    pub fn place(self, around: &Surroundings) -> PathBuf {
        match self {
            Self::Opencode => opencode::place(around),
            Self::ClaudeCode => around.folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json"),
            Self::Codex => around.folder("CODEX_HOME", ".codex").join("config.toml"),
            Self::Aider => around.home.join(".aider.conf.yml"),
            Self::Continue => around.folder("CONTINUE_GLOBAL_DIR", ".continue").join("config.yaml"),
        }
    }

    /// Its files, given the main one, each with its edit.
    pub fn files(self, main: PathBuf) -> Vec<(PathBuf, Merge)> {
        match self {
            Self::Opencode => vec![(main, opencode::merge)],
            Self::ClaudeCode => vec![(main, claude_code::merge)],
            Self::Codex => vec![(main, codex::merge)],
            Self::Aider => aider::files(main),
            Self::Continue => vec![(main, continue_dev::merge)],
        }
    }

    pub fn has_json_config(self) -> bool {
        matches!(self, Self::Opencode | Self::ClaudeCode)
    }

    /// How to start it on the gateway's models.
    pub fn advice(self) -> String {
        let (start, variable) = match self {
            Self::Opencode => ("Run `opencode`, and pick a model with /models.", KEY_VARIABLE),
            Self::ClaudeCode => ("Run `claude`.", KEY_VARIABLE),
            Self::Codex => ("Run `codex`.", KEY_VARIABLE),
            Self::Aider => ("Run `aider`, and pick a model with /model.", aider::KEY_VARIABLE),
            Self::Continue => ("Pick a model in Continue's list, or run `cn`.", KEY_VARIABLE),
        };
        format!("{start} If the gateway has a key, put it in {variable}.")
    }
}
