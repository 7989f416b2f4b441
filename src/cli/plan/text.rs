//! The plans as bars and sentences, legible without colour.

use super::report::{Pool, Report};
use crate::base::units::Size;
use crate::estimate::advice::SmallerCache;
use crate::estimate::footprint::{Basis, Usage};

const WIDTH: f64 = 48.0;
const SHADES: [char; 4] = ['█', '▓', '▒', '░'];
const MOST_NAMES: usize = 6;

pub fn render(reports: &[Report], all_together: bool) -> String {
    let mut paragraphs: Vec<String> =
        reports.iter().map(|it| section(it, reports.len() > 1 && all_together)).collect();
    if reports.is_empty() {
        paragraphs.push("The preset has no models.\n".to_owned());
    } else if all_together && reports.len() > 1 {
        paragraphs.push(format!("All {} can run together.\n", reports.len()));
    }
    paragraphs.join("\n")
}

fn section(report: &Report, all_together: bool) -> String {
    let is_sized = report.host.total > Size::ZERO;
    let verdict = match (is_sized, report.fits) {
        (false, _) => "cannot be sized",
        (true, true) if report.fit.is_some() => "fits, once --fit has cut it down",
        (true, true) => "fits",
        (true, false) => "does not fit",
    };
    let mut lines = Vec::new();
    if is_sized {
        lines.extend(report.devices.iter().chain([&report.host]).flat_map(pool));
        lines.extend(limits(report));
        lines.extend(report.smaller_caches.iter().map(|cache| smaller_cache(cache, report)));
    }
    if !report.runs_beside.is_empty() && !all_together {
        let (named, more) = report.runs_beside.split_at(report.runs_beside.len().min(MOST_NAMES));
        let more =
            if more.is_empty() { String::new() } else { format!(", or {} more", more.len()) };
        lines.push(format!("runs beside any one of: {}{more}", named.join(", ")));
    }
    lines.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(report.error.iter().map(|error| format!("error: {error}")));
    format!("{}: {verdict}\n  {}\n", report.id, lines.join("\n  "))
}

fn pool(pool: &Pool) -> [String; 2] {
    let parts = || {
        Usage::PARTS.into_iter().zip(SHADES).map(|(part, shade)| (part, shade, pool.sizes[part]))
    };
    let room = pool.available.unwrap_or(pool.total);
    let column = |size: Size| {
        (size.0 as f64 / room.max(pool.total).0.max(1) as f64 * WIDTH).round() as usize
    };
    let (mut bar, mut so_far) = (Vec::new(), Size::ZERO);
    for (_, shade, size) in parts() {
        so_far += size;
        bar.resize(column(so_far), shade);
    }
    bar.resize(WIDTH as usize, '·');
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
        // Without a unit, so all in GiB.
        let decimals = if size.in_gib() < 1.0 { 2 } else { 1 };
        format!("{shade} {part} {:.decimals$} {basis}", size.in_gib())
    });
    [
        format!("{:<8}{} {}{balance}{on}", pool.name, String::from_iter(bar), pool.total),
        format!("{:<8}{}", "", legend.collect::<Vec<_>>().join("  ")),
    ]
}

/// Each holds with the other settings as they are written.
fn limits(report: &Report) -> Option<String> {
    // Where `--fit` finds a way, it is no news that one option alone is not enough.
    let names_dead_ends = !(report.fits && report.fit.is_some());
    let mut limits = Vec::new();
    if report.has_experts && !report.devices.is_empty() {
        let auto = report.n_cpu_moe.filter(|_| report.is_auto);
        limits.extend(auto.map(|count| format!("n-cpu-moe = auto comes to {count}")));
        match report.lowest_n_cpu_moe {
            Some(_) if report.lowest_n_cpu_moe == auto => {}
            Some(count) => limits.push(format!("lowest n-cpu-moe: {count}")),
            None if names_dead_ends => limits.push("no n-cpu-moe is enough".to_owned()),
            None => {}
        }
    }
    match report.largest_ctx_size {
        Some(tokens) => limits.push(format!("largest ctx-size: {tokens}")),
        None if names_dead_ends => limits.push("no ctx-size is small enough".to_owned()),
        None => {}
    }
    let layers = report.most_n_gpu_layers.filter(|_| report.lowest_n_cpu_moe.is_none());
    limits.extend(layers.map(|count| format!("most n-gpu-layers: {count}")));
    (!limits.is_empty()).then(|| limits.join("; "))
}

fn smaller_cache(cache: &SmallerCache, report: &Report) -> String {
    let cpu_moe = cache
        .lowest_n_cpu_moe
        .filter(|it| !report.devices.is_empty() && Some(*it) != report.lowest_n_cpu_moe);
    let context = cache.largest_ctx_size.filter(|it| Some(*it) != report.largest_ctx_size);
    let buys =
        [cpu_moe.map(|it| format!("n-cpu-moe {it}")), context.map(|it| format!("ctx-size {it}"))];
    let buys = buys.into_iter().flatten().reduce(|first, second| format!("{first} or {second}"));
    let buys = buys.map(|buys| format!(", enough for {buys}")).unwrap_or_default();
    format!("a {} cache saves {}{buys}", cache.cache_type, cache.saves)
}
