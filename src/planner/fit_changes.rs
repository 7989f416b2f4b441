//! What llama-server's `--fit` will change of a section that is too large as it is written.

use std::collections::BTreeSet;

use serde::Serialize;

use super::machine::Machine;
use super::sizing::SizedModel;
use crate::estimate::engine_fit::Fitted;
use crate::estimate::estimator::Estimator;
use crate::gguf::{Header, Role};

/// What `--fit` is expected to change.
#[derive(Clone, Debug, Serialize)]
pub struct FitChanges {
    /// The context for all slots together; `None` if it is not shrunk.
    pub ctx_size: Option<u64>,
    /// The layers left on the GPUs; `None` if all stay.
    pub n_gpu_layers: Option<u64>,
    /// Of the layers on the GPUs, how many of the last have experts in RAM.
    pub layers_with_experts_in_ram: usize,
}

impl FitChanges {
    /// `None` if the section loads as it is written.
    pub fn of(estimator: &Estimator) -> Option<Self> {
        let fitted = estimator.fitted()?;
        let is_changed = fitted.shrinks_context || fitted.moves_weights;
        is_changed.then(|| Self::new(&fitted, &estimator.model.header))
    }

    fn new(fitted: &Fitted, header: &Header) -> Self {
        let main = &fitted.settings.main;
        let mut changes =
            Self { ctx_size: None, n_gpu_layers: None, layers_with_experts_in_ram: 0 };
        if fitted.shrinks_context {
            changes.ctx_size = Some(fitted.settings.context.largest(header));
        }
        if fitted.moves_weights {
            changes.n_gpu_layers = main.gpu_layers.filter(|layers| *layers <= header.blocks());
            let experts = header.tensors.iter().filter(|tensor| tensor.role == Role::Experts);
            let blocks: BTreeSet<u64> = experts.filter_map(|tensor| tensor.block).collect();
            changes.layers_with_experts_in_ram =
                blocks.iter().filter(|block| main.kept_in_ram.contains_key(block)).count();
        }
        changes
    }

    /// The changes in words.
    pub fn warning(&self) -> String {
        let mut steps = Vec::new();
        if let Some(tokens) = self.ctx_size {
            steps.push(format!("shrink its context to {tokens} tokens"));
        }
        if let Some(layers) = self.n_gpu_layers {
            steps.push(format!("keep only {layers} layers on the GPU"));
        }
        if self.layers_with_experts_in_ram > 0 {
            steps
                .push(format!("move experts of {} layers to RAM", self.layers_with_experts_in_ram));
        }
        format!(
            "llama-server's --fit will {}; set the values yourself to decide what goes",
            steps.join(", and ")
        )
    }
}

/// Has the estimate expect `--fit` to shrink the context of a section without a GPU, if its trained
/// context exceeds RAM. Returns whether it does. How far can be told only roughly.
pub fn expect_cut_to_ram(sized: &mut SizedModel, machine: &Machine) -> bool {
    let Some(estimator) = sized.estimator() else {
        return false;
    };
    if !sized.settings.fit_chooses_context() || sized.settings.installed_ram.is_some() {
        return false;
    }
    let footprint = estimator.footprint();
    let is_cut = footprint.used().next().is_none()
        && machine.installed_ram.is_some_and(|ram| estimator.ram_need(&footprint) > ram);
    if is_cut {
        sized.settings.installed_ram = machine.installed_ram;
    }
    is_cut
}
