//! On llama-server itself, a variant answers as its section does in a process of its own.

use serde_json::{Value, json};

use crate::support::*;

const SECTIONS: &str = "[plain]\n\
    [limited]\nn-predict = 3\nseed = 7\ntemp = 1.5\nmin-p = 0.2\ndry-base = 2.5\nsamplers = min_p;temperature\n\
    [endless]\nrepeat-last-n = -1\n\
    [unclamped]\ntop-p = 1.5\n";

/// What the engine has sampled with, or the status of a refusal.
fn outcome(gateway: &Gateway, model: &str, path: &str, more: &Value) -> Value {
    let mut request = json!({"model": model, "prompt": "Hi", "input": "Hi", "ignore_eos": true});
    request["messages"] = json!([{"role": "user", "content": "Count to fifty."}]);
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let reply = gateway.post(path, request);
    if reply.status != 200 {
        return json!(reply.status);
    }
    let reply = reply.json();
    let usage = &reply["usage"];
    let counts = [&reply["tokens_predicted"], &usage["completion_tokens"], &usage["output_tokens"]];
    let used = &gateway.get(&format!("/slots?model={model}")).assert_ok()[0]["params"];
    let keys = ["seed", "temperature", "top_p", "min_p", "dry_base", "repeat_last_n", "samplers"];
    json!([reply["model"], counts, keys.map(|key| &used[key])])
}

#[test]
fn special_values_of_clients_and_presets_mean_the_same_in_a_shared_process() {
    let shared =
        format!("model = {}\nthreads = 1\nctx-size = 256\nparallel = 1", real_model().display());
    let [together, alone] = ["on", "off"].map(|share| {
        let preset = format!("[*]\n{shared}\ngateway.share = {share}\n{SECTIONS}");
        Home::new(&preset).with_engine(real_engine()).serve("--models-max 1")
    });
    let cases = [
        ("limited", "/completion", json!({})),
        ("limited", "/completion", json!({"n_predict": -1, "temperature": null, "dry_base": 0.5})),
        ("limited", CHAT, json!({"max_tokens": -1, "seed": -1})),
        ("limited", CHAT, json!({"max_completion_tokens": null, "max_tokens": 5})),
        ("limited", "/v1/responses", json!({"max_output_tokens": null})),
        ("limited", "/v1/responses", json!({"extra_params": {"n_predict": -1, "min_p": null}})),
        ("limited", "/v1/messages", json!({"max_tokens": 4, "min_p": 0.9})),
        ("limited", "/v1/messages", json!({"max_tokens": null, "extra_params": {"seed": 1}})),
        ("limited", CHAT, json!({"temperature": "hot"})),
        ("limited", CHAT, json!({"samplers": null})),
        ("endless", "/completion", json!({"n_predict": 1})),
        ("unclamped", "/completion", json!({"n_predict": 1})),
    ];
    for (number, (model, path, more)) in cases.iter().enumerate() {
        let expected = outcome(&alone, model, path, more);
        assert_eq!(outcome(&together, model, path, more), expected, "{model} {path} {more}");
        // Up to here every build can share.
        if number == 5 {
            assert!(expected.is_array(), "{expected}");
            assert!(!together.log().contains("loading limited"));
        }
    }
}
