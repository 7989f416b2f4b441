//! llama.cpp's releases on GitHub, and which of their archives suit this system.

use std::fmt;

use clap::ValueEnum;
use serde::Deserialize;

use crate::base::error::Error;
use crate::download::client::{Client, bearer, web_address};
use crate::download::error::FetchError;
use crate::download::partial::Digest;
use crate::download::range::RemoteFile;
use crate::platform::system::{PACKAGE_MANAGERS, System, release_processor};

/// The variable that names a mirror of GitHub's API for llama.cpp's repository.
const MIRROR_VARIABLE: &str = "WARMBUNK_RELEASES";
const REPOSITORY_API: &str = "https://api.github.com/repos/ggml-org/llama.cpp";
/// How many releases are looked through. The newest may still be uploading, and one with a version
/// number has no programs.
const RECENT_RELEASES: &str = "10";

/// What a build computes with.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Accelerator {
    Cuda,
    Vulkan,
    Rocm,
    Metal,
    Cpu,
}

impl fmt::Display for Accelerator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Cuda => "cuda",
            Self::Vulkan => "vulkan",
            Self::Rocm => "rocm",
            Self::Metal => "metal",
            Self::Cpu => "cpu",
        })
    }
}

/// A toolkit's major and minor version.
pub type Version = (u32, u32);

/// One release, such as `b12201`.
#[derive(Deserialize)]
pub struct Release {
    tag_name: String,
    assets: Vec<Asset>,
}

/// One file of a release.
#[derive(Clone, Debug, Deserialize)]
pub struct Asset {
    pub name: String,
    pub size: u64,
    browser_download_url: String,
    /// `sha256:HEX`.
    digest: Option<String>,
}

/// A build that can be installed.
#[derive(Debug)]
pub struct Build {
    /// Its release and its accelerator, such as `b12201-cuda`. It is safe as a folder's name.
    pub name: String,
    /// The archive of the programs, and for CUDA that of its runtime.
    pub archives: Vec<Asset>,
}

/// A client of the releases.
pub struct Releases(Client);

impl Releases {
    /// Prepares the client, and may block. A mirror does not get `GITHUB_TOKEN`.
    pub fn open() -> Result<Self, Error> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let mirror = variable(MIRROR_VARIABLE);
        let token = variable("GITHUB_TOKEN").filter(|_| mirror.is_none());
        let base = web_address(mirror.as_deref().unwrap_or(REPOSITORY_API)).ok_or_else(|| {
            let cause = format!("{MIRROR_VARIABLE} is not an HTTP or HTTPS address");
            Error::permanent(cause, "correct it, or unset it")
        })?;
        let client = Client::new(base, token.and_then(|token| bearer(token.trim())));
        client.map(Self).map_err(|error| without_access(&error))
    }

    /// The release called `tag`, or else the recent ones, the newest first.
    pub async fn list(&self, tag: Option<&str>) -> Result<Vec<Release>, Error> {
        let listed = if let Some(tag) = tag {
            let url = self.0.url(["releases", "tags", tag]);
            self.0.json(&url).await.map(|(release, _)| vec![release])
        } else {
            let mut url = self.0.url(["releases"]);
            url.query_pairs_mut().append_pair("per_page", RECENT_RELEASES);
            self.0.json(&url).await.map(|(releases, _)| releases)
        };
        listed.map_err(|error| match error {
            FetchError::Refused { status, .. } if status == 404 && tag.is_some() => {
                Error::permanent(
                    format!("llama.cpp has no release `{}`", tag.unwrap_or_default()),
                    "name one such as b12201, or leave it out for the newest",
                )
            }
            error => without_access(&error),
        })
    }

    /// An archive to download, with the digest that it must have.
    pub fn remote(&self, asset: &Asset) -> Result<(RemoteFile, Digest), Error> {
        let hex = asset.digest.as_deref().and_then(|digest| digest.strip_prefix("sha256:"));
        let digest =
            hex.and_then(Digest::parse).filter(|digest| matches!(digest, Digest::Sha256(_)));
        match (web_address(&asset.browser_download_url), digest) {
            (Some(url), Some(digest)) => {
                Ok((RemoteFile::new(self.0.clone(), url, asset.size), digest))
            }
            _ => Err(Error::permanent(
                format!("{} has no published digest and address", asset.name),
                "choose a later release, since nothing is installed unverified",
            )),
        }
    }
}

