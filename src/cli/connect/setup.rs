//! What a client is told of the preset's models.

use std::collections::HashMap;

use super::files::read_text;
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::HeaderCache;
use crate::catalog::source::GET_A_MODEL;
use crate::cli::output::remark;
use crate::config::server::ServerKind;
use crate::connect::model::Model;
use crate::connect::setup::Setup;
use crate::connect::tool_call::{self, Verdict};
use crate::planner::sizing::MemoryPlanner;
use crate::platform::system::System;
use crate::state::store::Store;

/// How the models' calls of a tool have come back, for those that `doctor` has tried.
pub type Verdicts = HashMap<String, Verdict>;

/// Describes the preset's chat models, and warns of those that are left out. `named` is `--model`.
pub async fn setup(
    url: String,
    named: Option<&str>,
    catalog: &Catalog,
    planner: &MemoryPlanner,
    store: &Store,
) -> Result<(Setup, Verdicts), Error> {
    let named = named.map(|name| catalog.find(name)).transpose()?.map(|entry| &*entry.section.id);
    let mut headers = HeaderCache::default();
    let mut models = Vec::new();
    let mut verdicts = Verdicts::new();
    for entry in catalog.entries() {
        let is_named = named == Some(&entry.section.id);
        // Nothing tells whether a command chats, or only transcribes or draws.
        if !is_named && (entry.section.policy.is_unlisted || entry.kind() == ServerKind::Command) {
            continue;
        }
        match describe(entry, &mut headers, planner, store).await {
            Ok(None) => {}
            Ok(Some((model, verdict))) => {
                verdicts.extend(verdict.map(|verdict| (model.id.clone(), verdict)));
                models.push(model);
            }
            Err(error) if is_named => return Err(error),
            Err(error) => remark(&format!("warning: '{}' is left out: {error}", entry.section.id)),
        }
    }
    let main = match named {
        Some(id) => models.iter().find(|model| model.id == id).ok_or_else(|| {
            Error::permanent(format!("model '{id}' embeds or ranks"), "pass --model one that chats")
        }),
        None => best_for_agents(&models, &verdicts, catalog).ok_or_else(|| {
            let cause = format!("{} has no usable chat model", catalog.path.display());
            Error::permanent(cause, format!("see `warmbunk check`, pass --model for a gateway.command that chats, or {GET_A_MODEL}"))
        }),
    };
    let main = main?.clone();
    for Model { id, .. } in models.iter().filter(|model| model.limits.is_none()) {
        let hint = if catalog.find(id)?.kind() == ServerKind::Llama {
            "set `ctx-size`, or run this again once it is downloaded"
        } else {
            "set it in the client"
        };
        remark(&format!("warning: the context of '{id}' is unknown; {hint}"));
    }
    Ok((Setup { url, models, main, is_chosen: named.is_some(), system: System::THIS }, verdicts))
}

/// The first model that is known to call tools, or else the first that may, or else the first. A
/// peer is chosen only if there is no local model, since it may cost money and gets the user's code.
fn best_for_agents<'a>(
    models: &'a [Model],
    verdicts: &Verdicts,
    catalog: &Catalog,
) -> Option<&'a Model> {
    let is_peer = |model: &Model| {
        catalog.named(&model.id).is_some_and(|entry| entry.kind() == ServerKind::Peer)
    };
    let has_called = |model: &Model| verdicts.get(&model.id) == Some(&Verdict::Called);
    models.iter().min_by_key(|model| (is_peer(model), !has_called(model), !model.calls_tools))
}

/// Describes one section, with the stored verdict on its tool calls. `None` if it does not chat.
async fn describe(
    entry: &Entry,
    headers: &mut HeaderCache,
    planner: &MemoryPlanner,
    store: &Store,
) -> Result<Option<(Model, Option<Verdict>)>, Error> {
    let invocation = entry.invocation();
    let options = invocation.effective_options();
    let files = headers.open(&invocation);
    entry.check(&files)?;
    let verdict = tool_call::stored_verdict(store, &invocation, &files);
    let context = planner
        .size_against_usual_room(invocation, &files)
        .await
        .and_then(|sized| sized.context_length());
    let template =
        options.text("chat-template-file").and_then(|path| read_text(path.as_ref()).ok());
    let id = &entry.section.id;
    let Some(mut model) =
        Model::of(id, &options, files.model.as_ref(), template.as_deref(), context)
    else {
        return Ok(None);
    };
    if let Some(verdict) = verdict {
        model.calls_tools = verdict == Verdict::Called;
    }
    Ok(Some((model, verdict)))
}
