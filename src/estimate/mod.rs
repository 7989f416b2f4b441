//! How much memory a section needs on each GPU and in RAM, from its options and its files' headers.
//!
//! It is arithmetic only, with no I/O. `planner` gathers the inputs, and asks an
//! [`Estimator`](estimator::Estimator). The rules are llama-server's own, redone here so that
//! nothing has to be loaded to apply them.
//!
//! Every figure is a [`Need`](crate::base::devices::Need). What the headers settle is certain; what
//! they leave open goes only into its estimate, so that no preset is refused on a guess.
//!
//! # The steps
//!
//! 1. [`option_reader`] turns the section's options into [`settings`], with the engine's defaults
//!    and the [`rules`] of its build.
//! 2. [`placement`] gives each block a GPU or RAM, and [`weights`] finds the tensors that an option
//!    moves elsewhere.
//! 3. [`context`] sizes the KV cache and the recurrent state, and [`compute`] the scratch buffers.
//! 4. [`section`] adds these up for the model, its projector, adapters and draft model, into a
//!    [`footprint`].
//! 5. [`estimator`] adds a reserve, and corrects the result by what earlier loads have shown
//!    ([`load_history`]).
//! 6. [`claims`] turns that into what the scheduler is asked for.
//!
//! Two files try that estimate with other settings: [`advice`] finds those that fit, and what
//! `n-cpu-moe = auto` comes to; [`engine_fit`] predicts what llama-server's `--fit` will change.
//! [`speed`] forecasts tokens a second from the same placement, and [`slowdown`] notices when a
//! running model has become slow.
//!
//! # Words
//!
//! | Word | Meaning |
//! |---|---|
//! | block | one layer of a model, as GGUF numbers them |
//! | experts | the many alternative feed-forward networks in a block of a mixture-of-experts (MoE) model. `n-cpu-moe = N` keeps those of the first N blocks in RAM |
//! | cell | the room for one token in the KV cache |
//! | slot | one of the `parallel` conversations that the engine serves at once |
//! | stream | one separate KV cache: there is one for each slot, unless they share a unified one |
//! | micro-batch | the `ubatch-size` tokens that the engine computes in one pass |
//! | drafter | what guesses tokens ahead for speculative decoding: a draft model, or MTP (multi-token prediction) blocks |
//! | projector | the `mmproj` file, which encodes images and audio |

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
pub mod speed;
#[cfg(test)]
mod tests;
pub mod weights;

use std::sync::Arc;

use crate::gguf::Header;

/// The headers of a section's files.
#[derive(Clone, Debug, Default)]
pub struct Model {
    /// The main model's.
    pub header: Arc<Header>,
    pub projector: Option<Arc<Header>>,
    pub draft: Option<Arc<Header>>,
    /// LoRA adapters and control vectors.
    pub adapters: Vec<Arc<Header>>,
}
