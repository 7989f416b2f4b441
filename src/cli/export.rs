//! `warmbunk export`.

use std::process::ExitCode;

use super::output::{print, remark};
use crate::catalog::Catalog;
use crate::catalog::files::Headers;
use crate::config::ini::export;
use crate::config::policy::Policy;
use crate::planner::sizing::MemoryPlanner;

/// Each section stands alone, with `[*]` merged in: the two programs then cannot merge differently.
pub async fn export(catalog: &Catalog, planner: &MemoryPlanner, as_json: bool) -> ExitCode {
    let (mut text, mut is_whole) = (String::new(), true);
    let mut headers = Headers::default();
    for entry in catalog.entries() {
        let (section, mut invocation) = (&entry.section, entry.invocation());
        let mut unresolved = None;
        if invocation.options.text("n-cpu-moe") == Some("auto") {
            let files = headers.open(&invocation);
            unresolved = planner
                .size(&mut invocation, &files, &planner.machine.usually_available)
                .await
                .err();
        }
        let exported = match section.error.as_ref().map(|it| entry.error(it)).or(unresolved) {
            Some(error) => Err(error.to_string()),
            None => export::section(section, &invocation.options, &catalog.engine.flags),
        };
        let Policy { engine, variables, .. } = &section.policy;
        match exported {
            Ok(lines) => text += &format!("{lines}\n"),
            Err(reason) => {
                remark(&format!("error: [{}] is left out: {reason}", section.id));
                is_whole = false;
                continue;
            }
        }
        let lost: Vec<String> = (variables.keys().map(|name| format!("env.{name}")))
            .chain(engine.iter().map(|_| "gateway.engine".to_owned()))
            .collect();
        if !lost.is_empty() {
            remark(&format!(
                "warning: [{}] loses {}, which llama-server has no key for",
                section.id,
                lost.join(", ")
            ));
        }
    }
    const ROUTERS_MODELS_MAX: usize = 4;
    let at_start =
        catalog.entries().iter().filter(|entry| entry.section.policy.load_on_startup).count();
    if at_start > ROUTERS_MODELS_MAX {
        remark(&format!(
            "warning: to load {at_start} models on startup, llama-server needs --models-max {at_start}"
        ));
    }
    print(&if as_json { format!("{}\n", serde_json::json!({"preset": text})) } else { text });
    ExitCode::from(u8::from(!is_whole))
}
