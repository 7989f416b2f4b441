//! Many plans in one table: the quants of a repository, or models by the values of `--set`.

use super::report::{Report, Row};
use super::text::machine_of;
use crate::base::units::Size;
use crate::cli::table::{aligned, decimal, heading};
use crate::estimate::speed::forecast::Limit;
use crate::planner::section_plan::SectionPlan;

/// The table of a repository's quants, and the recommendation.
pub fn quants(report: &Report) -> String {
    let mut rows = vec![heading(&[
        "",
        "quant",
        "GiB",
        "fits",
        "VRAM",
        "RAM",
        "n-cpu-moe",
        "layers",
        "cache",
        "context",
        "max context",
        "t/s",
        "limit",
    ])];
    rows.extend(report.models.iter().map(quant_row));
    let sized = report.models.iter().find(|row| row.plan.is_sized());
    let mut text =
        sized.map(|row| format!("On {}:\n\n", machine_of(&row.plan))).unwrap_or_default();
    text += &aligned(&rows);
    text += &errors(report);
    if let Some(advice) = &report.advice {
        text += &format!("\n{}\n", advice.reason);
    }
    if let Some(row) = report.models.iter().find(|row| row.is_recommended) {
        let size = match row.plan.download_size {
            Size::ZERO => "it is downloaded already".to_owned(),
            size => format!("{size} to download"),
        };
        text += &format!("Recommended: warmbunk pull {}  ({size})\n", row.plan.id);
    }
    text
}

fn quant_row(row: &Row) -> Vec<String> {
    let plan = &row.plan;
    let gib = |size: Size| decimal((size > Size::ZERO).then(|| size.in_gib()), 1);
    let number = |value: Option<u64>| value.map(|value| value.to_string()).unwrap_or_default();
    let verdict = match (&plan.error, plan.fits) {
        (Some(_), _) => "error",
        (None, true) => "yes",
        (None, false) => "no",
    };
    let mut cells = vec![
        if row.is_recommended { "*" } else { "" }.to_owned(),
        plan.id.split_once(':').map_or(&*plan.id, |(_, quant)| quant).to_owned(),
        gib(plan.file_size),
        verdict.to_owned(),
        gib(plan.devices.iter().map(|device| device.total).sum()),
        gib(plan.host.total),
    ];
    if !plan.is_problem() {
        let speed = plan.generation_tps.as_ref();
        cells.extend([
            number(plan.n_cpu_moe.filter(|_| !plan.devices.is_empty())),
            number(plan.layers_on_gpu),
            row.chosen.get("cache-type-k").cloned().unwrap_or_default(),
            number(plan.context_length),
            number(plan.largest_ctx_size_with_auto.or(plan.largest_ctx_size)),
            decimal(speed.map(|speed| speed.expected), 0),
            speed.map_or("", |speed| limit_name(speed.limit)).to_owned(),
        ]);
    }
    cells
}

fn limit_name(limit: Limit) -> &'static str {
    match limit {
        Limit::Ram => "RAM",
        Limit::Gpu => "GPU",
        Limit::Depth => "depth",
    }
}

/// The table of models by the values of `--set`. The last key with several values makes the
/// columns, and each earlier one multiplies the rows. `None` if no key has several.
pub fn by_settings(report: &Report, sweeps: &[(String, Vec<String>)]) -> Option<String> {
    let varied: Vec<_> = sweeps.iter().filter(|(_, values)| values.len() > 1).collect();
    let ((column_key, column_values), row_sweeps) = varied.split_last()?;
    let mut head = vec!["model".to_owned()];
    head.extend(row_sweeps.iter().map(|(key, _)| key.clone()));
    head.extend(column_values.iter().map(|value| format!("{column_key} {value}")));

    // The last key changes fastest among the combinations, so a row's cells come in their order.
    let mut rows: Vec<Vec<String>> = Vec::new();
    for row in &report.models {
        let mut labels = vec![row.plan.id.to_string()];
        labels.extend(row_sweeps.iter().filter_map(|(key, _)| row.settings.get(key).cloned()));
        let cell = format!("{}{}", if row.is_recommended { "* " } else { "" }, cell(&row.plan));
        match rows.iter_mut().find(|cells| cells.starts_with(&labels) && cells.len() < head.len()) {
            Some(cells) => cells.push(cell),
            None => rows.push([labels, vec![cell]].concat()),
        }
    }
    rows.insert(0, head);
    let has_mark = report.models.iter().any(|row| row.is_recommended);
    let legend = if has_mark { "\n* is the quant to take with those settings.\n" } else { "" };
    Some(aligned(&rows) + &errors(report) + legend)
}

/// One plan in a few words.
fn cell(plan: &SectionPlan) -> String {
    if plan.error.is_some() {
        return "error".to_owned();
    }
    if !plan.fits {
        let has_room_on_gpus = plan.devices.iter().all(|pool| Some(pool.total) <= pool.available);
        return match (plan.lowest_n_cpu_moe, plan.most_n_gpu_layers) {
            _ if has_room_on_gpus => "no: too little RAM".to_owned(),
            (Some(count), _) => format!("no: needs n-cpu-moe {count}"),
            (None, Some(layers)) => format!("no: only {layers} layers fit"),
            (None, None) => "no".to_owned(),
        };
    }
    let mut words = match (&plan.fit, plan.layers_on_gpu, plan.n_cpu_moe) {
        (Some(_), ..) => "cut by --fit".to_owned(),
        (None, Some(layers), _) => format!("{layers} layers"),
        (None, None, Some(count @ 1..)) if !plan.devices.is_empty() => format!("n-cpu-moe {count}"),
        _ => "fits".to_owned(),
    };
    if let Some(speed) = &plan.generation_tps {
        words += &format!(", {:.0} t/s", speed.expected);
    }
    words
}

/// A line for each distinct error.
fn errors(report: &Report) -> String {
    let mut lines = Vec::new();
    for Row { plan, .. } in &report.models {
        let line = plan.error.as_ref().map(|error| format!("error: {}: {error}\n", plan.id));
        lines.extend(line.filter(|line| !lines.contains(line)));
    }
    lines.concat()
}
