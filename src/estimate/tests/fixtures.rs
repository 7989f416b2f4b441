//! Toy models, and a section of one on imagined cards.

use std::sync::Arc;

use crate::base::devices::{Device, Need};
use crate::base::units::Size;
use crate::config::ini::tests::options;
use crate::estimate::Model;
use crate::estimate::estimator::Estimator;
use crate::estimate::footprint::{Footprint, MemoryUsage};
use crate::estimate::load_history::{LoadHistory, MeasuredLoad, MeasuredUsage};
use crate::estimate::settings::Settings;
use crate::gguf::{Header, Meta, Tensor};
use crate::llama::flags::tests::table;

pub fn tensor(name: &str, mib: u64) -> Tensor {
    Tensor::new(name.to_owned(), Size::mib(mib), 1)
}

/// A model with four blocks of 10 MiB attention and 100 MiB experts. A block caches 1 MiB for 256
/// tokens.
pub fn toy(parameters: &[(&str, Meta)]) -> Model {
    let mut header = Header::default();
    let common = [
        ("block_count", 4),
        ("context_length", 8192),
        ("embedding_length", 2048),
        ("attention.head_count", 16),
        ("attention.head_count_kv", 8),
    ];
    let common = common.map(|(key, number)| (key, Meta::Number(number)));
    for (key, value) in common.iter().chain(parameters) {
        header.metadata.insert(format!("toy.{key}"), value.clone());
    }
    header.metadata.insert("general.architecture".into(), Meta::Text("toy".into()));
    header.tensors = vec![tensor("token_embd.weight", 7), tensor("output.weight", 5)];
    for block in 0..4 {
        header.tensors.push(tensor(&format!("blk.{block}.attn_output.weight"), 10));
        header.tensors.push(tensor(&format!("blk.{block}.ffn_up_exps.weight"), 100));
    }
    Model { header: header.into(), ..Model::default() }
}

/// A toy model whose first block keeps 1 MiB of state for each slot, in place of a cache.
pub fn hybrid(more: &[(&str, Meta)]) -> Model {
    let ssm = [("ssm.inner_size", Meta::Number(2048)), ("ssm.state_size", Meta::Number(128))];
    let mut model = toy(&[&ssm, more].concat());
    Arc::make_mut(&mut model.header).tensors[2] = tensor("blk.0.ssm_out.weight", 10);
    model
}

/// The inputs of one estimate.
pub struct Case {
    pub model: Model,
    pub settings: Settings,
    pub devices: Vec<Device>,
    pub history: LoadHistory,
}

/// A section with the options in `lines`, on `cards` of so many MiB.
pub fn case(model: &Model, lines: &str, cards: &[u64]) -> Case {
    let device = |(index, mib): (usize, &u64)| Device {
        name: format!("CUDA{index}"),
        pool: format!("GPU-{index}").into(),
        ..Device::imagined(Size::mib(*mib))
    };
    Case {
        model: model.clone(),
        settings: Settings::new(&options(&lines.replace(", ", "\n")), &table(), false),
        devices: cards.iter().enumerate().map(device).collect(),
        history: LoadHistory::default(),
    }
}

impl Case {
    pub fn estimator(&self) -> Estimator<'_> {
        let Self { model, settings, devices, history } = self;
        Estimator { model, settings, devices, history, ram: None }
    }

    /// The MiB of one part on each card, and then in RAM.
    pub fn mib(&self, part: impl Fn(&MemoryUsage) -> Need) -> Vec<u64> {
        let Footprint { devices, host } = self.estimator().footprint();
        let all = devices.into_iter().map(Option::unwrap_or_default).chain([host]);
        all.map(|usage| part(&usage).estimate.0 >> 20).collect()
    }

    pub fn certain_mib(&self) -> Vec<u64> {
        let claim = self.estimator().claim(&self.estimator().footprint());
        claim.values().map(|need| need.certain.0 >> 20).collect()
    }

    pub fn record_load(&mut self, cpu_moe: u64, process_mib: u64) {
        let measured = MeasuredUsage { buffers: None, process: Some(Size::mib(process_mib)) };
        let load = MeasuredLoad {
            devices: [("GPU-0".into(), measured)].into(),
            ..MeasuredLoad::default()
        };
        self.history.loaded(cpu_moe, load, &[("GPU-0".into(), self.devices[0].room)].into());
    }
}

/// The certain and the whole context on one card.
pub fn context_of(model: &Model, lines: &str) -> (u64, u64) {
    let need = case(model, lines, &[9000]).estimator().footprint().on_gpus(|usage| usage.context);
    (need.certain.0 >> 20, need.estimate.0 >> 20)
}
