//! The hub's API: where it is, the user's token, listings, search, and what its refusals mean.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use reqwest::header::HeaderMap;
use reqwest::{StatusCode, Url};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::cache_folder::CacheFolder;
use super::listing::{ListedFile, Listing};
use super::repo::RepoId;
use crate::base::error::{Error, ErrorKind};
use crate::base::units::Size;
use crate::download::client::{Client, bearer, printable, text_of, web_address};
use crate::download::error::FetchError;
use crate::download::partial::Digest;
use crate::download::range::RemoteFile;
use crate::models::hf_cache::HubCache;
use crate::platform::dirs::HOME_VARIABLE;
use crate::platform::fs::open_file;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
/// The hub lists 1,000 files on a page.
const MOST_PAGES: usize = 20;
const MOST_GGUF_FILES: usize = 2000;
const LONGEST_TOKEN: u64 = 4096;

/// A connection to the hub or a mirror, for one command or one download. It lists each repository
/// once.
pub struct Hub {
    client: Client,
    cache: HubCache,
    listings: Mutex<HashMap<RepoId, Arc<Listing>>>,
}

/// A repository that a search has found.
#[derive(Deserialize, Serialize)]
pub struct SearchHit {
    pub id: String,
    pub downloads: Option<u64>,
    pub likes: Option<u64>,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

/// A file or a folder, as the hub lists it.
#[derive(Deserialize)]
struct TreeEntry {
    r#type: String,
    path: String,
    #[serde(default)]
    size: u64,
    #[serde(default)]
    oid: String,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

impl Hub {
    /// The hub that the variables name, which `variable` looks up. `token` is that of `hf-token`,
    /// and wins over `HF_TOKEN` and over the one that `hf auth login` has stored. It may block.
    pub fn open(
        variable: impl Fn(&str) -> Option<String>,
        token: Option<&str>,
    ) -> Result<Self, Error> {
        let variable = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let named = ["MODEL_ENDPOINT", "HF_ENDPOINT"]
            .into_iter()
            .find_map(|name| Some((name, variable(name)?)));
        let (name, endpoint) = named.unwrap_or(("HF_ENDPOINT", DEFAULT_ENDPOINT.to_owned()));
        let base = web_address(&endpoint).ok_or_else(|| {
            Error::permanent(
                format!("{name} is not an HTTP or HTTPS address"),
                format!("set it to one such as {DEFAULT_ENDPOINT}, or unset it"),
            )
        })?;
        let token = (token.map(str::to_owned))
            .or_else(|| variable("HF_TOKEN"))
            .or_else(|| stored_token(&variable));
        let authorization = match token.as_deref().map(str::trim) {
            None | Some("") => None,
            Some(token) => Some(bearer(token).ok_or_else(|| {
                Error::permanent(
                    "the Hugging Face token has a space or another character that no token has",
                    "copy it into HF_TOKEN again",
                )
            })?),
        };
        let client = Client::new(base, authorization)
            .map_err(|error| error.explain("cannot prepare a connection"))?;
        Ok(Self { client, cache: HubCache::locate(variable), listings: Mutex::default() })
    }

    /// The folder of the cache in which a repository's files are or will be.
    pub fn cache_folder(&self, repo: &RepoId) -> Result<CacheFolder, Error> {
        CacheFolder::of(&self.cache, repo)
    }

    /// Lists the latest commit of a repository.
    pub async fn list(&self, repo: &RepoId) -> Result<Arc<Listing>, Error> {
        let mut listings = self.listings.lock().await;
        if let Some(listing) = listings.get(repo) {
            return Ok(listing.clone());
        }
        let listing = self.fetch_listing(repo).await;
        let action = format!("cannot list {repo}");
        let listing = Arc::new(listing.map_err(|error| self.explain(&error, repo, &action))?);
        listings.insert(repo.clone(), listing.clone());
        Ok(listing)
    }

    /// The repositories with GGUF files that match `words`, the most downloaded first.
    pub async fn search(&self, words: &str, limit: usize) -> Result<Vec<SearchHit>, Error> {
        let mut url = self.client.url(["api", "models"]);
        url.query_pairs_mut()
            .extend_pairs([("search", words), ("filter", "gguf"), ("sort", "downloads")])
            .append_pair("limit", &limit.to_string());
        let found = self.client.json::<Vec<SearchHit>>(&url).await;
        let (mut hits, _) = found.map_err(|error| error.explain("cannot search"))?;
        hits.retain(|hit| RepoId::parse(&hit.id).is_some());
        hits.truncate(limit);
        Ok(hits)
    }

    /// The address of a listed file.
    pub fn url_of(&self, listing: &Listing, file: &ListedFile) -> Url {
        let place = ["resolve", &listing.commit].into_iter().chain(file.path.split('/'));
        self.client.url(listing.repo.segments().chain(place))
    }

    /// A listed file, to read from.
    pub fn remote(&self, listing: &Listing, file: &ListedFile) -> RemoteFile {
        RemoteFile::new(self.client.clone(), self.url_of(listing, file), file.size.0)
    }

