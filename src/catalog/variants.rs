//! Sections that differ only in what a request can carry, and so run in one process.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::entry::Entry;
use crate::base::ids::ModelName;
use crate::config::policy::Policy;
use crate::llama::options::Options;
use crate::llama::request_defaults::{self, Fields};

#[derive(Clone, Debug)]
pub struct Variant {
    /// One of the sections, if it sets none of what they differ in; else made up for the purpose.
    pub process: Arc<Entry>,
    /// What the section's requests must carry to that process.
    pub defaults: Fields,
    /// Whether the engine refuses a field of the wrong type, lets a request's reasoning budget win
    /// over its own, and takes `extra_params` in Anthropic's dialect. Older ones fall back on their
    /// command line without a word. No option announces this, so one that came no earlier stands for it.
    pub has_strict_fields: bool,
}

struct Member<'a> {
    entry: &'a Arc<Entry>,
    fields: Fields,
    rest: Options,
}

/// For each section that shares with another.
pub fn variants(entries: &[Arc<Entry>]) -> HashMap<ModelName, Variant> {
    let mut groups = HashMap::<_, Vec<Member>>::new();
    for entry in entries.iter().filter(|it| it.section.error.is_none() && it.section.policy.shares)
    {
        let (fields, mut rest) = request_defaults::split(&entry.section.options);
        rest.remove("tags");
        let key = (&entry.engine.path, rest.args(), process_policy(&entry.section.policy));
        groups.entry(key).or_default().push(Member { entry, fields, rest });
    }
    groups.into_values().filter(|group| group.len() > 1).flat_map(|it| share(it, entries)).collect()
}

/// Without what concerns only the section's own name or requests.
fn process_policy(policy: &Policy) -> Policy {
    let Policy { load_on_startup, dedup_cache_models, skips_unknown_keys, heartbeat_after, .. } =
        Policy::default();
    Policy {
        load_on_startup,
        dedup_cache_models,
        skips_unknown_keys,
        heartbeat_after,
        ..policy.clone()
    }
}

fn share(mut group: Vec<Member>, entries: &[Arc<Entry>]) -> Vec<(ModelName, Variant)> {
    leave_out_overriding(&mut group);
    if group.len() < 2 {
        return Vec::new();
    }
    let differs = |field: &&String| {
        group.iter().any(|it| it.fields.get(*field) != group[0].fields.get(*field))
    };
    let all: BTreeSet<&String> = group.iter().flat_map(|member| member.fields.keys()).collect();
    let differing: BTreeSet<String> = all.into_iter().filter(differs).cloned().collect();
    group.iter_mut().for_each(|member| member.fields.retain(|field, _| differing.contains(field)));
    let plainest = group.iter().find(|member| member.fields.is_empty());
    let process =
        plainest.map_or_else(|| make_up(&group[0], &differing, entries), |it| it.entry.clone());
    let has_strict_fields = process.engine.flags.find("models-memory-margin").is_some();
    let variant = |member: Member| {
        (
            member.entry.section.id.clone(),
            Variant { process: process.clone(), defaults: member.fields, has_strict_fields },
        )
    };
    group.into_iter().map(variant).collect()
}

/// Leaves out the sections that override a value which the process would inherit from a variable or
/// from the engine's own configuration, where a request's value cannot hide that one.
fn leave_out_overriding(group: &mut Vec<Member>) {
    let mut bare = Entry::clone(group[0].entry);
    bare.section.options = Options::default();
    let fields_of = |options: &Options| -> Vec<&str> {
        options.iter().filter_map(|setting| request_defaults::field_of(&setting.flag)).collect()
    };
    let mut inherited = fields_of(&bare.effective_options());
    inherited.retain(|field| request_defaults::falls_back_to_process(field));
    group.retain(|member| {
        fields_of(&member.entry.section.options).iter().all(|field| !inherited.contains(field))
    });
}

/// Named after its first section, with a `+`.
fn make_up(first: &Member, differing: &BTreeSet<String>, entries: &[Arc<Entry>]) -> Arc<Entry> {
    let mut process = Entry::clone(first.entry);
    let section = &mut process.section;
    section
        .options
        .retain(|flag| request_defaults::field_of(flag).is_none_or(|it| !differing.contains(it)));
    section.options.overlay(&first.rest);
    while entries.iter().any(|entry| entry.section.id == section.id) {
        section.id = format!("{}+", section.id).into();
    }
    Arc::new(process)
}
