use super::error::MergeError;
use super::model::{Limits, Model};
use super::setup::Setup;
use super::*;
use crate::platform::system::System;

/// The clients whose configs list the models.
const ALL: [Client; 7] = [
    Client::Opencode,
    Client::ClaudeCode,
    Client::Codex,
    Client::Aider,
    Client::Continue,
    Client::Cline,
    Client::Zed,
];

/// The first is the main one.
fn setup(ids: &[&str]) -> Setup {
    let model = |id: &&str| Model {
        id: (*id).to_owned(),
        limits: Some(Limits { context: 8192, output: 2048 }),
        sees: false,
        reasons: false,
        calls_tools: true,
    };
    let models: Vec<Model> = ids.iter().map(model).collect();
    Setup {
        url: "http://box:1".to_owned(),
        main: models[0].clone(),
        models,
        is_chosen: false,
        system: System::Linux,
    }
}

fn merges(client: Client) -> Vec<Merge> {
    client.files(PathBuf::from("config")).into_iter().map(|(_, merge)| merge).collect()
}

fn merge_main(client: Client, setup: &Setup, text: &str) -> Result<String, MergeError> {
    merges(client).pop().unwrap()(setup, text)
}

#[test]
fn a_second_merge_changes_nothing_and_a_removed_model_leaves_no_trace() {
    let (before, after) = (setup(&["gone", "odd: \"#1\"\\"]), setup(&["odd: \"#1\"\\", "new"]));
    for merge in ALL.into_iter().flat_map(merges) {
        let first = merge(&before, "").unwrap();
        assert!(first.contains("gone"), "{first}");
        assert_eq!(merge(&before, &first).unwrap(), first);
        assert_eq!(merge(&after, &first).unwrap(), merge(&after, "").unwrap());
    }
}

#[test]
fn every_line_of_the_users_stays_in_order() {
    let cases = [
        (
            Client::Opencode,
            "{\n\t// mine\n\t\"model\": \"cloud/x\",\n\t\"provider\": {\n\t\t\"cloud\": {},\n\t},\n}\n",
        ),
        (Client::ClaudeCode, "{\n  \"env\": {\n    \"MINE\": \"1\"\n  },\n  \"hooks\": {}\n}\n"),
        (Client::Codex, "# mine\nmodel = \"a\" # why\n\n[model_providers.cloud]\nname = 'c'\n"),
        (Client::Codex, "model_providers.cloud = { name = 'c' }\n[features]\nmine = true\n"),
        (Client::Aider, "---\n# mine\nmodel: sonnet # why\nread:\n- a.md\n"),
        (Client::Aider, "# only a comment\n"),
        (
            Client::Continue,
            "name: n\r\nmodels:\r\n# one\r\n- name: x\r\n  roles:\r\n  - chat\r\n\r\n# two\r\nrules: [a]\r\n",
        ),
        (Client::Continue, "base: &b\n  provider: p\nmodels:\n    - <<: *b\n      name: x\n"),
        (Client::Continue, "models:\nrules:\n  - a\n"),
        (
            Client::Zed,
            "// mine\n{\n  \"agent\": {\n    \"default_model\": {\"provider\": \"zed.dev\"},\n  },\n}\n",
        ),
        (Client::Cline, "{\n  \"lastUsedProvider\": \"cloud\",\n  \"version\": 2\n}\n"),
        (Client::OpenWebui, "# mine\r\nexport WEBUI_NAME=\"Home\"\r\n\r\nPORT=9\r\n"),
    ];
    for (client, old) in cases {
        let new = merge_main(client, &setup(&["a"]), old).unwrap();
        let mut lines = new.lines();
        for line in old.lines() {
            assert!(lines.any(|it| it.starts_with(line)), "no {line:?} in {new}");
        }
        assert_ne!(new, old);
        assert_eq!(merge_main(client, &setup(&["a"]), &new).unwrap(), new);
    }
}

#[test]
fn our_items_are_replaced_where_they_stand() {
    let old = "models:\n  - name: x (warmbunk)\n    model: x\n  # mine\n  - name: y\n  - name: z (warmbunk)\n";
    let new = merge_main(Client::Continue, &setup(&["a"]), old).unwrap();
    assert!(new.starts_with("models:\n  - name: \"a (warmbunk)\"\n"), "{new}");
    assert!(new.contains("maxTokens: 2048\n  # mine\n  - name: y\nname: warmbunk"), "{new}");
    let opened = merge_main(Client::Continue, &setup(&["a"]), "models: []\n").unwrap();
    assert!(opened.starts_with("models:\n  - name: \"a"), "{opened}");
}

#[test]
fn an_earlier_choice_stands_until_another_is_named() {
    for client in ALL {
        let with = |main: usize, is_chosen| {
            let all = setup(&["a", "b"]);
            Setup { main: all.models[main].clone(), is_chosen, ..all }
        };
        let [on_a, on_b] = [0, 1].map(|main| merge_main(client, &with(main, true), "").unwrap());
        assert_eq!(merge_main(client, &with(0, false), &on_b).unwrap(), on_b);
        assert_eq!(merge_main(client, &with(0, true), &on_b).unwrap(), on_a);
    }
}

