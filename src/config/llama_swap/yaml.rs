//! A YAML file as a tree whose nodes know their places.
//!
//! yaml-rust2 parses. Its own tree has no places and no merge keys, rewrites a key such as `3.10`,
//! and copies what an alias names without any limit.

use std::collections::HashMap;

use yaml_rust2::parser::Parser;
use yaml_rust2::scanner::{Marker, TScalarStyle};
use yaml_rust2::{Event, ScanError};

use super::lenience;
use super::node::{Field, Node, Value};
use super::source::{LONGEST_SEARCHED_LINE, Place, SourceFile};
use crate::base::diagnostic::{Diagnostic, Span, shorten};

const DEEPEST: usize = 64;
/// The most memory that a tree may take, with all that its aliases copy.
const MOST_BYTES: usize = 32 << 20;
/// The most text that is parsed in all the rounds of mending a file.
const MOST_REPARSED_BYTES: usize = 2 << 20;

/// llama-swap fills in `${env.NAME}` before it parses, so that may stand where YAML allows no
/// braces. These characters for private use stand in for the two while the file is parsed.
const BRACES: [(char, char); 2] = [('{', '\u{f8f0}'), ('}', '\u{f8f1}')];

/// Reads the first document of `files[file]`, and returns it with a warning for each repeated key.
pub fn parse(files: &[SourceFile], file: usize) -> Result<(Node, Vec<Diagnostic>), Diagnostic> {
    let text = parsable_text(&files[file].lines);
    let mut builder = TreeBuilder {
        parser: Parser::new_from_str(&text),
        files,
        file,
        anchors: HashMap::new(),
        bytes: 0,
        warnings: Vec::new(),
    };
    if let Some(line) = files[file].lines.iter().position(|line| line.contains('\0')) {
        let place = Place { file, span: Span { line: line + 1, start: 0, end: 0 } };
        let problem = Diagnostic::error("this line is not text", "save the file again as UTF-8");
        return Err(place.locate(problem, files));
    }
    let (mut event, mut marker) = builder.next()?;
    while matches!(event, Event::StreamStart | Event::DocumentStart) {
        (event, marker) = builder.next()?;
    }
    let root = builder.node(event, marker, 0)?;
    // What follows the last value may be wrong too.
    builder.next()?;
    Ok((root, builder.warnings))
}

/// The text for the parser, with all mended that llama-swap's would take. Its lines are the file's.
fn parsable_text(lines: &[String]) -> String {
    let mut lines: Vec<String> = lines
        .iter()
        .map(|line| with_hidden_braces(&lenience::without_pasted_marks(line)))
        .collect();
    let mut text = lines.join("\n");
    // If the file stays broken, a quote that seemed to go on was more likely left open.
    let mut before_first_quote = None;
    for _ in 0..MOST_REPARSED_BYTES / (text.len() + 1024) {
        let Some(error) = first_error(&text) else {
            return text;
        };
        if error.info() == lenience::OUTDENTED_QUOTE {
            before_first_quote.get_or_insert(text.clone());
        }
        if !lenience::mend(&mut lines, &error) {
            break;
        }
        text = lines.join("\n");
    }
    before_first_quote.unwrap_or(text)
}

fn first_error(text: &str) -> Option<ScanError> {
    let mut parser = Parser::new_from_str(text);
    loop {
        match parser.next_token() {
            Ok((Event::DocumentEnd | Event::StreamEnd, _)) => return None,
            Ok(_) => {}
            Err(error) => return Some(error),
        }
    }
}

fn with_hidden_braces(text: &str) -> String {
    let [(_, opening), (_, closing)] = BRACES;
    let mut pieces = text.split("${env.");
    let mut hidden = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest =
            piece.trim_start_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
        let name = &piece[..piece.len() - rest.len()];
        match rest.strip_prefix('}') {
            Some(rest) => hidden += &format!("${opening}env.{name}{closing}{rest}"),
            None => hidden += &format!("${{env.{piece}"),
        }
    }
    hidden
}

fn with_braces(text: String) -> String {
    BRACES.iter().fold(text, |text, (brace, stand_in)| text.replace(*stand_in, &brace.to_string()))
}

struct TreeBuilder<'a> {
    parser: Parser<std::str::Chars<'a>>,
    files: &'a [SourceFile],
    file: usize,
    /// What each anchor names, and the bytes that it takes.
    anchors: HashMap<usize, (Node, usize)>,
    /// What the tree takes so far.
    bytes: usize,
    warnings: Vec<Diagnostic>,
}

