//! The options in one of llama.cpp's own `config.ini` files.
//!
//! The engine reads these files itself, so nothing in them is corrected as it is in a preset.

use super::block::{UNNAMED, last_of_each_name};
use super::{encoding, lines};
use crate::config::GLOBAL;
use crate::llama::flags::FlagTable;
use crate::llama::options::{Options, Value, is_true};

/// Reads what `[*]` and then the unnamed section set. Like the engine, this skips unknown keys.
pub fn engine_config(file: &[u8], flags: &FlagTable) -> Options {
    let (blocks, _) = last_of_each_name(lines::blocks(&encoding::decode(file)));
    let mut options = Options::default();
    for name in [GLOBAL, UNNAMED] {
        let block = blocks.iter().filter(|block| block.name == name);
        for entry in block.flat_map(|block| &block.entries) {
            let (Some(spelling), Some(text)) = (flags.find(&entry.key), &entry.value) else {
                continue;
            };
            let value = if spelling.flag.value_count() > 0 {
                Value::Text(text.clone())
            } else if spelling.flag.negative().is_some() {
                Value::Switch((is_true(text) == Some(true)) != spelling.negative)
            } else {
                // The engine turns such a switch on whatever its value.
                Value::Switch(true)
            };
            options.set(&spelling.flag, value, None);
        }
    }
    options
}

#[test]
fn only_what_the_engine_would_take_is_read() {
    let file = "c = 512\n[*]\nctx-size = 64\nnp = 2 ; two\nn_gpu_layers = 3\nno-mmap = true\n\
        mlock = false\nnot-a-key = 1\n[other]\ntemp = 1\n";
    let options = engine_config(file.as_bytes(), &crate::llama::flags::tests::table());
    assert_eq!(options.args().join(" "), "--mlock --no-mmap --ctx-size 512 --parallel 2");
}
