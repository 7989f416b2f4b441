//! The product's source, without its tests.

use std::fs;
use std::path::Path;

use regex_lite::Regex;
use walkdir::{DirEntry, WalkDir};

use crate::page::ROOT;

fn is_for_tests(file: &DirEntry) -> bool {
    file.path().file_stem().is_some_and(|name| name == "tests" || name == "simulation")
}

/// The Rust code in a folder or a file, without comments, and with each string on one line.
pub fn code_in(path: &str) -> String {
    let mut code = String::new();
    let files = WalkDir::new(Path::new(ROOT).join(path)).into_iter();
    for file in files.filter_entry(|file| !is_for_tests(file)) {
        let path = file.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(path).unwrap();
            code += text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        }
    }
    Regex::new(r"(?m)^ *//.*|\\\n *").unwrap().replace_all(&code, "").into_owned()
}

/// What the first group of `pattern` matches, everywhere in `text`.
pub fn matches<C: FromIterator<String>>(pattern: &str, text: &str) -> C {
    Regex::new(pattern).unwrap().captures_iter(text).map(|groups| groups[1].to_owned()).collect()
}
