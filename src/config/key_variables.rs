//! `gateway.api-key = ${env.NAME}`, which keeps a key out of the file.

use super::Config;
use super::command::is_variable_name;
use crate::base::diagnostic::Diagnostic;

/// The name in a text that is nothing but `${env.NAME}`.
pub fn variable_in(text: &str) -> Option<&str> {
    text.strip_prefix("${env.")?.strip_suffix('}').filter(|name| is_variable_name(name))
}

/// Gives each section that names a variable as its key that variable's value, or else an error.
pub fn fill_in(config: &mut Config, environment: impl Fn(&str) -> Option<String>) {
    for section in &mut config.sections {
        let server = &mut section.policy.server;
        let Some(name) = server.api_key.as_ref().and_then(|key| variable_in(key.expose())) else {
            continue;
        };
        let unset = Diagnostic::error(
            format!("`${{env.{name}}}` is not set"),
            "set that variable for warmbunk, or write the key in its place",
        );
        let problem = match environment(name).filter(|key| !key.trim().is_empty()) {
            Some(key) => server.set("gateway.api-key", key.trim()).err(),
            None => Some(unset),
        };
        section.diagnostics.extend(problem.map(|problem| problem.at(section.header)));
    }
}
