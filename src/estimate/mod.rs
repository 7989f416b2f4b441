//! How much GPU memory a section needs, from its options and its model's header.
//!
//! Every figure is a [`Need`]. What the header settles goes into both of its halves; what it
//! leaves open goes into `full` only, so that no preset is refused on a guess.

mod advice;
mod context;
mod settings;
mod spread;
mod weights;

pub use advice::Fitting;
pub use settings::{Context, Settings};
pub use spread::Spread;

use std::sync::Arc;

use crate::devices::Need;
use crate::gguf::Header;
use crate::units::Size;

/// The driver's context and the engine's scratch pools, for each process on each card.
const RESERVE: Size = Size::mib(768);

/// A section's files.
#[derive(Debug)]
pub struct Model {
    pub header: Arc<Header>,
    /// The weights of the projector, the draft model and the adapters.
    pub companions: Size,
}

/// What the section needs on its GPUs together, without the per-card reserve.
pub fn need(model: &Model, settings: &Settings) -> Need {
    let header = &model.header;
    let sized = weights::on_gpu(header, settings) + context::on_gpu(header, settings);
    let need = sized + Need::estimated(compute(header, settings) + model.companions);
    match settings.placement_is_open() {
        true => Need::estimated(need.full),
        false => need,
    }
}

/// A rough figure: the real one differs by build and backend.
fn compute(header: &Header, settings: &Settings) -> Size {
    let vocabulary = header.tensor("token_embd.weight").map_or(0, |t| t.rows) as f64;
    let width = header.number("embedding_length").unwrap_or(0) as f64;
    let heads = header.number_at("attention.head_count", 0).unwrap_or(0) as f64;
    let scores = if settings.flash_attention { 1.0 } else { 1.0 + heads };
    let cells = settings.context.largest(header) as f64 / settings.streams() as f64;
    let floats = settings.ubatch as f64 * (vocabulary + 2.0 * width + cells * scores);
    Size(4).times(floats)
}

#[cfg(test)]
mod tests;
