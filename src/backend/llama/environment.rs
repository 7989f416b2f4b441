//! Which of the gateway's variables a child gets.

use std::env;

use tokio::process::Command;

use crate::config::policy::Variables;
use crate::llama::flags::FlagTable;
use crate::llama::option_groups::{LISTENER_OPTIONS, ROUTER_OPTIONS};
use crate::llama::options::{Options, Value, is_true};
use crate::platform::process::SERVICE_MANAGER_VARIABLES;

const PREFIX: &str = "LLAMA_ARG_";

/// The gateway's own variables whose names do not follow from an option's.
const IRREGULAR_VARIABLES: [&str; 4] = [
    "LLAMA_API_KEY",
    "LLAMA_ARG_STATIC_PATH",
    "LLAMA_ARG_NO_MODELS_AUTOLOAD",
    "LLAMA_SERVER_ROUTER_PORT",
];

/// Gives a server its section's variables, and withholds those that are meant for the gateway.
/// Moves `hf-token` from `options` into the environment.
pub fn prepare(command: &mut Command, variables: &Variables, options: &mut Options) {
    // A dying engine would otherwise hold its memory while a debugger attaches.
    command.env("GGML_NO_BACKTRACE", "1").envs(variables);
    withhold_own_variables(command);
    // Any user can read a command line.
    if let Some(token) = options.remove("hf-token") {
        command.env("HF_TOKEN", token.value.text().unwrap_or_default());
    }
}

/// Withholds the variables that are meant for the gateway, such as its port and its keys.
pub fn withhold_own_variables(command: &mut Command) {
    for option in LISTENER_OPTIONS.iter().chain(ROUTER_OPTIONS) {
        command.env_remove(format!("{PREFIX}{}", option.to_uppercase().replace('-', "_")));
    }
    for name in IRREGULAR_VARIABLES.into_iter().chain(SERVICE_MANAGER_VARIABLES) {
        command.env_remove(name);
    }
}

/// Withholds every `LLAMA_*` variable from a query, since a malformed one would make it fail.
pub fn withhold_all_options(command: &mut Command) {
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with("LLAMA_") {
            command.env_remove(name);
        }
    }
}

/// The options that a child takes from `LLAMA_ARG_*` variables: the gateway's, and its section's.
pub fn inherited_options(flags: &FlagTable, variables: &Variables) -> Options {
    let mut options = Options::default();
    let own = variables.iter().map(|(name, text)| (name.into(), text.into()));
    for (name, text) in env::vars_os().chain(own) {
        let name = name.to_str().filter(|name| name.starts_with(PREFIX));
        let Some(spelling) = name.and_then(|name| flags.find(name)) else {
            continue;
        };
        let text = text.to_string_lossy().into_owned();
        let value = match spelling.flag.value_count() {
            0 => Value::Switch(!spelling.negative && is_true(&text) == Some(true)),
            _ => Value::Text(text),
        };
        options.set(&spelling.flag, value, None);
    }
    options
}
