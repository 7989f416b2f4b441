//! Configs as people write them, and the presets that they become.

mod bad_input;
mod commands;
mod round_trip;

use super::source::SourceFile;
use super::translate::{Translation, translate};
use crate::base::diagnostic::Diagnostic;
use crate::config::Config;
use crate::llama::flags::tests::table;

fn environment(name: &str) -> Option<String> {
    match name {
        "HOME" => Some("/home/me".to_owned()),
        "SECRET" => Some("hunter2".to_owned()),
        "TTL" => Some("90".to_owned()),
        _ => None,
    }
}

fn files(texts: &[&str]) -> Vec<SourceFile> {
    let file = |(text, index): (&&str, usize)| {
        SourceFile::decode(format!("{index}.yaml"), text.as_bytes())
    };
    texts.iter().zip(1..).map(file).collect()
}

fn translated(yaml: &str) -> Result<Translation, Diagnostic> {
    translate(&files(&[yaml]), &environment, &table())
}

fn served(yaml: &str) -> Result<Config, Diagnostic> {
    super::parse(&files(&[yaml]), &environment, &table())
}

fn preset(yaml: &str) -> String {
    super::preset::write(&translated(yaml).unwrap()).0
}

/// Each note as `LINE: MESSAGE`.
fn notes(yaml: &str) -> Vec<String> {
    let notes = translated(yaml).unwrap().notes;
    notes.iter().map(|note| format!("{}: {}", note.line().unwrap(), note.message)).collect()
}

#[test]
fn a_macro_uses_those_above_it_and_a_models_own_takes_the_global_ones_place() {
    let yaml = r#"
macros:
  ctx: 4_096
  temp: 1.0
  size: small
  args: -c ${ctx} --temp ${temp}
  file_small: ${env.HOME}/${MODEL_ID}.gguf
  which: small
models:
  a:
    cmd: llama-server ${args} -m ${file_${which}}
  b:
    macros: {ctx: 8, own: "-m ${size}"}
    cmd: llama-server ${args} ${own}
  c:
    macros: {ctx: "${size}"}
    cmd: llama-server ${args} -m x
"#;
    let expected = "\
[a]\nctx-size = 4096\ntemp = 1\nmodel = /home/me/a.gguf\n
[b]\nctx-size = 8\ntemp = 1\nmodel = small\n
[c]\n; To mend: the macro `${size}` is not known here\nctx-size = ${size}\ntemp = 1\nmodel = x\n";
    assert_eq!(preset(yaml), expected);
}

#[test]
fn anchors_merge_keys_times_groups_and_hooks_become_keys() {
    let yaml = r#"
globalTTL: 600
healthCheckTimeout: 5
models:
  one: &base
    cmd: run --name ${MODEL_ID} -p ${PORT}
    cmdStop: stop ${MODEL_ID} ${PID}
    ttl: ${env.TTL}
    env: [A=1, B=${env.HOME}, A=2]
  two:
    <<: [*base, {unlisted: yes, ttl: 1}]
    ttl: 0
    env:
    checkEndpoint: none
    useModelName: org/two
    aliases: [2, deux]
    name: Two
    description: |
      The second
      model
  three: {<<: *base, env: [], proxy: "http://box:${PORT}/v1", unloadTimeout: 120}
groups:
  stay: {persistent: true, swap: false, members: [three]}
hooks: {on_startup: {preload: [deux]}}
"#;
    let expected = "\
[*]\ngateway.ttl = 10m\ngateway.load-timeout = 15s\n
[one]\ngateway.command = run --name one -p ${PORT}\ngateway.stop = stop one ${PID}
env.A = 2\nenv.B = /home/me\ngateway.ttl = 90s\n
[two]\ngateway.command = run --name two -p ${PORT}\ngateway.stop = stop two ${PID}
gateway.health = none\ngateway.model = org/two\ngateway.ttl = never
gateway.description = Two: The second model\ngateway.unlisted = true\nload-on-startup = true
alias = 2, deux\n
[three]\ngateway.command = run --name three -p ${PORT}\ngateway.stop = stop three ${PID}
gateway.url = http://box:${PORT}/v1\ngateway.pin = true\nstop-timeout = 2m\n";
    assert_eq!(preset(yaml), expected);
    assert_eq!(served(yaml).unwrap().models_max, None);
    assert_eq!(served("models: {a: {cmd: 'x ${PORT}'}}").unwrap().models_max, Some(1));
}

