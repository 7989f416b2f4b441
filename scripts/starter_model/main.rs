//! Writes a SmolLM2 checkpoint as a BF16 GGUF file, with no Python: `starter-model FOLDER OUT`.
//!
//! `scripts/get-model` downloads the checkpoint and runs this.

mod metadata;
mod tensors;

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use gguf_rs_lib::prelude::GGUFBuilder;
use serde::de::DeserializeOwned;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let paths: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [folder, output] = paths.as_slice() else {
        return Err("usage: starter-model CHECKPOINT_FOLDER OUTPUT.gguf".into());
    };
    let config: metadata::Config = json(folder, "config.json")?;
    let tokenizer = json(folder, "tokenizer.json")?;
    let chat = json(folder, "tokenizer_config.json")?;
    let mut gguf = GGUFBuilder::new();
    for (key, value) in metadata::describe(&config, tokenizer, chat)? {
        gguf = gguf.add_metadata(key, value);
    }
    let checkpoint = read(folder, "model.safetensors")?;
    for (name, view) in safetensors::SafeTensors::deserialize(&checkpoint)?.iter() {
        let tensor = tensors::convert(name, &view, config.head_size())?;
        gguf = gguf.add_tensor(tensor.name, tensor.shape, tensor.kind, tensor.data)?;
    }
    gguf.build_to_file(output)?;
    Ok(())
}

fn read(folder: &Path, name: &str) -> Result<Vec<u8>> {
    let path = folder.join(name);
    Ok(fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

fn json<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<T> {
    Ok(serde_json::from_slice(&read(folder, name)?).map_err(|error| format!("{name}: {error}"))?)
}
