//! The names that lead to a model besides its ID: variants, aliases, peers, selectors and profiles.

use std::collections::{HashMap, HashSet};

use super::draft::{Draft, Drafts};
use super::filters::{Filters, Parameters};
use super::model::{Model, TIMEOUTS, description, placed};
use super::node::{Field, Node};
use super::reader::Reader;
use super::source::Place;
use crate::base::diagnostic::shorten;
use crate::config::key_variables::variable_in;

/// Adds a section for each name of `setParamsByID`, and then the aliases. `base` is the model's
/// section without its filters.
pub fn add_variants(reader: &mut Reader, model: &Model, base: &Draft, drafts: &mut Drafts) {
    let filters = &model.filters;
    let mut add = |name: &str, place: Place, parameters: &Parameters| {
        if reader.refusal.is_some() {
            return false;
        }
        let mut variant = base.copy_as(name, place);
        filters.apply(parameters, &mut variant);
        drafts.add(reader, variant)
    };

    for (name, place, parameters) in filters.by_name.iter().filter(|(name, ..)| *name != model.id) {
        add(name, *place, parameters);
    }
    let filtered: HashSet<&String> = filters.by_name.iter().map(|(name, ..)| name).collect();
    let mut aliases = model.aliases.clone();
    aliases.retain(|(alias, _)| *alias != model.id && !filtered.contains(alias));
    // A request for an alias does not get the parameters of the ID, so they cannot be one section.
    let mut target = &model.id;
    if filtered.contains(&model.id)
        && let Some((alias, _)) =
            aliases.iter().find(|(alias, place)| add(alias, *place, &Parameters::new()))
    {
        target = alias;
    }
    for (alias, place) in &aliases {
        drafts.add_alias(reader, target, alias, *place);
    }
}

/// Adds a section for each model of each peer. It is `PEER/MODEL`, and `MODEL` too if that is
/// unambiguous.
pub fn add_peers(reader: &mut Reader, root: &Node, drafts: &mut Drafts) {
    let mut offers = Vec::new();
    let mut offer_counts: HashMap<String, usize> = HashMap::new();
    for peer in reader.map(root.get("peers")) {
        let models = reader.list(peer.node.get("models"));
        for (model, _) in &models {
            *offer_counts.entry(model.clone()).or_default() += 1;
        }
        offers.push((peer_draft(reader, peer), models));
    }
    for (peer, models) in offers {
        for (model, place) in models {
            if reader.refusal.is_some() {
                return;
            }
            let full_name = format!("{}/{model}", peer.name);
            let is_unique = offer_counts[&model] == 1 && drafts.named(&model).is_none();
            let name = if is_unique { &model } else { &full_name };
            let mut draft = peer.copy_as(name, place);
            draft.set("gateway.model", &model, place);
            if drafts.add(reader, draft) {
                drafts.add_alias(reader, name, &full_name, place);
            }
        }
    }
}

/// What all of a peer's sections have.
fn peer_draft(reader: &mut Reader, peer: &Field) -> Draft {
    let node = &peer.node;
    let keys = ["proxy", "models", "apiKey", "filters"];
    reader.note_other_keys(node, &keys, &[(&["timeouts"], TIMEOUTS)]);
    let mut draft = Draft::new(&peer.key, peer.place);
    match placed(node.get("proxy"), |field| reader.text(field)) {
        Some((url, place)) => draft.set("gateway.url", &url, place),
        None => reader.error(peer.place, "this peer has no `proxy`".to_owned(), "add its URL"),
    }
    if node.get("models").is_none() {
        let message = format!("the peer `{}` is left out: it has no `models`", shorten(&peer.key));
        reader.warn(peer.place, message, "list those that it serves");
    }
    if let Some(Field { place, node, .. }) = node.get("apiKey") {
        let mut key = reader.expand_macros(node.text().unwrap_or_default(), *place).text;
        // A preset can name the variable too, and so need not hold the key.
        if variable_in(key.trim()).is_none() {
            key = reader.fill_variables(&key, *place);
        }
        if !key.trim().is_empty() {
            draft.set("gateway.api-key", key.trim(), *place);
        }
    }
    let filters = Filters::read(reader, node.get("filters"));
    filters.apply(&Parameters::new(), &mut draft);
    if let Some((_, place, _)) = filters.by_name.first() {
        let message = "a peer's `setParamsByID` is left out".to_owned();
        reader.warn(*place, message, "list the peer once for each set of parameters");
    }
    draft.errors = reader.take_errors();
    draft
}

