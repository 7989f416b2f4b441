//! What a client is told of the preset's models.

use super::files::read_text;
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::HeaderCache;
use crate::cli::output::remark;
use crate::connect::model::Model;
use crate::connect::setup::Setup;
use crate::planner::sizing::MemoryPlanner;

/// Describes the preset's chat models, and warns of those that will disappoint. `named` is `--model`.
pub async fn setup(
    url: String,
    named: Option<&str>,
    catalog: &Catalog,
    planner: &MemoryPlanner,
) -> Result<Setup, Error> {
    let named = named.map(|name| catalog.find(name)).transpose()?.map(|entry| &*entry.section.id);
    let mut headers = HeaderCache::default();
    let mut models = Vec::new();
    for entry in catalog.entries() {
        match describe(entry, &mut headers, planner).await {
            Ok(model) => models.extend(model),
            Err(error) if named == Some(&entry.section.id) => return Err(error),
            Err(error) => remark(&format!("warning: '{}' is left out: {error}", entry.section.id)),
        }
    }
    let main = match named {
        Some(id) => models.iter().find(|model| model.id == id).ok_or_else(|| {
            Error::permanent(format!("model '{id}' embeds or ranks"), "pass --model one that chats")
        }),
        None => models.iter().find(|model| model.calls_tools).or(models.first()).ok_or_else(|| {
            let cause = format!("{} has no usable chat model", catalog.path.display());
            Error::permanent(cause, "add one, or see `warmbunk check`")
        }),
    };
    let main = main?.clone();
    if !main.calls_tools {
        remark(&format!(
            "warning: '{}' cannot call tools, which most agents need; see its template and `jinja`",
            main.id
        ));
    }
    for Model { id, .. } in models.iter().filter(|model| model.limits.is_none()) {
        remark(&format!(
            "warning: the context of '{id}' is unknown; set `ctx-size`, or run this again once it is downloaded"
        ));
    }
    Ok(Setup { url, models, main, is_chosen: named.is_some() })
}

/// Describes one section, or returns `None` if it does not chat.
async fn describe(
    entry: &Entry,
    headers: &mut HeaderCache,
    planner: &MemoryPlanner,
) -> Result<Option<Model>, Error> {
    let invocation = entry.invocation();
    let options = invocation.effective_options();
    let files = headers.open(&invocation);
    entry.check(&files)?;
    let context = planner
        .size_against_usual_room(invocation, &files)
        .await
        .and_then(|sized| sized.context_length());
    let template =
        options.text("chat-template-file").and_then(|path| read_text(path.as_ref()).ok());
    Ok(Model::of(&entry.section.id, &options, files.model.as_ref(), template.as_deref(), context))
}
