//! llama-swap's flags, with one dash or two, respelt as warmbunk's.

use std::ffi::OsString;

/// The commands that take the flags of `serve`, and `check`.
const COMMANDS: [&str; 4] = ["serve", "service", "doctor", "check"];

/// Each flag that takes a value, and warmbunk's name for it.
const RENAMED: [(&str, &str); 4] = [
    ("config", "--config"),
    ("config-dir", "--config-dir"),
    ("tls-cert-file", "--ssl-cert-file"),
    ("tls-key-file", "--ssl-key-file"),
];

/// Respells llama-swap's flags in a command line whose first word is a command's name.
pub fn respell(words: Vec<OsString>) -> Vec<OsString> {
    if !words.first().is_some_and(|command| COMMANDS.iter().any(|name| command == name)) {
        return words;
    }
    let mut respelt = Vec::new();
    // These go first, so that warmbunk's own flags win.
    let mut for_listener: Vec<OsString> = Vec::new();
    let mut words = words.into_iter();
    respelt.extend(words.next());
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        let flag = text.strip_prefix("--").or(text.strip_prefix('-')).unwrap_or_default();
        let (name, attached) =
            flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let is_on = !matches!(attached, Some("false" | "0"));
        let mut value = || attached.map(OsString::from).or_else(|| words.next());
        match (name, RENAMED.iter().find(|(theirs, _)| *theirs == name)) {
            ("version", _) if text == "-version" => return vec!["--version".into()],
            // An edit always applies when it is saved.
            ("watch-config", _) => {}
            ("validate", _) if is_on => respelt[0] = "check".into(),
            ("validate", _) => {}
            ("listen", _) => {
                for_listener.extend(listen_flags(&value().unwrap_or_default().to_string_lossy()))
            }
            ("tls-cert-file" | "tls-key-file", Some((_, ours))) => {
                let file = value();
                if file.as_ref().is_some_and(|file| !file.is_empty()) {
                    for_listener.insert(0, "--port=8443".into());
                }
                for_listener.extend([ours.into()].into_iter().chain(file));
            }
            (_, Some((_, ours))) => respelt.extend([ours.into()].into_iter().chain(value())),
            _ => respelt.push(word),
        }
    }
    if respelt[0] != "check" {
        respelt.splice(1..1, for_listener);
    }
    respelt
}

/// The flags for an address of the form `HOST:PORT`. No host means every address.
fn listen_flags(address: &str) -> [OsString; 2] {
    let (host, port) = address.rsplit_once(':').unwrap_or(("", address));
    let host = if host.is_empty() { "0.0.0.0" } else { host };
    [format!("--host={host}").into(), format!("--port={port}").into()]
}

#[test]
fn each_flag_has_its_counterpart() {
    for (theirs, ours) in [
        (
            "serve -config a -listen :9292 -watch-config",
            "serve --host=0.0.0.0 --port=9292 --config a",
        ),
        (
            "serve --config=a --listen=[::1]:1 --port 2",
            "serve --host=[::1] --port=1 --config a --port 2",
        ),
        ("serve -config-dir=d -watch-config=true -c 8", "serve --config-dir d -c 8"),
        ("serve -tls-cert-file c", "serve --port=8443 --ssl-cert-file c"),
        (
            "serve -listen h:1 -tls-key-file k",
            "serve --port=8443 --host=h --port=1 --ssl-key-file k",
        ),
        ("serve -listen :1 -validate -config a", "check --config a"),
        ("serve -validate=false", "serve"),
        ("serve -version", "--version"),
        ("run a -listen", "run a -listen"),
    ] {
        let words = respell(theirs.split(' ').map(OsString::from).collect());
        assert_eq!(words.join(" ".as_ref()), ours);
    }
}