#[test]
fn a_side_model_stays_while_the_gateway_has_it() {
    for (client, old) in [
        (Client::Opencode, r#"{"small_model": "warmbunk/tiny"}"#),
        (Client::ClaudeCode, r#"{"env": {"ANTHROPIC_SMALL_FAST_MODEL": "tiny"}}"#),
        (Client::Aider, "weak-model: warmbunk/tiny\n"),
        (
            Client::Zed,
            r#"{"agent": {"commit_message_model": {"provider": "warmbunk", "model": "tiny"}}}"#,
        ),
    ] {
        let new = merge_main(client, &setup(&["a"]), old).unwrap();
        assert!(!new.contains("tiny"), "{new}");
        let chosen = choices::Choices::read(client, old).side_models;
        let kept = merge_main(client, &setup(&["a", "tiny"]), old).unwrap();
        let after = choices::Choices::read(client, &kept);
        assert_eq!((chosen.len(), after.side_models), (1, chosen), "{kept}");
        assert_eq!(after.main.as_deref(), Some("a"));
    }
}

#[test]
fn what_cannot_be_edited_safely_is_refused() {
    for (client, old, why) in [
        (Client::Opencode, "{\"a\": 1 \"b\": 2}", "not valid JSON"),
        (Client::Opencode, "[]", "an object at its top"),
        (Client::ClaudeCode, "{\"env\": 1}", "an object as `env`"),
        (Client::Codex, "a = 1\nkey = secret", "on line 2"),
        (Client::Codex, "model_providers = 1", "a table as `model_providers`"),
        (Client::Aider, "a: [", "not valid YAML"),
        (Client::Aider, "- a", "keys and values"),
        (Client::OpenWebui, "OPENAI_API_CONFIGS=secret", "a JSON object as `OPENAI_API_CONFIGS`"),
        (Client::Continue, "models: 1", "a list as `models`"),
        (Client::Continue, "models: [{name: x}]", "safely"),
        (Client::Continue, "{name: x}", "safely"),
        (Client::Continue, "a: 1\n---\nb: 2", "safely"),
    ] {
        let said = merge_main(client, &setup(&["a"]), old).unwrap_err().to_string();
        assert!(said.contains(why) && !said.contains("secret"), "{old}: {said}");
    }
}

#[test]
fn yaml_that_would_exhaust_the_stack_or_memory_is_refused() {
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let aliases = format!("a0: &a0 x\n{}", doubling.collect::<String>());
    for old in ["- ".repeat(50_000), "? ".repeat(50_000), aliases] {
        assert_eq!(merge_main(Client::Continue, &setup(&["a"]), &old), Err(MergeError::Layout));
    }
}

proptest::proptest! {
    #[test]
    fn any_yaml_is_refused_or_merged_for_good(lines in proptest::collection::vec(
        " {0,4}(- )?(models:|models: \\[\\]|\\[\\]|name: x \\(warmbunk\\)|name: y|a: \\||\"|# c|---|)", 0..7
    )) {
        for merge in [merges(Client::Continue)[0], merges(Client::Aider)[0]] {
            if let Ok(new) = merge(&setup(&["a"]), &lines.join("\n")) {
                proptest::prop_assert!(new.contains("http://box:1/v1"));
                proptest::prop_assert_eq!(merge(&setup(&["a"]), &new), Ok(new));
            }
        }
    }
}

#[test]
fn open_webui_keeps_its_other_connections_and_follows_the_gateways_address() {
    let old = "OPENAI_API_BASE_URL='http://cloud/v1'\n";
    let first = merge_main(Client::OpenWebui, &setup(&["a"]), old).unwrap();
    let moved = Setup { url: "http://box:2".to_owned(), is_chosen: true, ..setup(&["a"]) };
    assert_eq!(
        merge_main(Client::OpenWebui, &moved, &first).unwrap(),
        "OPENAI_API_BASE_URL='http://cloud/v1'\n\
         OPENAI_API_BASE_URLS=http://cloud/v1;http://box:2/v1\n\
         OPENAI_API_CONFIGS={\"1\":{\"provider\":\"llama.cpp\",\"warmbunk\":true}}\n\
         DEFAULT_MODELS=a\n"
    );
    let odd = Setup { is_chosen: true, ..setup(&["${HOME}"]) };
    let refused = merge_main(Client::OpenWebui, &odd, "");
    assert_eq!(refused, Err(MergeError::Unwritable("${HOME}".to_owned())));
}

#[test]
fn claude_code_reads_its_key_on_windows_without_a_posix_shell() {
    let on_windows = Setup { system: System::Windows, ..setup(&["a"]) };
    let text = merge_main(Client::ClaudeCode, &on_windows, "").unwrap();
    let settings: serde_json::Value = serde_json::from_str(&text).unwrap();
    let helper = settings["apiKeyHelper"].as_str().unwrap();
    assert!(helper.starts_with("powershell ") && helper.contains(KEY_VARIABLE), "{helper}");
    assert!(!helper.contains(['$', '%']), "{helper}");
}