impl TreeBuilder<'_> {
    fn next(&mut self) -> Result<(Event, Marker), Diagnostic> {
        self.parser.next_token().map_err(|error| self.syntax_error(&error))
    }

    /// Builds the node that starts with `event`.
    fn node(&mut self, event: Event, marker: Marker, depth: usize) -> Result<Node, Diagnostic> {
        let place = self.place(marker);
        if depth > DEEPEST {
            let message = format!("this is nested more than {DEEPEST} levels deep");
            return Err(self.error(place, message, "check the brackets and the indentation"));
        }
        let bytes_before = self.bytes;
        self.charge(size_of::<Field>(), place)?;
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, _) => {
                self.charge(text.len(), place)?;
                let text = with_braces(text);
                (Value::Scalar { text, style }, anchor)
            }
            Event::SequenceStart(anchor, _) => (Value::List(self.children(depth)?), anchor),
            Event::MappingStart(anchor, _) => {
                let children = self.children(depth)?;
                (Value::Map(self.fields(children)?), anchor)
            }
            Event::Alias(anchor) => return self.copy_of(anchor, place),
            _ => (Value::Scalar { text: String::new(), style: TScalarStyle::Plain }, 0),
        };
        let next_line = match self.parser.peek() {
            Ok((_, next)) => next.line(),
            Err(error) => return Err(self.syntax_error(&error)),
        };
        let node = Node { value, place, next_line };
        if anchor > 0 {
            let bytes = self.bytes - bytes_before;
            self.charge(bytes, place)?;
            self.anchors.insert(anchor, (node.clone(), bytes));
        }
        Ok(node)
    }

    /// The items of a list, or the keys and values of a map in turn.
    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Diagnostic> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                (event, marker) => children.push(self.node(event, marker, depth + 1)?),
            }
        }
    }

    /// Pairs keys with values. The maps that `<<` names give the keys that the map itself lacks.
    fn fields(&mut self, children: Vec<Node>) -> Result<Vec<Field>, Diagnostic> {
        let mut fields: Vec<Field> = Vec::new();
        let mut indices = HashMap::new();
        let mut inherited = Vec::new();
        let mut children = children.into_iter();
        while let (Some(key), Some(node)) = (children.next(), children.next()) {
            let Value::Scalar { text, style } = key.value else {
                let hint = "put quotes around a key that starts with a bracket";
                return Err(self.error(key.place, "this key is not text".to_owned(), hint));
            };
            if text == "<<" && style == TScalarStyle::Plain {
                inherited.extend(node.items().iter().flat_map(Node::fields).cloned());
                continue;
            }
            let field = Field { key: text, place: key.place, node };
            let index = *indices.entry(field.key.clone()).or_insert(fields.len());
            if let Some(earlier) = fields.get_mut(index) {
                let (key, line) = (shorten(&field.key), field.place.span.line);
                let message = format!("`{key}` is repeated on line {line}, which replaces this");
                let warning = Diagnostic::warning(message, "keep one of the two");
                self.warnings.push(earlier.place.locate(warning, self.files));
                *earlier = field;
            } else {
                fields.push(field);
            }
        }
        // They come first, since a macro may use only those above it.
        inherited.retain(|field| indices.insert(field.key.clone(), 0).is_none());
        inherited.extend(fields);
        Ok(inherited)
    }

    fn copy_of(&mut self, anchor: usize, place: Place) -> Result<Node, Diagnostic> {
        let Some(&(_, bytes)) = self.anchors.get(&anchor) else {
            let message = "this alias stands inside what it names".to_owned();
            return Err(self.error(place, message, "write the value out"));
        };
        self.charge(bytes, place)?;
        Ok(self.anchors[&anchor].0.clone())
    }

    fn charge(&mut self, bytes: usize, place: Place) -> Result<(), Diagnostic> {
        self.bytes += bytes;
        if self.bytes <= MOST_BYTES {
            return Ok(());
        }
        let message = format!("the config grows past {} MiB here", MOST_BYTES >> 20);
        Err(self.error(place, message, "look for aliases that repeat each other"))
    }

    /// The place of the word at `marker`, whose column counts characters.
    fn place(&self, marker: Marker) -> Place {
        let line = self.files[self.file].line(marker.line());
        let mut span = Span { line: marker.line(), start: 0, end: 0 };
        if line.len() <= LONGEST_SEARCHED_LINE {
            span.start = line.char_indices().nth(marker.col()).map_or(line.len(), |(at, _)| at);
            let word = line[span.start..].split([' ', '\t']).next().unwrap_or_default();
            span.end = span.start + word.trim_end_matches(':').len();
        }
        Place { file: self.file, span }
    }

    fn syntax_error(&self, error: &ScanError) -> Diagnostic {
        let place = self.place(*error.marker());
        let line = self.files[self.file].line(place.span.line);
        let hint = if line.trim_start_matches(' ').starts_with('\t') {
            "indent with spaces, not with tabs"
        } else if line.trim_start_matches(' ').starts_with('\u{a0}') {
            "this line is indented with no-break spaces, as web pages have them; type spaces"
        } else if error.info().contains("escape") || error.info().contains("hexadecimal") {
            "a backslash escapes between double quotes; put single quotes around a Windows path"
        } else {
            "check the indentation and the quotes in this line and in those above it"
        };
        self.error(place, format!("this is not valid YAML: {}", error.info()), hint)
    }

    fn error(&self, place: Place, message: String, hint: &str) -> Diagnostic {
        place.locate(Diagnostic::error(message, hint), self.files)
    }
}
