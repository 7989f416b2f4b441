//! Paths as people write them in a preset.

use std::path::Path;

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

pub fn resolve(options: &mut Options, preset: &Path) {
    for setting in options.iter_mut().filter(|setting| setting.flag.takes_path()) {
        let resolved =
            items(setting).into_iter().map(|(path, scale)| resolve_one(path, preset) + scale);
        setting.value = Value::Text(resolved.collect::<Vec<_>>().join(","));
    }
}

/// `~` is the home folder. A relative path is tried in the working folder, then beside the preset.
pub fn resolve_one(written: &str, preset: &Path) -> String {
    let resolved =
        match ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| written.strip_prefix(home)) {
            Some(rest) => std::env::home_dir().map(|home| home.join(rest)),
            None if written.is_empty() || Path::new(written).exists() => None,
            None => preset.parent().map(|folder| folder.join(written)).filter(|path| path.exists()),
        };
    resolved
        .and_then(|path| path.into_os_string().into_string().ok())
        .unwrap_or_else(|| written.to_owned())
}
