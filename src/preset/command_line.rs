//! llama-server flags given to the gateway, which apply to every section.

use super::scope::unknown_key;
use super::{LISTENER_OPTIONS, Options, ROUTER_OPTIONS, Value, values};
use crate::diagnostic::Diagnostic;
use crate::flags::{Flag, FlagTable, undashed};

pub fn read_command_line(words: &[String], flags: &FlagTable) -> Result<Options, Diagnostic> {
    let mut options = Options::default();
    let mut words = words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let (name, attached) = match word.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (word, None),
        };
        if !name.starts_with('-') {
            let hint = "options start with a dash; `warmbunk --help` lists the commands";
            return Err(Diagnostic::error(format!("unexpected word `{word}`"), hint));
        }
        let spelling = flags
            .find(&undashed(name).replace('_', "-"))
            .ok_or_else(|| unknown_key(name, flags))?;
        let flag = &spelling.flag;
        refuse_unless_shared(name, flag)?;
        let wanted = flag.value_count();
        if wanted == 0 && attached.is_none() {
            options.set(flag, Value::Switch(!spelling.negative), None);
            continue;
        }
        let given: Vec<&str> = attached.into_iter().chain(&mut words).take(wanted.max(1)).collect();
        if given.len() < wanted {
            let hint = format!("write `{name} {}`", flag.placeholder);
            return Err(Diagnostic::error(format!("`{name}` needs a value"), hint));
        }
        match values::read(name, spelling, &given.join(" ")) {
            (_, Some(problem)) if problem.is_error() => return Err(problem),
            (value, _) => options.set(flag, value, None),
        }
    }
    Ok(options)
}

fn refuse_unless_shared(name: &str, flag: &Flag) -> Result<(), Diagnostic> {
    if flag.is_any(&["model", "hf-repo", "model-url", "docker-repo", "mmproj", "alias"]) {
        let hint = format!("write `{} = ...` in that model's section", flag.key());
        return Err(Diagnostic::error(format!("`{name}` belongs to one model"), hint));
    }
    let hint = if flag.is_any(LISTENER_OPTIONS) {
        "leave it out; a reverse proxy in front can add TLS, a path prefix or static files"
    } else if flag.is_any(ROUTER_OPTIONS) {
        "leave it out, and give each model a section in the preset file"
    } else {
        return Ok(());
    };
    Err(Diagnostic::error(format!("warmbunk does not support `{name}`"), hint))
}
