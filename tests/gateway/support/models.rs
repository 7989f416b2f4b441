//! Model files with a real header, and a hole in place of the weights.

use std::fs::File;
use std::io::Seek;
use std::ops::Range;
use std::path::Path;

use gguf_rs_lib::format::{GGUFHeader, Metadata, MetadataValue, TensorInfo};

/// Writes `blocks` of a ten-block model. Each has `experts_mib` of experts, and caches 1 MiB for
/// 256 tokens. A file with fewer than ten is one of two shards.
pub fn write_model(path: &Path, blocks: Range<u64>, experts_mib: u64) {
    write(path, blocks, experts_mib, "ffn_up_exps", Metadata::new());
}

/// Writes a small model that also has this metadata.
pub fn write_model_with(path: &Path, metadata: Metadata) {
    write(path, 0..10, 1, "ffn_up_exps", metadata);
}

/// Writes a file that says that it is a LoRA adapter.
#[cfg(windows)]
pub fn write_adapter(path: &Path) {
    let mut metadata = Metadata::new();
    metadata.insert("general.type".into(), MetadataValue::String("adapter".into()));
    write_model_with(path, metadata);
}

/// Writes a model of 10,000 MiB that has no experts.
pub fn write_dense_model(path: &Path) {
    write(path, 0..10, 1000, "ffn_up", Metadata::new());
}

/// Writes a small model whose blocks are recurrent.
pub fn write_hybrid_model(path: &Path) {
    write(path, 0..10, 1, "ssm_out", Metadata::new());
}

/// Writes a projector without weights. `sense` is `vision` or `audio`.
pub fn write_projector(path: &Path, sense: &str) {
    let mut metadata = Metadata::new();
    metadata.insert("general.architecture".into(), MetadataValue::String("clip".into()));
    metadata.insert(format!("clip.has_{sense}_encoder"), MetadataValue::Bool(true));
    let mut file = File::create(path).unwrap();
    GGUFHeader::new(0, metadata.len() as u64).write_to(&mut file).unwrap();
    metadata.write_to(&mut file).unwrap();
}

fn write(path: &Path, blocks: Range<u64>, mib: u64, part: &str, mut metadata: Metadata) {
    metadata.insert("general.architecture".into(), MetadataValue::String("toy".into()));
    metadata
        .insert("split.count".into(), MetadataValue::U16(if blocks == (0..10) { 1 } else { 2 }));
    for (key, number) in [
        ("block_count", 10),
        ("context_length", 4096),
        ("embedding_length", 1024),
        ("attention.head_count", 8),
    ] {
        metadata.insert(format!("toy.{key}"), MetadataValue::U32(number));
    }
    let count = blocks.end - blocks.start;
    let size = mib << 20;
    let mut file = File::create(path).unwrap();
    GGUFHeader::new(count, metadata.len() as u64).write_to(&mut file).unwrap();
    metadata.write_to(&mut file).unwrap();
    for (place, block) in (0..).zip(blocks) {
        let name = format!("blk.{block}.{part}.weight");
        TensorInfo::new(name, vec![size / 4], 0, place * size).write_to(&mut file).unwrap();
    }
    let data_start = file.stream_position().unwrap().next_multiple_of(32);
    super::system::extend_sparsely(&file, data_start + count * size);
}
