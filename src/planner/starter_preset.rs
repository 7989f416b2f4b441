//! A first preset for the models in a folder, sized for this machine.

use std::path::Path;
use std::sync::Arc;

use super::sizing::MemoryPlanner;
use crate::backend::llama::binary::Engine;
use crate::backend::llama::invocation::Invocation;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::catalog::files::{Files, Headers};
use crate::config::ini::edit;
use crate::config::ini::sections::Discovered;
use crate::estimate::advice::AGENT_CONTEXT;
use crate::estimate::estimator::Estimator;
use crate::estimate::load_history::LoadHistory;
use crate::estimate::settings::Context;
use crate::llama::options::Value;
use crate::models::folder;
use crate::models::shards::without_shard;

/// Without a GPU, filling an agent's context takes too long to be of use.
const CONTEXT_ON_CPU: u64 = 8192;

const PREAMBLE: &str = "\
; A key is any llama-server flag without its dashes. `warmbunk check` finds mistakes, and a running
; gateway applies an edit as soon as it is saved.

[*]
; Give the memory back after half an hour idle.
gateway.ttl = 30m
";

/// The text, and how many models it has.
pub async fn first_preset(
    folder: &Path,
    engine: &Arc<Engine>,
    planner: &MemoryPlanner,
) -> Result<(String, usize), Error> {
    let found = folder::models(&std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned()))?;
    let (mut text, mut names) = (PREAMBLE.to_owned(), Vec::new());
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

/// A section as it is written, and as the engine would get it.
struct Writer {
    lines: String,
    invocation: Invocation,
}

impl Writer {
    fn set(&mut self, key: &str, value: impl ToString, remark: &str) -> Option<()> {
        let (flag, text) = (&self.invocation.engine.flags.find(key)?.flag, value.to_string());
        let remark = if remark.is_empty() { String::new() } else { format!("; {remark}\n") };
        self.lines += &format!("{remark}{key} = {}\n", edit::written(&text)?);
        self.invocation.options.set(flag, Value::Text(text), None);
        Some(())
    }
}

async fn section(
    found: &Discovered,
    engine: &Arc<Engine>,
    planner: &MemoryPlanner,
) -> Result<String, String> {
    let mut writer = Writer { lines: String::new(), invocation: Invocation::bare(engine.clone()) };
    for (key, path) in &found.options {
        writer.set(key, path, "").ok_or("its path cannot be written in a preset")?;
    }
    let files = Headers::default().open(&writer.invocation);
    let model = match (files.error().cloned(), &files.model) {
        (None, Some(model)) if model.header.blocks() > 0 => model,
        (problem, _) => {
            return Err(problem.map_or("it is not a language model".to_owned(), |p| p.message));
        }
    };
    const RANK_POOLING: u64 = 4;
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
        let (weights, ram) = (model.header.weights(), planner.machine.ram.map(|ram| ram.total));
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

/// Experts leave the card first, then context, and whole layers last.
async fn place_on_gpu(
    writer: &mut Writer,
    files: &Files,
    trained: u64,
    planner: &MemoryPlanner,
) -> Option<()> {
    let sizing = planner
        .size(&mut writer.invocation, files, &planner.machine.usually_available)
        .await
        .ok()?;
    let (unchanged, mut settings) = (sizing.estimator()?, sizing.settings.clone());
    let used: Vec<_> =
        unchanged.footprint().used().map(|(index, _)| &sizing.devices[index]).collect();
    let names: Vec<&str> = used.iter().map(|device| device.description.as_str()).collect();
    let room: Size = used.iter().map(|device| device.room).sum();
    let on = format!("the {room} to spare on {}", names.join(" and "));
    let all_layers = (unchanged.model.header.blocks() + 1).max(99);
    settings.main.gpu_layers = Some(all_layers);
    let (mut tokens, experience) = (trained.min(AGENT_CONTEXT), &LoadHistory::default());
    let (layers, cpu_moe, remark) = loop {
        settings.context = Context::Tokens(tokens);
        let estimator = Estimator { settings: &settings, experience, ..unchanged };
        if estimator.fits() {
            break (all_layers, None, format!("All of it fits into {on}."));
        } else if let Some(count) = estimator.lowest_cpu_moe() {
            break (
                all_layers,
                Some(count),
                format!("With some experts in RAM it fits into {on}."),
            );
        } else if tokens <= CONTEXT_ON_CPU {
            let layers = estimator.most_gpu_layers().unwrap_or(0);
            break (
                layers,
                None,
                format!(
                    "Only these layers fit into {on}; a smaller quantisation would be much faster."
                ),
            );
        }
        tokens /= 2;
    };
    writer.set(
        "ctx-size",
        tokens,
        &format!("Trained for {trained} tokens. More context takes more VRAM."),
    );
    writer.set("n-gpu-layers", layers, &remark);
    writer.set("n-cpu-moe", cpu_moe?, "Lower is faster, until the card is full.")
}
