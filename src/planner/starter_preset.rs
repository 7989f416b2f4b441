//! Writes the first preset for `warmbunk init`: a section for each model in a folder, sized for
//! this machine.

use std::path::Path;
use std::sync::Arc;

use super::sizing::MemoryPlanner;
use crate::backend::llama::binary::Engine;
use crate::backend::llama::invocation::Invocation;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::catalog::files::{Files, HeaderCache};
use crate::config::ini::edit;
use crate::config::merge::DiscoveredModel;
use crate::estimate::advice::AGENT_CONTEXT;
use crate::estimate::estimator::Estimator;
use crate::estimate::load_history::LoadHistory;
use crate::estimate::settings::Context;
use crate::llama::options::Value;
use crate::models::folder;
use crate::models::shards::without_shard;

/// The context without a GPU, where filling an agent's takes too long to be of use. It is also the
/// least that a context is cut to.
const CONTEXT_ON_CPU: u64 = 8192;

/// The customary `n-gpu-layers` for "all of them".
const ALL_LAYERS: u64 = 99;

/// The `pooling_type` in the header of a model that ranks documents.
const RANK_POOLING: u64 = 4;

const PREAMBLE: &str = "\
; A key is any llama-server flag without its dashes. `warmbunk check` finds mistakes, and a running
; gateway applies an edit as soon as it is saved.

[*]
; Give the memory back after half an hour idle.
gateway.ttl = 30m
";

/// The text of a preset for the models in `folder`, and how many sections it has. Fails if none is
/// usable.
pub async fn first_preset(
    folder: &Path,
    engine: &Arc<Engine>,
    planner: &MemoryPlanner,
) -> Result<(String, usize), Error> {
    let found = folder::models(&std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned()))?;
    let mut text = PREAMBLE.to_owned();
    let mut names = Vec::new();
    for model in &found {
        let mut name = without_shard(&model.name).0.trim().replace([']', '*', '\n', '\r'], "_");
        while name.is_empty() || names.contains(&name) {
            name.push('_');
        }
        match section(model, engine, planner).await {
            Ok(lines) => {
                text += &format!("\n[{name}]\n{lines}");
                names.push(name);
            }
            Err(reason) => {
                text += &format!("\n; {name} is left out: {}\n", reason.replace(['\n', '\r'], " "))
            }
        }
    }
    if names.is_empty() {
        let cause = format!("{} holds no usable model", folder.display());
        return Err(Error::permanent(
            cause,
            "name a folder that holds whole GGUF files, or a subfolder for each model",
        ));
    }
    Ok((text, names.len()))
}

/// Builds a section's text, and beside it the invocation that the text would give.
struct SectionWriter {
    lines: String,
    invocation: Invocation,
}

impl SectionWriter {
    /// Adds an option, below a `remark` if that is not empty. `None` if the engine lacks the
    /// option, or a preset cannot hold the value.
    fn set(&mut self, key: &str, value: impl ToString, remark: &str) -> Option<()> {
        let flag = &self.invocation.engine.flags.find(key)?.flag;
        let text = value.to_string();
        let remark = if remark.is_empty() { String::new() } else { format!("; {remark}\n") };
        self.lines += &format!("{remark}{key} = {}\n", edit::written(&text)?);
        self.invocation.options.set(flag, Value::Text(text), None);
        Some(())
    }
}

/// The lines of one model's section, or the reason why it is left out.
async fn section(
    found: &DiscoveredModel,
    engine: &Arc<Engine>,
    planner: &MemoryPlanner,
) -> Result<String, String> {
    let mut writer =
        SectionWriter { lines: String::new(), invocation: Invocation::bare(engine.clone()) };
    for (key, path) in &found.options {
        writer.set(key, path, "").ok_or("its path cannot be written in a preset")?;
    }
    let files = HeaderCache::default().open(&writer.invocation);
    let model = match (files.error().cloned(), &files.model) {
        (None, Some(model)) if model.header.blocks() > 0 => model,
        (problem, _) => {
            return Err(
                problem.map_or("it is not a language model".to_owned(), |problem| problem.message)
            );
        }
    };
    match model.header.number("pooling_type") {
        Some(RANK_POOLING) => {
            writer.set("reranking", true, "It scores documents, and does not chat.")
        }
        Some(1..) => writer.set("embeddings", true, "It embeds text, and does not chat."),
        _ => None,
    };
    let trained = model
        .header
        .number("context_length")
        .filter(|tokens| *tokens > 0)
        .unwrap_or(CONTEXT_ON_CPU);
    if planner.machine.local_devices(&writer.invocation).await.is_empty() {
        let weights = model.header.weights();
        let ram = planner.machine.ram.map(|ram| ram.total);
        let warning = ram
            .filter(|ram| weights > *ram)
            .map(|ram| format!(" Its {weights} exceed the {ram} of RAM, so it will crawl."));
        let remark = format!(
            "The engine lists no GPU. Trained for {trained} tokens.{}",
            warning.unwrap_or_default()
        );
        writer.set("ctx-size", trained.min(CONTEXT_ON_CPU), &remark);
    } else {
        place_on_gpu(&mut writer, &files, trained, planner).await;
    }
    Ok(writer.lines)
}

/// Writes the options with which a model fits the GPUs. Experts leave the card first, then the
/// context is halved, and whole layers go last.
async fn place_on_gpu(
    writer: &mut SectionWriter,
    files: &Files,
    trained: u64,
    planner: &MemoryPlanner,
) {
    let available = &planner.machine.usually_available;
    let Ok(sized) = planner.size(&mut writer.invocation, files, available).await else {
        return;
    };
    let Some(unchanged) = sized.estimator() else {
        return;
    };
    let used: Vec<_> =
        unchanged.footprint().used().map(|(index, _)| &sized.devices[index]).collect();
    let names: Vec<&str> = used.iter().map(|device| device.description.as_str()).collect();
    let room: Size = used.iter().map(|device| device.room).sum();
    let space = format!("the {room} to spare on {}", names.join(" and "));

    let no_loads = LoadHistory::default();
    let mut layers = (unchanged.model.header.blocks() + 1).max(ALL_LAYERS);
    let mut tokens = trained.min(AGENT_CONTEXT);
    let mut cpu_moe = None;
    let mut settings = sized.settings.clone();
    settings.main.gpu_layers = Some(layers);
    let remark = loop {
        settings.context = Context::Tokens(tokens);
        let estimator = Estimator { settings: &settings, history: &no_loads, ..unchanged };
        if estimator.fits() {
            break format!("All of it fits into {space}.");
        }
        cpu_moe = estimator.lowest_cpu_moe();
        if cpu_moe.is_some() {
            break format!("With some experts in RAM it fits into {space}.");
        }
        if tokens <= CONTEXT_ON_CPU {
            layers = estimator.most_gpu_layers().unwrap_or(0);
            break format!(
                "Only these layers fit into {space}; a smaller quantisation would be much faster."
            );
        }
        tokens /= 2;
    };
    let context_remark = format!("Trained for {trained} tokens. More context takes more VRAM.");
    writer.set("ctx-size", tokens, &context_remark);
    writer.set("n-gpu-layers", layers, &remark);
    if let Some(count) = cpu_moe {
        writer.set("n-cpu-moe", count, "Lower is faster, until the card is full.");
    }
}
