//! Model files with the headers in `shapes.txt`, and a hole in place of the weights.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;

const SHAPES: &str = include_str!("shapes.txt");
const ALIGNMENT: u64 = 32;
const TEXT: u32 = 8;
const LIST: u32 = 9;

/// A GGUF string.
fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// The start of a GGUF array.
fn list_of(kind: u32, count: usize) -> Vec<u8> {
    [&LIST.to_le_bytes()[..], &kind.to_le_bytes(), &(count as u64).to_le_bytes()].concat()
}

/// A GGUF key with its value. `kind` is a type such as `u32`, or `u32[]` for values with commas
/// between.
fn metadata(key: &str, kind: &str, value: &str) -> Vec<u8> {
    let item = |value: &str| match kind.trim_end_matches("[]") {
        "u32" => (4_u32, value.parse::<u32>().unwrap().to_le_bytes().to_vec()),
        "i32" => (5, value.parse::<i32>().unwrap().to_le_bytes().to_vec()),
        "f32" => (6, value.parse::<f32>().unwrap().to_le_bytes().to_vec()),
        "bool" => (7, vec![u8::from(value == "true")]),
        _ => (TEXT, text(value)),
    };
    let (kinds, items): (Vec<u32>, Vec<Vec<u8>>) = value.split(',').map(item).unzip();
    let start = if kind.ends_with("[]") {
        list_of(kinds[0], items.len())
    } else {
        kinds[0].to_le_bytes().to_vec()
    };
    [text(key), start, items.concat()].concat()
}

/// A tensor's name in each of `blocks`, which is like `0-4,6`, or `-` for a tensor of no block.
fn names(name: &str, blocks: &str) -> Vec<String> {
    if blocks == "-" {
        return vec![name.to_owned()];
    }
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse::<u32>().unwrap()..=last.parse().unwrap()
    };
    blocks.split(',').flat_map(range).map(|block| format!("blk.{block}.{name}")).collect()
}

/// Writes one shape, with `words` made-up tokens and as many merges.
pub fn write(shape: &str, words: usize, path: &Path) {
    write_part(shape, words, path, |_| true);
}

/// Writes every shape under its name, and these parts of them:
/// - `mtp-27b`, as the converter writes an MTP file: all keys, but of the blocks only the last;
/// - `27b-without-ffn` and `27b-ffn`, which together are `qwen35-27b-iq3_xxs`.
pub fn write_all(folder: &Path) {
    for shape in SHAPES.lines().filter_map(|line| line.strip_prefix('[')?.strip_suffix(']')) {
        write(shape, 0, &folder.join(shape));
    }
    let is_mtp = |name: &str| name.starts_with("blk.64.") || !name.starts_with("blk.");
    write_part("qwen35-27b-mtp-iq4_xs", 0, &folder.join("mtp-27b"), is_mtp);
    for (file, has_ffn) in [("27b-without-ffn", false), ("27b-ffn", true)] {
        let is_kept = |name: &str| name.contains(".ffn_") == has_ffn;
        write_part("qwen35-27b-iq3_xxs", 0, &folder.join(file), is_kept);
    }
}

/// Like [`write`], with only the tensors whose names are kept.
fn write_part(shape: &str, words: usize, path: &Path, is_kept: impl Fn(&str) -> bool) {
    let (_, lines) = SHAPES.split_once(&format!("[{shape}]\n")).unwrap();
    let mut keys = Vec::new();
    let mut tensors = Vec::new();
    let mut offset = 0_u64;
    for line in lines.lines().take_while(|line| !line.is_empty()) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [key, kind, value] => keys.push(metadata(key, kind, value)),
            [name, kind, dimensions, bytes, blocks] => {
                for name in names(name, blocks).into_iter().filter(|name| is_kept(name)) {
                    let mut entry = text(&name);
                    entry.extend((dimensions.split('x').count() as u32).to_le_bytes());
                    entry.extend(
                        dimensions
                            .split('x')
                            .flat_map(|size| size.parse::<u64>().unwrap().to_le_bytes()),
                    );
                    entry.extend(kind.parse::<u32>().unwrap().to_le_bytes());
                    entry.extend(offset.to_le_bytes());
                    tensors.push(entry);
                    offset += bytes.parse::<u64>().unwrap().next_multiple_of(ALIGNMENT);
                }
            }
            _ => panic!("cannot read: {line}"),
        }
    }
    let vocabulary = ["tokenizer.ggml.tokens", "tokenizer.ggml.merges"];
    let vocabulary = &vocabulary[..if words > 0 { 2 } else { 0 }];
    let counts =
        [tensors.len(), keys.len() + vocabulary.len()].map(|count| (count as u64).to_le_bytes());
    let mut file = BufWriter::new(File::create(path).unwrap());
    let mut put = |bytes: &[u8]| file.write_all(bytes).unwrap();
    put(&[b"GGUF\x03\0\0\0".to_vec(), counts.concat(), keys.concat()].concat());
    for key in vocabulary {
        put(&[text(key), list_of(TEXT, words)].concat());
        (0..words).for_each(|word| put(&text(&format!("w {word}"))));
    }
    put(&tensors.concat());
    let mut file = file.into_inner().unwrap();
    let data_start = file.stream_position().unwrap().next_multiple_of(ALIGNMENT);
    file.set_len(data_start + offset).unwrap();
}