    /// Words a failure of `action` in `repo` for people.
    pub fn explain(&self, error: &FetchError, repo: &RepoId, action: &str) -> Error {
        let mut explained = error.explain(action);
        let has_token = self.client.has_token();
        let page = format!("https://huggingface.co/{repo}");
        match error {
            FetchError::RateLimited { .. } if !has_token => {
                explained.next_step += ", or set HF_TOKEN for a higher limit";
            }
            FetchError::Refused { code, .. } if code == "GatedRepo" => {
                explained.cause = format!("{action}: the repository is gated");
                explained.next_step = if has_token {
                    format!("ask for access at {page}, with the account of the token in HF_TOKEN")
                } else {
                    format!("ask for access at {page}, and set HF_TOKEN to a token of that account")
                };
            }
            // The hub tells a stranger nothing of private repositories, so a typo gets a 401 too.
            FetchError::Refused {
                status: StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND,
                ..
            } => {
                explained.kind = ErrorKind::NotFound;
                let token = if has_token { "a valid token in HF_TOKEN" } else { "HF_TOKEN" };
                explained.next_step = format!(
                    "check the name with `warmbunk search`; a private or gated repository needs {token}"
                );
            }
            FetchError::Refused { status: StatusCode::FORBIDDEN, .. } => {
                explained.next_step = format!(
                    "if it is gated, ask for access at {page} and set HF_TOKEN; else check any mirror or proxy"
                );
            }
            _ => {}
        }
        explained
    }

    async fn fetch_listing(&self, repo: &RepoId) -> Result<Listing, FetchError> {
        let api = |rest: [&str; 2]| {
            self.client.url(["api", "models"].into_iter().chain(repo.segments()).chain(rest))
        };
        let bad_reply = |cause: String| FetchError::bad_reply(&self.client.host(), cause);
        let (revision, _) = self.client.json::<Revision>(&api(["revision", "main"])).await?;
        let Some(Digest::GitBlob(commit)) = Digest::parse(&revision.sha) else {
            return Err(bad_reply(format!("`{}` is not a commit", printable(&revision.sha))));
        };
        let mut url = api(["tree", &commit]);
        url.set_query(Some("recursive=true"));
        let mut files = Vec::new();
        for _ in 0..MOST_PAGES {
            let (entries, headers) = self.client.json::<Vec<TreeEntry>>(&url).await?;
            for entry in entries.into_iter().filter(|entry| entry.r#type == "file") {
                if !stays_in_its_folder(&entry.path) {
                    return Err(bad_reply(format!("`{}` is no safe path", printable(&entry.path))));
                }
                let digest = Digest::parse(entry.lfs.as_ref().map_or(&entry.oid, |lfs| &lfs.oid));
                files.push(ListedFile { path: entry.path, size: Size(entry.size), digest });
            }
            if files.iter().filter(|file| file.path.ends_with(".gguf")).count() > MOST_GGUF_FILES {
                return Err(bad_reply(format!("it lists over {MOST_GGUF_FILES} GGUF files")));
            }
            let Some(next) = next_page(&url, &headers) else {
                files.sort_by(|first, second| first.path.cmp(&second.path));
                return Ok(Listing { repo: repo.clone(), commit, files });
            };
            url = next;
        }
        Err(bad_reply(format!("it has over {MOST_PAGES} pages")))
    }
}

/// The token that the hub's own tools have stored.
fn stored_token(variable: &impl Fn(&str) -> Option<String>) -> Option<String> {
    let places = [
        ("HF_HOME", "token"),
        ("XDG_CACHE_HOME", "huggingface/token"),
        (HOME_VARIABLE, ".cache/huggingface/token"),
    ];
    let below = |(name, rest)| Some(Path::new(&variable(name)?).join(rest));
    let path = variable("HF_TOKEN_PATH").map(PathBuf::from);
    let path = path.or_else(|| places.into_iter().find_map(below))?;
    std::io::read_to_string(open_file(&path).ok()?.take(LONGEST_TOKEN)).ok()
}

/// The target of `Link: <URL>; rel="next"`.
fn next_page(url: &Url, headers: &HeaderMap) -> Option<Url> {
    let link = text_of(headers, "link").split('<').find(|link| link.contains("rel=\"next\""))?;
    url.join(link.split_once('>')?.0).ok()
}

/// Whether `path` leads to a place below the folder that it is joined to, on any system.
fn stays_in_its_folder(path: &str) -> bool {
    !path.contains(|letter: char| letter == '\\' || letter.is_control())
        && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
        && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}

#[test]
fn a_path_may_not_leave_its_folder() {
    for path in ["m.gguf", "Q4/m 1.gguf", ".gitattributes", "a..b.gguf"] {
        assert!(stays_in_its_folder(path), "{path}");
    }
    for path in ["", "/m.gguf", "../m.gguf", "a/../../m.gguf", "a//m", "..\\m.gguf", "a\nb.gguf"] {
        assert!(!stays_in_its_folder(path), "{path}");
    }
}
