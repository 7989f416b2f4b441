use std::io::{self, Cursor, Read, Seek, SeekFrom};

use gguf_rs_lib::format::{GGUFValueType, MetadataArray};
use gguf_rs_lib::prelude::{GGUFBuilder, GGUFTensorType, MetadataValue};

use super::reader::{GgufError, read};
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
    assert_eq!((up.size, up.rows, up.block), (Size(544), 16, Some(1)));
    assert_eq!(header.weights(), Size(576));
}

#[test]
fn keeps_a_chat_template_unless_it_is_absurdly_long() {
    let kept = |length: usize| {
        let template = MetadataValue::String("x".repeat(length));
        let builder = GGUFBuilder::new().add_metadata("tokenizer.chat_template", template);
        let header = parse(&builder.build_to_bytes().unwrap().0).unwrap();
        header.chat_template().map(str::len)
    };
    assert_eq!([kept(20_000), kept(300_000)], [Some(20_000), None]);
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
    let name = file.windows(8).position(|window| window == b"blk.1.up").unwrap();
    file[name + 8 + 4 + 16] = 200;
    let header = parse(&file).unwrap();
    assert_eq!(header.tensor("blk.1.up").unwrap().size, Size(544));
}

/// Two tensors of 1,024 elements, `bytes` apart, and `length` bytes of data.
fn two_tensors(type_id: u32, bytes: u64, length: u64) -> Result<Header, GgufError> {
    let mut file = [&b"GGUF\x03\0\0\0"[..], &2_u64.to_le_bytes(), &[0; 8]].concat();
    for (name, offset) in [(b'a', 0), (b'b', bytes)] {
        file.extend([&1_u64.to_le_bytes()[..], &[name], &1_u32.to_le_bytes()].concat());
        file.extend([&1024_u64.to_le_bytes()[..], &type_id.to_le_bytes()].concat());
        file.extend(offset.to_le_bytes());
    }
    file.resize(file.len().next_multiple_of(32) + length as usize, 0);
    parse(&file)
}

#[test]
fn the_newest_types_are_sized_and_a_forks_use_of_their_ids_is_no_truncation() {
    for (type_id, bytes) in [(40, 576_u64), (41, 144), (42, 288), (43, 1024)] {
        let padded = bytes.next_multiple_of(32);
        assert_eq!(two_tensors(type_id, padded, 2 * padded).unwrap().weights(), Size(2 * bytes));
        let error = two_tensors(type_id, padded, padded + bytes - 1).unwrap_err();
        assert!(error.to_string().contains("truncated"), "{type_id}: {error}");
        assert_eq!(two_tensors(type_id, 128, 256).unwrap().weights(), Size(256));
    }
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
        for (at, byte) in damage {
            file[at] = byte;
        }
        for tensor in parse(&file).map(|header| header.tensors).unwrap_or_default() {
            proptest::prop_assert!(tensor.size <= Size(file.len() as u64));
        }
    }
}

/// A header, and then zeros for as long as anybody reads: a sparse file of any length.
struct Sparse {
    start: Vec<u8>,
    position: u64,
    bytes_read: u64,
}

impl Read for Sparse {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let known = self.start.get(self.position as usize..).unwrap_or_default();
        known.chain(io::repeat(0)).read_exact(buffer)?;
        self.position += buffer.len() as u64;
        self.bytes_read += buffer.len() as u64;
        Ok(buffer.len())
    }
}

impl Seek for Sparse {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Current(step) = to else { unreachable!() };
        self.position = self.position.saturating_add_signed(step);
        Ok(self.position)
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(64))]
    #[test]
    fn huge_counts_in_a_huge_file_cost_little(
        [tensors, keys, items] in proptest::array::uniform3(0..64_u32),
        item_type in 0..13_u32,
    ) {
        let count = |power: u32| (1_u64 << power).to_le_bytes();
        let list = [&count(0)[..], b"k", &9_u32.to_le_bytes(), &item_type.to_le_bytes(), &count(items)];
        let start = [&b"GGUF\x03\0\0\0"[..], &count(tensors), &count(keys), &list.concat()].concat();
        let mut file = Sparse { start, position: 0, bytes_read: 0 };
        proptest::prop_assert!(read(&mut file, 1 << 40).is_err());
        proptest::prop_assert!(file.bytes_read < 40 << 20);
    }
}
