//! Files that are broken, hostile, or saved in another way.

use super::*;

const GOOD: &str =
    "models:\n  é:\n    cmd: |\n      llama-server -m x \\\n      -c 8\n    aliases: [b]\n";

#[test]
fn a_file_means_the_same_however_it_is_saved() {
    let utf16: Vec<u8> =
        format!("\u{feff}{GOOD}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", GOOD.replace('\n', "\r\n")),
        GOOD.replace('\n', " \t\n"),
        format!("---\n{GOOD}...\n\u{1a}"),
        GOOD.replace("[b]", "[\n      b,\n    ]"),
        GOOD.replace("[b]", "b"),
        format!("```yaml\n{}```", GOOD.replace(": ", ":\u{a0}")),
        // The standard forbids these, and llama-swap takes them.
        GOOD.replace("[b]", "[\n    \"b\"\n]# note"),
        GOOD.replace(": [b]", ":\tb"),
        "models:\n  é:\n    cmd: 'llama-server\n    -m x\n-c 8'\n    aliases: [b]".to_owned(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let files = [SourceFile::decode(String::new(), &bytes)];
        let translation = translate(&files, &environment, &table()).unwrap();
        assert_eq!(super::super::preset::write(&translation).0, preset(GOOD));
    }
}

#[test]
fn a_file_that_cannot_be_read_is_refused_at_its_line() {
    let doubling = |level: usize| format!("&l{level} [*l{0}, *l{0}], ", level - 1);
    let alias_bomb = format!("[&l0 x, {}]", String::from_iter((1..64).map(doubling)));
    let doubling = |level: usize| format!("  m{level}: ${{m{0}}}${{m{0}}}\n", level - 1);
    let macros = String::from_iter((1..64).map(doubling));
    let macro_bomb = format!("macros:\n  m0: x\n{macros}models:\n  a:\n    cmd: ${{m63}}");
    for (yaml, line, phrase) in [
        ("models:\n  a:\n\tcmd: x\n", Some(3), "not with tabs"),
        ("models:\n  a:\n    cmd: \"C:\\Users\"\n", Some(3), "single quotes"),
        ("models:\n  a: {cmd: x\n  b: 1\n", Some(3), "not valid YAML"),
        ("models:\n  a:\n    cmd: \"x\n    name: \"y\"\n", Some(3), "not valid YAML"),
        ("models:\n  a: *none\n", Some(2), "unknown anchor"),
        ("models: &m\n  a: *m\n", Some(2), "inside what it names"),
        ("models:\n  a\0:\n", Some(2), "not text"),
        (&"- ".repeat(100), Some(1), "nested"),
        (&alias_bomb, Some(1), "grows past"),
        (&macro_bomb, Some(68), "macros grow too large"),
        ("", None, "has no models"),
        ("models: [a]", None, "has no models"),
    ] {
        let problem = translated(yaml).err().unwrap();
        let said = format!("{}; {}", problem.message, problem.hint);
        assert!(said.contains(phrase) && problem.line() == line, "{problem:?}");
    }
}

#[test]
fn keys_that_cannot_be_read_keep_the_config_from_being_served_but_not_from_being_imported() {
    for keys in ["[a, '${env.UNSET}']", "['']", "[~]", "{a: b}", "[[a]]", "['${none}']"] {
        let yaml = format!("apiKeys: {keys}\n{GOOD}");
        assert_eq!(served(&yaml).unwrap_err().line(), Some(1), "{keys}");
        assert_eq!(preset(&yaml), preset(GOOD));
    }
    let config = served(&format!("apiKeys: [open-sesame]\n{GOOD}")).unwrap();
    assert_eq!(config.text.line(1), "apiKeys: [***********]");
}

#[test]
fn a_broken_model_costs_only_itself() {
    for model in
        ["~", "text", "{cmd: [a]}", "{cmd: 'x ${env.UNSET} ${PORT}'}", "{cmd: x}", "{cmd: '# x'}"]
    {
        let config = served(&format!("{GOOD}  broken: {model}\n")).unwrap();
        let has_error =
            |index: usize| config.sections[index].diagnostics.iter().any(Diagnostic::is_error);
        assert_eq!((has_error(0), has_error(1)), (false, true), "{model}");
    }
}

proptest::proptest! {
    #[test]
    fn no_text_causes_a_panic(
        yaml in r#"(models:|macros:|cmd:|filters:|llama-server|<<:|&a|\*a|\$\{(env\.)?a?\}?|[-\[\]{}:,|>#'"é\\]| |\n {0,4}){0,40}"#,
    ) {
        for text in [yaml.clone(), format!("{GOOD}    {yaml}"), format!("models:\n a:\n  cmd: {yaml}")] {
            if let Ok(config) = served(&text) {
                let problems = config.all_sections().flat_map(|section| &section.diagnostics);
                for span in problems.chain(&config.diagnostics).filter_map(|problem| problem.span) {
                    proptest::prop_assert!(config.text.line(span.line).get(span.start..span.end).is_some());
                }
            }
        }
    }
}
