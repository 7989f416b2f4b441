//! Open WebUI's variables, as a file for `docker run --env-file` or for `dotenv run`.
//!
//! Docker takes each value as it stands, quotes included, so none is quoted.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::environment::Environment;
use super::error::MergeError;
use super::setup::Setup;

/// The connections' addresses, with `;` between them. It overrides [`ADDRESS`].
const ADDRESSES: &str = "OPENAI_API_BASE_URLS";
/// The address of the only connection.
const ADDRESS: &str = "OPENAI_API_BASE_URL";
/// A JSON object with the settings of each connection, by its number.
const SETTINGS: &str = "OPENAI_API_CONFIGS";
const MAIN_MODEL: &str = "DEFAULT_MODELS";
/// The kind of server for which Open WebUI shows what is loaded, and offers to load and unload.
const PROVIDER: &str = "llama.cpp";
/// The setting that marks the gateway's connection, so that a new address replaces the old one.
const MARK: &str = "warmbunk";

/// Where the file is, or would be. Open WebUI has no usual place for one.
pub fn config_path(environment: &Environment) -> PathBuf {
    environment.home.join("open-webui.env")
}

/// How to start it with the file, whose path is quoted for the shell.
pub fn advice(file: &str) -> String {
    format!(
        "Run `dotenv -f {file} run open-webui serve --port 3000`, or give Docker \
        `--network host --env-file {file}`. If the gateway has a key, put it in OPENAI_API_KEYS.\n\
        An Open WebUI that has run before keeps its saved connections: add the address there, \
        under Admin Settings, Connections."
    )
}

/// Adds the gateway to the connections. Open WebUI asks the gateway for the models itself.
pub fn merge(setup: &Setup, text: &str) -> Result<String, MergeError> {
    let mut file = Variables::parse(text);
    if text.trim().is_empty() {
        // Otherwise it looks for Ollama too, and lists each model twice under `--ollama-port`.
        file.set("ENABLE_OLLAMA_API", "false");
        // Its usual port is the gateway's.
        file.set("PORT", "3000");
    }
    add_connection(&mut file, &setup.openai_url())?;
    if setup.is_chosen {
        if setup.main.id.contains([',', '$', '#', '"', '\'', '\\']) {
            return Err(MergeError::Unwritable(setup.main.id.clone()));
        }
        file.set(MAIN_MODEL, &setup.main.id);
    }
    Ok(file.text())
}

/// The model that new chats start with, if the file names one.
pub fn chosen_model(text: &str) -> Option<String> {
    Variables::parse(text).get(MAIN_MODEL).map(str::to_owned)
}

/// Lists `url` after the other connections, or in the place of the gateway's earlier address.
fn add_connection(file: &mut Variables, url: &str) -> Result<(), MergeError> {
    let listed = file.get(ADDRESSES).or(file.get(ADDRESS)).unwrap_or_default();
    let mut addresses: Vec<&str> = listed.split_terminator(';').collect();
    let mut settings: Map<String, Value> = serde_json::from_str(file.get(SETTINGS).unwrap_or("{}"))
        .map_err(|_| MergeError::shape("a JSON object", Some(SETTINGS)))?;
    let is_marked =
        |number: &usize| settings.get(&number.to_string()).is_some_and(|entry| entry[MARK] == true);
    let marked = (0..addresses.len()).find(is_marked);
    let number = marked.or(addresses.iter().position(|address| *address == url));
    let number = number.unwrap_or(addresses.len());
    match addresses.get_mut(number) {
        Some(address) => *address = url,
        None => addresses.push(url),
    }
    let ours = settings.entry(number.to_string()).or_insert(json!({}));
    let ours = ours.as_object_mut().ok_or(MergeError::shape("a JSON object", Some(SETTINGS)))?;
    ours.insert("provider".to_owned(), PROVIDER.into());
    ours.insert(MARK.to_owned(), true.into());
    let addresses = addresses.join(";");
    file.set(ADDRESSES, &addresses);
    file.set(SETTINGS, &Value::Object(settings).to_string());
    Ok(())
}

/// The lines of a file of variables, to be edited one at a time.
struct Variables {
    lines: Vec<String>,
    line_ending: &'static str,
}

impl Variables {
    fn parse(text: &str) -> Self {
        let line_ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
        Self { lines: text.lines().map(str::to_owned).collect(), line_ending }
    }

    /// The last line that sets `name`, since that one counts.
    fn position(&self, name: &str) -> Option<usize> {
        self.lines.iter().rposition(|line| {
            let line = line.trim_start().trim_start_matches("export ");
            line.split_once('=').is_some_and(|(written, _)| written.trim() == name)
        })
    }

    /// The value without its quotes. `None` if it is absent or empty.
    fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.lines[self.position(name)?].split_once('=')?;
        let value = value.trim().trim_matches(['"', '\'']);
        (!value.is_empty()).then_some(value)
    }

    fn set(&mut self, name: &str, value: &str) {
        let line = format!("{name}={value}");
        match self.position(name) {
            Some(position) => self.lines[position] = line,
            None => self.lines.push(line),
        }
    }

    fn text(&self) -> String {
        self.lines.join(self.line_ending) + self.line_ending
    }
}
