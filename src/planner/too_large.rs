//! Why a section is too large, or may become so, in words.

use crate::base::devices::{Device, Ram};
use crate::base::error::Fault;
use crate::base::units::Size;
use crate::estimate::estimator::Fitting;
use crate::estimate::footprint::Footprint;

const WAY_OUT: &str = "(`gateway.vram = 0` skips this check)";

pub fn declared_too_large(declared: Size, device: &Device) -> Fault {
    let cause = format!(
        "gateway.vram declares {declared}, and {} has {}",
        device.description, device.capacity
    );
    Fault::lasting(cause, "lower gateway.vram, or remove it")
}

pub fn too_large(fitting: &Fitting, footprint: &Footprint, device: &Device) -> Fault {
    let used: Vec<(&Device, Size)> = footprint
        .used()
        .map(|(index, usage)| (&fitting.devices[index], usage.total().least))
        .collect();
    let is_fixed = fitting.is_split_fixed(footprint);
    let meant: Vec<_> = used.iter().filter(|(it, _)| !is_fixed || it.pool == device.pool).collect();
    let names: Vec<&str> = meant.iter().map(|(it, _)| it.description.as_str()).collect();
    let need: Size = meant.iter().map(|(_, least)| *least).sum();
    let capacity: Size = meant.iter().map(|(it, _)| it.capacity).sum();
    let has = if names.len() == 1 { "has" } else { "have" };
    let mut changes: Vec<String> =
        fitting.single_changes().iter().map(|it| format!("`{it}`")).collect();
    changes.extend((meant.len() < used.len()).then(|| "another `tensor-split`".to_owned()));
    let next_step = match changes.is_empty() {
        true => "lower both ctx-size and n-gpu-layers, or use a smaller quantisation".to_owned(),
        false => format!("it should fit with {}", changes.join(" or ")),
    };
    Fault::lasting(
        format!(
            "its weights and context need {need} of VRAM, and {} {has} {capacity}",
            names.join(" and ")
        ),
        format!("{next_step} {WAY_OUT}"),
    )
}

pub fn too_large_for_ram(fitting: &Fitting, need: Size, ram: Ram) -> Fault {
    let mapping = if fitting.settings.is_mapped {
        ""
    } else {
        "let it map its weights (remove no-mmap, mlock or load-mode), "
    };
    Fault::lasting(
        format!(
            "it needs {need} of RAM, and this machine or cgroup has {} and {} of free swap",
            ram.total, ram.free_swap
        ),
        format!("{mapping}lower ctx-size, or use a smaller quantisation {WAY_OUT}"),
    )
}

/// What does not stop a load, but may slow or end it. `ram` is what can be had of RAM.
pub fn memory_warnings(fitting: &Fitting, footprint: &Footprint, ram: Option<Size>) -> Vec<String> {
    let mut warnings = Vec::new();
    if fitting.settings.may_overflow && !fitting.holds(footprint) {
        let over =
            footprint.used().map(|(index, usage)| usage.total().full - fitting.devices[index].room);
        let fate = if fitting.holds_with_overflow(footprint) {
            "which"
        } else {
            "more than the eighth that"
        };
        // Under `auto`, no higher value is enough, or it would have been chosen.
        let would_help = fitting.lowest_cpu_moe().is_some();
        let or_experts = if would_help && !fitting.settings.fit_chooses_context() {
            " or raise n-cpu-moe"
        } else {
            ""
        };
        warnings.push(format!(
            "it overshoots the card by {}, {fate} GGML_CUDA_ENABLE_UNIFIED_MEMORY can page through RAM; \
             to keep it fast, lower ctx-size{or_experts}",
            over.sum::<Size>()
        ));
    }
    let claim = fitting.ram_claim(footprint, 0);
    let (need, growth) = (claim.private.full + claim.mapped, fitting.ram_ceiling());
    let fate = if claim.mapped > Size::ZERO { "wait for the disk" } else { "swap or be killed" };
    match ram {
        Some(ram) if need > ram => warnings.push(format!(
            "it needs {need} of RAM, and {ram} can be had, so it will {fate}; \
             use a smaller quantisation, or put more of it on the GPU"
        )),
        Some(ram) if need + growth > ram => {
            let growth = match growth < Size::MAX {
                true => format!("by {growth}"),
                false => "without limit".to_owned(),
            };
            warnings.push(format!(
                "its prompt cache and checkpoints may grow {growth}, and only {} of RAM is left beside it; \
                 lower cache-ram or ctx-checkpoints",
                ram - need
            ));
        }
        _ => {}
    }
    warnings
}
