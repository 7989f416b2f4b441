//! The reference pages list exactly what the product has, and troubleshooting quotes real messages.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::json;

use crate::page::{Page, Section};
use crate::shell::help;
use crate::source::{code_in, matches};
use crate::support::{CARD, CHAT, Home, TWO_MODELS};

type Names = BTreeSet<String>;

#[track_caller]
fn assert_same(what: &str, documented: &Names, real: &Names) {
    let missing: Vec<_> = real.difference(documented).collect();
    let stale: Vec<_> = documented.difference(real).collect();
    assert!(!real.is_empty(), "no {what} found");
    assert!(missing.is_empty() && stale.is_empty(), "{what}: add {missing:?}, remove {stale:?}");
}

/// The commands that a help text lists.
fn commands_in(help: &str) -> Names {
    let mut commands: Names = matches(r"(?m)^  ([a-z]+)  ", help);
    commands.remove("help");
    commands
}

/// The help of a command, followed by that of its subcommands.
fn whole_help(command: &str) -> String {
    let own = help(&[command]);
    let others: String = commands_in(&own).iter().map(|sub| help(&[command, sub])).collect();
    own + &others
}

/// The flags in a section's table and after its "Also:", with those of the sections linked there.
fn documented_flags(page: &Page, section: &Section) -> Names {
    let terms = [section.rows.concat(), section.also.clone()].concat();
    let mut flags: Names = matches(r"(?m)^(--[a-z-]+)", &terms.join("\n"));
    for link in &section.also_links {
        flags.extend(documented_flags(page, page.section(&link[1..]).unwrap()));
    }
    flags
}

#[test]
fn commands_and_their_flags() {
    let page = Page::read("docs/commands.md");
    let titles = page.sections.iter().map(|section| section.title.clone());
    let documented: Names = titles.filter(|title| title.starts_with(char::is_lowercase)).collect();
    assert_same("commands", &documented, &commands_in(&help(&[""; 0])));
    for command in documented {
        let mut flags: Names = matches(r"(?m)^(?:  -\w, | {6})(--[a-z-]+)", &whole_help(&command));
        let mut documented = documented_flags(&page, page.section(&command).unwrap());
        flags.insert("--help".into());
        documented.insert("--help".into());
        assert_same(&format!("flags of `{command}`"), &documented, &flags);
    }
}

