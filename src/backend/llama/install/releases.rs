//! llama.cpp's releases on GitHub, and which of their archives suit this system.

use std::fmt;

use clap::ValueEnum;
use serde::Deserialize;

use crate::base::error::Error;
use crate::download::client::{Client, bearer, web_address};
use crate::download::error::FetchError;
use crate::download::partial::Digest;
use crate::download::range::RemoteFile;
use crate::platform::system::{PACKAGE_MANAGERS, RELEASE_SYSTEM, release_processor};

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
    Cpu,
}

impl fmt::Display for Accelerator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Cuda => "cuda",
            Self::Vulkan => "vulkan",
            Self::Rocm => "rocm",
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

impl Release {
    /// Its build for this system and `accelerator`. `newest_cuda` is what the driver can run.
    ///
    /// Of several versions of a toolkit it takes the oldest, which supports the most cards.
    pub fn build(&self, accelerator: Accelerator, newest_cuda: Option<Version>) -> Option<Build> {
        let tag = &self.tag_name;
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '.';
        if !tag.starts_with(char::is_alphanumeric) || !tag.chars().all(is_plain) {
            return None;
        }
        let start = format!("llama-{tag}-bin-{RELEASE_SYSTEM}-");
        let end = format!("{}.tar.gz", release_processor());
        let offers = self.assets.iter().filter_map(|asset| {
            let variant = asset.name.strip_prefix(&start)?.strip_suffix(&end)?;
            Some((toolkit_version(variant, accelerator)?, asset))
        });
        let (version, programs) = offers.min_by_key(|(version, _)| *version)?;
        let mut archives = vec![programs.clone()];
        if accelerator == Accelerator::Cuda {
            if newest_cuda.is_some_and(|newest| version > newest) {
                return None;
            }
            let runtime = format!("cudart-{}", programs.name);
            archives.push(self.assets.iter().find(|asset| asset.name == runtime)?.clone());
        }
        Some(Build { name: format!("{tag}-{accelerator}"), archives })
    }
}

/// The version in the middle of an archive's name, such as `cuda-12.8-`, or 0.0 where none is
/// needed. `None` if it is for another accelerator.
fn toolkit_version(variant: &str, accelerator: Accelerator) -> Option<Version> {
    match accelerator {
        Accelerator::Cpu => variant.is_empty().then_some((0, 0)),
        Accelerator::Vulkan => (variant == "vulkan-").then_some((0, 0)),
        Accelerator::Cuda | Accelerator::Rocm => {
            let version = variant.strip_prefix(&format!("{accelerator}-"))?.strip_suffix('-')?;
            let (major, minor) = version.split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        }
    }
}

#[test]
fn a_build_is_for_this_processor_and_for_a_cuda_that_the_driver_has() {
    let name =
        |variant: &str| format!("llama-b7-bin-ubuntu-{variant}{}.tar.gz", release_processor());
    let variants =
        ["sycl-fp16-", "cuda-13.5-", "cuda-12.8-", "vulkan-", "rocm-10.0-", ""].map(name);
    let runtimes = ["cuda-13.5-", "cuda-12.8-"].map(|variant| format!("cudart-{}", name(variant)));
    let names =
        ["llama-b7-bin-ubuntu-s390x.tar.gz".to_owned()].into_iter().chain(variants).chain(runtimes);
    let asset = |name| Asset { name, size: 1, browser_download_url: String::new(), digest: None };
    let release = Release { tag_name: "b7".to_owned(), assets: names.map(asset).collect() };
    let archives = |accelerator, cuda| {
        let archives = release.build(accelerator, cuda)?.archives;
        Some(Vec::from_iter(archives.into_iter().map(|asset| asset.name)))
    };
    assert_eq!(archives(Accelerator::Cpu, None), Some(vec![name("")]));
    assert_eq!(archives(Accelerator::Vulkan, None), Some(vec![name("vulkan-")]));
    assert_eq!(archives(Accelerator::Rocm, None), Some(vec![name("rocm-10.0-")]));
    let cuda = vec![name("cuda-12.8-"), format!("cudart-{}", name("cuda-12.8-"))];
    assert_eq!(archives(Accelerator::Cuda, Some((13, 5))), Some(cuda));
    assert_eq!(archives(Accelerator::Cuda, Some((12, 4))), None);
}
