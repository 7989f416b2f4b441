//! From a whole config to sections.

use std::collections::{BTreeSet, HashMap};

use super::draft::{Draft, Drafts};
use super::model::{HEARTBEATS, Model, Placed, placed};
use super::node::{Field, Node, Value};
use super::reader::{Environment, Reader, UnusedKeys};
use super::routing::Routing;
use super::server::Servers;
use super::source::SourceFile;
use super::{names, words, yaml};
use crate::base::diagnostic::{Diagnostic, Severity, shorten};
use crate::base::secret::Secret;
use crate::config::GLOBAL;
use crate::config::command::PORT;
use crate::llama::flags::FlagTable;

const KEYS: [&str; 14] = [
    "models",
    "macros",
    "peers",
    "apiKeys",
    "globalTTL",
    "healthCheckTimeout",
    "unloadTimeout",
    "hooks",
    "groups",
    "matrix",
    "capacity",
    "routing",
    "selectors",
    "profiles",
];

const UNUSED_KEYS: UnusedKeys = &[
    (
        &["logLevel", "logTimeFormat", "logToStdout", "logRequests"],
        "WARMBUNK_LOG sets what is logged, and `warmbunk logs` shows the servers' output",
    ),
    (
        &["metricsMaxInMemory", "captureBuffer", "store", "performance", "ui"],
        "the dashboard and /metrics show the latest requests, without their text",
    ),
    (&["startPort"], "each load gets a port that is free"),
    (&["sendLoadingState"], HEARTBEATS),
    (&["includeAliasesInList"], "/v1/models has each model once, with its `aliases`"),
    (&["upstream"], "/upstream has rules of its own for what may load a model"),
];

/// The most items of `apiKeys`. Each is looked for in every line, to be hidden.
const MOST_KEYS: usize = 1000;

/// A llama-swap config in the terms of a preset.
pub struct Translation {
    /// What goes under `[*]`.
    pub global: Draft,
    pub sections: Vec<Draft>,
    /// The keys that clients must send, or why they are not known.
    pub api_keys: Result<Vec<Secret>, Diagnostic>,
    /// Whether llama-swap would run only one model at a time.
    pub runs_one_model: bool,
    /// The variables whose values have been filled in.
    pub used_variables: BTreeSet<String>,
    /// What changes or is left out, in the order of the file.
    pub notes: Vec<Diagnostic>,
}

/// Translates the merged `files`. `flags` are the options of llama-server that are known without
/// an engine. It fails only if the config as a whole cannot be read.
pub fn translate(
    files: &[SourceFile],
    environment: Environment,
    flags: &FlagTable,
) -> Result<Translation, Diagnostic> {
    let mut reader = Reader::new(files, environment);
    let root = merged_tree(&mut reader)?;
    reader.define_macros(&root);
    reader.note_other_keys(&root, &KEYS, UNUSED_KEYS);
    let mut api_keys = api_keys(&mut reader, root.get("apiKeys"));
    reader.used_variables.clear();
    let global = global_section(&mut reader, &root);
    let routing = Routing::read(&mut reader, &root);
    soften_errors(&mut reader);

    let fields = reader.map(root.get("models"));
    let models: Vec<Model> = fields.iter().map(|field| Model::read(&mut reader, field)).collect();
    let commands = models.iter().flat_map(|model| &model.command).map(|command| &*command.text);
    let mut servers = Servers {
        flags,
        quoting: words::quoting_of(&Vec::from_iter(commands)),
        has_gateway_keys: api_keys.as_ref().is_ok_and(|keys| !keys.is_empty()),
        demanded_keys: Vec::new(),
    };
    let ports = ports(&mut reader, &root, &models);
    let mut drafts = Drafts::default();
    let mut bases = Vec::new();
    for model in &models {
        let port = ports.get(model.id.as_str()).copied().unwrap_or_default();
        let mut base = servers.draft(&mut reader, model, port);
        add_policy(&mut reader, model, &routing, &global, &mut base);
        let mut draft = base.clone();
        let own = model.filters.by_name.iter().find(|(name, ..)| *name == model.id);
        model.filters.apply(&own.map(|(.., own)| own.clone()).unwrap_or_default(), &mut draft);
        bases.push(drafts.add(&mut reader, draft).then_some(base));
    }
    for (model, base) in models.iter().zip(bases) {
        if let Some(base) = base {
            names::add_variants(&mut reader, model, &base, &mut drafts);
        }
    }
    names::add_peers(&mut reader, &root, &mut drafts);
    names::add_selectors(&mut reader, &root, &mut drafts);
    names::add_profile(&mut reader, &root, &mut drafts);
    add_preloads(&mut reader, &root, &mut drafts);
    soften_errors(&mut reader);
    if let Ok(keys) = &mut api_keys {
        take_over_keys(&mut reader, servers.demanded_keys, keys);
    }

    if let Some(refusal) = reader.refusal {
        return Err(refusal);
    }
    if drafts.all.is_empty() {
        let hint = "a llama-swap config lists them under `models` or `peers`";
        return Err(Diagnostic::error(format!("{} has no models", files[0].name), hint));
    }
    Ok(Translation {
        global,
        sections: drafts.all,
        api_keys,
        runs_one_model: !routing.allows_several,
        used_variables: reader.used_variables,
        notes: without_repeats(reader.notes),
    })
}

