//! The rules of `docs/architecture.md`, checked against the source.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemUse, UseTree, Visibility};

/// A module imports only from itself and from the lines above its own.
const ROWS: &[&[&str]] = &[
    &["base"],
    &["gguf"],
    &["llama"],
    &["config"],
    &["estimate", "schedule"],
    &["blocking"],
    &["platform"],
    &["hardware", "state", "download"],
    &["models"],
    &["backend"],
    &["catalog"],
    &["planner"],
    &["gateway"],
    &["api"],
    &["connect", "tune"],
    &["cli"],
];

/// The modules that only compute.
const PURE: &[&str] = &["base", "gguf", "llama", "config", "estimate", "schedule"];

/// What a pure module must not name: clocks, files, the environment, threads and the runtime.
const IMPURE: &[&str] = &[
    "std::env",
    "std::fs",
    "std::net::TcpListener",
    "std::net::TcpStream",
    "std::process",
    "std::thread",
    "std::time::Instant",
    "std::time::SystemTime",
    "clap",
    "tokio",
    "tracing",
    "walkdir",
    "which",
];

/// What only `platform` may name.
const SYSTEM: &[&str] = &[
    "std::os",
    "dunce",
    "etcetera",
    "libc",
    "listenfd",
    "process_wrap",
    "rustix",
    "sd_notify",
    "socket2",
    "sysinfo",
    "tokio::net::UnixListener",
    "tokio::net::UnixStream",
    "tokio::net::unix",
    "tokio::signal",
    "windows",
];

/// A path such as `["gateway", "handle"]`.
type Segments = Vec<String>;

/// What one file names, outside its tests.
#[derive(Default)]
struct Mentions {
    /// From imports and from the code.
    paths: Vec<Segments>,
    has_re_export: bool,
}

