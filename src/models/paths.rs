//! Paths as people write them in a preset.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::blocking;
use crate::llama::options::{Options, Setting, Value};
use crate::platform::dirs;

/// Each path in a setting's value, with the `:SCALE` that follows it. Empty for an option that
/// takes no path.
fn paths_with_scales(setting: &Setting) -> Vec<(&str, &str)> {
    let flag = &setting.flag;
    let Some(text) = setting.value.text() else {
        return Vec::new();
    };
    if !flag.takes_path() {
        return Vec::new();
    }
    if flag.placeholder.starts_with("FNAME:") {
        text.split(',').map(|item| item.split_at(item.rfind(':').unwrap_or(item.len()))).collect()
    } else if flag.is_any(&["lora", "control-vector", "shard"]) {
        text.split(',').map(|path| (path, "")).collect()
    } else {
        vec![(text, "")]
    }
}

/// The paths in a setting's value.
pub fn of(setting: &Setting) -> Vec<&str> {
    paths_with_scales(setting).into_iter().map(|(path, _)| path).collect()
}

/// The paths that the engine reads. That leaves out its log file.
pub fn inputs(options: &Options) -> impl Iterator<Item = &str> {
    options.iter().filter(|setting| !setting.flag.is("log-file")).flat_map(of)
}

/// Makes each path one that the engine can open. It looks at the disk for the relative ones.
pub fn resolve(options: &mut Options, preset: &Path) {
    replace_paths(options, |written| resolve_one(written, preset));
}

/// Resolves every relative path in `all`, and returns a map from the written path to the result.
/// Each is looked for by itself, since one may lead into a dead mount.
pub async fn find_relative<'a>(
    all: impl Iterator<Item = &'a Options>,
    preset: &Path,
    timeout: Duration,
) -> HashMap<String, String> {
    let mut relative = HashSet::new();
    for options in Vec::from_iter(all) {
        relative.extend(options.iter().flat_map(of).filter(|path| is_relative(path)));
        tokio::task::consume_budget().await;
    }
    let mut searches = Vec::new();
    for written in relative {
        let lane = format!("find {written}");
        let written = written.to_owned();
        let preset = preset.to_owned();
        let find = move || (written.clone(), resolve_one(&written, &preset));
        searches.push(blocking::run(lane, timeout, find));
    }
    blocking::all(searches).await.into_iter().flatten().collect()
}

/// Does what [`resolve`] does, but with the results of [`find_relative`] in place of the disk.
pub fn resolve_as_found(options: &mut Options, found: &HashMap<String, String>) {
    replace_paths(options, |path| found.get(path).cloned().unwrap_or_else(|| with_home(path)));
}

fn replace_paths(options: &mut Options, replace: impl Fn(&str) -> String) {
    for setting in options.iter_mut().filter(|setting| setting.flag.takes_path()) {
        let replaced =
            paths_with_scales(setting).into_iter().map(|(path, scale)| replace(path) + scale);
        setting.value = Value::Text(replaced.collect::<Vec<_>>().join(","));
    }
}

fn is_relative(written: &str) -> bool {
    !written.is_empty() && Path::new(&with_home(written)).is_relative()
}

/// Expands `~`, `$HOME` or `${HOME}` at the start of a path.
pub fn with_home(written: &str) -> String {
    let rest = ["~", "$HOME", "${HOME}"].iter().find_map(|home| written.strip_prefix(home));
    if let Some(rest) = rest
        && (rest.is_empty() || rest.starts_with('/'))
        && let Some(home) = dirs::home()
    {
        return format!("{}{rest}", home.display());
    }
    written.to_owned()
}

/// Where a written path may lie: in the working folder, or else beside the preset.
pub fn places(written: &str, preset: &Path) -> [PathBuf; 2] {
    let path = PathBuf::from(with_home(written));
    [path.clone(), preset.with_file_name("").join(path)]
}

/// Expands the home folder, and takes the first of the [`places`] of a relative path that exists. A
/// path that is found nowhere stays as it is.
pub fn resolve_one(written: &str, preset: &Path) -> String {
    if !is_relative(written) {
        return with_home(written);
    }
    let found = places(written, preset).into_iter().find(|path| path.exists());
    found
        .and_then(|path| path.into_os_string().into_string().ok())
        .unwrap_or_else(|| with_home(written))
}