/// Parses each file, and merges it into the first.
fn merged_tree(reader: &mut Reader) -> Result<Node, Diagnostic> {
    let (mut root, warnings) = yaml::parse(reader.files, 0)?;
    reader.notes.extend(warnings);
    let mut conflicts = Vec::new();
    for file in 1..reader.files.len() {
        let (node, warnings) = yaml::parse(reader.files, file)?;
        reader.notes.extend(warnings);
        root.merge(Field { key: String::new(), place: node.place, node }, &mut conflicts);
    }
    for Field { key, place, .. } in conflicts {
        let message = format!("`{}` is left out, since an earlier file has it", shorten(&key));
        if key == "apiKeys" {
            reader.refuse(place, message, "write it as a list in each file");
        } else {
            reader.warn(place, message, "keep one of the two");
        }
    }
    Ok(root)
}

/// Turns the errors that belong to no model into warnings, so that they disable none.
fn soften_errors(reader: &mut Reader) {
    for error in reader.take_errors() {
        reader.notes.push(Diagnostic { severity: Severity::Warning, ..error });
    }
}

/// Reads `apiKeys`. Any fault in them is an error, or else a typo would open the gateway.
fn api_keys(reader: &mut Reader, field: Option<&Field>) -> Result<Vec<Secret>, Diagnostic> {
    let mut keys = Vec::new();
    for item in field.iter().flat_map(|field| field.node.items()) {
        let key = reader.expand(item.text().unwrap_or_default(), item.place);
        if key.trim().is_empty() || !matches!(item.value, Value::Scalar { .. }) {
            let message = "an item of `apiKeys` is empty, or is not text".to_owned();
            reader.error(item.place, message, "write a key there, or remove the item");
        }
        if keys.len() == MOST_KEYS {
            let message = format!("`apiKeys` has more than {MOST_KEYS} keys");
            reader.error(item.place, message, "put them into a file, and pass --api-key-file");
            break;
        }
        keys.push(Secret::new(key.trim()));
    }
    reader.take_errors().into_iter().next().map_or(Ok(keys), Err)
}

/// If the config has no keys of its own, makes those that the servers demanded guard the gateway.
fn take_over_keys(reader: &mut Reader, demanded: Vec<Placed<String>>, keys: &mut Vec<Secret>) {
    if let Some((_, place)) = demanded.first().filter(|_| keys.is_empty()) {
        let message = "the key that this server demands now guards the gateway, for all models";
        let hint = "a client's key is not passed on; list the gateway's own under `apiKeys`";
        reader.warn(*place, message.to_owned(), hint);
        let distinct = BTreeSet::from_iter(demanded.into_iter().map(|(key, _)| key));
        keys.extend(distinct.into_iter().map(Secret::new));
    }
}

