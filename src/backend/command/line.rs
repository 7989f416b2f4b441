//! A command of the preset whose program has been found.

use std::fmt;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::backend::llama::environment::withhold_own_variables;
use crate::base::diagnostic::{Diagnostic, shorten};
use crate::base::redact;
use crate::config::command::{CommandTemplate, PID, PORT};
use crate::config::policy::Variables;
use crate::models::paths;

/// A program with its arguments and variables, in which only `${PORT}` and `${PID}` are still open.
#[derive(Clone)]
pub struct FoundCommand {
    pub program: PathBuf,
    args: Vec<String>,
    variables: Variables,
}

impl FoundCommand {
    /// Looks the program up as a shell would, or else beside the `preset`. It blocks on the disk.
    pub fn find(
        template: &CommandTemplate,
        section_variables: &Variables,
        preset: &Path,
    ) -> Result<Self, Diagnostic> {
        let all = section_variables.clone().into_iter().chain(template.variables.clone());
        let variables: Variables =
            all.map(|(name, text)| (name, paths::with_home(&text))).collect();
        let args = template.args.iter().map(|word| paths::with_home(word)).collect();
        if let Some(program) = find_program(&template.program, &variables, preset) {
            return Ok(Self { program, args, variables });
        }
        // The quotes of a path with spaces that stands alone have been taken for the preset's.
        match find_program(&template.text, &variables, preset) {
            Some(program) => Ok(Self { program, args: Vec::new(), variables }),
            None => Err(not_found(&template.program, preset)),
        }
    }

    /// The command for a server with this `port` and process id.
    pub fn command(&self, port: u16, pid: Option<u32>) -> Command {
        let fill = |text: &String| {
            let text = text.replace(PORT, &port.to_string());
            match pid {
                Some(pid) => text.replace(PID, &pid.to_string()),
                None => text,
            }
        };
        let mut command = Command::new(&self.program);
        withhold_own_variables(&mut command);
        // Python would otherwise hold its last lines back until its buffer is full.
        command.env("PYTHONUNBUFFERED", "1");
        command.envs(self.variables.iter().map(|(name, text)| (name, fill(text))));
        command.args(self.args.iter().map(fill));
        command
    }

    /// The keys and tokens among its arguments and variables.
    pub fn secrets(&self) -> Vec<String> {
        let variables = self.variables.iter().map(|(name, text)| format!("env.{name} = {text}"));
        let text = variables.chain([shell_words::join(&self.args)]).collect::<Vec<_>>().join("\n");
        // A flag may list several keys, and in a shell's script a semicolon may follow it.
        let secrets = redact::secrets_in(&text).flat_map(|found| found.as_str().split([',', ';']));
        secrets.map(|secret| secret.trim_matches(['"', '\'']).to_owned()).collect()
    }
}

impl fmt::Debug for FoundCommand {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.program.fmt(formatter)
    }
}

fn is_path(written: &str) -> bool {
    Path::new(&paths::with_home(written)).components().count() > 1
}

fn find_program(written: &str, variables: &Variables, preset: &Path) -> Option<PathBuf> {
    if is_path(written) {
        return paths::places(written, preset).iter().find_map(|path| which::which(path).ok());
    }
    let search_path = variables.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
    which::which_in_global(written, search_path).ok()?.next()
}

fn not_found(written: &str, preset: &Path) -> Diagnostic {
    let name = shorten(written);
    if !is_path(written) {
        let hint = "install it, or write its whole path; no shell runs the command, so a shell's own words need `sh -c '...'`";
        return Diagnostic::error(format!("{name} is not on PATH"), hint);
    }
    if paths::places(written, preset).iter().any(|path| path.exists()) {
        let hint = "make it executable, or put its interpreter before it";
        return Diagnostic::error(format!("{name} is not an executable file"), hint);
    }
    let hint = "check the path, and put it in quotes if it has a space";
    Diagnostic::error(format!("{name} does not exist"), hint)
}

#[test]
fn each_key_in_a_shells_script_is_found() {
    let args = ["-c", "serve --api-key one,two; echo done"].map(str::to_owned).to_vec();
    let command = FoundCommand { program: "sh".into(), args, variables: Variables::new() };
    assert_eq!(command.secrets()[..2], ["one", "two"]);
}
