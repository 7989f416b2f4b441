//! Paths as people write them in a preset.

use std::path::Path;

use crate::preset::{Options, Setting, Value};

/// The paths in a setting's value; none if it is not about files.
pub fn of(setting: &Setting) -> Vec<&str> {
    let flag = &setting.flag;
    match setting.value.text().filter(|_| flag.takes_path()) {
        Some(list) if flag.is_any(&["lora", "control-vector"]) => list.split(',').collect(),
        path => path.into_iter().collect(),
    }
}

pub fn resolve(options: &mut Options, preset: &Path) {
    for setting in options.iter_mut().filter(|setting| setting.flag.takes_path()) {
        let paths: Vec<String> =
            of(setting).into_iter().map(|path| resolve_one(path, preset)).collect();
        setting.value = Value::Text(paths.join(","));
    }
}

/// `~` is the home folder. A relative path is tried in the working folder, then beside the preset.
fn resolve_one(written: &str, preset: &Path) -> String {
    let resolved = match written.strip_prefix("~/") {
        Some(rest) => std::env::home_dir().map(|home| home.join(rest)),
        None if written.is_empty() || Path::new(written).exists() => None,
        None => preset.parent().map(|folder| folder.join(written)).filter(|path| path.exists()),
    };
    resolved
        .and_then(|path| path.into_os_string().into_string().ok())
        .unwrap_or_else(|| written.to_owned())
}
