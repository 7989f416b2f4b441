//! The name of a repository, as people type or paste it.

use std::fmt;

use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::base::error::Error;
use crate::download::client::printable;

/// The hosts whose URLs name a repository.
const HUB_HOSTS: [&str; 3] = ["huggingface.co", "www.huggingface.co", "hf.co"];
const LONGEST_NAME: usize = 256;

/// `USER/REPO`, checked so that it is safe in a URL, a path and a preset.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RepoId(String);

impl RepoId {
    /// `None` for a name that llama.cpp would refuse.
    pub fn parse(text: &str) -> Option<Self> {
        let is_word = |word: &str| {
            !word.is_empty()
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let is_valid = text.len() <= LONGEST_NAME
            && text.matches('/').count() == 1
            && text.split(['/', '.', '-']).all(is_word);
        is_valid.then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The user and the name, as parts of a URL's path.
    pub fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.split('/')
    }
}

impl fmt::Display for RepoId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A repository, and what is asked for in it.
#[derive(Clone, Debug, PartialEq)]
pub struct RepoSpec {
    pub repo: RepoId,
    pub quant: Option<String>,
    /// The path of one file, from that file's URL.
    pub file: Option<String>,
}

impl RepoSpec {
    /// Reads `USER/REPO[:QUANT]`, the same after `hf.co/`, or the URL of a repository's page or of a
    /// file in it.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let starts_with_host = |host: &&str| text.to_lowercase().starts_with(&format!("{host}/"));
        let spec = if text.contains("://") {
            Self::from_url(text)
        } else if HUB_HOSTS.iter().any(starts_with_host) {
            Self::from_url(&format!("https://{text}"))
        } else {
            Self::from_name(text.trim_end_matches('/'))
        };
        spec.ok_or_else(|| {
            Error::permanent(
                format!("`{}` is not a repository on Hugging Face", printable(text)),
                "write USER/REPO or USER/REPO:QUANT, or paste its URL; `warmbunk search WORDS` finds one",
            )
        })
    }

    /// Reads `USER/REPO[:QUANT]` only, as `hf-repo` takes it.
    pub fn from_name(text: &str) -> Option<Self> {
        let (repo, quant) = text.split_once(':').unwrap_or((text, ""));
        if quant.len() > LONGEST_NAME || quant.contains(char::is_control) {
            return None;
        }
        let quant = (!quant.is_empty()).then(|| quant.to_owned());
        Some(Self { repo: RepoId::parse(repo)?, quant, file: None })
    }

    fn from_url(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        if !HUB_HOSTS.contains(&url.host_str()?) {
            return None;
        }
        let path = percent_decode_str(url.path()).decode_utf8().ok()?;
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let spec = Self::from_name(&segments.get(..2)?.join("/"))?;
        let file = match &segments[2..] {
            ["blob" | "resolve", _revision, file @ ..] => Some(file.join("/")),
            // The page that opens on a click on a quant.
            _ => (url.query_pairs().find(|(name, _)| name == "show_file_info"))
                .map(|(_, file)| file.into_owned()),
        };
        Some(Self { file: file.filter(|file| file.ends_with(".gguf")), ..spec })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_urls_lead_to_the_same_repository() {
        for (text, quant, file) in [
            ("u/M-1.5", None, None),
            (" u/M-1.5/ ", None, None),
            ("u/M-1.5:UD-Q4_K_XL", Some("UD-Q4_K_XL"), None),
            ("hf.co/u/M-1.5:Q8_0", Some("Q8_0"), None),
            ("HuggingFace.co/u/M-1.5", None, None),
            ("https://huggingface.co/u/M-1.5/tree/main", None, None),
            ("https://huggingface.co/u/M-1.5/blob/main/README.md", None, None),
            (
                "https://hf.co/u/M-1.5/resolve/main/a/b%20c.gguf?download=true",
                None,
                Some("a/b c.gguf"),
            ),
            ("https://huggingface.co/u/M-1.5?show_file_info=m.gguf", None, Some("m.gguf")),
        ] {
            let spec = RepoSpec::parse(text).unwrap();
            let found = (spec.repo.as_str(), spec.quant.as_deref(), spec.file.as_deref());
            assert_eq!(found, ("u/M-1.5", quant, file), "{text}");
        }
    }

    #[test]
    fn what_could_leave_a_folder_or_a_line_is_no_name() {
        let long = format!("u/{}", "m".repeat(300));
        for text in [
            "",
            "qwen",
            "../m",
            "u/..",
            "/u/m",
            "u/m/x",
            "u/a--b",
            "u/m\nx",
            "u/m:a\nb",
            "u/m x",
            "https://example.org/u/m",
            "https://huggingface.co/u",
            &long,
        ] {
            assert!(RepoSpec::parse(text).is_err(), "{text:?}");
        }
    }
}