fn global_section(reader: &mut Reader, root: &Node) -> Draft {
    let mut global = Draft::new(GLOBAL, root.place);
    for (name, key, least) in [
        ("globalTTL", "gateway.ttl", 1),
        ("healthCheckTimeout", "gateway.load-timeout", 15),
        ("unloadTimeout", "stop-timeout", 1),
    ] {
        let positive = |field: Option<&Field>| reader.number(field).filter(|seconds| *seconds > 0);
        if let Some((seconds, place)) = placed(root.get(name), positive) {
            global.set(key, &duration(seconds.max(least)), place);
        }
    }
    global
}

/// The port that llama-swap gives each model whose command asks for one.
fn ports<'a>(reader: &mut Reader, root: &Node, models: &'a [Model]) -> HashMap<&'a str, i64> {
    let first = reader.number(root.get("startPort")).unwrap_or(5800).clamp(1, u16::MAX.into());
    let asks = |model: &&Model| model.command.as_ref().is_some_and(|cmd| cmd.text.contains(PORT));
    let ids: BTreeSet<&str> = models.iter().filter(asks).map(|model| &*model.id).collect();
    ids.into_iter().zip(first..).collect()
}

/// Adds the keys that say how the gateway treats a model.
fn add_policy(
    reader: &mut Reader,
    model: &Model,
    routing: &Routing,
    global: &Draft,
    draft: &mut Draft,
) {
    if model.command.is_some() {
        let has_ttl = model.ttl.map_or(global.has("gateway.ttl"), |(seconds, _)| seconds > 0);
        if let Some(place) = routing.pinned.get(&model.id) {
            draft.set("gateway.pin", "true", *place);
            if has_ttl {
                let message = format!("[{}] is pinned, and so has no TTL", shorten(&model.id));
                reader.warn(*place, message, "to unload it when idle, take it out of its group");
            }
        } else if let Some((seconds, place)) =
            model.ttl.filter(|_| has_ttl || global.has("gateway.ttl"))
        {
            draft.set("gateway.ttl", &duration(seconds), place);
        }
        if let Some((seconds, place)) = model.stop_timeout {
            draft.set("stop-timeout", &duration(seconds), place);
        }
    }
    if let Some(description) = &model.description {
        draft.set("gateway.description", description, model.place);
    }
    if model.is_unlisted {
        draft.set("gateway.unlisted", "true", model.place);
    }
}

fn duration(seconds: i64) -> String {
    match seconds.min(i32::MAX.into()) {
        0 => "never".to_owned(),
        seconds if seconds % 3600 == 0 => format!("{}h", seconds / 3600),
        seconds if seconds % 60 == 0 => format!("{}m", seconds / 60),
        seconds => format!("{seconds}s"),
    }
}

fn add_preloads(reader: &mut Reader, root: &Node, drafts: &mut Drafts) {
    for (path, keys) in
        [(&["hooks"][..], &["on_startup"][..]), (&["hooks", "on_startup"], &["preload", "profile"])]
    {
        if let Some(field) = root.find(path) {
            reader.note_other_keys(&field.node, keys, &[]);
        }
    }
    for (name, place) in reader.list(root.find(&["hooks", "on_startup", "preload"])) {
        match drafts.named(&name) {
            Some(draft) if draft.has("load-on-startup") => {}
            Some(draft) => draft.set("load-on-startup", "true", place),
            None => {
                let message =
                    format!("`{}` is not preloaded, since it is no model", shorten(&name));
                reader.warn(place, message, "name a model or an alias");
            }
        }
    }
}

/// Sorts notes by their lines, and keeps the first of those that many models have alike.
fn without_repeats(mut notes: Vec<Diagnostic>) -> Vec<Diagnostic> {
    notes.sort_by_key(|note| (note.span.is_none(), note.span));
    notes.dedup_by_key(|note| (note.span, note.message.clone()));
    let mut counts: HashMap<String, usize> = HashMap::new();
    notes.retain(|note| {
        let count = counts.entry(note.message.clone()).or_default();
        *count += 1;
        *count == 1
    });
    for note in &mut notes {
        let count = counts[&note.message];
        if count > 1 {
            note.message += &format!(" ({count} times)");
        }
    }
    notes
}
