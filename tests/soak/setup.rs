//! The gateway under test and its peer, on stand-in engines or on a real one.

use std::path::{Path, PathBuf};

use crate::support::tiny::{self, Kind};
use crate::support::{CARD, Gateway, Home, stand_in_engine};

/// The first three take turns. `small` and `variant` share a process. `command` is a server of
/// another kind, and `peer` is on another gateway.
pub const MODELS: [&str; 8] = ["a", "b", "c", "small", "variant", "brief", "command", "peer"];

const STAND_INS: &str = "\
[*]
ngl = 99
gateway.hold = 2ms
gateway.patience = 20ms
gateway.heartbeat-after = 200ms
gateway.stall-timeout = 500ms
gateway.load-timeout = 1s
gateway.warm-disk = 1GiB
stop-timeout = 500ms
model = large.gguf
vram-mib = 10500
[a]
c = 8192
[b]
c = 16384
[c]
c = 12288
[small]
model = small.gguf
vram-mib = 500
temp = 0.1
[variant]
model = small.gguf
vram-mib = 500
temp = 0.9
[brief]
model = small.gguf
vram-mib = 600
gateway.ttl = 10ms
";

/// With no card, these take turns under `--models-max`. Each context holds the conversations of
/// all four slots at once.
const REAL: &str = "\
[*]
gateway.hold = 20ms
gateway.patience = 500ms
gateway.heartbeat-after = 200ms
gateway.stall-timeout = 3s
gateway.load-timeout = 5s
gateway.warm-disk = 1GiB
stop-timeout = 1s
model = tiny.gguf
threads = 1
c = 7168
[a]
c = 8192
[b]
c = 16384
[c]
c = 12288
[small]
temp = 0.1
[variant]
temp = 0.9
[brief]
c = 6144
gateway.ttl = 10ms
";

/// The two gateways, which have just been started.
pub struct Setup {
    pub gateway: Gateway,
    pub peer: Gateway,
    /// The text of the gateway's preset.
    pub preset: String,
}

/// The llama-server that `WARMBUNK_SOAK_ENGINE` names.
pub fn real_engine() -> Option<PathBuf> {
    Some(std::path::absolute(std::env::var_os("WARMBUNK_SOAK_ENGINE")?).unwrap())
}

pub fn start(real_engine: Option<&Path>) -> Setup {
    let Some(engine) = real_engine else {
        let peer = Home::new("[peer]\nmodel = small.gguf\n");
        let home = Home::new("").with_card(CARD);
        let command = command_line(stand_in_engine(), &home.path("small.gguf"), "--vram-mib 400");
        return with_others(home, STAND_INS, &command, peer);
    };
    let home = |preset| {
        let home = Home::new(preset).with_engine(engine).with_variable("LLAMA_ARG_MODELS_MAX", "3");
        tiny::write(&home.path("tiny.gguf"), Kind::Plain, 1);
        home
    };
    let peer = home("[peer]\nmodel = tiny.gguf\nthreads = 1\nc = 8192\n");
    let home = home("");
    let command = command_line(engine, &home.path("tiny.gguf"), "-t 1 -c 8192");
    with_others(home, REAL, &command, peer)
}

fn command_line(engine: &Path, model: &Path, flags: &str) -> String {
    format!("'{}' -m '{}' {flags}", engine.display(), model.display())
}

fn with_others(home: Home, sections: &str, command: &str, peer: Home) -> Setup {
    let peer = peer.serve("");
    let preset = format!(
        "{sections}[command]\n\
        gateway.command = {command} --alias command --host 127.0.0.1 --port ${{PORT}}\n\
        [peer]\ngateway.url = http://{}\n\
        gateway.stall-timeout = 5s\n",
        peer.address
    );
    home.write("models-preset.ini", &preset);
    Setup { gateway: home.serve(""), peer, preset }
}
