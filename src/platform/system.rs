//! Which system this is, and how it gets llama.cpp.

use std::path::{Path, PathBuf};

/// An operating system. Code that only computes takes it as a value, and so is tested on any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Linux,
    Windows,
    MacOs,
}

impl System {
    /// The one that this program is built for.
    pub const THIS: Self = if cfg!(windows) {
        Self::Windows
    } else if cfg!(target_os = "macos") {
        Self::MacOs
    } else {
        Self::Linux
    };

    /// Quotes a name for a command that the user is to type. On Windows, only double quotes suit
    /// both cmd and PowerShell. A name that either would still expand there is quoted for PowerShell.
    pub fn quote(self, name: &str) -> String {
        let is_plain = |letter: char| letter.is_alphanumeric() || "_-.:/+".contains(letter);
        if !name.is_empty() && name.chars().all(is_plain) {
            return name.to_owned();
        }
        match self {
            Self::Linux | Self::MacOs => format!("'{}'", name.replace('\'', r"'\''")),
            Self::Windows if name.contains(['$', '`', '%', '"']) => {
                format!("'{}'", name.replace('\'', "''"))
            }
            Self::Windows => format!("\"{name}\""),
        }
    }
}

/// The package managers' commands that install llama.cpp.
pub const PACKAGE_MANAGERS: &str = match System::THIS {
    System::Linux => {
        "`conda install -c conda-forge llama.cpp`, `brew install llama.cpp` \
        or `nix profile install nixpkgs#llama-cpp`"
    }
    System::Windows => "`winget install llama.cpp`",
    System::MacOs => "`brew install llama.cpp`",
};

/// The processor in the name of a release's archive.
pub fn release_processor() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "x64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// Whether a file's name is that of one of llama.cpp's shared libraries.
pub fn is_llama_library(name: &str) -> bool {
    name.starts_with("libllama") || (name.starts_with("llama") && name.ends_with(".dll"))
}

/// Looks a program up as a shell would. On Windows it may also lie beside warmbunk, as it does when
/// both were unpacked into one folder.
pub fn find_program(program: &Path) -> Option<PathBuf> {
    let found = which::which(program).ok();
    if found.is_some() || !cfg!(windows) || program.components().count() > 1 {
        return found;
    }
    which::which(std::env::current_exe().ok()?.with_file_name(program)).ok()
}

#[test]
fn a_name_is_quoted_for_the_systems_shells() {
    assert_eq!(System::Linux.quote("my model"), "'my model'");
    assert_eq!(System::Windows.quote("my model"), "\"my model\"");
    assert_eq!(System::Windows.quote("qwen-3.5"), "qwen-3.5");
    assert_eq!(System::Linux.quote("{a,b}!"), "'{a,b}!'");
    assert_eq!(System::Linux.quote("it's"), r"'it'\''s'");
    assert_eq!(System::Windows.quote("it's $5"), "'it''s $5'");
}