impl Mentions {
    fn add_tree(&mut self, mut path: Segments, tree: &UseTree) {
        match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_tree(path, &step.tree);
            }
            UseTree::Group(group) => {
                for branch in &group.items {
                    self.add_tree(path.clone(), branch);
                }
            }
            UseTree::Name(syn::UseName { ident })
            | UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.push(ident.to_string());
                self.paths.push(path);
            }
            UseTree::Glob(_) => self.paths.push(path),
        }
    }

    /// The first of `prefixes` that one of the paths starts with.
    fn first_of(&self, prefixes: &[&'static str]) -> Option<&'static str> {
        prefixes.iter().copied().find(|prefix| {
            self.paths
                .iter()
                .any(|path| (path.join("::") + "::").starts_with(&format!("{prefix}::")))
        })
    }
}

fn is_for_tests(attribute: &Attribute) -> bool {
    let path = attribute.path();
    let names_test = attribute.parse_args::<syn::Ident>().is_ok_and(|word| word == "test");
    path.segments.last().is_some_and(|last| last.ident == "test")
        || (path.is_ident("cfg") && names_test)
}

impl Visit<'_> for Mentions {
    fn visit_item(&mut self, item: &Item) {
        let attributes: &[Attribute] = match item {
            Item::Fn(item) => &item.attrs,
            Item::Impl(item) => &item.attrs,
            Item::Mod(item) => &item.attrs,
            Item::Use(item) => &item.attrs,
            _ => &[],
        };
        if !attributes.iter().any(is_for_tests) {
            visit::visit_item(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.has_re_export |= !matches!(item.vis, Visibility::Inherited);
        self.add_tree(Vec::new(), &item.tree);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|step| step.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

/// Source files, by their module's path.
struct Source(BTreeMap<Segments, Mentions>);

impl Source {
    fn parse(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut modules = BTreeMap::new();
        for (name, text) in files {
            let steps = name.trim_end_matches(".rs").split('/').filter(|step| *step != "mod");
            let mut mentions = Mentions::default();
            mentions.visit_file(&syn::parse_file(&text).expect("the source parses"));
            modules.insert(steps.map(str::to_owned).collect(), mentions);
        }
        Self(modules)
    }

    /// The files under `src/`, but for the crate's roots and the files of tests.
    fn of_this_crate() -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let mut files = Vec::new();
        for entry in walkdir::WalkDir::new(&root) {
            let path = entry.unwrap().into_path();
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
            let is_test = name.contains("tests") || name.contains("/simulation/");
            if name.ends_with(".rs") && !is_test && name != "lib.rs" && name != "main.rs" {
                files.push((name, std::fs::read_to_string(&path).unwrap()));
            }
        }
        Self::parse(files)
    }

    /// The file that `path` leads to from `module`, if it is one of the crate's.
    fn resolve(&self, module: &[String], path: &[String]) -> Option<Segments> {
        let mut target = module.to_vec();
        for step in path {
            match step.as_str() {
                "crate" => target.clear(),
                "super" => target.truncate(target.len().saturating_sub(1)),
                "self" => {}
                _ if self.0.contains_key(&[&target[..], std::slice::from_ref(step)].concat()) => {
                    target.push(step.clone());
                }
                _ => break,
            }
        }
        if target.is_empty() || target == module { None } else { Some(target) }
    }

    fn imports(&self, module: &Segments) -> BTreeSet<Segments> {
        self.0[module].paths.iter().filter_map(|path| self.resolve(module, path)).collect()
    }

    /// Whether a chain of imports leads from `module` back to it.
    fn is_in_a_circle(&self, module: &Segments) -> bool {
        let mut reached = BTreeSet::new();
        let mut next = Vec::from_iter(self.imports(module));
        while let Some(other) = next.pop() {
            if reached.insert(other.clone()) {
                next.extend(self.imports(&other));
            }
        }
        reached.contains(module)
    }

    /// A sentence for each rule that a file breaks.
    fn violations(&self) -> Vec<String> {
        let row = |module: &Segments| ROWS.iter().position(|row| row.contains(&module[0].as_str()));
        let mut found = Vec::new();
        for (module, mentions) in &self.0 {
            let name = module.join("/");
            if row(module).is_none() {
                found.push(format!("{name} is in no row"));
            }
            for other in self.imports(module) {
                if other[0] != module[0] && row(&other) >= row(module) {
                    found
                        .push(format!("{name} imports {}, which is not above it", other.join("/")));
                }
            }
            if self.is_in_a_circle(module) {
                found.push(format!("{name} is in a circle of imports"));
            }
            // A topic of `platform` passes on what the system's own file offers.
            let is_topic = module.len() == 2 && module[0] == "platform";
            if mentions.has_re_export && !is_topic {
                found.push(format!("{name} re-exports, which hides where an import leads"));
            }
            if PURE.contains(&module[0].as_str()) {
                found.extend(
                    mentions
                        .first_of(IMPURE)
                        .map(|what| format!("{name} is pure, but uses {what}")),
                );
            }
            if module[0] != "platform" {
                found.extend(
                    mentions
                        .first_of(SYSTEM)
                        .map(|what| format!("{name} uses {what} outside platform")),
                );
            }
        }
        found
    }
}

#[test]
fn the_source_keeps_the_rules() {
    let source = Source::of_this_crate();
    assert!(source.0.len() > 100, "only {} files were found", source.0.len());
    let violations = source.violations();
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

#[test]
fn each_rule_catches_its_violation() {
    let files = [
        ("base/mod.rs", "fn f() { crate::cli::run(); }"),
        ("cli/mod.rs", "pub use std::os::unix::fs::symlink;"),
        ("extra.rs", ""),
        ("gateway/a.rs", "use super::{b::B};"),
        ("gateway/b.rs", "use crate::gateway::a;"),
        ("gateway/mod.rs", "use a::A; #[cfg(test)] mod tests { use crate::cli; }"),
        ("schedule/mod.rs", "use std::time::{Duration, Instant};"),
    ];
    let source = Source::parse(files.map(|(name, text)| (name.to_owned(), text.to_owned())));
    let expected = [
        "base imports cli, which is not above it",
        "cli re-exports, which hides where an import leads",
        "cli uses std::os outside platform",
        "extra is in no row",
        "gateway/a is in a circle of imports",
        "gateway/b is in a circle of imports",
        "schedule is pure, but uses std::time::Instant",
    ];
    assert_eq!(source.violations(), expected);
}
