//! The gateway and its models, as every client is told of them.

use super::error::MergeError;
use super::model::Model;
use crate::platform::system::System;

/// What the gateway is called in a client's config, and how its entries are found again.
pub const NAME: &str = "warmbunk";
/// What the names of the gateway's models start with, in a client that knows several providers.
pub const PREFIX: &str = "warmbunk/";
/// The variable from which a client reads the key. `LLAMA_API_KEY` may hold a list, so it is not used.
pub const KEY_VARIABLE: &str = "WARMBUNK_API_KEY";

/// What a client is to be told.
pub struct Setup {
    /// The gateway's address, without `/v1` or a final slash.
    pub url: String,
    pub models: Vec<Model>,
    /// The model to code with.
    pub main: Model,
    /// Whether the user named `main`. If not, a config keeps the choice that it has.
    pub is_chosen: bool,
    /// The system that the client runs on.
    pub system: System,
}

impl Setup {
    /// The base URL for clients of OpenAI's API.
    pub fn openai_url(&self) -> String {
        format!("{}/v1", self.url)
    }

    pub fn find(&self, id: &str) -> Option<&Model> {
        self.models.iter().find(|model| model.id == id)
    }

    /// Whether a client's `name` for a model is of the gateway, as `prefix` tells, and the gateway
    /// has no such model.
    pub fn is_gone(&self, name: &str, prefix: &str) -> bool {
        name.strip_prefix(prefix).is_some_and(|id| self.find(id).is_none())
    }

    /// The model for a client that knows only one. `earlier` is the one that its config names now.
    pub fn only_model(&self, earlier: Option<&str>) -> &Model {
        if self.is_chosen {
            return &self.main;
        }
        earlier.and_then(|id| self.find(id)).unwrap_or(&self.main)
    }

    /// The default model to write for a client that knows several providers, whose name for the
    /// gateway's models starts with `prefix`. `None` if its `earlier` default stays.
    pub fn new_default(&self, earlier: Option<&str>, prefix: &str) -> Option<String> {
        if self.is_chosen || earlier.is_none_or(|name| self.is_gone(name, prefix)) {
            return Some(format!("{prefix}{}", self.main.id));
        }
        None
    }
}

/// A function that merges a [`Setup`] into the text of one config file.
pub type Merge = fn(&Setup, &str) -> Result<String, MergeError>;
