//! The keys that start and reach a model's server: llama-server's options, or a command.

use std::collections::{BTreeMap, HashMap};

use super::draft::Draft;
use super::llama_server::{EngineOption, LlamaCommand};
use super::model::{CommandText, Model, Placed};
use super::reader::Reader;
use super::source::{LONGEST_SEARCHED_LINE, Place, SourceFile};
use super::words;
use crate::base::diagnostic::{Diagnostic, Span};
use crate::config::command::{PORT, Quoting};
use crate::config::key_value::{KeyValue, KeyValueSpans};
use crate::llama::flags::{FlagTable, normalise};

/// The options with which llama-swap reached a llama-server. The gateway has a way of its own.
const ADDRESS_OPTIONS: [&str; 6] =
    ["host", "port", "reuse-port", "api-prefix", "ssl-key-file", "ssl-cert-file"];

/// The variables in which llama-server and vLLM take the key that they demand.
const KEY_VARIABLES: [&str; 2] = ["LLAMA_API_KEY", "VLLM_API_KEY"];

/// The most lines of a command or a macro in which a flag is looked for, to point at it.
const MOST_SEARCHED_LINES: usize = 200;

/// What it takes to make the keys of a model's server.
pub struct Servers<'a> {
    /// The options that are known without an engine.
    pub flags: &'a FlagTable,
    /// The rules of the system that the config was written for.
    pub quoting: Quoting,
    /// Whether the config has `apiKeys`.
    pub has_gateway_keys: bool,
    /// The keys that the models' own servers have demanded of clients.
    pub demanded_keys: Vec<Placed<String>>,
}

impl Servers<'_> {
    /// Makes a model's section, without its filters and its aliases. `port` is the one that
    /// llama-swap would give it.
    pub fn draft(&mut self, reader: &mut Reader, model: &Model, port: i64) -> Draft {
        let mut draft = Draft::new(&model.id, model.place);
        draft.errors.clone_from(&model.errors);
        let Some(command) = &model.command else {
            add_peer(reader, model, &mut draft);
            return draft;
        };
        let words = self.split(command);
        let key = self.demanded_key(reader, model, &words, &mut draft);
        if let Some((llama, options)) = self.llama_server(reader, command, &words) {
            add_options(reader, command, llama.engine, options, &mut draft);
            let own = llama.variables.into_iter().map(|variable| (variable, command.place));
            add_variables(model.variables.iter().cloned().chain(own), &mut draft);
            // The gateway's engines take no key, and have no port.
            draft.remove("env.LLAMA_API_KEY");
            for value in draft.entries.iter_mut().flat_map(|entry| &mut entry.value) {
                *value = value.replace(PORT, &port.to_string());
            }
            note_unused_by_llama_server(reader, model);
        } else {
            self.add_command(model, &words, command.place, &mut draft);
            if let Some(key) = key {
                draft.set("gateway.api-key", &key, command.place);
            }
        }
        draft
    }

    fn split(&self, command: &CommandText) -> Vec<String> {
        // Under WSL, one config may run both systems' programs.
        let is_for_unix = command.text.trim_start().starts_with('/');
        words::split(&command.text, if is_for_unix { Quoting::Posix } else { self.quoting })
    }

    /// The command as llama-server and its options, if a section can hold it so.
    fn llama_server(
        &self,
        reader: &mut Reader,
        command: &CommandText,
        words: &[String],
    ) -> Option<(LlamaCommand, Vec<EngineOption>)> {
        let exact = LlamaCommand::recognise(words)?;
        let reason = match exact.options(self.flags) {
            Ok(options) => return Some((exact, options)),
            Err(reason) => reason,
        };
        if let Some(meant) =
            LlamaCommand::recognise_leniently(&command.text, command.has_own_lines, self.flags)
            && let Ok(options) = meant.options(self.flags)
        {
            let message = "this command is read as it was probably meant".to_owned();
            let hint =
                "llama-server would refuse it as it is; check its comments, quotes and line ends";
            reader.warn(command.place, message, hint);
            return Some((meant, options));
        }
        let message = format!("this llama-server is run as any other server, since {reason}");
        let hint =
            "it works as before, but its memory is not forecast, and it does not return warm";
        reader.warn(command.place, message, hint);
        None
    }

    fn add_command(&self, model: &Model, words: &[String], place: Place, draft: &mut Draft) {
        draft.set("gateway.command", &words::join(words, Quoting::NATIVE), place);
        if let Some(stop) = &model.stop {
            draft.set("gateway.stop", &words::join(&self.split(stop), Quoting::NATIVE), stop.place);
        }
        if let Some((url, place)) = model.proxy.as_ref().filter(|(url, _)| !is_usual_proxy(url)) {
            draft.set("gateway.url", url, *place);
        }
        if let Some((path, place)) = model.health.as_ref().filter(|(path, _)| path != "/health") {
            let slash = if path == "none" || path.starts_with('/') { "" } else { "/" };
            draft.set("gateway.health", &format!("{slash}{path}"), *place);
        }
        if let Some((name, place)) = &model.upstream_name {
            draft.set("gateway.model", name, *place);
        }
        add_variables(model.variables.iter().cloned(), draft);
    }

    /// The key that the model's server demands. llama-swap passed the client's key on, and warmbunk
    /// does not, so the gateway must demand it instead.
    fn demanded_key(
        &mut self,
        reader: &Reader,
        model: &Model,
        words: &[String],
        draft: &mut Draft,
    ) -> Option<String> {
        let place = model.command.as_ref()?.place;
        let variables = model.variables.iter().map(|((name, value), _)| format!("{name}={value}"));
        // A shell's script is one word.
        let pieces = words.iter().flat_map(|word| word.split_whitespace()).map(str::to_owned);
        let pieces: Vec<String> = variables.chain(pieces).collect();
        let mut list = None;
        for (index, piece) in pieces.iter().enumerate() {
            let (name, value) = match piece.split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None => (
                    &**piece,
                    pieces.get(index + 1).filter(|_| piece.starts_with('-')).map(|next| &**next),
                ),
            };
            let flag = if name.starts_with("--") { normalise(name) } else { String::new() };
            if flag == "api-key" || KEY_VARIABLES.contains(&name) {
                list = value.map(|value| value.trim_matches(['"', '\''])).or(list);
            } else if flag == "api-key-file" && !self.has_gateway_keys {
                let message = "this server's `--api-key-file` would no longer guard it";
                let hint = "take it out of the command, and pass it to warmbunk";
                draft.errors.push(place.locate(Diagnostic::error(message, hint), reader.files));
            }
        }
        let keys: Vec<&str> = list?.split(',').filter(|key| !key.is_empty()).collect();
        self.demanded_keys.extend(keys.iter().map(|key| ((*key).to_owned(), place)));
        keys.first().map(|key| (*key).to_owned())
    }
}

