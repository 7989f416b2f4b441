//! The programs and files that the tests run on, built or fetched at first use.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn stdout_of(command: &mut Command) -> String {
    // Cargo sets these for a test, and they would make a nested build start afresh.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    let output = command.current_dir(ROOT).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?} failed; scripts/test installs what tests need");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The files of the stand-ins, built here because `cargo test` does not build them when it is given
/// a filter or a target. Under Wine there is no cargo, and `WARMBUNK_TEST_STAND_INS` names their folder.
static STAND_INS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    if let Some(folder) = std::env::var_os("WARMBUNK_TEST_STAND_INS") {
        let files = std::path::absolute(folder).unwrap().read_dir().unwrap();
        return files.map(|file| file.unwrap().path()).collect();
    }
    let build = "build --quiet --message-format=json --example stand-in-engine \
        --example stand_in_nvml --example stand_in_disk";
    let profile = (!cfg!(debug_assertions)).then_some("--release");
    let messages = stdout_of(Command::new(env!("CARGO")).args(build.split(' ')).args(profile));
    let messages =
        messages.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    messages.filter_map(|message| message["filenames"][0].as_str().map(PathBuf::from)).collect()
});

fn stand_in(file: &str) -> &'static Path {
    STAND_INS.iter().find(|path| path.ends_with(file)).unwrap()
}

pub fn stand_in_engine() -> &'static Path {
    stand_in(&format!("stand-in-engine{EXE_SUFFIX}"))
}

pub fn stand_in_nvml() -> &'static Path {
    stand_in(&format!("{DLL_PREFIX}stand_in_nvml{DLL_SUFFIX}"))
}

pub fn stand_in_disk() -> &'static Path {
    stand_in("libstand_in_disk.so")
}

/// Runs a script of `scripts/`, and returns the path that it prints.
fn fetch(script: &str) -> PathBuf {
    stdout_of(&mut Command::new(Path::new(ROOT).join("scripts").join(script))).into()
}

/// The llama-server that `WARMBUNK_TEST_ENGINE` names, or else the one of `scripts/get-engine`.
pub fn real_engine() -> &'static Path {
    static ENGINE: LazyLock<PathBuf> = LazyLock::new(|| {
        let Some(named) = std::env::var_os("WARMBUNK_TEST_ENGINE") else {
            return fetch("get-engine");
        };
        // Absolute, because each test runs it from a folder of its own.
        let path = Path::new(ROOT).join(named);
        assert!(path.is_file(), "WARMBUNK_TEST_ENGINE names no file: {}", path.display());
        path
    });
    &ENGINE
}

/// SmolLM2, as `scripts/get-model` makes it.
pub fn real_model() -> &'static Path {
    static MODEL: LazyLock<PathBuf> = LazyLock::new(|| fetch("get-model"));
    &MODEL
}
