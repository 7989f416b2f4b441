//! Presets from their bytes to their merged sections.

mod edits;
mod forms;
mod pasted;
mod servers;
mod windows;

use std::time::Duration;

use super::*;
use crate::base::diagnostic::Severity;
use crate::base::ids::ModelName;
use crate::base::units::Size;
use crate::config::command_line::CommandLine;
use crate::config::merge::{MergeInputs, Merged, merge};
use crate::config::truncation::sign_of_truncation;
use crate::llama::conflicts;
use crate::llama::flags::{FlagTable, tests::newer_table, tests::table};
use crate::llama::options::Options;

fn read(file: &[u8], flags: &FlagTable, command_line: &CommandLine) -> Merged {
    let config = parse(file);
    let engines = config.engines().into_iter().map(|choice| (choice, Ok(flags))).collect();
    merge(&config, &MergeInputs { engines, default_flags: flags, command_line, discovered: &[] })
}

fn preset(text: &str) -> Merged {
    read(text.as_bytes(), &table(), &CommandLine::default())
}

/// The options of a section that holds `lines`.
pub fn options(lines: &str) -> Options {
    let section = preset(&format!("[a]\nm = x\n{lines}")).sections.remove(0);
    assert_eq!(section.error, None);
    section.options
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(str::to_owned).collect()
}

#[test]
fn lines_become_the_routers_arguments() {
    for (lines, args) in [
        ("c = 8", "--ctx-size|8"),
        ("LLAMA_ARG_CTX_SIZE=8", "--ctx-size|8"),
        ("c = 8 ; note\n  # more", "--ctx-size|8"),
        ("c = 8#note", "--ctx-size|8"),
        ("c = 1\nc = 2", "--ctx-size|2"),
        ("ctx-size = 1\nc = 2", "--ctx-size|1"),
        ("C = 0xF\nc = 2", "--cpu-mask|0xF|--ctx-size|2"),
        ("c = 2\njinja = on\ntemp = 1", "--jinja|--temperature|1|--ctx-size|2"),
        ("mmap = false", "--no-mmap"),
        ("no-mmap = true", "--no-mmap"),
        ("no-mmap = false", "--mmap"),
        ("mlock = 0", ""),
        ("fa = true\nfit = 0", "--flash-attn|true|--fit|0"),
        ("ngl = all", "--n-gpu-layers|all"),
        ("ot = a.*=CPU", "--override-tensor|a.*=CPU"),
        ("log-file = C:\\logs\\\nc = 2", "--log-file|C:\\logs\\|--ctx-size|2"),
        ("chat-template-kwargs = {\"a\": 1}", "--chat-template-kwargs|{\"a\": 1}"),
        ("control-vector-layer-range = 1 9", "--control-vector-layer-range|1|9"),
        ("version = 1\nstop-timeout = 3\nalias = z", ""),
    ] {
        let mut found = options(lines);
        found.remove("model");
        assert_eq!(found.args().join("|"), args, "{lines}");
    }
}

#[test]
fn what_the_router_misreads_is_read_as_meant_with_a_warning() {
    for (line, args) in [
        ("jinja = no", "--no-jinja"),
        ("jinja = False", "--no-jinja"),
        ("no-mmap = True", "--no-mmap"),
        ("log-file = \"a#1; b\" ; note", "--log-file|a#1; b"),
        ("samplers = top_k;top_p ; note", "--samplers|top_k;top_p"),
        ("temp = 0,7", "--temperature|0.7"),
        ("jinja = false // off", "--no-jinja"),
        ("samplers = top_k; top_p ;min_p;a remark", "--samplers|top_k;top_p;min_p"),
        ("fa = True", "--flash-attn|on"),
        ("ctk = Q8_0", "--cache-type-k|q8_0"),
        ("cpu-strict = true", "--cpu-strict|1"),
        ("spec-type = draft-mtp, ngram-mod", "--spec-type|draft-mtp,ngram-mod"),
        ("port = 9", ""),
        ("api-prefix = /x", ""),
        ("models-max = 1", ""),
    ] {
        let mut found = preset(&format!("[a]\nm = x\n{line}"));
        let mut section = found.sections.remove(0);
        section.options.remove("model");
        assert_eq!(section.options.args().join("|"), args, "{line}");
        assert_eq!(section.error, None, "{line}");
        assert_eq!(found.diagnostics[0].line(), Some(3), "{line}");
    }
}

