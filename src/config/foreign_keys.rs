//! What people write who come from llama-swap, Ollama or vLLM, or who guess, and what they mean.

/// Each key, and the words for it that no spelling would lead to. They are normalised.
const TRANSLATIONS: [(&str, &[&str]); 21] = [
    ("alias", &["aliases", "name", "names", "model-name", "served-model-name"]),
    ("batch-size", &["num-batch", "n-batch"]),
    ("cache-type-k", &["kv-cache-type", "kv-cache-dtype", "kv-type"]),
    (
        "ctx-size",
        &[
            "context",
            "context-length",
            "context-size",
            "context-window",
            "ctx",
            "ctx-len",
            "max-context",
            "max-model-len",
            "n-ctx",
            "num-ctx",
        ],
    ),
    ("flash-attn", &["flash-attention"]),
    ("gateway.command", &["gateway.cmd"]),
    ("gateway.health", &["checkendpoint"]),
    ("gateway.model", &["usemodelname"]),
    ("gateway.stop", &["cmdstop"]),
    ("gateway.url", &["proxy", "base-url", "gateway.proxy"]),
    ("gateway.engine", &["binary", "executable", "llama-server"]),
    ("gateway.load-timeout", &["healthchecktimeout"]),
    ("gateway.pin", &["persistent", "pinned"]),
    ("gateway.ttl", &["globalttl", "idle-timeout", "keep-alive", "keepalive"]),
    ("hf-repo", &["huggingface", "repo", "repository"]),
    ("load-on-startup", &["autostart", "preload"]),
    ("mmproj", &["projector", "vision"]),
    ("model", &["file", "from", "gguf", "model-file", "model-path", "weights"]),
    ("n-gpu-layers", &["gpu", "layers", "num-gpu", "offload"]),
    ("n-predict", &["max-tokens", "num-predict"]),
    ("threads", &["n-threads", "num-thread", "num-threads"]),
];

/// The key that `typed` stands for.
pub fn translation(typed: &str) -> Option<&'static str> {
    TRANSLATIONS.iter().find(|(_, words)| words.contains(&typed)).map(|(key, _)| *key)
}

/// What to do in place of `typed`, where that is more than to write another key.
pub fn advice(typed: &str) -> Option<&'static str> {
    Some(match typed {
        "env" | "environment" => "write `env.NAME = value`, on a line for each variable",
        "config" | "config-file" => {
            "pass an ini file as `--models-preset FILE`, or llama-swap's YAML as `--config FILE`"
        }
        "watch-config" => "leave it out: an edit of the preset always applies when it is saved",
        "listen" => "pass `--host` and `--port` to `warmbunk serve`",
        "cmd" => {
            "paste a llama-server command on a line of its own, without `cmd`; any other server's goes into `gateway.command`"
        }
        "gateway.force" | "gateway.default" => {
            "add a field's name, as in `gateway.force.temperature = 0`"
        }
        "macros" => "write what all models share under `[*]`",
        _ => return None,
    })
}
