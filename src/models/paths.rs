//! Paths as people write them in a preset.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::blocking;
use crate::llama::options::{Options, Setting, Value};

/// Each path in a setting's value, with the `:SCALE` that follows it; none if it is not about files.
fn items(setting: &Setting) -> Vec<(&str, &str)> {
    let (flag, text) = (&setting.flag, setting.value.text().filter(|_| setting.flag.takes_path()));
    let is_scaled = flag.placeholder.starts_with("FNAME:");
    let is_list = is_scaled || flag.is_any(&["lora", "control-vector", "shard"]);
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

/// Makes each path one that the engine can open. It looks at the disk for the relative ones.
pub fn resolve(options: &mut Options, preset: &Path) {
    replace_paths(options, |written| resolve_one(written, preset));
}

/// Looks for each relative path in `all` by itself, since one may lead into a dead mount.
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

/// [`resolve`], with the results of [`find_relative`] in place of the disk.
pub fn resolve_as_found(options: &mut Options, found: &HashMap<String, String>) {
    replace_paths(options, |path| found.get(path).cloned().unwrap_or_else(|| with_home(path)));
}

fn replace_paths(options: &mut Options, replace: impl Fn(&str) -> String) {
    for setting in options.iter_mut().filter(|setting| setting.flag.takes_path()) {
        let replaced = items(setting).into_iter().map(|(path, scale)| replace(path) + scale);
        setting.value = Value::Text(replaced.collect::<Vec<_>>().join(","));
    }
}

fn is_relative(written: &str) -> bool {
    !written.is_empty() && Path::new(&with_home(written)).is_relative()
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
    if !is_relative(written) {
        return with_home(written);
    }
    let found = places(written, preset).into_iter().find(|path| path.exists());
    found
        .and_then(|path| path.into_os_string().into_string().ok())
        .unwrap_or_else(|| with_home(written))
}
