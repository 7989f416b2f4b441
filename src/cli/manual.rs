//! The man page and the shells' completions, made from the flags themselves.

use std::io;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

/// The script that completes warmbunk's commands and flags in `shell`.
pub fn completions(mut command: Command, shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "warmbunk", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// The man page, with a section for each command.
pub fn man_page(command: Command) -> String {
    let mut page = Vec::new();
    let _ = write_page(command.disable_help_subcommand(true), &mut page);
    String::from_utf8_lossy(&page).into_owned()
}

fn write_page(mut command: Command, page: &mut Vec<u8>) -> io::Result<()> {
    command.build();
    let whole = Man::new(command.clone());
    whole.render_title(page)?;
    whole.render_name_section(page)?;
    whole.render_synopsis_section(page)?;
    for subcommand in command.get_subcommands() {
        let part = Man::new(subcommand.clone());
        let mut text = Vec::new();
        part.render_description_section(&mut text)?;
        part.render_synopsis_section(&mut text)?;
        part.render_options_section(&mut text)?;
        let heading = format!(".SH \"WARMBUNK {}\"", subcommand.get_name().to_uppercase());
        let text = String::from_utf8_lossy(&text).replace(".SH DESCRIPTION", &heading);
        page.extend(text.replace(".SH SYNOPSIS", ".PP").replace(".SH OPTIONS", ".PP").bytes());
    }
    Ok(())
}
