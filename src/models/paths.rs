//! Paths as people write them in a preset.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use regex_lite::{Captures, Regex};

use crate::blocking;
use crate::llama::options::{Options, Setting, Value};
use crate::platform::system::System;
use crate::platform::{dirs, volume};

/// Whether two paths lead to one file that exists. It may block.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    first.canonicalize().is_ok_and(|first| second.canonicalize().is_ok_and(|path| path == first))
}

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
        text.split(',').map(split_scale).collect()
    } else if flag.is_any(&["lora", "control-vector", "shard"]) {
        text.split(',').map(|path| (path, "")).collect()
    } else {
        vec![(text, "")]
    }
}

/// Splits `PATH:SCALE` before its last colon, unless that is a drive's.
fn split_scale(item: &str) -> (&str, &str) {
    let colon = item.rfind(':').filter(|colon| !item[*colon..].contains(['/', '\\']));
    item.split_at(colon.unwrap_or(item.len()))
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
    replace_paths(options, |written, is_scaled| {
        let path = resolve_one(written, preset);
        // llama-server refuses `C:\x.gguf:0.5` for its two colons.
        if is_scaled { volume::without_drive_letter(&path).unwrap_or(path) } else { path }
    });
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
    replace_paths(options, |path, _| found.get(path).cloned().unwrap_or_else(|| with_home(path)));
}

/// `replace` gets each path, and whether a scale follows it.
fn replace_paths(options: &mut Options, replace: impl Fn(&str, bool) -> String) {
    for setting in options.iter_mut().filter(|setting| setting.flag.takes_path()) {
        let replaced = paths_with_scales(setting)
            .into_iter()
            .map(|(path, scale)| replace(path, !scale.is_empty()) + scale);
        setting.value = Value::Text(replaced.collect::<Vec<_>>().join(","));
    }
}

fn is_relative(written: &str) -> bool {
    !written.is_empty() && Path::new(&with_home(written)).is_relative()
}

/// Expands `~`, `$HOME` or `${HOME}` at the start of a path, and on Windows any variable in it.
pub fn with_home(written: &str) -> String {
    expand(written, System::THIS, dirs::home, |name| std::env::var(name).ok())
}

/// `%NAME%` as cmd has it, or `$env:NAME` as PowerShell has it.
static WINDOWS_VARIABLE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?i)%([\w()]+)%|\$env:(\w+)|\$\{env:([\w()]+)\}").ok());

/// [`with_home`] for any system. A variable that is not set stays as it is written, as in cmd.
fn expand(
    written: &str,
    system: System,
    home: fn() -> Option<PathBuf>,
    variable: fn(&str) -> Option<String>,
) -> String {
    let mut path = written.to_owned();
    let is_windows = system == System::Windows;
    if is_windows && let Some(pattern) = &*WINDOWS_VARIABLE {
        let value = |found: &Captures| {
            let name = found.iter().skip(1).flatten().next();
            name.and_then(|name| variable(name.as_str())).unwrap_or_else(|| found[0].to_owned())
        };
        path = pattern.replace_all(written, value).into_owned();
    }
    let rest = ["~", "$HOME", "${HOME}"].iter().find_map(|home| path.strip_prefix(home));
    if let Some(rest) = rest
        && (rest.is_empty() || rest.starts_with('/') || (is_windows && rest.starts_with('\\')))
        && let Some(home) = home()
    {
        return format!("{}{rest}", home.display());
    }
    path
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drives_colon_starts_no_scale() {
        assert_eq!(split_scale(r"C:\my loras\a.gguf:0.5"), (r"C:\my loras\a.gguf", ":0.5"));
        assert_eq!(split_scale("C:/a.gguf"), ("C:/a.gguf", ""));
    }

    #[test]
    fn variables_are_expanded_on_windows_alone() {
        let home = || Some(PathBuf::from(r"C:\Users\me"));
        let variable = |name: &str| (name == "MODELS").then(|| r"\\nas\a $1".to_owned());
        for (written, expanded) in [
            (r"%MODELS%\x.gguf", r"\\nas\a $1\x.gguf"),
            (r"$Env:MODELS\x.gguf", r"\\nas\a $1\x.gguf"),
            (r"${env:MODELS}\x.gguf", r"\\nas\a $1\x.gguf"),
            (r"~\x.gguf", r"C:\Users\me\x.gguf"),
            (r"%UNSET%\100% a%20b.gguf", r"%UNSET%\100% a%20b.gguf"),
        ] {
            assert_eq!(expand(written, System::Windows, home, variable), expanded);
            assert_eq!(expand(written, System::Linux, home, variable), written);
        }
    }
}