/// Whether `url` says no more than that the server listens on its port on this machine.
fn is_usual_proxy(url: &str) -> bool {
    let host = url.trim_end_matches('/').strip_suffix(PORT);
    matches!(host, Some("http://127.0.0.1:" | "http://localhost:" | "http://0.0.0.0:"))
}

/// A model without a command is a server that somebody else runs.
fn add_peer(reader: &mut Reader, model: &Model, draft: &mut Draft) {
    let Some((url, place)) = &model.proxy else {
        let problem =
            Diagnostic::error("this model has no `cmd`", "add the command that serves it");
        if draft.errors.is_empty() {
            draft.errors.push(model.place.locate(problem, reader.files));
        }
        return;
    };
    let message = "a model without `cmd` becomes a peer".to_owned();
    reader.note(*place, message, "if that wants a key, list it under `peers`, with an `apiKey`");
    draft.set("gateway.url", url, *place);
    if let Some((name, place)) = &model.upstream_name {
        draft.set("gateway.model", name, *place);
    }
}

/// Adds `env.NAME` keys. Of two with one name the later counts.
fn add_variables(variables: impl Iterator<Item = Placed<(String, String)>>, draft: &mut Draft) {
    let by_name: BTreeMap<_, _> =
        variables.map(|((name, value), place)| (name, (value, place))).collect();
    for (name, (value, place)) in by_name {
        draft.set(&format!("env.{name}"), &value, place);
    }
}

fn add_options(
    reader: &mut Reader,
    command: &CommandText,
    engine: Option<String>,
    options: Vec<EngineOption>,
    draft: &mut Draft,
) {
    if let Some(engine) = engine {
        draft.set("gateway.engine", &engine, command.place);
    }
    let written = written_flags(command, reader.files);
    for EngineOption { flag, key, value } in options {
        let spans = written.get(flag.as_str()).copied().unwrap_or(command.place.spans());
        if key == "port" && value != PORT {
            let message = "llama-server gets no fixed port".to_owned();
            reader.note(
                command.place,
                message,
                "reach it through the gateway, or at /upstream/NAME",
            );
        } else if key == "alias" && value != draft.name {
            let message = "llama-server's `--alias` is left out".to_owned();
            reader.note(command.place, message, "replies name the model by its ID");
        }
        let is_left_out = ADDRESS_OPTIONS.contains(&key.as_str())
            || matches!(key.as_str(), "alias" | "api-key" | "api-key-file");
        if !is_left_out {
            draft.entries.push(KeyValue { key, value: Some(value), spans: Some(spans) });
        }
    }
}

fn note_unused_by_llama_server(reader: &mut Reader, model: &Model) {
    if let Some(stop) = &model.stop {
        let message = "`cmdStop` is left out for llama-server".to_owned();
        reader.note(stop.place, message, "warmbunk stops it itself, once its answers are finished");
    }
    if let Some((_, place)) = model.proxy.as_ref().filter(|(url, _)| !is_usual_proxy(url)) {
        let message = "`proxy` is left out for llama-server".to_owned();
        reader.note(*place, message, "requests go straight to the engine");
    }
}

/// Where each flag of a command and the word after it stand in the first file, be it in a macro.
fn written_flags<'a>(
    command: &CommandText,
    files: &'a [SourceFile],
) -> HashMap<&'a str, KeyValueSpans> {
    let mut found = HashMap::new();
    for passage in command.passages.iter().rev().filter(|passage| passage.file == 0) {
        for number in passage.lines.clone().take(MOST_SEARCHED_LINES) {
            let line = files[0].line(number);
            if line.len() > LONGEST_SEARCHED_LINE || line.trim_start().starts_with('#') {
                continue;
            }
            let mut start = 0;
            let spans = line.split([' ', '\t', '=', '"', '\'']).map(|word| {
                let span = Span { line: number, start, end: start + word.len() };
                start = span.end + 1;
                (word, span)
            });
            let mut words = spans.filter(|(word, _)| !word.is_empty()).peekable();
            while let Some((word, key)) = words.next() {
                let value = words.peek().filter(|(next, _)| !next.starts_with('-'));
                found.insert(
                    word,
                    KeyValueSpans { key, value: value.map_or(key, |(_, span)| *span) },
                );
            }
        }
    }
    found
}
