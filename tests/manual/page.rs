//! A page of the manual, parsed into what the tests look at.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// One Markdown file.
pub struct Page {
    /// Its path from the project's root.
    pub name: String,
    pub sections: Vec<Section>,
    /// The targets of its links and images.
    pub links: Vec<String>,
    pub blocks: Vec<Block>,
}

/// A heading, and what follows it up to the next one.
#[derive(Default)]
pub struct Section {
    pub title: String,
    /// For each row of its tables, the code in the first cell.
    pub rows: Vec<Vec<String>>,
    /// All of its code outside blocks.
    pub code: Vec<String>,
    /// The code in its paragraph that starts with "Also:".
    pub also: Vec<String>,
    /// The targets of that paragraph's links.
    pub also_links: Vec<String>,
}

/// A fenced block of code.
pub struct Block {
    /// The page and the line, for messages.
    pub place: String,
    pub language: String,
    pub text: String,
    /// The text of an HTML comment just before it.
    pub note: String,
}

/// Where in a page the parser is.
#[derive(Clone, Copy, PartialEq)]
enum Inside {
    Heading,
    FirstCell,
    Also,
    Block,
    Other,
}

impl Section {
    /// The fragment that GitHub gives its heading.
    pub fn anchor(&self) -> String {
        let mut anchor = self.title.to_lowercase().replace(' ', "-");
        anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
        anchor
    }
}

impl Page {
    /// The pages in the project's root and in `docs/`.
    pub fn all() -> Vec<Self> {
        let mut pages = Vec::new();
        for folder in ["", "docs/"] {
            for file in fs::read_dir(Path::new(ROOT).join(folder)).unwrap() {
                let name = file.unwrap().file_name().into_string().unwrap();
                if name.ends_with(".md") {
                    pages.push(Self::read(&format!("{folder}{name}")));
                }
            }
        }
        pages
    }

    pub fn read(name: &str) -> Self {
        let text = fs::read_to_string(Path::new(ROOT).join(name)).unwrap();
        let sections = vec![Section::default()];
        let mut page = Self { name: name.into(), sections, links: vec![], blocks: vec![] };
        let mut inside = Inside::Other;
        let mut note = String::new();
        for (event, range) in Parser::new_ext(&text, Options::ENABLE_TABLES).into_offset_iter() {
            match event {
                Event::Html(html) => {
                    note = html.trim_matches(['<', '!', '-', '>', ' ', '\n']).into()
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                    page.blocks.push(Block {
                        place: format!("{name}:{}", text[..range.start].lines().count() + 1),
                        language: language.into_string(),
                        text: String::new(),
                        note: std::mem::take(&mut note),
                    });
                    inside = Inside::Block;
                }
                Event::Start(Tag::Paragraph) if text[range].starts_with("Also:") => {
                    inside = Inside::Also;
                }
                event => inside = page.take(event, inside),
            }
        }
        page
    }

    /// Records one event of the parser, and returns where the parser is after it.
    fn take(&mut self, event: Event, inside: Inside) -> Inside {
        let section = self.sections.last_mut().unwrap();
        match event {
            Event::Start(Tag::Heading { .. }) => {
                self.sections.push(Section::default());
                return Inside::Heading;
            }
            Event::Start(Tag::TableRow) => {
                section.rows.push(Vec::new());
                return Inside::FirstCell;
            }
            Event::End(
                TagEnd::Heading(_) | TagEnd::TableCell | TagEnd::Paragraph | TagEnd::CodeBlock,
            ) => return Inside::Other,
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                if inside == Inside::Also {
                    section.also_links.push(dest_url.to_string());
                }
                self.links.push(dest_url.into_string());
            }
            Event::Text(text) | Event::Code(text) if inside == Inside::Heading => {
                section.title += &text;
            }
            Event::Text(text) if inside == Inside::Block => {
                self.blocks.last_mut().unwrap().text += &text;
            }
            Event::Code(code) => {
                match inside {
                    Inside::FirstCell => section.rows.last_mut().unwrap().push(code.to_string()),
                    Inside::Also => section.also.push(code.to_string()),
                    _ => {}
                }
                section.code.push(code.into_string());
            }
            _ => {}
        }
        inside
    }

    pub fn path(&self) -> PathBuf {
        Path::new(ROOT).join(&self.name)
    }

    pub fn section(&self, anchor: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.anchor() == anchor)
    }

    /// The code in the first cells of all its tables.
    pub fn terms(&self) -> impl Iterator<Item = &String> {
        self.sections.iter().flat_map(|section| &section.rows).flatten()
    }
}