#[test]
fn an_error_disables_its_own_section_only() {
    for (line, says) in [
        ("n-cpu-meo = 3", "`n-cpu-moe`"),
        ("gateway.tll = 3", "`gateway.ttl`"),
        ("c = 32k", "32768"),
        ("c = 32,768", "needs a number"),
        ("c = 32 768", "needs a number"),
        ("gateway.ttl = soon", "`10m`"),
        ("gateway.vram = 6000", "`6GiB`"),
        ("long/name.gguf", "one line"),
        ("= 3", "one line"),
        ("c = 32.768", "as `32`"),
        ("c = 1e5", "as `1`"),
        ("c = 99999999999", "too large"),
        ("fit-target = 1G", "plain numbers"),
        ("numa = bogus", "distribute, isolate, off"),
        ("ctk = q8_0,q4_0", "f16"),
        ("ctk = q7_0", "q8_0"),
        ("spec-type = draft-mtp,magic", "ngram-mod"),
        ("fa = maybe", "`on` or `off`"),
        ("draft-max = 4", "use spec-draft-n-max"),
        ("CUDA_VISIBLE_DEVICES = 0", "`env.CUDA_VISIBLE_DEVICES`"),
        ("chat-template-kwargs = {a: 1}", "JSON"),
        ("ctx-size", "needs a value"),
        ("load-mode = fast", "mmap+mlock"),
        ("-m \"open", "not closed"),
        ("alias = b", "already a name of [b]"),
        ("control-vector-layer-range = 1", "START END"),
    ] {
        let found = preset(&format!("[a]\nm = x\n{line}\n[b]\nm = y"));
        let error = found.sections[0].error.clone().unwrap();
        assert_eq!(error.line(), Some(3), "{line}");
        assert!(format!("{error:?}").contains(says), "{error:?}");
        assert_eq!(found.sections[1].error, None, "{line}");
    }
}

#[test]
fn a_broken_header_keeps_its_keys_from_the_section_above() {
    let found = preset("[a]\nm = x\n[b\nm = y");
    assert_eq!(found.sections[0].options.text("model"), Some("x"));
    assert_eq!(found.sections[1].error.as_ref().unwrap().line(), Some(3));
}

#[test]
fn command_line_beats_section_beats_global() {
    let text = "[a]\nm = x\nngl = 1\nc = 1\n[*]\nn-gpu-layers = 2\nctx-size = 2\nt = 2";
    let given =
        CommandLine::read(&words("--ctx_size=3 --no-mmap --mmproj ignored"), &table(), false)
            .unwrap();
    let section = read(text.as_bytes(), &table(), &given).sections.remove(0);
    assert_eq!(
        section.options.args(),
        words("--no-mmap --ctx-size 3 --model x --n-gpu-layers 1 --threads 2")
    );
}

#[test]
fn an_error_in_the_global_section_disables_all_and_is_reported_once() {
    let found = preset("[*]\nnope = 1\n[a]\nm = x\n[b]\nm = y");
    assert!(found.sections.iter().all(|section| section.error.is_some()));
    assert_eq!(found.diagnostics.len(), 1);
}

#[test]
fn any_line_end_and_a_byte_order_mark() {
    for end in ["\n", "\r\n", "\r"] {
        let found = preset(&"\u{feff}; hi\n[a:Q4 x] ; hi\n m = x\nnope = 1".replace('\n', end));
        assert_eq!(&*found.sections[0].id, "a:Q4 x");
        assert_eq!(found.sections[0].options.args(), words("--model x"));
        assert_eq!(found.diagnostics[0].line(), Some(4));
    }
}

