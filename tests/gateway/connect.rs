//! `warmbunk connect`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use gguf_rs_lib::prelude::{GGUFBuilder, MetadataValue};
use serde_json::{Value, json};

use crate::support::{Home, TWO_MODELS, assert_says, real_engine, real_model, stand_in_engine};

fn home(preset: &str) -> Home {
    Home::new(preset).with_variable("LLAMA_ARG_PORT", "8123")
}

fn write_header(home: &Home, name: &str, architecture: &str, key: &str, value: MetadataValue) {
    let builder = GGUFBuilder::new()
        .add_metadata("general.architecture", MetadataValue::String(architecture.to_owned()))
        .add_metadata(key, value);
    fs::write(home.path(name), builder.build_to_bytes().unwrap().0).unwrap();
}

fn provider(home: &Home, args: &str) -> Value {
    home.json(&format!("connect opencode {args}"))["provider"]["warmbunk"].take()
}

#[test]
fn each_chat_model_is_listed_with_what_it_can_do() {
    let home = home(
        "[*]\nmodel = small.gguf\n\
         [plain]\n\
         [agent]\nmodel = agent.gguf\nctx-size = 4096\nmmproj = eyes.gguf\n\
         [quiet]\nmodel = agent.gguf\nchat-template-kwargs = {\"enable_thinking\": false}\n\
         [old]\nmodel = agent.gguf\njinja = off\nmmproj = ears.gguf\n\
         [filed]\nchat-template-file = tools.jinja\n\
         [embed]\nembeddings = on\n\
         [pooled]\nmodel = pooled.gguf\n\
         [broken]\nmodel = missing.gguf\n",
    );
    let template = MetadataValue::String(format!("{:999}{{{{ tools }}}}<think>", ""));
    write_header(&home, "agent.gguf", "toy", "tokenizer.chat_template", template);
    write_header(&home, "pooled.gguf", "toy", "toy.pooling_type", MetadataValue::U32(1));
    write_header(&home, "eyes.gguf", "clip", "clip.has_vision_encoder", MetadataValue::Bool(true));
    write_header(&home, "ears.gguf", "clip", "clip.has_audio_encoder", MetadataValue::Bool(true));
    home.write("tools.jinja", "{{ tools }}");
    let models = provider(&home, "")["models"].take();
    let abilities = models.as_object().unwrap().iter().map(|(id, model)| {
        let has =
            ["tool_call", "reasoning", "attachment"].into_iter().filter(|it| model[it] == true);
        format!("{id}: {}", has.collect::<Vec<_>>().join(" "))
    });
    assert_eq!(
        abilities.collect::<Vec<_>>(),
        [
            "agent: tool_call reasoning attachment",
            "filed: tool_call",
            "old: reasoning",
            "plain: ",
            "quiet: tool_call"
        ]
    );
    let (code, said) = home.run("connect opencode");
    assert_eq!(code, 0);
    assert_says(&said, &["\"model\": \"warmbunk/agent\"", "'broken' is left out", "missing.gguf"]);
    for (model, why) in [("embed", "embeds"), ("broken", "missing.gguf"), ("agnt", "'agent'")] {
        let (code, said) = home.run(&format!("connect opencode --model {model}"));
        assert_eq!(code, 1);
        assert_says(&said, &[why]);
    }
}

#[test]
fn the_context_is_what_one_request_may_use() {
    let home =
        home(&format!("{TWO_MODELS}ctx-size = 2048\nparallel = 2\n[later]\nhf-repo = x/y\n"));
    let models = provider(&home, "")["models"].take();
    assert_eq!(models["a"]["limit"], json!({"context": 4096, "output": 1024}));
    assert_eq!(models["b"]["limit"], json!({"context": 1024, "output": 256}));
    assert_eq!(
        (&models["later"]["limit"], &models["later"]["name"]),
        (&json!(null), &json!("later"))
    );
    let env = &home.json("connect claude-code --model first")["env"];
    assert_eq!([&env["ANTHROPIC_MODEL"], &env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]], ["a", "4096"]);
    assert_eq!(env["CLAUDE_CODE_ATTRIBUTION_HEADER"], "0");
}

#[test]
fn a_sections_options_decide_its_output_and_reasoning() {
    let home = home(
        "[*]\nmodel = small.gguf\nreasoning = on\n[short]\nn-predict = 100\n\
         [long]\nn-predict = 9000\nreasoning-budget = 0\n[free]\nn-predict = -1\nreasoning = off\n",
    );
    let more = ["--n-predict N", "--reasoning [on|off|auto]", "--reasoning-budget N"];
    home.write("more.txt", &more.map(|flag| format!("{flag:40}an option\n")).concat());
    let stand_in = stand_in_engine().display();
    home.write_script(
        "engine",
        &format!("'{stand_in}' \"$@\"\n[ \"$1\" != --help ] || cat more.txt"),
    );
    let models = provider(&home, "--engine ./engine")["models"].take();
    let found = ["short", "long", "free"]
        .map(|id| [&models[id]["limit"]["output"], &models[id]["reasoning"]]);
    assert_eq!(json!(found), json!([[100, true], [2048, false], [1024, false]]));
}

#[test]
fn the_address_is_one_that_a_client_can_use() {
    let home = home(TWO_MODELS);
    for (args, url) in [
        ("", "http://127.0.0.1:8123/v1"),
        ("--host 0.0.0.0 --port 9", "http://127.0.0.1:9/v1"),
        ("--host ::1", "http://[::1]:8123/v1"),
        ("--url https://box.example/llm/v1/", "https://box.example/llm/v1"),
    ] {
        assert_eq!(provider(&home, args)["options"]["baseURL"], url);
    }
    for args in ["--url box:80", "--url http://me:word@box", "--port 0", "--host /run/x.sock"] {
        assert_eq!(home.run(&format!("connect opencode {args}")).0, 2, "{args}");
    }
}