/// The next step for someone who cannot have an official build.
pub fn other_ways() -> String {
    format!("install llama.cpp with {PACKAGE_MANAGERS}, or build it and pass --engine PATH")
}

fn without_access(error: &FetchError) -> Error {
    Error::permanent(format!("cannot list llama.cpp's releases: {error}"), other_ways())
}

/// The machine that a build is for.
pub struct Target {
    pub system: System,
    /// As in an archive's name: `x64` or `arm64`.
    pub processor: &'static str,
    /// The newest CUDA that the driver runs, if that limits the choice.
    pub newest_cuda: Option<Version>,
    /// The compute capability of the oldest NVIDIA card.
    pub oldest_card: Option<Version>,
}

impl Target {
    /// This machine, with nothing known of its cards.
    pub fn here() -> Self {
        let processor = release_processor();
        Self { system: System::THIS, processor, newest_cuda: None, oldest_card: None }
    }

    /// The accelerators to try, the best first.
    pub fn accelerators(&self, has_nvidia: bool) -> Vec<Accelerator> {
        use Accelerator::{Cpu, Cuda, Metal, Vulkan};
        match self.system {
            System::MacOs if self.processor == "arm64" => vec![Metal],
            System::MacOs => vec![Cpu],
            _ if has_nvidia => vec![Cuda, Vulkan, Cpu],
            _ => vec![Vulkan, Cpu],
        }
    }

    /// The version in the middle of an archive's name, such as `cuda-12.8-`, or 0.0 where none is
    /// needed. `None` if it is for another accelerator.
    fn toolkit_version(&self, variant: &str, accelerator: Accelerator) -> Option<Version> {
        // macOS has one build for each processor.
        let has_metal = self.system == System::MacOs && self.processor == "arm64";
        let is_offer = match accelerator {
            Accelerator::Cpu => !has_metal && matches!(variant, "" | "cpu-"),
            Accelerator::Metal => has_metal && variant.is_empty(),
            Accelerator::Vulkan => variant == "vulkan-",
            Accelerator::Cuda | Accelerator::Rocm => {
                let version =
                    variant.strip_prefix(&format!("{accelerator}-"))?.strip_suffix('-')?;
                let (major, minor) = version.split_once('.')?;
                return Some((major.parse().ok()?, minor.parse().ok()?));
            }
        };
        is_offer.then_some((0, 0))
    }

    /// Whether the driver and the cards run this CUDA. Version 13 has dropped all before Turing.
    fn runs_cuda(&self, version: Version) -> bool {
        const TURING: Version = (7, 5);
        let is_card_too_old = version.0 >= 13 && self.oldest_card.is_some_and(|card| card < TURING);
        !is_card_too_old && self.newest_cuda.is_none_or(|newest| version <= newest)
    }

    /// Whether this CUDA is older than the cards. The driver must then translate its kernels at the
    /// first start, and they lack the cards' new instructions.
    fn predates_cards(&self, version: Version) -> bool {
        const BLACKWELL: Version = (10, 0);
        version < (12, 8) && self.oldest_card.is_some_and(|card| card >= BLACKWELL)
    }
}

impl Release {
    /// Its build for `target` and `accelerator`.
    ///
    /// Of several versions of a toolkit it takes the oldest that knows the cards.
    pub fn build(&self, accelerator: Accelerator, target: &Target) -> Option<Build> {
        let tag = &self.tag_name;
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '.';
        if !tag.starts_with(char::is_alphanumeric) || !tag.chars().all(is_plain) {
            return None;
        }
        let (system, extension) = match target.system {
            System::Linux => ("ubuntu", "tar.gz"),
            System::Windows => ("win", "zip"),
            System::MacOs => ("macos", "tar.gz"),
        };
        let start = format!("llama-{tag}-bin-{system}-");
        let end = format!("{}.{extension}", target.processor);
        let is_cuda = accelerator == Accelerator::Cuda;
        let offers = self.assets.iter().filter_map(|asset| {
            let variant = asset.name.strip_prefix(&start)?.strip_suffix(&end)?;
            let version = target.toolkit_version(variant, accelerator)?;
            (!is_cuda || target.runs_cuda(version)).then_some((version, asset))
        });
        let (_, programs) =
            offers.min_by_key(|(version, _)| (target.predates_cards(*version), *version))?;
        let mut archives = vec![programs.clone()];
        if is_cuda {
            // Windows' runtime has no tag in its name.
            let tagged = format!("cudart-{}", programs.name);
            let names = [tagged.replacen(&format!("-{tag}-"), "-", 1), tagged];
            archives.push(self.assets.iter().find(|asset| names.contains(&asset.name))?.clone());
        }
        Some(Build { name: format!("{tag}-{accelerator}"), archives })
    }
}

