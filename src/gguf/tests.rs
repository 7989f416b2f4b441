use std::io::Cursor;

use gguf_rs_lib::format::{GGUFValueType, MetadataArray};
use gguf_rs_lib::prelude::{GGUFBuilder, GGUFTensorType, MetadataValue};

use super::*;

fn sample() -> Vec<u8> {
    let array =
        |kind, items| MetadataValue::Array(Box::new(MetadataArray::new(kind, items).unwrap()));
    let text = |text: &str| MetadataValue::String(text.to_owned());
    let heads = vec![MetadataValue::I32(0), MetadataValue::I32(4)];
    let builder = GGUFBuilder::new()
        .add_metadata("general.architecture", text("toy"))
        .add_metadata("toy.block_count", MetadataValue::U32(2))
        .add_metadata("toy.epsilon", MetadataValue::F32(0.5))
        .add_metadata("toy.heads", array(GGUFValueType::I32, heads))
        .add_metadata("tokens", array(GGUFValueType::String, vec![text("a"), text("bc")]))
        .add_metadata("template", text(&"x".repeat(300)))
        .add_tensor("blk.1.up", vec![32, 16], GGUFTensorType::Q8_0, vec![0; 544])
        .unwrap()
        .add_tensor("output", vec![8], GGUFTensorType::F32, vec![0; 32])
        .unwrap();
    builder.build_to_bytes().unwrap().0
}

fn parse(file: &[u8]) -> Result<Header, GgufError> {
    read(Cursor::new(file), file.len() as u64)
}

#[test]
fn reads_what_another_library_wrote() {
    let header = parse(&sample()).unwrap();
    assert_eq!((header.architecture(), header.blocks()), ("toy", 2));
    assert_eq!(header.number_at("heads", 1), Some(4));
    assert_eq!(header.number("epsilon"), None);
    let up = header.tensor("blk.1.up").unwrap();
    assert_eq!((up.size, up.rows, up.block()), (Size(544), 16, Some(1)));
    assert_eq!(header.weights(), Size(576));
}

#[test]
fn a_file_cut_anywhere_is_truncated() {
    let file = sample();
    for length in 0..file.len() {
        let error = parse(&file[..length]).unwrap_err();
        assert!(error.to_string().contains("truncated"), "{length}: {error}");
    }
}

#[test]
fn an_unknown_tensor_type_is_sized_by_its_offsets() {
    let mut file = sample();
    let name = file.windows(8).position(|w| w == b"blk.1.up").unwrap();
    file[name + 8 + 4 + 16] = 200;
    let header = parse(&file).unwrap();
    assert_eq!(header.tensor("blk.1.up").unwrap().size, Size(544));
}

#[test]
fn a_web_page_saved_as_a_model_is_not_gguf() {
    assert!(matches!(parse(b"<!DOCTYPE html>"), Err(GgufError::NotGguf)));
}

proptest::proptest! {
    #[test]
    fn damage_never_yields_a_tensor_larger_than_the_file(
        damage in proptest::collection::vec((0..700_usize, proptest::num::u8::ANY), 1..6)
    ) {
        let mut file = sample();
        damage.into_iter().for_each(|(at, byte)| file[at] = byte);
        for tensor in parse(&file).map(|header| header.tensors).unwrap_or_default() {
            proptest::prop_assert!(tensor.size <= Size(file.len() as u64));
        }
    }
}
