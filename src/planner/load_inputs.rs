//! What a load will read from the disk, and so what can be read ahead for it.

use std::path::PathBuf;

use crate::catalog::files::Files;
use crate::llama::options::Options;

/// The files that a load and its first requests read through the page cache.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadInputs {
    /// Its GGUF files, the weights first.
    pub models: Vec<PathBuf>,
    /// The key of its saved conversations. `None` if it keeps none.
    pub warm_key: Option<u64>,
}

impl LoadInputs {
    /// `None` if cached files would not help a load with these `options`. Direct I/O goes past the
    /// cache, and under `numa` each page has to be read first by the node that will use it.
    pub fn of(options: &Options, files: &Files, warm_key: Option<u64>) -> Option<Self> {
        let is_direct = options.switch("direct-io") == Some(true)
            || options.text("load-mode").is_some_and(|mode| mode.eq_ignore_ascii_case("dio"));
        if is_direct || options.text("numa").is_some() {
            return None;
        }
        let present = files.stamps.iter().filter(|(_, stamp)| stamp.is_some());
        Some(Self { models: present.map(|(path, _)| path.clone()).collect(), warm_key })
    }
}
