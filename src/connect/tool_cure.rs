//! What would make a model's tool calls come back as calls.

use std::path::{Path, PathBuf};

use super::tool_call::Verdict;
use crate::gguf::Header;
use crate::llama::options::Options;
use crate::platform::fs::real_path;

/// Where llama.cpp keeps the templates that its parsers are tested with, within its source.
const TEMPLATES: &str = "models/templates";
const SOURCE_URL: &str = "https://github.com/ggml-org/llama.cpp/tree/master";

/// Words that mark a family's chat format in a template, each with llama.cpp's template for that
/// format. The first that matches counts.
const TEMPLATE_BY_MARK: [(&str, &str); 6] = [
    ("<|start_of_role|>", "ibm-granite-granite-4.0.jinja"),
    ("<function=", "Qwen3-Coder.jinja"),
    ("<|start_header_id|>", "meta-llama-Llama-3.1-8B-Instruct.jinja"),
    ("<|channel|>", "openai-gpt-oss-120b.jinja"),
    ("[SYSTEM_PROMPT]", "Mistral-Small-3.2-24B-Instruct-2506.jinja"),
    ("<|im_start|>", "Qwen-Qwen2.5-7B-Instruct.jinja"),
];

/// The next step for a model that has failed with this `verdict`. `name` is its section's, as a
/// shell takes it.
pub fn cure(
    name: &str,
    verdict: Verdict,
    options: &Options,
    header: &Header,
    engine: &Path,
) -> String {
    let harmful = [
        ("jinja", options.switch("jinja") == Some(false)),
        ("skip-chat-parsing", options.switch("skip-chat-parsing") == Some(true)),
        ("chat-template", options.get("chat-template").is_some()),
    ];
    if let Some((key, _)) = harmful.iter().find(|(_, is_set)| *is_set) {
        return format!(
            "`{key}`, as it is set, is the likely cause: `warmbunk set {name} {key} --unset`, or likewise for '*'"
        );
    }
    let own = header.chat_template().unwrap_or_default();
    if options.get("chat-template-file").is_some() {
        return "try it without its `chat-template-file`, or with another; if none helps, give the agent a model that was trained for tools".to_owned();
    }
    let template = match TEMPLATE_BY_MARK.iter().find(|(mark, _)| own.contains(mark)) {
        Some((_, file)) => match beside_engine(engine, file) {
            Some(path) => format!("llama.cpp's, {}", path.display()),
            None => format!("llama.cpp's {file}, from {SOURCE_URL}/{TEMPLATES}"),
        },
        None => format!("one for its family from {SOURCE_URL}/{TEMPLATES}"),
    };
    let change = format!("try {template}: `warmbunk set {name} chat-template-file FILE`");
    match verdict {
        Verdict::NoCall if own.contains("tools") => {
            format!("it may be too small or too coarsely quantised for tools; or {change}")
        }
        Verdict::NoCall => format!(
            "its template leaves tools out, so it was probably not trained for them; take another model, or {change}"
        ),
        _ => format!("the engine cannot parse calls in its template's format; {change}"),
    }
}

/// The template's path, if the engine was built inside llama.cpp's source.
fn beside_engine(engine: &Path, file: &str) -> Option<PathBuf> {
    let engine = real_path(engine).ok()?;
    let mut paths = engine.ancestors().take(4).map(|folder| folder.join(TEMPLATES).join(file));
    paths.find(|path| path.is_file())
}
