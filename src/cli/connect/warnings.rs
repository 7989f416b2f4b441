//! What `connect` tells the user of the config that it has made.

use super::files::FileEdit;
use super::setup::Verdicts;
use crate::connect::Client;
use crate::connect::choices::Choices;
use crate::connect::model::Model;
use crate::connect::setup::Setup;
use crate::connect::tool_call::Verdict;
use crate::platform::system::System;

/// The lines for stderr. `config` is the edit of the client's main file.
pub fn warnings(
    client: Client,
    setup: &Setup,
    verdicts: &Verdicts,
    config: &FileEdit,
) -> Vec<String> {
    let before = Choices::read(client, config.old.as_deref().unwrap_or_default());
    let after = Choices::read(client, &config.new);
    let main = after.main.as_deref().and_then(|id| setup.find(id)).unwrap_or(&setup.main);
    let mut lines = Vec::new();
    if client.needs_tools() {
        lines.extend(about_tools(main, verdicts.get(&main.id).copied()));
    }
    lines.extend(about_context(client, main));
    for side_model in &before.side_models {
        let (key, id) = side_model;
        if !after.side_models.contains(side_model) {
            lines.push(format!(
                "warning: your `{key}` is taken out, since the gateway has no chat model '{id}'; side requests go to the conversation's model"
            ));
        } else if *id != main.id {
            lines.push(format!(
                "note: your `{key}` stays '{id}'; unless that fits beside '{}', each side request swaps them",
                main.id
            ));
        }
    }
    lines
}

fn about_tools(model: &Model, verdict: Option<Verdict>) -> Option<String> {
    let id = &model.id;
    let doctor = format!("`warmbunk doctor {}`", System::THIS.quote(id));
    Some(match verdict {
        Some(Verdict::Called) => return None,
        Some(fault) => format!(
            "warning: '{id}' cannot call tools, which most agents need: {}; {doctor} says what would cure it",
            fault.description()
        ),
        None if model.calls_tools => {
            format!("note: only its template says that '{id}' calls tools; {doctor} tries a call")
        }
        None => format!(
            "warning: '{id}' cannot call tools, which most agents need; {doctor} says what would cure it"
        ),
    })
}

fn about_context(client: Client, model: &Model) -> Option<String> {
    let context = model.limits?.context;
    let least = client.least_context();
    if context >= least {
        return None;
    }
    let name = System::THIS.quote(&model.id);
    Some(format!(
        "warning: '{}' has a context of {context} tokens, too small for this client, which needs {least}; `warmbunk plan {name}` shows what fits, and `warmbunk set {name} ctx-size {least}` sets it, if the model was trained for that many",
        model.id
    ))
}