#[test]
fn each_config_goes_where_its_client_looks_and_holds_no_key() {
    let home = home(TWO_MODELS)
        .with_variable("WARMBUNK_API_KEY", "hunter2")
        .with_variable("LLAMA_API_KEY", "hunter2")
        .with_variable("CODEX_HOME", "elsewhere");
    for (client, path) in [
        ("opencode", ".config/opencode/opencode.json"),
        ("claude-code", ".claude/settings.json"),
        ("codex", "elsewhere/config.toml"),
        ("aider", ".aider.model.settings.yml"),
        ("continue", ".continue/config.yaml"),
        ("cline", ".cline/data/settings/models.json"),
        ("zed", ".config/zed/settings.json"),
        ("open-webui", "open-webui.env"),
    ] {
        let (_, printed) = home.run(&format!("connect {client}"));
        assert!(!home.path(path).exists());
        assert_eq!(home.run(&format!("connect {client} --write")).0, 0);
        assert_says(&printed, &[&home.read(path), "http://127.0.0.1:8123"]);
        assert!(!printed.contains("hunter2"));
    }
}

#[test]
fn each_change_leaves_a_private_backup_of_its_own() {
    let home = home(TWO_MODELS);
    let path = ".config/opencode/opencode.jsonc";
    let original = "{\n  // mine\n  \"theme\": \"dark\"\n}\n";
    home.write(path, original);
    assert_says(&home.run("connect opencode --write").1, &["opencode.jsonc.backup-1"]);
    let first = home.read(path);
    assert_says(&first, &["// mine", "dark", "warmbunk/a"]);
    assert_says(&home.run("connect opencode --write").1, &["up to date"]);
    assert_eq!(home.json("connect opencode --write --model b")["files"][0]["changed"], true);
    let backups = [1, 2].map(|number| format!("{path}.backup-{number}"));
    assert_eq!([home.read(&backups[0]), home.read(&backups[1])], [original, &first]);
    assert_eq!(fs::metadata(home.path(&backups[0])).unwrap().permissions().mode() & 0o77, 0);
}

#[test]
fn one_bad_file_leaves_all_as_they_are() {
    let home = home(TWO_MODELS);
    home.write("project/.aider.conf.yml", "read: [a\n");
    let (code, said) = home.run("connect aider --write --config project/.aider.conf.yml");
    assert_eq!(code, 1);
    assert_says(
        &said,
        &["nothing is changed", ".aider.conf.yml is not valid YAML", "hint: correct"],
    );
    assert_eq!(fs::read_dir(home.path("project")).unwrap().count(), 1);
    assert_eq!(home.read("project/.aider.conf.yml"), "read: [a\n");
}

#[test]
fn a_small_context_and_a_side_model_are_spoken_of() {
    let home = home(&format!("{TWO_MODELS}ctx-size = 2048\n"));
    let (_, said) = home.run("connect claude-code --model b --write");
    assert_says(&said, &["'b' has a context of 2048 tokens", "warmbunk set b ctx-size 32768"]);
    // The warning is of the model that the config has chosen, not of the first.
    assert_says(&home.run("connect claude-code --write").1, &["'b' has a context of 2048"]);

    let path = ".config/opencode/opencode.json";
    for (name, says, stays) in [("b", "stays 'b'", true), ("gone", "is taken out", false)] {
        home.write(path, &json!({"small_model": format!("warmbunk/{name}")}).to_string());
        assert_says(&home.run("connect opencode --write").1, &["`small_model`", says]);
        assert_eq!(home.read(path).contains("small_model"), stays);
    }
}

#[test]
fn doctor_tries_a_real_tool_call_and_connect_believes_it_until_the_template_changes() {
    let preset = format!(
        "[a]\nmodel = {}\nthreads = 1\nctx-size = 256\nchat-template-file = own.jinja\n",
        real_model().display()
    );
    let home = Home::new(&preset).with_engine(real_engine());
    // It has the word that `connect` goes by, and shows the model no tool.
    let template = "{# tools #}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}\
        <|im_end|>\n{% endfor %}<|im_start|>assistant\n";
    let calls_tools = |home: &Home| provider(home, "--port 1")["models"]["a"]["tool_call"].take();
    let try_call = |home: &Home, way: &str| {
        assert_eq!(calls_tools(home), true);
        let (code, said) = home.run("doctor a");
        assert_says(&said, &[way, "answered without calling the tool", "chat-template-file"]);
        assert_eq!((code, calls_tools(home)), (1, json!(false)));
    };
    home.write("own.jinja", template);
    try_call(&home, "loading 'a'");
    assert_eq!(home.run("set a ctx-size 512").0, 0);
    assert_says(&home.run("connect codex --port 1").1, &["answered without calling the tool"]);

    home.write("own.jinja", &format!("{{# edited #}}{template}"));
    let gateway = home.serve("");
    try_call(&gateway, "through the running gateway");
    assert_eq!(gateway.json("ps")["models"][0]["state"], "loaded");
}

#[test]
fn a_peer_is_the_main_model_only_if_it_is_named_or_alone() {
    let peer = "[far]\ngateway.url = http://127.0.0.1:1\n";
    let both = format!("{peer}[near]\nmodel = small.gguf\n");
    for (preset, args, main) in
        [(&*both, "", "near"), (&both, "--model far", "far"), (peer, "", "far")]
    {
        let config = home(preset).json(&format!("connect opencode {args}"));
        assert_eq!(config["model"], format!("warmbunk/{main}"));
    }
}
