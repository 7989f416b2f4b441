//! `warmbunk export`: the preset in a form that llama-server's own router reads the same.

use std::process::ExitCode;

use super::output::{print, remark};
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::HeaderCache;
use crate::config::Section;
use crate::config::ini::export;
use crate::config::rewrite::Rewrite;
use crate::config::server::ServerKind;
use crate::llama::flags::FlagTable;
use crate::planner::sizing::MemoryPlanner;

/// The router's default for `--models-max`.
const ROUTER_MODELS_MAX: usize = 4;

/// Prints every section that the router can be given, and fails if one of llama-server's is left out.
///
/// Each section stands alone, with `[*]` merged in: the two programs then cannot merge differently.
pub async fn export(catalog: &Catalog, planner: &MemoryPlanner, as_json: bool) -> ExitCode {
    let mut text = String::new();
    let mut exit_code = ExitCode::SUCCESS;
    let mut headers = HeaderCache::default();
    for entry in catalog.entries() {
        if entry.kind() != ServerKind::Llama {
            let id = &entry.section.id;
            remark(&format!("warning: [{id}] is left out: the router runs no other server"));
            continue;
        }
        match export_entry(entry, &catalog.engine.flags, planner, &mut headers).await {
            Ok(lines) => {
                text += &format!("{lines}\n");
                warn_of_lost_keys(&entry.section);
            }
            Err(reason) => {
                remark(&format!("error: [{}] is left out: {reason}", entry.section.id));
                exit_code = ExitCode::FAILURE;
            }
        }
    }
    let exported = catalog.entries().iter().filter(|entry| entry.kind() == ServerKind::Llama);
    let at_start = exported.filter(|entry| entry.section.policy.load_on_startup).count();
    if at_start > ROUTER_MODELS_MAX {
        remark(&format!(
            "warning: to load {at_start} models on startup, llama-server needs --models-max {at_start}"
        ));
    }
    if as_json {
        print(&format!("{}\n", serde_json::json!({"preset": text})));
    } else {
        print(&text);
    }
    exit_code
}

/// Returns the text of one section, with a number in place of `n-cpu-moe = auto`, or why it is left out.
async fn export_entry(
    entry: &Entry,
    flags: &FlagTable,
    planner: &MemoryPlanner,
    headers: &mut HeaderCache,
) -> Result<String, String> {
    if let Some(problem) = &entry.section.error {
        return Err(entry.error(problem).to_string());
    }
    let mut invocation = entry.invocation();
    if invocation.options.text("n-cpu-moe") == Some("auto") {
        let files = headers.open(&invocation);
        let sizing = planner.size(&mut invocation, &files, &planner.machine.usually_available);
        sizing.await.map_err(|error| error.to_string())?;
    }
    export::section(&entry.section, &invocation.options, flags)
}

/// Warns if the section runs differently under the router, for lack of one of its keys.
fn warn_of_lost_keys(section: &Section) {
    let variables = section.policy.variables.keys();
    let mut lost: Vec<String> = variables.map(|name| format!("env.{name}")).collect();
    if section.policy.engine.is_some() {
        lost.push("gateway.engine".to_owned());
    }
    let Rewrite { strip, force, default, .. } = &section.policy.rewrite;
    for (key, is_empty) in [
        ("gateway.strip", strip.is_empty()),
        ("gateway.force", force.is_empty()),
        ("gateway.default", default.is_empty()),
    ] {
        lost.extend((!is_empty).then(|| key.to_owned()));
    }
    if !lost.is_empty() {
        remark(&format!(
            "warning: [{}] loses {}, which llama-server has no key for",
            section.id,
            lost.join(", ")
        ));
    }
}
