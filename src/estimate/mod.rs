//! How much memory a section needs on each GPU and in RAM, from its options and its files' headers.
//!
//! Every figure is a [`Need`](crate::base::devices::Need). What the headers settle goes into both of its
//! halves; what they leave open goes into `full` only, so that no preset is refused on a guess.

pub mod advice;
pub mod claims;
pub mod compute;
pub mod context;
pub mod engine_fit;
pub mod estimator;
pub mod footprint;
pub mod load_history;
pub mod option_reader;
pub mod placement;
pub mod rules;
pub mod section;
pub mod settings;
pub mod slowdown;
#[cfg(test)]
mod tests;
pub mod weights;

use std::sync::Arc;

use crate::gguf::Header;

/// A section's files.
#[derive(Clone, Debug, Default)]
pub struct Model {
    pub header: Arc<Header>,
    pub projector: Option<Arc<Header>>,
    pub draft: Option<Arc<Header>>,
    /// LoRA adapters and control vectors.
    pub adapters: Vec<Arc<Header>>,
}
