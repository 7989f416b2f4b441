//! What a client is told of the preset's models.

use super::files::read_text;
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::Headers;
use crate::cli::output::remark;
use crate::connect::Setup;
use crate::connect::model::Model;
use crate::planner::sizing::MemoryPlanner;

pub async fn setup(
    url: String,
    named: Option<&str>,
    catalog: &Catalog,
    planner: &MemoryPlanner,
) -> Result<Setup, Error> {
    let named = named.map(|name| catalog.find(name)).transpose()?.map(|it| &*it.section.id);
    let (mut headers, mut models) = (Headers::default(), Vec::new());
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

/// `None` for a section that does not chat.
async fn describe(
    entry: &Entry,
    headers: &mut Headers,
    planner: &MemoryPlanner,
) -> Result<Option<Model>, Error> {
    let invocation = entry.invocation();
    let (options, files) = (invocation.effective_options(), headers.open(&invocation));
    entry.check(&files)?;
    let context =
        planner.size_for_a_list(invocation, &files).await.and_then(|it| it.context_length());
    let template =
        options.text("chat-template-file").and_then(|path| read_text(path.as_ref()).ok());
    Ok(Model::of(&entry.section.id, &options, files.model.as_ref(), template.as_deref(), context))
}
