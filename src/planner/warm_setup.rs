//! Whether a section's conversations are kept, and what makes a saved one valid for it.

use std::path::PathBuf;

use super::sizing::{SizedModel, is_incidental};
use crate::backend::llama::invocation::Invocation;
use crate::backend::llama::warm::{CacheKind, WarmSetup};
use crate::base::units::Size;
use crate::catalog::files::Files;
use crate::config::policy::{Policy, Variables};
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

/// How the variables start that leave a slot's state as it is: those that choose devices, threads,
/// folders and proxies, and those that are counted as options.
const STATE_NEUTRAL_VARIABLES: &[&str] = &[
    "CUDA_DEVICE_ORDER",
    "CUDA_VISIBLE_DEVICES",
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY",
    "GGML_NO_BACKTRACE",
    "GGML_VK_VISIBLE_DEVICES",
    "HF_",
    "HIP_VISIBLE_DEVICES",
    "HOME",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "LLAMA_API_KEY",
    "LLAMA_ARG_",
    "LLAMA_CACHE",
    "LLAMA_LOG_",
    "MODEL_ENDPOINT",
    "OMP_",
    "ROCR_VISIBLE_DEVICES",
    "XDG_",
];

/// How llama.cpp's own variables start. An engine inherits them from the gateway.
const ENGINE_VARIABLES: [&str; 3] = ["GGML_", "LLAMA_", "MTMD_"];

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
    let window = header.number("attention.sliding_window").unwrap_or(0);
    let cache_kind = if header.has_recurrent_layers() {
        CacheKind::Recurrent
    } else if window > 0 && !settings.swa_full {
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
    let caches_idle_slots = options.switch("cache-idle-slots") != Some(false);
    let mut state_options = options;
    state_options.retain(|flag| !flag.is_any(STATE_NEUTRAL_OPTIONS) && !is_incidental(flag));
    let sharing_slots = if settings.unified_cache { settings.slots } else { 1 };
    let cells = settings.context.largest(header).max(1);
    Ok(Some(WarmSetup {
        key: key(engine.build, files.id, &state_options.args(), &state_variables(invocation)),
        // A LongRoPE model chooses between two sets of factors by the size of its context.
        key_needs_context: header.tensors.iter().any(|tensor| tensor.name.contains("rope_factors")),
        files: files.stamps.clone(),
        cache_kind,
        window,
        window_capacity: window.saturating_mul(sharing_slots).saturating_add(settings.ubatch),
        can_rewind: settings.checkpoints > 0,
        slots: settings.slots as usize,
        context: estimator.context_length(),
        clears_idle_slots: settings.unified_cache
            && settings.prompt_cache > Size::ZERO
            && caches_idle_slots,
        prompt_cache: settings.prompt_cache,
        bytes_per_token: estimator.footprint().context().0 as f64 / cells as f64,
        fixed_bytes: Size::ZERO,
        idle_delay: policy.warm_idle,
        budget: policy.warm_disk,
        own_folder,
    }))
}

/// The key under which a load of this section would look for saved conversations.
pub fn key_of_files(
    mut invocation: Invocation,
    policy: &Policy,
    files: &Files,
    sized: &SizedModel,
) -> Option<u64> {
    let setup = prepare(&mut invocation, policy, files, sized, Ok(PathBuf::new())).ok()??;
    Some(setup.key_at_its_context())
}

/// The engine's variables that may shape a slot's state: any of the section's, and llama.cpp's own
/// among the gateway's, unless they are known not to.
fn state_variables(invocation: &Invocation) -> Variables {
    let starts_with_any =
        |name: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let mut variables = Variables::new();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if starts_with_any(&name, &ENGINE_VARIABLES) {
            variables.insert(name.into_owned(), value.to_string_lossy().into_owned());
        }
    }
    variables.extend(invocation.variables.clone());
    variables.retain(|name, _| !starts_with_any(&name.to_uppercase(), STATE_NEUTRAL_VARIABLES));
    variables
}

/// The hash that names a section's files. Without variables it must stay what it is, or the
/// conversations that are on disk would be lost.
fn key(build: u64, files: u64, arguments: &[String], variables: &Variables) -> u64 {
    if variables.is_empty() {
        return fingerprint(&(build, files, arguments));
    }
    fingerprint(&(build, files, arguments, variables))
}
