//! Sections that differ only in what a request can set, and so run in one process.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::entry::Entry;
use crate::base::ids::ModelName;
use crate::config::policy::Policy;
use crate::config::server::ServerKind;
use crate::llama::options::Options;
use crate::llama::request_defaults::{self, Fields};

/// How one section runs in a process that it shares.
#[derive(Clone, Debug)]
pub struct Variant {
    /// The entry that the process is started from. It is one of the sections, if that sets none of
    /// what they differ in, and otherwise made up for the purpose.
    pub process: Arc<Entry>,
    /// The fields that the section's requests must bring to that process.
    pub defaults: Fields,
    /// Whether the engine refuses a field of the wrong type, lets a request's reasoning budget win
    /// over its own, and takes `extra_params` in Anthropic's dialect. Older ones silently fall back
    /// on their command line.
    pub has_strict_fields: bool,
}

/// One of the sections that could share a process.
struct GroupMember<'a> {
    entry: &'a Arc<Entry>,
    /// Its options that a request can set.
    fields: Fields,
    /// Its other options, which are the same throughout the group.
    rest: Options,
}

/// Returns a [`Variant`] for each section that shares a process with another.
pub fn variants(entries: &[Arc<Entry>]) -> HashMap<ModelName, Variant> {
    let mut groups = HashMap::<_, Vec<GroupMember>>::new();
    for entry in entries {
        let has_process = entry.section.error.is_none() && entry.kind() != ServerKind::Peer;
        if !has_process || !entry.section.policy.may_share_process {
            continue;
        }
        let (fields, mut rest) = request_defaults::split(&entry.section.options);
        rest.remove("tags");
        let key = (&entry.engine.path, rest.args(), process_policy(&entry.section.policy));
        groups.entry(key).or_default().push(GroupMember { entry, fields, rest });
    }
    let shared = groups.into_values().filter(|group| group.len() > 1);
    shared.flat_map(|group| share_process(group, entries)).collect()
}

/// The policy without what concerns only the section's own name or requests.
fn process_policy(policy: &Policy) -> Policy {
    let plain = Policy::default();
    Policy {
        load_on_startup: plain.load_on_startup,
        dedup_cache_models: plain.dedup_cache_models,
        skips_unknown_keys: plain.skips_unknown_keys,
        heartbeat_after: plain.heartbeat_after,
        rewrite: plain.rewrite,
        is_unlisted: plain.is_unlisted,
        description: plain.description,
        ..policy.clone()
    }
}

/// Picks or makes up the process for a group, and gives each member the fields in which it differs.
fn share_process(mut group: Vec<GroupMember>, entries: &[Arc<Entry>]) -> Vec<(ModelName, Variant)> {
    leave_out_overriding(&mut group);
    if group.len() < 2 {
        return Vec::new();
    }
    let differs = |field: &&String| {
        group.iter().any(|member| member.fields.get(*field) != group[0].fields.get(*field))
    };
    let all: BTreeSet<&String> = group.iter().flat_map(|member| member.fields.keys()).collect();
    let differing: BTreeSet<String> = all.into_iter().filter(differs).cloned().collect();
    for member in &mut group {
        member.fields.retain(|field, _| differing.contains(field));
    }
    let process = match group.iter().find(|member| member.fields.is_empty()) {
        Some(plainest) => plainest.entry.clone(),
        None => synthetic_entry(&group[0], &differing, entries),
    };
    // No option announces strict fields, so one that came no earlier stands for them.
    let has_strict_fields = process.engine.flags.find("models-memory-margin").is_some();
    let variant = |member: GroupMember| {
        (
            member.entry.section.id.clone(),
            Variant { process: process.clone(), defaults: member.fields, has_strict_fields },
        )
    };
    group.into_iter().map(variant).collect()
}

/// Leaves out the sections that override a value which the process would inherit from a variable or
/// from the engine's own configuration, where a request's value cannot hide that one.
fn leave_out_overriding(group: &mut Vec<GroupMember>) {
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

/// Makes up an entry that sets none of the `differing` fields. It is named after the first member,
/// with a `+`.
fn synthetic_entry(
    first: &GroupMember,
    differing: &BTreeSet<String>,
    entries: &[Arc<Entry>],
) -> Arc<Entry> {
    let mut process = Entry::clone(first.entry);
    let section = &mut process.section;
    section.options.retain(|flag| {
        request_defaults::field_of(flag).is_none_or(|field| !differing.contains(field))
    });
    section.options.overlay(&first.rest);
    while entries.iter().any(|entry| entry.section.id == section.id) {
        section.id = format!("{}+", section.id).into();
    }
    Arc::new(process)
}