#[test]
fn keys_above_the_first_header_are_a_model_only_if_they_name_one() {
    let ids = |text| -> Vec<ModelName> {
        preset(text).sections.into_iter().map(|section| section.id).collect()
    };
    assert_eq!(ids("version = 1\n[*]\nm = x\n[a]"), ["a".into()]);
    assert_eq!(ids("m = x\n[a]\nm = y"), ["default".into(), "a".into()]);
    assert_eq!(preset("c = 1\n[a]\nm = x").diagnostics[0].line(), Some(1));
    assert_eq!(preset("version = 1\n[a]\nm = x").diagnostics, []);
}

#[test]
fn a_repeated_header_replaces_the_first() {
    let found = preset("[a]\nm = x\nc = 1\n[a]\nm = y");
    assert_eq!(found.sections.len(), 1);
    assert_eq!(found.sections[0].options.args(), words("--model y"));
    assert_eq!(found.diagnostics[0].line(), Some(1));
}

#[test]
fn a_section_without_weights_is_disabled() {
    assert!(preset("[a]\nc = 1").sections[0].error.is_some());
}

#[test]
fn policy_is_inherited_and_overridden() {
    let found = preset(
        "[*]\nm = x\ngateway.ttl = 5m\nstop-timeout = 3\n\
         [a]\nalias = z, y\nload-on-startup = 1\ngateway.vram = 1GiB\n\
         [b]\ngateway.ttl = never\ngateway.pin = on",
    );
    let a = &found.sections[0];
    let b = &found.sections[1];
    assert_eq!(a.aliases, ["y", "z"]);
    assert_eq!(a.policy.ttl, Some(Duration::from_secs(300)));
    assert_eq!(a.policy.vram, Some(Size::mib(1024)));
    assert!(a.policy.load_on_startup && !a.policy.pin);
    assert_eq!((b.policy.ttl, b.policy.pin), (None, true));
    assert_eq!(b.policy.stop_timeout, Duration::from_secs(3));
}

#[test]
fn the_command_line_refuses_what_cannot_be_shared() {
    for (line, says) in [
        ("--ctx-sise 3", "`ctx-size`"),
        ("-c", "needs a value"),
        ("-c 32k", "32768"),
        ("-m", "names no model"),
        ("--api-prefix /x", "`warmbunk serve`"),
        ("--list-devices", "llama-server itself"),
        ("--jinja on", "unexpected word"),
    ] {
        let problem = CommandLine::read(&words(line), &table(), false).unwrap_err();
        assert!(format!("{problem:?}").contains(says), "{problem:?}");
    }
}

#[test]
fn settings_that_defeat_each_other_are_pointed_out() {
    for (lines, severity, says) in [
        ("fit = on\nngl = 9", Severity::Warning, "beside `n-gpu-layers`"),
        ("fit = 1\nncmoe = 9", Severity::Warning, "beside `n-cpu-moe`"),
        ("ctv = q8_0\nfa = off", Severity::Error, "needs flash attention"),
        ("spec-type = draft-mtp,ngram-mod\nmoe-cache-mib = 9", Severity::Warning, "`ngram-mod`"),
        ("spec-draft-n-max = 4", Severity::Warning, "without a drafter"),
        ("gateway.ttl = 1m\ngateway.pin = on", Severity::Warning, "beside `gateway.pin`"),
        ("gateway.hold = soon", Severity::Error, "`soon`"),
        ("ot = a=CPU\not = b=CPU", Severity::Warning, "do not add up"),
    ] {
        let found = preset(&format!("[a]\nm = x\n{lines}")).diagnostics;
        assert_eq!(
            (found.len(), found[0].severity, found[0].line()),
            (1, severity, Some(3)),
            "{lines}"
        );
        assert!(format!("{found:?}").contains(says), "{found:?}");
    }
    let harmless = "[*]\nm = x\nspec-draft-n-max = 4\n[a]\nngl = 9\nctv = q8_0\n[b]\nfit = on\nngl = auto\nncmoe = 0";
    assert_eq!(preset(harmless).diagnostics, []);
}