/// Adds a section for each selector, which stands for its first target.
pub fn add_selectors(reader: &mut Reader, root: &Node, drafts: &mut Drafts) {
    for selector in reader.map(root.get("selectors")) {
        let Field { key, place, node } = selector;
        let keys =
            ["targets", "strategy", "settings", "name", "description", "unlisted", "metadata"];
        reader.note_other_keys(node, &keys, &[]);
        let targets = reader.list(node.get("targets"));
        let target = targets.first().map(|(target, _)| target.as_str());
        let Some(mut draft) = stand_in(reader, drafts, selector, target.unwrap_or_default()) else {
            continue;
        };
        let strategy = reader.text(node.get("strategy"));
        if targets.len() > 1 && strategy.is_some_and(|strategy| strategy != "pin") {
            let message = format!("the selector `{}` always takes its first target", shorten(key));
            reader.warn(*place, message, "the name `current` stands for the chat model last used");
        }
        if let Some(text) = description(reader, node) {
            draft.remove("gateway.description");
            draft.set("gateway.description", &text, *place);
        }
        if reader.switch(node.get("unlisted")) == Some(true) {
            draft.set("gateway.unlisted", "true", *place);
        }
        drafts.add(reader, draft);
    }
}

/// Applies the profile that is active at the start. No other can be chosen later.
pub fn add_profile(reader: &mut Reader, root: &Node, drafts: &mut Drafts) {
    let Some(profiles) = root.get("profiles") else {
        return;
    };
    let active = reader.text(root.find(&["hooks", "on_startup", "profile"]));
    let message = match &active {
        Some(name) => format!("of `profiles`, only `{}` counts", shorten(name)),
        None => "`profiles` is left out, since none is active at the start".to_owned(),
    };
    reader.note(
        profiles.place,
        message,
        "to point a name at another model, move its alias and save",
    );
    let pins = active.and_then(|name| profiles.node.find(&[&name, "pins"]));
    for pin in reader.map(pins) {
        let target = pin.node.text().map(|text| reader.expand(text, pin.place)).unwrap_or_default();
        if target == pin.key {
            continue;
        }
        drafts.remove_alias(&pin.key);
        if !target.is_empty() {
            if let Some(draft) = stand_in(reader, drafts, pin, &target) {
                drafts.add(reader, draft);
            }
        } else if let Some(disabled) = drafts.named(&pin.key) {
            disabled.remove("gateway.unlisted");
            disabled.set("gateway.unlisted", "true", pin.place);
            let message = "a model that the profile turns off is only unlisted".to_owned();
            reader.warn(pin.place, message, "remove the model, if nobody may use it");
        }
    }
}

/// A listed section that is named after `field`, and answers as `target` does.
fn stand_in(
    reader: &mut Reader,
    drafts: &mut Drafts,
    field: &Field,
    target: &str,
) -> Option<Draft> {
    if reader.refusal.is_some() {
        return None;
    }
    let Some(original) = drafts.named(target) else {
        let (name, target) = (shorten(&field.key), shorten(target));
        let message = format!("`{name}` is left out, since its target `{target}` is no model");
        reader.warn(field.place, message, "name a model, an alias or a peer's model");
        return None;
    };
    let mut draft = original.copy_as(&field.key, field.place);
    draft.remove("gateway.unlisted");
    let is_llama_server = !draft.has("gateway.command") && !draft.has("gateway.url");
    if !is_llama_server && !draft.has("gateway.model") {
        draft.set("gateway.model", target, field.place);
    }
    Some(draft)
}