#[test]
fn variables() {
    let page = Page::read("docs/commands.md");
    let code: Vec<String> = page.sections.iter().flat_map(|section| section.code.clone()).collect();
    let documented: Names = matches(r"(?m)^([A-Z]+(_[A-Z]+)+)(=0)?$", &code.join("\n"));

    let helps: String = commands_in(&help(&[""; 0])).iter().map(|name| whole_help(name)).collect();
    let mut real: Names = matches(r"\[env: ([A-Z_]+)", &helps);
    let source = code_in("src");
    real.extend(matches::<Names>(r#""((WARMBUNK|GITHUB|OLLAMA)(_[A-Z]+)+)""#, &source));
    real.extend(matches::<Names>(r#""([A-Z]+(_[A-Z]+)+)""#, &code_in("src/models")));
    // Any other may be listed, if the source names it.
    real.extend(documented.iter().filter(|name| source.contains(&format!("\"{name}\""))).cloned());
    assert_same("variables", &documented, &real);
}

#[test]
fn keys() {
    let documented: Names = Page::read("docs/keys.md").terms().cloned().collect();
    let policy = code_in("src/config/policy.rs");
    let list: String = matches(r"(?s)const KEYS[^=]*= &?\[(.*?)\]", &policy);
    let mut real: Names = matches(r#""(.*?)""#, &list);
    real.extend(["env.NAME", "gateway.default.FIELD", "gateway.force.FIELD"].map(String::from));
    assert_same("keys", &documented, &real);
}

/// Each route of the reference. A path without a method has that of the one before it.
fn documented_routes() -> Vec<(Method, String)> {
    let mut routes = Vec::new();
    for row in Page::read("docs/api.md").sections.iter().flat_map(|section| &section.rows) {
        let mut method = None;
        for term in row {
            let (name, path) = term.split_once(' ').unwrap_or(("", term));
            if path.starts_with('/') {
                method = name.parse::<Method>().ok().or(method);
                routes.extend(method.clone().map(|method| (method, path.to_owned())));
            }
        }
    }
    routes
}

/// The paths in the router's tables, and those by which the dialects know a proxied request.
fn real_paths() -> Names {
    let code = code_in("src/api");
    let mut paths: Names = matches(r#"\.route\(\s*"(/[^"]*)""#, &code);
    paths.extend(matches::<Names>(r#"const (?:\w+_)?PATH: &str = "(/[^"]*)""#, &code));
    for arm in matches::<Vec<_>>(r"(?m)^(.*)=> (\{\s*)?Some\(Route::", &code) {
        paths.extend(matches::<Names>(r#""(/[^"]*)""#, &arm));
    }
    paths
}

#[test]
fn every_route_is_listed() {
    let routes = documented_routes();
    let mut missing = real_paths();
    missing.retain(|path| {
        // One with a parameter or a final slash stands for all that start alike.
        let start = path.split('{').next().unwrap();
        let is_prefix = start.len() > 1 && start.ends_with('/');
        !routes.iter().any(|(_, listed)| {
            listed == path
                || *listed == format!("/v1{path}")
                || is_prefix && format!("{listed}/").starts_with(start)
        })
    });
    assert!(missing.is_empty(), "add {missing:?}");
}

#[test]
fn every_listed_route_exists() {
    let gateway = Home::new(TWO_MODELS).serve("--no-models-autoload");
    let is_known = |method: Method, path: &str| {
        let mut request = gateway.request(method, &format!("{path}?model=a")).body("{}");
        if path == "/v1/realtime" {
            request = request.header("connection", "upgrade").header("upgrade", "websocket");
        }
        let response = request.send().unwrap();
        // Only an error's body is read, since some routes stream without end.
        response.status() != 404 || !response.text().unwrap().contains("no route for")
    };
    assert!(!is_known(Method::GET, "/v1/none") && !is_known(Method::POST, "/v1/none"));
    for (method, path) in documented_routes() {
        let path = path.replace("NAME", "a").replace("MODEL", "a").replace("ID", "0");
        let path = path.replace("ROUTE", "completions");
        assert!(is_known(method.clone(), &path), "remove {method} {path}");
    }
}

#[test]
fn metrics() {
    let page = Page::read("docs/watching.md");
    let terms = page.section("metrics").unwrap().rows.concat();
    let documented: Names = terms.iter().map(|name| name.replace("_total", "")).collect();
    let preset = "[a]\nmodel = small.gguf\nngl = 99\nvram-mib = 600\n";
    let gateway = Home::new(preset).with_card(CARD).serve("");
    // A metric is left out until it has a value.
    let timings = json!({"cache_n": 1, "prompt_n": 9, "prompt_ms": 1.0, "predicted_n": 5,
        "predicted_ms": 1.0});
    gateway.post(CHAT, json!({"model": "a", "timings": timings})).assert_ok();
    gateway.await_log("generated=5");
    gateway.await_log("a takes");
    let scrape = gateway.get("/metrics").text;
    assert_same("metrics", &documented, &matches(r"# TYPE warmbunk_(\w+)", &scrape));
}

#[test]
fn troubleshooting_quotes_messages_of_the_source() {
    let source = code_in("src");
    let page = Page::read("docs/troubleshooting.md");
    let gone: Vec<_> = page.terms().filter(|message| !source.contains(*message)).collect();
    assert!(page.terms().count() > 0 && gone.is_empty(), "no longer in the source: {gone:?}");
}
