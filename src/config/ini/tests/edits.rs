//! Writing presets: edits in place, and exports.

use proptest::prelude::*;

use super::forms::{FRAGMENTS, encodings};
use super::*;

fn set(file: &[u8], key: &str, value: &str) -> Option<Vec<u8>> {
    edit::set(file, "target", key, value, &table()).ok()
}

#[test]
fn an_edit_goes_into_the_line_that_decides_or_into_a_new_one() {
    for (before, key, value, after) in [
        ("ncmoe  = 48   ; safe\n", "n-cpu-moe", "7", "ncmoe  = 7   ; safe\n"),
        ("ctx-size = 1\nc = 2", "c", "3", "ctx-size = 3\nc = 2"),
        ("-ngl 99 --ctx-size=\"1\" -fa \\", "c", "3", "-ngl 99 --ctx-size=3 -fa \\"),
        ("-fa -c 1", "fa", "off", "-fa off -c 1"),
        ("mlock ; x", "mlock", "off", "mlock = off ; x"),
        ("no-mmap = true", "mmap", "on", "no-mmap = false"),
        ("m = 'a#1'", "m", "b#2", "m = 'b#2'"),
        ("Gateway.TTL = 1m", "gateway.ttl", "2m", "Gateway.TTL = 2m"),
        ("m = x ; y\n\n; next\n[b]\nc = 1", "c", "3", "m = x ; y\nc = 3\n\n; next\n[b]\nc = 1"),
    ] {
        for end in ["\n", "\r\n", "\r"] {
            let files = |text| encodings(&format!("; café\n[target]\n{text}").replace('\n', end));
            for (file, expected) in files(before).into_iter().zip(files(after)) {
                assert_eq!(set(&file, key, value), Some(expected), "{before}");
            }
        }
    }
}

proptest! {
    #[test]
    fn an_edit_changes_only_its_value(
        above in FRAGMENTS,
        below in FRAGMENTS,
        line in prop::sample::select(vec![(" log-file\t=  ", "  ; x"), ("LOG_FILE:", "#x"), ("-c 1 --log-file ", " -t 1 \\")]),
        value in r#"[a-zé0-9 ;#'"\\{}=-]{1,12}"#,
        encoding in 0..6_usize,
    ) {
        // A line of plain ASCII is taken for UTF-8, whatever the others are.
        prop_assume!(encoding != 1 || value.is_ascii());
        let (lead, tail) = line;
        let file = |value: &str| encodings(&format!(";\n{above}\n[target]\n{lead}{value}{tail}\n[z]\n{below}")).remove(encoding);
        let Some(edited) = set(&file("old"), "log-file", &value) else {
            // Only a value that no kind of quote can hold is refused.
            prop_assert!(value.contains('\'') && value.contains(['"', '\\']));
            return Ok(());
        };
        let forms = [value.clone(), format!("'{value}'"), format!("\"{value}\"")];
        prop_assert!(forms.iter().any(|form| file(form) == edited));
        let sections = read(&edited, &table(), &CommandLine::default()).sections;
        let target = sections.iter().find(|section| &*section.id == "target").unwrap();
        prop_assert_eq!(target.options.text("log-file"), Some(value.as_str()));
    }
}

fn exported(lines: &str) -> Result<String, String> {
    let section =
        preset(&format!("[*]\ngateway.pin = on\nc = 8\n[a]\nm = x\n{lines}")).sections.remove(0);
    export::section(&section, &section.options, &table())
}

#[test]
fn an_export_says_the_same_in_the_routers_dialect() {
    let lines = "--no-mmap --temp 0,5\nsamplers = top_k;temp\nchat-template-kwargs = {\"a\": \"#\"}\n\
        alias = z\nstop-timeout = 1m\nload-on-startup";
    let expected = "[a]\nchat-template-kwargs = {\"a\": \"\\u0023\"}\nmmap = false\nsampling-seq = kt\ntemperature = 0.5\n\
        ctx-size = 8\nmodel = x\nalias = z\nload-on-startup = true\nstop-timeout = 60\n";
    assert_eq!(exported(lines).unwrap(), expected);
    assert_eq!(preset(expected).diagnostics, []);
    assert!(exported("log-file = '{# a template #}'").is_err());
    assert!(exported("log-file = 'a#1'").unwrap_err().contains("`log-file`"));
}
