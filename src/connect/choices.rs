//! Which of the gateway's models a client's config has chosen.

use toml_edit::DocumentMut;

use super::setup::PREFIX;
use super::yaml::Document;
use super::{Client, aider, claude_code, cline, json, open_webui, opencode, zed};

/// The gateway's models that a config names, by the names that the gateway is asked for.
#[derive(Debug, Default, PartialEq)]
pub struct Choices {
    /// The model to code with.
    pub main: Option<String>,
    /// The models for titles, summaries and the like, each after the key that names it.
    pub side_models: Vec<(&'static str, String)>,
}

impl Choices {
    /// Reads the text of a client's main config. One that cannot be read has chosen nothing.
    pub fn read(client: Client, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        let mut choices = Self::default();
        match client {
            Client::Opencode => {
                let _ = json::edit(text, |root| {
                    choices =
                        Self::new("model", &[opencode::SIDE_MODEL], |key| ours(&root.text(key)?));
                    Ok(())
                });
            }
            Client::ClaudeCode => {
                let _ = json::edit(text, |root| {
                    let env = root.object("env")?;
                    let named = |key: &str| env.text(key).filter(|name| name != "current");
                    choices =
                        Self::new(claude_code::MAIN_MODELS[0], &claude_code::SIDE_MODELS, named);
                    Ok(())
                });
            }
            Client::Codex => {
                let document: DocumentMut = text.parse().unwrap_or_default();
                choices =
                    Self::new("model", &[], |key| Some(document.get(key)?.as_str()?.to_owned()));
            }
            Client::Aider => {
                let document = Document::parse(text).ok();
                let named = |key: &str| ours(document.as_ref()?.get(key)?.as_str()?);
                choices = Self::new("model", &aider::SIDE_MODELS, named);
            }
            Client::Cline => {
                let _ = json::edit(text, |root| {
                    choices.main = cline::chosen_model(&root);
                    Ok(())
                });
            }
            Client::Zed => {
                let _ = json::edit(text, |root| {
                    let agent = root.object("agent")?;
                    let named = |key: &str| zed::chosen_model(&agent, key);
                    choices = Self::new(zed::MAIN_MODEL, &zed::SIDE_MODELS, named);
                    Ok(())
                });
            }
            Client::OpenWebui => choices.main = open_webui::chosen_model(text),
            // It keeps its choice outside its config.
            Client::Continue => {}
        }
        choices
    }

    fn new(main: &str, side: &[&'static str], value: impl Fn(&str) -> Option<String>) -> Self {
        let side_models = side.iter().filter_map(|key| Some((*key, value(key)?))).collect();
        Self { main: value(main), side_models }
    }
}

/// The gateway's name for a model, if `name` is one of the gateway's.
fn ours(name: &str) -> Option<String> {
    name.strip_prefix(PREFIX).map(str::to_owned)
}
