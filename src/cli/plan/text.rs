//! The plans as bars and sentences, legible without colour.

use super::report::{Report, Row};
use crate::base::units::Size;
use crate::estimate::advice::SmallerCache;
use crate::estimate::footprint::{Basis, MemoryUsage};
use crate::planner::fit::Verdict;
use crate::planner::pool_plan::PoolPlan;
use crate::planner::section_plan::SectionPlan;

/// The columns of a bar.
const BAR_WIDTH: f64 = 48.0;
/// The character that draws each of [`MemoryUsage::PARTS`].
const SHADES: [char; 4] = ['█', '▓', '▒', '░'];
/// How many sections are named as running beside one.
const MAX_NAMES: usize = 6;

/// The text of all plans.
pub fn render(report: &Report) -> String {
    let Report { models, all_together, .. } = report;
    let mut paragraphs: Vec<String> =
        models.iter().map(|row| section(row, *all_together)).collect();
    if models.is_empty() {
        paragraphs.push("The preset has no models.\n".to_owned());
    } else if *all_together {
        paragraphs.push("They can all run together.\n".to_owned());
    }
    paragraphs.join("\n")
}

/// The GPUs and the RAM that a plan is for, in words.
pub fn machine_of(plan: &SectionPlan) -> String {
    let gpus = plan.devices.iter().map(|device| {
        format!("{} with {} to spare", device.description, device.available.unwrap_or_default())
    });
    let gpus = gpus.reduce(|first, next| format!("{first}, {next}"));
    let ram = plan.host.available.map(|ram| format!(", and {ram} of RAM")).unwrap_or_default();
    format!("{}{ram}", gpus.as_deref().unwrap_or("the processor alone"))
}

/// One model's paragraph.
fn section(row: &Row, all_together: bool) -> String {
    let report = &row.plan;
    let is_sized = report.is_sized();
    let verdict = match (is_sized, report.fits) {
        (false, _) => report.summary.as_deref().unwrap_or("cannot be sized"),
        (true, true) if report.fit.is_some() => "fits, once --fit has cut it down",
        (true, true) => "fits",
        (true, false) if report.verdict == Some(Verdict::Tight) => "may not fit",
        (true, false) => "does not fit",
    };
    let mut lines = Vec::new();
    if !row.chosen.is_empty() {
        let chosen = row.chosen.iter().map(|(key, value)| format!("{key} = {value}"));
        lines.push(format!("with {}", chosen.collect::<Vec<_>>().join(", ")));
    }
    if report.download_size > Size::ZERO {
        lines
            .push(format!("{} to download; sized by its headers on the hub", report.download_size));
    }
    if is_sized {
        lines.extend(report.devices.iter().chain([&report.host]).flat_map(pool));
        lines.extend(hidden_shortage(report));
        lines.extend(speed(report));
        lines.extend(limits(report));
        lines.extend(report.smaller_caches.iter().map(|cache| smaller_cache(cache, report)));
    } else {
        lines.extend(report.reason.clone());
    }
    if !report.runs_beside.is_empty() && !all_together {
        let (named, more) = report.runs_beside.split_at(report.runs_beside.len().min(MAX_NAMES));
        let more =
            if more.is_empty() { String::new() } else { format!(", or {} more", more.len()) };
        lines.push(format!("runs beside any one of: {}{more}", named.join(", ")));
    }
    lines.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(report.error.iter().map(|error| format!("error: {error}")));
    lines.insert(0, format!("{}: {verdict}", report.id));
    format!("{}\n", lines.join("\n  "))
}

/// The bar for one GPU or for RAM, and its legend.
fn pool(pool: &PoolPlan) -> [String; 2] {
    let parts = || {
        MemoryUsage::PARTS
            .into_iter()
            .zip(SHADES)
            .map(|(part, shade)| (part, shade, pool.sizes[part]))
    };
    let room = pool.available.unwrap_or(pool.total);
    let column = |size: Size| {
        (size.0 as f64 / room.max(pool.total).0.max(1) as f64 * BAR_WIDTH).round() as usize
    };
    let mut bar = Vec::new();
    let mut so_far = Size::ZERO;
    for (_, shade, size) in parts() {
        so_far += size;
        bar.resize(column(so_far), shade);
    }
    bar.resize(BAR_WIDTH as usize, '·');
    // The card's edge, which an overshoot runs past.
    bar.insert(column(room), '|');
    let balance = match pool.available {
        Some(room) if pool.total > room => format!(" of {room}, {} too much", pool.total - room),
        Some(room) => format!(" of {room}"),
        None => String::new(),
    };
    let on = if pool.description.is_empty() {
        String::new()
    } else {
        format!(" on {}", pool.description)
    };
    let legend = parts().filter(|(.., size)| *size > Size::ZERO).map(|(part, shade, size)| {
        let basis = match pool.basis[part] {
            Basis::Exact => "exact",
            Basis::Estimated => "estimated",
            Basis::Measured => "measured",
        };
        // The legend has no room for units, so every size is in GiB.
        let decimals = if size.in_gib() < 1.0 { 2 } else { 1 };
        format!("{shade} {part} {:.decimals$} {basis}", size.in_gib())
    });
    [
        format!("{:<8}{} {}{balance}{on}", pool.name, String::from_iter(bar), pool.total),
        format!("{:<8}{}", "", legend.collect::<Vec<_>>().join("  ")),
    ]
}

