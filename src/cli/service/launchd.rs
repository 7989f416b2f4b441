//! The text of a launchd agent, which macOS runs while its user is logged in.

use std::path::Path;

use super::unit::Unit;
use super::xml::escaped;
use crate::platform::system::System;

pub const FILE: &str = "warmbunk.plist";

/// The agent's property list. It is restarted after a failure, and as an interactive job it is not
/// throttled.
pub fn agent(unit: &Unit, log: &Path) -> String {
    let string = |text: &str| format!("<string>{}</string>", escaped(text));
    let mut arguments = String::new();
    for word in &unit.command {
        arguments += &format!("    {}\n", string(word));
    }
    let mut variables = String::new();
    for (name, value) in &unit.variables {
        variables += &format!("    <key>{}</key>{}\n", escaped(name), string(value));
    }
    let folder = string(&unit.folder.as_deref().unwrap_or(Path::new("/")).to_string_lossy());
    let log = string(&log.to_string_lossy());
    let stop_seconds = unit.stop_timeout().as_secs();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key><string>warmbunk</string>
  <key>ProgramArguments</key>
  <array>
{arguments}  </array>
  <key>EnvironmentVariables</key>
  <dict>
{variables}  </dict>
  <key>WorkingDirectory</key>{folder}
  <key>StandardErrorPath</key>{log}
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ProcessType</key><string>Interactive</string>
  <key>ExitTimeOut</key><integer>{stop_seconds}</integer>
</dict>
</plist>
"#
    )
}

/// What to tell the user once the agent is in `folder`.
pub fn next_steps(folder: &Path, log: &Path) -> String {
    let file = System::MacOs.quote(&folder.join(FILE).to_string_lossy());
    format!(
        "It starts at each login, and logs to {}. Start it now with:\n  \
         launchctl bootout gui/$UID/warmbunk 2>/dev/null; launchctl bootstrap gui/$UID {file}\n",
        log.display()
    )
}

#[test]
fn an_agent_keeps_its_text_as_text_and_has_time_to_drain() {
    let agent = agent(&Unit::example(&["/a b/warmbunk", "</array>é"]), Path::new("/log"));
    for part in [
        "<string>/a b/warmbunk</string>\n    <string>&#60;/array&#62;&#233;</string>\n  </array>",
        "<key>GGML_A</key><string>&#60;1%&#62;</string>",
        "<key>WorkingDirectory</key><string>R&#38;D</string>",
        "<key>ExitTimeOut</key><integer>90</integer>",
    ] {
        assert!(agent.contains(part), "{part} in {agent}");
    }
}
