//! What differs between builds of llama-server in how they use memory.

use crate::llama::flags::FlagTable;

/// How one build of the engine behaves.
///
/// No option announces any of these. Each is read from an option that llama.cpp gained at about the
/// same time or later. A build in between gets the older rule, which asks for more memory.
#[derive(Clone, Copy, Debug)]
pub struct EngineRules {
    /// It reserves logits for the tokens that it samples, and not for a whole micro-batch.
    pub limits_outputs: bool,
    /// It leaves MTP blocks in the file unless it drafts with them.
    pub skips_unused_mtp: bool,
    /// Without `spec-type`, it reads the type from the draft model's header.
    pub reads_draft_type: bool,
    /// `--fit` gives each separate cache the trained context, and counts draft and projector.
    pub fits_whole_section: bool,
    /// A slot may use the context that YaRN's factor gives.
    pub stretches_context: bool,
    /// The projector goes to the first of `device`, and not always to the first GPU.
    pub projector_follows_device: bool,
    /// Very large embedding tables may stay on disk.
    pub reads_lazily: bool,
    /// Each layer of a quantised cache has its own rotation matrices.
    pub keeps_rotations: bool,
    /// Embeddings that are also the output matrix are in RAM only once.
    pub shares_tied_embeddings: bool,
}

impl EngineRules {
    /// Infers the rules from the options in the engine's `--help`.
    pub fn new(flags: &FlagTable) -> Self {
        let has = |key| flags.find(key).is_some();
        let has_slot_limit = has("kv-unified-per-slot");
        let has_draft_ubatch = has("spec-draft-n-ubatch");
        Self {
            limits_outputs: has("sse-ping-interval"),
            skips_unused_mtp: has_slot_limit,
            reads_draft_type: has_slot_limit,
            fits_whole_section: has_slot_limit,
            stretches_context: has_slot_limit,
            projector_follows_device: has("mmproj-device"),
            reads_lazily: has("lazy-mode"),
            keeps_rotations: has_draft_ubatch,
            shares_tied_embeddings: has_draft_ubatch,
        }
    }
}
