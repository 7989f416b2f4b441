use super::*;
use crate::api::dialect::route_of;

/// The body that the engine gets, or `own` for the section's own process.
fn sent(path: &str, fields: &str, has_strict_fields: bool, body: &str) -> String {
    let defaults = Defaults {
        fields: serde_json::from_str(fields).unwrap(),
        has_strict_fields,
        route: route_of(path),
        dialect: Dialect::of(path),
    };
    match defaults.apply(&Bytes::from(body.to_owned())) {
        Ok(pieces) => String::from_utf8(pieces.concat()).unwrap(),
        Err(NeedsOwnProcess) => "own".to_owned(),
    }
}

/// Each line is a body, what a strict engine gets, and what an older one gets. `=` repeats the
/// column before it.
fn check(path: &str, fields: &str, table: &str) {
    for line in table.trim().lines() {
        let columns: Vec<&str> = line.split('|').map(str::trim).collect();
        let strict = if columns[1] == "=" { columns[0] } else { columns[1] };
        let older = if columns[2] == "=" { strict } else { columns[2] };
        assert_eq!(sent(path, fields, true, columns[0]), strict, "{line}");
        assert_eq!(sent(path, fields, false, columns[0]), older, "{line}");
    }
}

#[test]
fn the_clients_values_win_and_the_rest_stays_as_it_was_written() {
    let table = r#"
        {"z": 1.10, "y": {}}               | {"z": 1.10, "y": {},"top_k":7} | =
        { }                                | { "top_k":7}                   | =
        {"top_k": 0}                       | =                              | =
        {"top_k": 1, "top_\u006b": null}   | {"top_k": 1, "top_\u006b": 7}  | =
        {"top_k": "many"}                  | =                              | own"#;
    check("/completion", r#"{"top_k": 7}"#, table);
    let table = r#"{"dry_base": 0.5} | {"dry_base": 2} | ="#;
    check("/completion", r#"{"dry_base": 2}"#, table);
    let table = r#"{"samplers": 3} | {"samplers": ["xtc"]} | own"#;
    check("/completion", r#"{"samplers": ["xtc"]}"#, table);
}

#[test]
fn no_limit_from_the_client_is_the_sections_limit() {
    let limit = r#"{"max_tokens": 9}"#;
    let table = r#"
        {"n_predict": -1, "max_tokens": 50}   | {"n_predict": 9, "max_tokens": 50} | =
        {"n_predict": null, "max_tokens": 50} | =                                  | =
        {"max_tokens": -1.0}                  | {"max_tokens": 9}                  | ="#;
    check("/v1/chat/completions", limit, table);
    let table = r#"{"max_output_tokens": null} | {"max_output_tokens": 9,"max_tokens":9} | ="#;
    check("/v1/responses", limit, table);
    let table = r#"
        {}                                  | =                                  | =
        {"extra_params": {"n_predict": -1}} | {"extra_params": {"n_predict": 9}} | ="#;
    check("/v1/messages", limit, table);
    check("/infill", limit, "{} | own | =");
}

#[test]
fn a_templates_arguments_are_merged() {
    let table = r#"
        {"chat_template_kwargs":{}}      | {"chat_template_kwargs":{"a":1,"enable_thinking":false}} | =
        {"chat_template_kwargs":{"a":2}} | {"chat_template_kwargs":{"a":2,"enable_thinking":false}} | =
        {"chat_template_kwargs":{"enable_thinking":null}} | own | =
        {"chat_template_kwargs":[]}                       | own | ="#;
    let fields = r#"{"chat_template_kwargs": {"a": 1, "enable_thinking": false}, "seed": 1}"#;
    check("/apply-template", fields, table);
}

#[test]
fn an_older_engines_budget_wins_over_the_clients() {
    let budget = r#"{"thinking_budget_tokens": 5}"#;
    let table = r#"
        {"thinking_budget_tokens":-1} | {"thinking_budget_tokens":5} | =
        {"thinking_budget_tokens":7}  | =                            | own"#;
    check("/v1/chat/completions", budget, table);
    let table = r#"
        {"thinking":{"type":"disabled"}} | {"thinking":{"budget_tokens":5,"type":"enabled"}} | =
        {"thinking":{"type":"enabled"}}  | =                                                 | own"#;
    check("/v1/messages", budget, table);
}

#[test]
fn anthropics_dialect_takes_other_fields_only_as_extra_params() {
    let table = r#"
        {"min_p":0}                     | {"min_p":0,"extra_params":{"min_p":0.5}} | own
        {"extra_params":{"min_p":null}} | {"extra_params":{"min_p":0.5}}           | own
        {"extra_params":{"seed":1}}     | {"extra_params":{"seed":1,"min_p":0.5}}  | own"#;
    check("/v1/messages", r#"{"min_p": 0.5}"#, table);
}
