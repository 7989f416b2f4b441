//! How fast a machine's memory can be read. All figures are in GB/s, of 10⁹ bytes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// The nominal bandwidths that real memory has, with room to spare at both ends.
pub const PLAUSIBLE: RangeInclusive<f64> = 1.0..=20_000.0;

/// The nominal bandwidths of common cards, for where the driver does not tell.
#[rustfmt::skip]
const CARDS: &[(&str, f64)] = &[
    ("rx 580", 256.0), ("rx 5700", 448.0), ("rx 5700 xt", 448.0), ("rx 6600", 224.0),
    ("rx 6600 xt", 256.0), ("rx 6700 xt", 384.0), ("rx 6750 xt", 432.0), ("rx 6800", 512.0),
    ("rx 6800 xt", 512.0), ("rx 6900 xt", 512.0), ("rx 6950 xt", 576.0), ("rx 7600", 288.0),
    ("rx 7600 xt", 288.0), ("rx 7700 xt", 432.0), ("rx 7800 xt", 624.0), ("rx 7900 gre", 576.0),
    ("rx 7900 xt", 800.0), ("rx 7900 xtx", 960.0), ("rx 9060 xt", 320.0), ("rx 9070", 640.0),
    ("rx 9070 xt", 640.0), ("r9700", 640.0), ("mi50", 1024.0), ("8060s", 256.0),
    ("a750", 512.0), ("a770", 560.0), ("b570", 380.0), ("b580", 456.0), ("b60", 456.0),
    ("rtx 2080", 448.0), ("rtx 2080 ti", 616.0), ("rtx 3060", 360.0), ("rtx 3060 ti", 448.0),
    ("rtx 3070", 448.0), ("rtx 3080", 760.0), ("rtx 3090", 936.0), ("rtx 4060", 272.0),
    ("rtx 4060 ti", 288.0), ("rtx 4070", 504.0), ("rtx 4070 super", 504.0), ("rtx 4070 ti", 504.0),
    ("rtx 4070 ti super", 672.0), ("rtx 4080", 717.0), ("rtx 4090", 1008.0), ("rtx 5060", 448.0),
    ("rtx 5060 ti", 448.0), ("rtx 5070", 672.0), ("rtx 5070 ti", 896.0), ("rtx 5080", 960.0),
    ("rtx 5090", 1792.0),
];

/// The words after a card's number that make it another card.
const VARIANTS: [&str; 8] = ["ti", "super", "xt", "xtx", "gre", "laptop", "mobile", "with"];

/// The nominal bandwidth of a card, by the name that an engine lists. `None` for an unknown one.
pub fn of_card_named(description: &str) -> Option<f64> {
    let description = description.to_ascii_lowercase();
    let words = description.split(|letter: char| !letter.is_ascii_alphanumeric());
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    let padded = format!(" {} ", words.join(" "));
    CARDS.iter().find_map(|(name, bandwidth)| {
        let (_, rest) = padded.split_once(&format!(" {name} "))?;
        let is_variant = VARIANTS.contains(&rest.split(' ').next()?);
        (!is_variant).then_some(*bandwidth)
    })
}

/// What is known of the speed of RAM.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RamBandwidth {
    /// By the modules' rating and the number of channels.
    Nominal(f64),
    /// What all cores together have been measured to read.
    Measured(f64),
    #[default]
    Unknown,
}

/// The bandwidths of one machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bandwidths {
    /// The nominal bandwidth of each GPU, by its product's name. `None` where that is unknown.
    pub gpus: BTreeMap<String, Option<f64>>,
    pub ram: RamBandwidth,
}

impl Bandwidths {
    pub fn of_gpu(&self, name: &str) -> Option<f64> {
        self.gpus.get(name).copied().flatten()
    }
}

#[test]
fn a_card_is_not_taken_for_its_namesake() {
    for (name, bandwidth) in [
        ("AMD Radeon RX 7900 XTX (RADV NAVI31)", Some(960.0)),
        ("Radeon RX 7900 XT", Some(800.0)),
        ("AMD Radeon RX 7900M", None),
        ("Intel(R) Arc(tm) B580 Graphics (BMG G21)", Some(456.0)),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", Some(672.0)),
        ("NVIDIA GeForce RTX 4070 Laptop GPU", None),
        ("NVIDIA GeForce RTX 2080 with Max-Q Design", None),
        ("llvmpipe (LLVM 19.1.7, 256 bits)", None),
        ("", None),
    ] {
        assert_eq!(of_card_named(name), bandwidth, "{name}");
    }
}
