//! The errors for a section that can never fit, and the warnings for one that may be slow.

use super::machine::ram_for_others;
use crate::base::devices::{Device, Ram};
use crate::base::error::Error;
use crate::base::units::Size;
use crate::estimate::estimator::Estimator;
use crate::estimate::footprint::Footprint;
use crate::estimate::settings::Settings;

const SKIP_HINT: &str = "(`gateway.vram = 0` skips this check)";

/// The error for a `gateway.vram` that exceeds the card.
pub fn declared_too_large(declared: Size, device: &Device) -> Error {
    let cause = format!(
        "gateway.vram declares {declared}, and {} has {}",
        device.description, device.capacity
    );
    Error::permanent(cause, "lower gateway.vram, or remove it")
}

/// The error for a section whose certain part exceeds `device`, with the changes that would make it
/// fit. Without a fixed split, it names all GPUs together.
pub fn too_large_for_gpu(estimator: &Estimator, footprint: &Footprint, device: &Device) -> Error {
    let used: Vec<(&Device, Size)> = footprint
        .used()
        .map(|(index, usage)| (&estimator.devices[index], usage.total().certain))
        .collect();
    let is_fixed = estimator.is_split_fixed(footprint);
    let named: Vec<_> =
        used.iter().filter(|(other, _)| !is_fixed || other.pool == device.pool).collect();
    let names: Vec<&str> = named.iter().map(|(device, _)| device.description.as_str()).collect();
    let need: Size = named.iter().map(|(_, certain)| *certain).sum();
    let capacity: Size = named.iter().map(|(device, _)| device.capacity).sum();
    let has = if names.len() == 1 { "has" } else { "have" };
    let mut changes: Vec<String> =
        estimator.single_changes().iter().map(|change| format!("`{change}`")).collect();
    if named.len() < used.len() {
        changes.push("another `tensor-split`".to_owned());
    }
    let next_step = if changes.is_empty() {
        "lower both ctx-size and n-gpu-layers, or use a smaller quantisation".to_owned()
    } else {
        format!("it should fit with {}", changes.join(" or "))
    };
    Error::permanent(
        format!(
            "its weights and context need {need} of VRAM, and {} {has} {capacity}",
            names.join(" and ")
        ),
        format!("{next_step} {SKIP_HINT}"),
    )
}

/// The error for a section whose certain `need` exceeds RAM and swap.
pub fn too_large_for_ram(estimator: &Estimator, need: Size, ram: Ram) -> Error {
    let mapping = if estimator.settings.is_mapped {
        ""
    } else {
        "let it map its weights (remove no-mmap, mlock or load-mode), "
    };
    Error::permanent(
        format!(
            "it needs {need} of RAM, and this machine or cgroup has {} and {} of free swap",
            ram.total, ram.free_swap
        ),
        format!("{mapping}lower ctx-size, or use a smaller quantisation {SKIP_HINT}"),
    )
}

/// Warnings of what does not stop a load, but may slow or end it. `ram` is what can be had of RAM.
pub fn memory_warnings(
    estimator: &Estimator,
    footprint: &Footprint,
    ram: Option<Size>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if estimator.settings.may_overflow && !estimator.has_room_for(footprint) {
        let overshoot = footprint
            .used()
            .map(|(index, usage)| usage.total().estimate - estimator.devices[index].room);
        let fate = if estimator.has_room_with_overflow(footprint) {
            "which"
        } else {
            "more than the eighth that"
        };
        // Under `auto`, no higher value is enough, or it would have been chosen.
        let would_help = estimator.lowest_cpu_moe().is_some();
        let or_experts = if would_help && !estimator.settings.fit_chooses_context() {
            " or raise n-cpu-moe"
        } else {
            ""
        };
        warnings.push(format!(
            "it overshoots the card by {}, {fate} GGML_CUDA_ENABLE_UNIFIED_MEMORY can page through RAM; \
             to keep it fast, lower ctx-size{or_experts}",
            overshoot.sum::<Size>()
        ));
    }
    let claim = estimator.ram_claim(footprint, 0);
    let need = claim.private.estimate + claim.mapped;
    let growth = estimator.max_ram_growth();
    let fate = if claim.mapped > Size::ZERO { "wait for the disk" } else { "swap or be killed" };
    match ram {
        Some(ram) if need > ram => warnings.push(format!(
            "it needs {need} of RAM, and {ram} can be had, so it will {fate}; \
             use a smaller quantisation, or put more of it on the GPU"
        )),
        Some(ram) if need + growth > ram => {
            let growth = if growth < Size::MAX {
                format!("by {growth}")
            } else {
                "without limit".to_owned()
            };
            let limits = ram_limits(estimator, footprint, ram);
            let limits: Vec<String> =
                limits.iter().map(|(key, value)| format!("`{key} = {value}`")).collect();
            warnings.push(format!(
                "its prompt cache and checkpoints may grow {growth}, and only {} of RAM is left beside it; \
                 set {}",
                ram - need,
                limits.join(" and ")
            ));
        }
        _ => {}
    }
    warnings
}

/// The lower `cache-ram` and `ctx-checkpoints` with which the section cannot outgrow `ram`. Empty
/// if it cannot as it is.
///
/// Checkpoints come first, since a model with a recurrent state reads a whole conversation again
/// without one. They get up to three quarters of the room, and the prompt cache gets the rest.
pub fn ram_limits(
    estimator: &Estimator,
    footprint: &Footprint,
    ram: Size,
) -> Vec<(&'static str, u64)> {
    const CACHE_STEP_MIB: u64 = 256;
    /// With fewer checkpoints than this, most turns of an agent would find none to go back to.
    const FEWEST_CHECKPOINTS: u64 = 2;
    let settings = estimator.settings;
    let left = ram - estimator.ram_need(footprint);
    if estimator.max_ram_growth() <= left {
        return Vec::new();
    }
    let room = left - ram_for_others(ram).min(left.times(0.5));
    let one_only = Settings { prompt_cache: Size::ZERO, checkpoints: 1, ..settings.clone() };
    let checkpoint = Estimator { settings: &one_only, ..*estimator }.max_ram_growth();
    let count_in = |size: Size| size.0.checked_div(checkpoint.0).unwrap_or(u64::MAX);
    // A model that exceeds RAM already gains nothing by losing its last checkpoints.
    let fewest = if left == Size::ZERO { u64::MAX } else { count_in(left) }.min(FEWEST_CHECKPOINTS);
    let checkpoints = count_in(room.times(0.75)).max(fewest).min(settings.checkpoints);
    let for_cache = room - checkpoint.times(checkpoints as f64);
    let cache_mib = for_cache.in_mib() as u64 / CACHE_STEP_MIB * CACHE_STEP_MIB;
    let mut limits = Vec::new();
    if Size::mib(cache_mib) < settings.prompt_cache {
        limits.push(("cache-ram", cache_mib));
    }
    if checkpoints < settings.checkpoints {
        limits.push(("ctx-checkpoints", checkpoints));
    }
    limits
}
