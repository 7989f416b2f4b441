//! A repository's GGUF files at one commit, and the quants among them.

use super::repo::{RepoId, RepoSpec};
use crate::base::error::{Error, ErrorKind};
use crate::base::units::Size;
use crate::download::client::printable;
use crate::download::partial::Digest;
use crate::models::hf_cache::{Snapshot, is_model};
use crate::models::shards::{parts, without_shard};

/// One file of a repository.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedFile {
    /// Its path in the repository, which cannot lead out of a folder.
    pub path: String,
    pub size: Size,
    /// Also the name of its blob in the cache. A gated repository hides it from strangers.
    pub digest: Option<Digest>,
}

/// A repository's files at one commit, in the order of their paths.
#[derive(Debug)]
pub struct Listing {
    pub repo: RepoId,
    /// Forty hex digits.
    pub commit: String,
    pub files: Vec<ListedFile>,
}

/// One model in a repository, in one file or several.
#[derive(Clone, Debug, PartialEq)]
pub struct Quant {
    pub repo: RepoId,
    /// The shortest ending of its name that tells it from the others, such as `Q4_K_XL`.
    pub tag: String,
    /// The path of its first file.
    pub file: String,
    /// The size of its files, without a projector or a draft.
    pub size: Size,
    /// Whether llama.cpp would take another file for the tag.
    needs_file_name: bool,
}

impl Quant {
    /// `USER/REPO:QUANT`.
    pub fn id(&self) -> String {
        format!("{}:{}", self.repo, self.tag)
    }

    /// The options with which a section names it.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        if self.needs_file_name {
            return vec![("hf-repo", self.repo.to_string()), ("hf-file", self.file.clone())];
        }
        vec![("hf-repo", self.id())]
    }
}

impl Listing {
    pub fn file(&self, path: &str) -> Option<&ListedFile> {
        self.files.iter().find(|file| file.path == path)
    }

    /// The files as the engine would choose among them for `tag`.
    pub fn snapshot(&self, tag: &str) -> Snapshot {
        let paths = self.files.iter().map(|file| file.path.clone());
        Snapshot::listed(paths.filter(|path| path.ends_with(".gguf")).collect(), tag)
    }

    /// Every model whose files are all there, the smallest first. Fails if there is none.
    pub fn quants(&self) -> Result<Vec<Quant>, Error> {
        let models =
            self.files.iter().filter(|file| file.path.ends_with(".gguf") && is_model(&file.path));
        let mut quants: Vec<Quant> = models.filter_map(|file| self.quant_at(&file.path)).collect();
        quants.sort_by_key(|quant| quant.size);
        if quants.is_empty() {
            let name = self.repo.segments().last().unwrap_or_default();
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{} holds no model in GGUF format", self.repo),
                format!("`warmbunk search {name}` finds repositories that do"),
            ));
        }
        Ok(quants)
    }

    /// The quant that `spec` asks for. `None` if it names only the repository.
    pub fn find(&self, spec: &RepoSpec) -> Result<Option<Quant>, Error> {
        let quants = self.quants()?;
        let (asked, found) = match (&spec.file, &spec.quant) {
            (Some(file), _) => {
                let is_asked = |quant: &&Quant| parts(&quant.file, &[]).contains(file);
                (file, quants.iter().find(is_asked))
            }
            (None, Some(tag)) => {
                let by_tag = quants.iter().find(|quant| quant.tag.eq_ignore_ascii_case(tag));
                let chosen = self.engines_choice(tag);
                let by_engine = || quants.iter().find(|quant| Some(&quant.file) == chosen.as_ref());
                (tag, by_tag.or_else(by_engine))
            }
            (None, None) => return Ok(None),
        };
        found.cloned().map(Some).ok_or_else(|| self.lacks(asked))
    }

    /// The error for a quant or a file that is not there.
    pub fn lacks(&self, asked: &str) -> Error {
        let quants = match self.quants() {
            Ok(quants) => quants,
            Err(error) => return error,
        };
        let tags: Vec<&str> = quants.iter().map(|quant| quant.tag.as_str()).collect();
        Error::new(
            ErrorKind::NotFound,
            format!("{} has no `{}`", self.repo, printable(asked)),
            format!("choose one of {}", tags.join(", ")),
        )
    }

    /// The file that the engine takes for `tag`.
    fn engines_choice(&self, tag: &str) -> Option<String> {
        self.snapshot(tag).model(None).map(str::to_owned)
    }

    /// The quant whose first file is at `path`. `None` if one of its files is missing.
    fn quant_at(&self, path: &str) -> Option<Quant> {
        let sizes = parts(path, &[]).into_iter().map(|part| Some(self.file(&part)?.size));
        let size = sizes.sum::<Option<Size>>()?;
        let (stem, _) = without_shard(path.trim_end_matches(".gguf"));
        let name = stem.rsplit('/').next().unwrap_or(stem);
        let endings = name.rmatch_indices(['-', '.']).map(|(place, _)| &name[place + 1..]);
        // The engine reads a tag as a regular expression.
        let is_plain = |tag: &&str| {
            !tag.is_empty()
                && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        };
        let mut tags = endings.chain([name]).filter(is_plain);
        let tag = tags.find(|tag| self.engines_choice(tag).as_deref() == Some(path));
        Some(Quant {
            repo: self.repo.clone(),
            tag: tag.map_or_else(|| stem.to_owned(), str::to_uppercase),
            file: path.to_owned(),
            size,
            needs_file_name: tag.is_none(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(names: &str) -> Listing {
        let file =
            |name: &str| ListedFile { path: format!("{name}.gguf"), size: Size(1), digest: None };
        let files = names.split(' ').map(file).collect();
        Listing { repo: RepoId::parse("u/m").unwrap(), commit: String::new(), files }
    }

    #[test]
    fn each_whole_model_gets_a_tag_that_leads_back_to_it() {
        let listing = listing(
            "BF16/m-BF16-00001-of-00002 BF16/m-BF16-00002-of-00002 a/m-Q2_K b/m-Q2_K imatrix \
             m-F32-00001-of-00002 m-Q4_K_M m-UD-Q4_K_M m.q8_0 mmproj-F16 mtp-m-Q8_0",
        );
        let quants = listing.quants().unwrap();
        let tags: Vec<_> = quants.iter().map(|quant| (quant.tag.as_str(), quant.size.0)).collect();
        let expected = [
            ("Q2_K", 1),
            ("b/m-Q2_K", 1),
            ("Q4_K_M", 1),
            ("UD-Q4_K_M", 1),
            ("Q8_0", 1),
            ("BF16", 2),
        ];
        assert_eq!(tags, expected);
        for quant in &quants {
            let spec = RepoSpec::parse(&quant.id()).unwrap();
            assert_eq!(listing.find(&spec).unwrap().as_ref(), Some(quant));
        }
        let by_name = [("hf-repo", "u/m".to_owned()), ("hf-file", "b/m-Q2_K.gguf".to_owned())];
        assert_eq!(quants[1].options(), by_name);
    }

    #[test]
    fn a_missing_quant_lists_those_that_are_there() {
        let error =
            listing("m-Q4_0 m-Q8_0").find(&RepoSpec::parse("u/m:F16").unwrap()).unwrap_err();
        assert_eq!(error.to_string(), "u/m has no `F16`; choose one of Q4_0, Q8_0");
    }
}