#[test]
fn each_name_of_the_filters_gets_what_llama_swap_would_set() {
    let yaml = r#"
macros: {heat: 0.5, word: "7"}
models:
  m:
    cmd: llama-server -m x
    aliases: [plain, also, "m:fast"]
    filters:
      stripParams: "top_k, model,seed"
      setParams: {temperature: "${heat}", user: "${word}", kwargs.a: 1, "max_tokens?": 9}
      setParamsByID:
        "${MODEL_ID}": {"temperature?": 2, stop: [";", 1]}
        "${MODEL_ID}:fast": {kwargs: {b: false}, max_tokens: 1}
"#;
    let common = "model = x\ngateway.strip = top_k, seed";
    let last = "gateway.force.temperature = 0.5\ngateway.force.user = \"7\"";
    let for_all = "gateway.force.kwargs.a = 1\ngateway.default.max_tokens = 9";
    let expected = format!(
        "[m]\n{common}\n{for_all}\ngateway.force.stop = [\";\",1]\n{last}\n
[m:fast]\n{common}\ngateway.force.kwargs = {{\"b\":false}}\ngateway.force.max_tokens = 1\n{last}\n
[plain]\n{common}\n{for_all}\n{last}\nalias = also\n"
    );
    assert_eq!(preset(yaml), expected);
    assert_eq!(notes(yaml), ["8: the filter for `model` is left out"]);
}

#[test]
fn peers_selectors_and_the_first_profile_keep_their_names() {
    let yaml = r#"
models:
  local: {cmd: "llama-server -m x", aliases: [coder, off]}
peers:
  far: {proxy: "https://far/api", apiKey: "${env.SECRET}", models: [local, org/big]}
selectors:
  best: {strategy: warm, targets: [org/big, local]}
profiles:
  day: {pins: {coder: far/local, off: ~}}
hooks: {on_startup: {profile: day}}
"#;
    let far = "gateway.url = https://far/api\ngateway.api-key = ${env.SECRET}\ngateway.model =";
    let expected = format!(
        "[local]\nmodel = x\n\n[far/local]\n{far} local\n\n[org/big]\n{far} org/big
alias = far/org/big\n\n[best]\n{far} org/big\n\n[coder]\n{far} local\n"
    );
    assert_eq!(preset(yaml), expected);
}

#[test]
fn what_is_left_out_is_noted_once_at_its_line() {
    let yaml = "port: 1\nmodels:\n  a: {cmd: 'x ${PORT}', metadata: {}}\n  b:\n    cmd: x ${PORT}\n    \
        metadata: 1\n    ttl: soon\n    aliases: [a]\nmatrix: {sets: {}}\n";
    let expected = [
        "1: `port` is not known here, and is left out",
        "3: `metadata` is left out (2 times)",
        "7: `ttl` is left out, since it is not a number",
        "8: the name `a` is left out here, since [a] has it",
        "9: `matrix` is left out",
    ];
    assert_eq!(notes(yaml), expected);
}

#[test]
fn a_flag_points_at_where_it_is_written_even_in_a_macro() {
    let yaml = "macros:\n  é: 1\n  base: 'llama-server --ctx-size big'\nmodels:\n  a:\n    cmd: |\n      \
        ${base}\n      # -m no\n      -m é.gguf\n";
    let config = served(yaml).unwrap();
    let shown = config.sections[0].entries.iter().map(|entry| {
        let span = entry.value_span().unwrap();
        (span.line, &config.text.line(span.line)[span.start..span.end])
    });
    assert_eq!(Vec::from_iter(shown), [(3, "big"), (9, "é.gguf")]);
}

#[test]
fn later_files_add_to_the_first() {
    let texts = [
        "macros: {run: 'x ${PORT}'}\napiKeys: [a]\nglobalTTL: 1\nmodels: {a: {cmd: '${run}'}}",
        "apiKeys: [b]\nglobalTTL: 2\nmodels:\n  a: {cmd: y}\n  b: {cmd: '${run} ${no}'}",
    ];
    let config = super::parse(&files(&texts), &environment, &table()).unwrap();
    assert_eq!(Vec::from_iter(config.api_keys.iter().map(|key| key.expose())), ["a", "b"]);
    let problems = config.diagnostics.iter().chain(&config.sections[1].diagnostics);
    let expected = [
        "2.yaml:2: `globalTTL` is left out, since an earlier file has it",
        "2.yaml:4: `a` is left out, since an earlier file has it",
        "2.yaml:5: the macro `${no}` is not known here",
    ];
    assert_eq!(Vec::from_iter(problems.map(|problem| problem.located("1.yaml"))), expected);
}
