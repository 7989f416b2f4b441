//! Whether a section's conversations are kept, and what makes a saved one valid for it.

use std::path::PathBuf;

use super::sizing::{SizedModel, is_incidental};
use crate::backend::llama::invocation::Invocation;
use crate::backend::llama::warm::{CacheKind, WarmSetup};
use crate::base::units::Size;
use crate::catalog::files::Files;
use crate::config::policy::Policy;
use crate::llama::options::Value;
use crate::state::stamp::fingerprint;

/// Options that leave a slot's state as it is. Any other, a fork's too, makes saved ones invalid.
const STATE_NEUTRAL_OPTIONS: &[&str] = &[
    "batch-size",
    "cpu-moe",
    "ctx-size",
    "device",
    "direct-io",
    "fit",
    "fit-ctx",
    "fit-target",
    "load-mode",
    "main-gpu",
    "mlock",
    "mmap",
    "model",
    "n-cpu-moe",
    "n-gpu-layers",
    "override-tensor",
    "tensor-split",
    "ubatch-size",
];

/// Sets up the saving of a section's conversations, and gives `invocation` the options that it
/// needs.
///
/// `Ok(None)` where there is nothing to keep, and `Err` with the reason where it cannot be kept.
pub fn prepare(
    invocation: &mut Invocation,
    policy: &Policy,
    files: &Files,
    sized: &SizedModel,
    folder: std::io::Result<PathBuf>,
) -> Result<Option<WarmSetup>, String> {
    let options = invocation.effective_options();
    let engine = invocation.engine.clone();
    let is_wanted = policy.warm && policy.warm_disk > Size::ZERO && options.is_for_chat();
    if !is_wanted {
        return Ok(None);
    }
    let Some((estimator, save_path)) = sized.estimator().zip(engine.flags.find("slot-save-path"))
    else {
        return Ok(None);
    };
    let header = &estimator.model.header;
    let settings = estimator.settings;
    let has_window = header.number("attention.sliding_window").is_some_and(|window| window > 0);
    let cache_kind = if header.has_recurrent_layers() {
        CacheKind::Recurrent
    } else if has_window && !settings.swa_full {
        CacheKind::Sliding
    } else {
        CacheKind::Full
    };
    if options.integer("sleep-idle-seconds").is_some_and(|seconds| seconds > 0) {
        return Err("sleep-idle-seconds drops them unseen; use gateway.ttl instead".to_owned());
    }
    if options.switch("cache-prompt") == Some(false) {
        return Ok(None);
    }
    let folder = folder
        .map_err(|error| format!("the state folder cannot be used ({error}); pass --state-dir"))?;
    let own_folder =
        options.text("slot-save-path").filter(|path| !path.is_empty()).map(PathBuf::from);
    if own_folder.is_none() {
        invocation.options.set(&save_path.flag, Value::Text(folder.display().to_string()), None);
    }
    if options.switch("slots") == Some(false)
        && let Some(slots) = engine.flags.find("slots")
    {
        invocation.options.set(&slots.flag, Value::Switch(true), None);
    }
    let mut state_options = options;
    state_options.retain(|flag| !flag.is_any(STATE_NEUTRAL_OPTIONS) && !is_incidental(flag));
    let cells = settings.context.largest(header).max(1);
    Ok(Some(WarmSetup {
        key: fingerprint(&(engine.build, files.id, state_options.args())),
        cache_kind,
        can_rewind: settings.checkpoints > 0,
        slots: settings.slots as usize,
        context: estimator.context_length(),
        clears_idle_slots: settings.unified_cache && settings.prompt_cache > Size::ZERO,
        prompt_cache: settings.prompt_cache,
        bytes_per_token: estimator.footprint().context().0 as f64 / cells as f64,
        budget: policy.warm_disk,
        own_folder,
    }))
}
