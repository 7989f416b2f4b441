//! The text of a task that Windows runs when its user logs on, which needs no administrator.
//!
//! A task can set no variables, keep no log and restart no program that has failed. So it runs a
//! batch file that does.

use std::path::Path;

use super::unit::Unit;
use super::xml::escaped;
use crate::base::error::Error;

pub const TASK_FILE: &str = "warmbunk.xml";
pub const SCRIPT_FILE: &str = "warmbunk-serve.cmd";

/// The task's definition, for the script in `folder`.
///
/// By default a task would get a window and a low priority, and would end after 72 hours or when a
/// laptop is unplugged.
pub fn task(account: &str, folder: &Path) -> String {
    let account = escaped(account);
    let folder = escaped(&folder.to_string_lossy());
    format!(
        r#"<?xml version="1.0" ?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo>
    <Description>warmbunk: llama-server models taking turns on one GPU</Description>
  </RegistrationInfo>
  <Triggers>
    <LogonTrigger><UserId>{account}</UserId></LogonTrigger>
  </Triggers>
  <Principals>
    <Principal id="User">
      <UserId>{account}</UserId>
      <LogonType>InteractiveToken</LogonType>
      <RunLevel>LeastPrivilege</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>4</Priority>
  </Settings>
  <Actions Context="User">
    <Exec>
      <Command>%SystemRoot%\System32\conhost.exe</Command>
      <Arguments>--headless cmd.exe /d /c .\{SCRIPT_FILE}</Arguments>
      <WorkingDirectory>{folder}</WorkingDirectory>
    </Exec>
  </Actions>
</Task>
"#
    )
}

/// The batch file. It keeps the log of this logon and of the one before beside itself.
pub fn script(unit: &Unit) -> Result<String, Error> {
    let mut lines = vec![
        "@echo off".to_owned(),
        "setlocal DisableDelayedExpansion".to_owned(),
        // The rest of the file is read as UTF-8.
        "chcp 65001 >nul".to_owned(),
        r#"set "log=%~dp0warmbunk.log""#.to_owned(),
        r#"if exist "%log%" move /y "%log%" "%log%.old" >nul"#.to_owned(),
    ];
    for (name, value) in &unit.variables {
        lines.push(format!("set {}", with_carets(&format!("{name}={value}"))));
    }
    if let Some(folder) = &unit.folder {
        // Unlike `cd`, it takes a folder on another machine.
        lines.push(format!("pushd \"{}\"", folder.to_string_lossy().replace('%', "%%")));
    }
    let command: Vec<String> = unit.command.iter().map(|word| quoted(word)).collect();
    lines.extend([
        ":serve".to_owned(),
        format!("{} >>\"%log%\" 2>&1", command.join(" ")),
        "if %errorlevel% equ 0 exit /b".to_owned(),
        "timeout /t 5 /nobreak >nul".to_owned(),
        "goto serve".to_owned(),
    ]);
    if lines.iter().any(|line| line.contains(['\r', '\n'])) {
        let cause = "a flag or a variable has a line break, which a batch file cannot hold";
        return Err(Error::permanent(cause, "put that setting into the preset"));
    }
    Ok(lines.join("\r\n") + "\r\n")
}

/// What to tell the user once the files are in `folder`.
pub fn next_steps(folder: &Path) -> String {
    format!(
        "Its log will be warmbunk.log, beside them. Start it, now and at each logon, with:\n  \
         schtasks /Create /F /TN warmbunk /XML \"{}\"\n  schtasks /Run /TN warmbunk\n",
        folder.join(TASK_FILE).display()
    )
}

/// Escapes text that stands outside quotes in a batch file.
fn with_carets(text: &str) -> String {
    let escape = |letter: char| match letter {
        '%' => "%%".to_owned(),
        '^' | '&' | '|' | '<' | '>' | '"' => format!("^{letter}"),
        _ => letter.to_string(),
    };
    text.chars().map(escape).collect()
}

/// Quotes one argument in a batch file. A quote in it is doubled, so that cmd too sees all of it as
/// quoted. So are the backslashes before any quote, which would else escape that.
fn quoted(word: &str) -> String {
    let piece = |piece: &str| {
        let final_backslashes = &piece[piece.trim_end_matches('\\').len()..];
        format!("\"{}{final_backslashes}\"", piece.replace('%', "%%"))
    };
    word.split('"').map(piece).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_keeps_its_text_as_text() {
        let unit = Unit::example(&[r"C:\a b\warmbunk.exe", r"D:\100%\", r#"{"a":"&"}"#]);
        let text = script(&unit).unwrap();
        for line in [
            "set GGML_A=^<1%%^>",
            r#"pushd "R&D""#,
            r#""C:\a b\warmbunk.exe" "D:\100%%\\" "{""a"":""&""}" >>"%log%" 2>&1"#,
        ] {
            assert!(text.split("\r\n").any(|found| found == line), "{line} in {text}");
        }
        assert!(script(&Unit::example(&["a\nb"])).is_err());
    }

    #[test]
    fn the_task_is_the_users_own_and_has_no_time_limit() {
        let task = task(r"PC\Zoë", Path::new("R&D"));
        assert_eq!(task.matches(r"<UserId>PC\Zo&#235;</UserId>").count(), 2);
        assert!(task.contains(">R&#38;D<") && task.contains("<ExecutionTimeLimit>PT0S<"));
    }
}
