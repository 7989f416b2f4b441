//! Every link leads somewhere, and every page is linked.

use std::path::Path;

use crate::page::{Page, ROOT};
use crate::source::{code_in, matches};

/// Whether `link`, as a file in `folder` writes it, names a file and any heading in it.
fn resolves(link: &str, folder: &Path, pages: &[Page]) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let Ok(target) = folder.join(file).canonicalize() else {
        return false;
    };
    let page = pages.iter().find(|page| page.path().canonicalize().unwrap() == target);
    anchor.is_empty() || page.is_some_and(|page| page.section(anchor).is_some())
}

#[test]
fn links_lead_to_files_and_headings() {
    let pages = Page::all();
    let mut broken = Vec::new();
    for page in &pages {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let leads_somewhere = match link.strip_prefix('#') {
                Some(anchor) => page.section(anchor).is_some(),
                None => resolves(link, page.path().parent().unwrap(), &pages),
            };
            if !leads_somewhere {
                broken.push(format!("{}: {link}", page.name));
            }
        }
    }
    assert!(broken.is_empty(), "broken links: {broken:#?}");
}

#[test]
fn messages_cite_pages_that_exist() {
    let pages = Page::all();
    for link in matches::<Vec<_>>(r"\b(docs/[a-z-]+\.md(#[a-z-]+)?)", &code_in("src")) {
        assert!(resolves(&link, Path::new(ROOT), &pages), "the source cites {link}");
    }
}

#[test]
fn the_readme_links_every_page() {
    let links = Page::read("README.md").links;
    for page in Page::all().iter().filter(|page| page.name.starts_with("docs/")) {
        assert!(links.contains(&page.name), "README.md does not link {}", page.name);
    }
}

#[test]
fn the_map_of_the_code_names_files_that_exist() {
    for name in ["docs/architecture.md", "CONTRIBUTING.md"] {
        let page = Page::read(name);
        let sections = page.sections.iter().filter(|section| section.title != "Stored formats");
        for code in sections.flat_map(|section| &section.code) {
            let is_path = !code.contains(' ') && (code.ends_with(".rs") || code.ends_with('/'));
            let exists = |folder| Path::new(ROOT).join(folder).join(code).exists();
            assert!(!is_path || exists("") || exists("src"), "{name} names {code}");
        }
    }
}