/// Why it does not fit, unless an overfull bar says all: the bars show neither who holds the memory,
/// nor that a load would be tried all the same.
fn hidden_shortage(report: &SectionPlan) -> Option<String> {
    let mut pools = report.devices.iter().chain([&report.host]);
    let is_overfull = pools.any(|pool| pool.available.is_some_and(|room| pool.total > room));
    if is_overfull && report.exceeds_machine {
        return None;
    }
    report.reason.clone()
}

/// The lines on its speed. One that does not fit has none.
fn speed(report: &SectionPlan) -> Vec<String> {
    let Some(speed) = report.generation_tps.as_ref().filter(|_| report.fits) else {
        return Vec::new();
    };
    let mut line = format!("speed: {speed}, limited by {}", speed.limit);
    if let Some(prompt) = report.prompt_tps {
        line += &format!("; prompts at {prompt:.0} tokens/s (measured)");
    }
    [line].into_iter().chain(speed.notes.iter().map(|note| format!("  {note}"))).collect()
}

/// The line with the limit of each option. Each holds with the other settings as they are written.
fn limits(report: &SectionPlan) -> Option<String> {
    // Where `--fit` finds a way, it is no news that one option alone is not enough.
    let says_what_fails = !(report.fits && report.fit.is_some());
    let mut limits = Vec::new();
    if report.has_experts && !report.devices.is_empty() {
        let auto = if report.is_auto { report.n_cpu_moe } else { None };
        limits.extend(auto.map(|count| format!("n-cpu-moe = auto comes to {count}")));
        match report.lowest_n_cpu_moe {
            Some(_) if report.lowest_n_cpu_moe == auto => {}
            Some(count) => limits.push(format!("lowest n-cpu-moe: {count}")),
            None if says_what_fails => limits.push("no n-cpu-moe is enough".to_owned()),
            None => {}
        }
    }
    match report.largest_ctx_size {
        Some(tokens) => limits.push(format!("largest ctx-size: {tokens}")),
        None if says_what_fails => limits.push("no ctx-size is small enough".to_owned()),
        None => {}
    }
    if let Some(tokens) = report.largest_ctx_size_with_auto
        && Some(tokens) > report.largest_ctx_size
    {
        limits.push(format!("with more experts in RAM: {tokens}"));
    }
    if report.lowest_n_cpu_moe.is_none()
        && let Some(count) = report.most_n_gpu_layers
    {
        limits.push(format!("most n-gpu-layers: {count}"));
    }
    (!limits.is_empty()).then(|| limits.join("; "))
}

/// The line on what a quantised cache saves, and which limits that moves.
fn smaller_cache(cache: &SmallerCache, report: &SectionPlan) -> String {
    let cpu_moe = cache
        .lowest_n_cpu_moe
        .filter(|count| !report.devices.is_empty() && Some(*count) != report.lowest_n_cpu_moe);
    let context = cache.largest_ctx_size.filter(|tokens| Some(*tokens) != report.largest_ctx_size);
    let allows = [
        cpu_moe.map(|count| format!("n-cpu-moe {count}")),
        context.map(|tokens| format!("ctx-size {tokens}")),
    ];
    let allows =
        allows.into_iter().flatten().reduce(|first, second| format!("{first} or {second}"));
    let allows = allows.map(|allows| format!(", enough for {allows}")).unwrap_or_default();
    // The bars then show a shrunk context, which may be smaller than the saving.
    let is_shrunk = report.fit.as_ref().is_some_and(|fit| fit.ctx_size.is_some());
    let basis = if is_shrunk { " at the full context" } else { "" };
    format!("a {} cache saves {}{basis}{allows}", cache.cache_type, cache.saves)
}
