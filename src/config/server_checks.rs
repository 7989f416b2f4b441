//! What does not go together in a section, by the kind of its server.

use std::sync::{Arc, LazyLock};

use super::command::PORT;
use super::key_value::KeyValue;
use super::keys;
use super::policy::Policy;
use super::server::{ServerKind, ServerSettings};
use crate::base::diagnostic::{Diagnostic, Span, shorten};
use crate::llama::flags::{FlagTable, normalise};

/// The only options of llama-server that count in the section of a command or a peer.
pub static NAMING_FLAGS: LazyLock<Arc<FlagTable>> = LazyLock::new(|| {
    Arc::new(FlagTable::from_help("-a, --alias NAMES  names\n--tags LIST  tags\n"))
});

/// The gateway's keys that need a llama-server.
const LLAMA_KEYS: [&str; 7] = [
    "dedup-cache-models",
    "gateway.engine",
    "gateway.read-ahead",
    "gateway.unknown-keys",
    "gateway.warm",
    "gateway.warm-disk",
    "gateway.warm-idle",
];

/// The gateway's keys that need a process, as `env.NAME` does.
const PROCESS_KEYS: [&str; 11] = [
    "load-on-startup",
    "stop-timeout",
    "gateway.health",
    "gateway.hold",
    "gateway.load-timeout",
    "gateway.patience",
    "gateway.pin",
    "gateway.share",
    "gateway.stop",
    "gateway.ttl",
    "gateway.vram",
];

/// The warning for one of the gateway's keys that does nothing in a section of this kind.
pub fn key_without_effect(key: &str, kind: ServerKind) -> Option<Diagnostic> {
    let is_without_effect = match kind {
        ServerKind::Llama => ["gateway.stop", "gateway.health", "gateway.api-key"].contains(&key),
        ServerKind::Command => LLAMA_KEYS.contains(&key),
        ServerKind::Peer => {
            LLAMA_KEYS.contains(&key) || PROCESS_KEYS.contains(&key) || key.starts_with("env.")
        }
    };
    is_without_effect.then(|| no_effect(key, kind, "remove it"))
}

fn no_effect(key: &str, kind: ServerKind, hint: &str) -> Diagnostic {
    let place = match kind {
        ServerKind::Llama => "without `gateway.command`",
        ServerKind::Command => "beside `gateway.command`",
        ServerKind::Peer => "on a peer, which runs elsewhere",
    };
    Diagnostic::warning(format!("`{}` has no effect {place}", shorten(key)), hint)
}

/// The error for a key that starts like the gateway's, and is none of them.
pub fn misspelt_gateway_key(entry: &KeyValue) -> Option<Diagnostic> {
    let is_for_gateway = normalise(&entry.key).starts_with("gateway.");
    is_for_gateway.then(|| keys::unknown(&entry.key, &NAMING_FLAGS).at(entry.key_span()))
}

/// The problem with a key that is written in the section of a command or a peer, and is neither the
/// gateway's nor among [`NAMING_FLAGS`].
pub fn foreign_option(entry: &KeyValue, kind: ServerKind) -> Diagnostic {
    let key = normalise(&entry.key);
    let meant = format!("gateway.{key}");
    let hint = if Policy::KEYS.contains(&meant.as_str()) && !entry.is_flag() {
        format!("did you mean `{meant}`?")
    } else if kind == ServerKind::Command {
        "put it into the command, which goes on in the next line after a final backslash".to_owned()
    } else {
        "set it where the model runs, or use `gateway.default.FIELD` for a request's field"
            .to_owned()
    };
    let warning = no_effect(&entry.key, kind, &hint).at(entry.key_span());
    misspelt_gateway_key(entry).unwrap_or(warning)
}

/// The problems of a section's command and URL together. `span_of` finds a key's value.
pub fn address_problems(
    policy: &Policy,
    span_of: impl Fn(&str) -> Option<Span>,
) -> Vec<Diagnostic> {
    let ServerSettings { command, stop, url, .. } = &policy.server;
    let mut problems = Vec::new();
    let has_fixed_port = policy.server.fixed_url().is_some();
    if let Some(command) = command {
        let is_told_port =
            command.uses(PORT) || policy.variables.values().any(|value| value.contains(PORT));
        if !is_told_port && !has_fixed_port {
            let problem = Diagnostic::error(
                "this command is not told where to listen",
                "put `${PORT}` into it, or give its fixed address as `gateway.url`",
            );
            problems.push(problem.at(span_of("gateway.command")));
        }
        if stop.is_none() && command.starts_container() {
            let problem = Diagnostic::warning(
                "a container outlives its command, if that has to be killed",
                "give it `--name NAME`, and add `gateway.stop = docker stop NAME`",
            );
            problems.push(problem.at(span_of("gateway.command")));
        }
    } else if policy.kind() == ServerKind::Peer && url.is_some() && !has_fixed_port {
        let problem = Diagnostic::error(
            "`${PORT}` means nothing without `gateway.command`",
            "write the peer's own port, or add the command",
        );
        problems.push(problem.at(span_of("gateway.url")));
    }
    for (key, command) in [("gateway.command", command), ("gateway.stop", stop)] {
        let warning = command.as_ref().and_then(|command| command.shell_warning());
        problems.extend(warning.map(|warning| warning.at(span_of(key))));
    }
    problems
}