#[cfg(test)]
mod tests {
    use super::Accelerator::{Cpu, Cuda, Metal, Rocm, Vulkan};
    use super::*;

    const PROGRAMS: &str = "ubuntu-s390x.tar.gz ubuntu-sycl-fp16-x64.tar.gz ubuntu-x64.tar.gz \
        ubuntu-cuda-13.5-x64.tar.gz ubuntu-cuda-12.8-x64.tar.gz ubuntu-vulkan-x64.tar.gz \
        ubuntu-rocm-10.0-x64.tar.gz win-cpu-arm64.zip win-cpu-x64.zip win-vulkan-x64.zip \
        win-cuda-13.5-x64.zip win-cuda-12.4-x64.zip macos-arm64.tar.gz macos-x64.tar.gz";
    const RUNTIMES: &str = "b7-bin-ubuntu-cuda-12.8-x64.tar.gz b7-bin-ubuntu-cuda-13.5-x64.tar.gz \
        bin-win-cuda-12.4-x64.zip bin-win-cuda-13.5-x64.zip";

    /// The names of the chosen archives, without the programs' common start.
    fn chosen(accelerator: Accelerator, target: &Target) -> String {
        let programs = PROGRAMS.split(' ').map(|name| format!("llama-b7-bin-{name}"));
        let runtimes = RUNTIMES.split(' ').map(|name| format!("cudart-llama-{name}"));
        let asset =
            |name| Asset { name, size: 1, browser_download_url: String::new(), digest: None };
        let assets = programs.chain(runtimes).map(asset).collect();
        let build = Release { tag_name: "b7".to_owned(), assets }.build(accelerator, target);
        let archives = build.iter().flat_map(|build| &build.archives);
        let names = archives.map(|asset| asset.name.trim_start_matches("llama-b7-bin-"));
        Vec::from_iter(names).join(" ")
    }

    #[test]
    fn a_build_is_for_the_system_and_the_processor() {
        for (system, processor, accelerator, expected) in [
            (System::Linux, "x64", Cpu, "ubuntu-x64.tar.gz"),
            (System::Linux, "x64", Vulkan, "ubuntu-vulkan-x64.tar.gz"),
            (System::Linux, "x64", Rocm, "ubuntu-rocm-10.0-x64.tar.gz"),
            (System::Linux, "x64", Metal, ""),
            (System::Windows, "x64", Vulkan, "win-vulkan-x64.zip"),
            (System::Windows, "arm64", Cpu, "win-cpu-arm64.zip"),
            (System::MacOs, "arm64", Metal, "macos-arm64.tar.gz"),
            (System::MacOs, "x64", Cpu, "macos-x64.tar.gz"),
        ] {
            assert_eq!(
                chosen(accelerator, &Target { system, processor, ..Target::here() }),
                expected
            );
        }
    }

    #[test]
    fn cuda_suits_the_driver_and_the_card_and_brings_its_runtime() {
        let cuda = |system, driver, card| {
            let (newest_cuda, oldest_card) = (Some(driver), Some(card));
            chosen(Cuda, &Target { system, processor: "x64", newest_cuda, oldest_card })
        };
        let windows = |version| {
            format!("win-cuda-{version}-x64.zip cudart-llama-bin-win-cuda-{version}-x64.zip")
        };
        assert_eq!(cuda(System::Windows, (13, 5), (6, 1)), windows("12.4"));
        assert_eq!(cuda(System::Windows, (13, 5), (12, 0)), windows("13.5"));
        assert_eq!(cuda(System::Windows, (13, 0), (12, 0)), windows("12.4"));
        assert_eq!(cuda(System::Linux, (12, 4), (8, 6)), "");
        assert_eq!(
            cuda(System::Linux, (13, 5), (12, 0)),
            "ubuntu-cuda-12.8-x64.tar.gz cudart-llama-b7-bin-ubuntu-cuda-12.8-x64.tar.gz"
        );
    }
}
