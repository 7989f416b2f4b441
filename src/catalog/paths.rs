//! Paths as people write them in a preset.

use std::path::{Path, PathBuf};

use crate::preset::{Options, Setting, Value};

/// Each path in a setting's value, with the `:SCALE` that follows it; none if it is not about files.
fn items(setting: &Setting) -> Vec<(&str, &str)> {
    let (flag, text) = (&setting.flag, setting.value.text().filter(|_| setting.flag.takes_path()));
    let is_scaled = flag.placeholder.starts_with("FNAME:");
    let is_list = is_scaled || flag.is_any(&["lora", "control-vector"]);
    let items = text.into_iter().flat_map(|text| text.split(move |c| is_list && c == ','));
    items
        .map(|item| item.split_at(item.rfind(':').filter(|_| is_scaled).unwrap_or(item.len())))
        .collect()
}

pub fn of(setting: &Setting) -> Vec<&str> {
    items(setting).into_iter().map(|(path, _)| path).collect()
}

/// The paths that the engine reads, and not the one that it writes.
pub fn inputs(options: &Options) -> impl Iterator<Item = &str> {
    options.iter().filter(|setting| !setting.flag.is("log-file")).flat_map(of)
}

pub fn resolve(options: &mut Options, preset: &Path) {
    for setting in options.iter_mut().filter(|setting| setting.flag.takes_path()) {
        let resolved =
            items(setting).into_iter().map(|(path, scale)| resolve_one(path, preset) + scale);
        setting.value = Value::Text(resolved.collect::<Vec<_>>().join(","));
    }
}

pub fn with_home(written: &str) -> String {
    let rest = ["~", "$HOME", "${HOME}"].iter().find_map(|home| written.strip_prefix(home));
    match rest.filter(|rest| rest.is_empty() || rest.starts_with('/')).zip(std::env::home_dir()) {
        Some((rest, home)) => format!("{}{rest}", home.display()),
        None => written.to_owned(),
    }
}

/// Where a written path may lie: in the working folder, or else beside the preset.
pub fn places(written: &str, preset: &Path) -> [PathBuf; 2] {
    let path = PathBuf::from(with_home(written));
    [path.clone(), preset.with_file_name("").join(path)]
}

pub fn resolve_one(written: &str, preset: &Path) -> String {
    let found =
        places(written, preset).into_iter().find(|path| !written.is_empty() && path.exists());
    found
        .and_then(|path| path.into_os_string().into_string().ok())
        .unwrap_or_else(|| with_home(written))
}
