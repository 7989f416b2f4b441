//! How much memory a section needs on each GPU and in RAM, from its options and its files' headers.
//!
//! Every figure is a [`Need`](crate::devices::Need). What the headers settle goes into both of its
//! halves; what they leave open goes into `full` only, so that no preset is refused on a guess.

mod advice;
mod compute;
mod context;
mod experience;
mod fit;
mod fitting;
mod footprint;
mod placement;
mod reader;
mod rules;
mod section;
mod settings;
mod speed;
mod weights;

use std::sync::Arc;

pub use advice::{AGENT_CONTEXT, SmallerCache};
pub use context::is_understood;
pub use experience::{
    Buffers, DeviceBuffers, Experience, Load, Seen, Shortage, Sweep, SweepTrial, Tuned, buffers_on,
};
pub use fit::Fitted;
pub use fitting::Fitting;
pub use footprint::{Basis, Footprint, Usage};
pub use settings::{Context, Settings};
pub use speed::{Pace, Slowdown, Speeds, Timings};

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

#[cfg(test)]
mod tests;