#[test]
fn a_model_without_experts_or_an_mtp_layer_has_no_use_for_their_settings() {
    let dense = crate::gguf::Header::default();
    let count = |lines| conflicts::with_model(&options(lines), &dense).len();
    assert_eq!(count("ncmoe = 3\nspec-type = draft-mtp"), 2);
    assert_eq!(count("ncmoe = 0\nspec-type = draft-mtp\nmd = mtp.gguf"), 0);
}

#[test]
fn loading_options_are_translated_for_older_and_newer_builds() {
    for (flags, global, lines, args) in [
        (table(), "", "load-mode = none", "--no-mmap"),
        (table(), "", "lm = mlock", "--mlock --no-mmap"),
        (table(), "no-mmap = 1", "load-mode = mmap+mlock", "--mlock"),
        (table(), "mlock = 1", "load-mode = auto", ""),
        (newer_table(), "", "no-mmap = true", "--load-mode none"),
        (newer_table(), "", "--mlock", "--load-mode mmap+mlock"),
        (newer_table(), "mmap = off", "mlock = on", "--load-mode mlock"),
        (newer_table(), "mlock = on", "mlock = off", ""),
        (newer_table(), "", "direct-io = on", "--load-mode dio"),
    ] {
        let text = format!("[*]\n{global}\n[a]\nm = x\n{lines}");
        let mut section = read(text.as_bytes(), &flags, &CommandLine::default()).sections.remove(0);
        section.options.remove("model");
        assert_eq!(
            (section.options.args().join(" "), section.error),
            (args.to_owned(), None),
            "{lines}"
        );
    }
    let oldest = FlagTable::from_help("-m, --model FNAME\n--draft-max N");
    let section = read(b"[a]\nm = x\nspec-draft-n-max = 4", &oldest, &CommandLine::default())
        .sections
        .remove(0);
    assert_eq!(section.options.args(), words("--draft-max 4 --model x"));
}

#[test]
fn unknown_keys_can_be_skipped_by_one_section() {
    let found =
        preset("[*]\nm = x\nnope = 1\n[a]\ngateway.unknown-keys = skip\ndraft-max = 1\n[b]");
    assert_eq!(
        (found.sections[0].options.args(), &found.sections[0].error),
        (words("--model x"), &None)
    );
    assert!(found.sections[1].error.is_some());
}

#[test]
fn a_file_caught_while_it_is_saved_is_told_from_an_edit() {
    let whole = "[a]\nm = x\nc = 4096\n[b]\nm = y\n";
    let looks_cut = |text: &str| {
        sign_of_truncation(&parse(text.as_bytes()), &parse(whole.as_bytes())).is_some()
    };
    for end in 0..whole.len() {
        let is_between_lines = whole[..end].ends_with('\n') || whole[end..].starts_with('\n');
        assert_eq!(looks_cut(&whole[..end]), !is_between_lines, "{:?}", &whole[..end]);
    }
    assert!(looks_cut("; nothing\n") && looks_cut("[a]\nm = x\n[\nm = y\n"));
    assert!(looks_cut("[a]\nm = x\nc = 81") && looks_cut("[a]\nm = x\nb]\nm = y\n"));
    assert!(
        !looks_cut("[b]\nm = y")
            && !looks_cut("[b]\nm = z\n  ")
            && !looks_cut(&format!("{whole}c = 4"))
    );
    let without_line_end = parse(b"[a]\nngl = 10");
    assert_eq!(sign_of_truncation(&parse(b"[a]\nngl = 1"), &without_line_end), None);
}
