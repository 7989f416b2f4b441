//! What this system is called in llama.cpp's releases, and where else it gets llama.cpp from.

/// The system in the name of a release's archive.
pub const RELEASE_SYSTEM: &str = "ubuntu";

/// The package managers' commands that install llama.cpp.
pub const PACKAGE_MANAGERS: &str = "`conda install -c conda-forge llama.cpp`, `brew install llama.cpp` \
    or `nix profile install nixpkgs#llama-cpp`";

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
