//! The page of `warmbunk --help`, with the commands in groups.

use clap::Command;

/// The headings and their commands, with the everyday ones first.
const GROUPS: [(&str, &[&str]); 6] = [
    ("Every day", &["run", "serve", "connect", "list", "ps"]),
    ("Getting models", &["search", "plan", "pull", "add", "remove"]),
    ("Making them fast", &["tune", "bench"]),
    ("The preset", &["check", "set", "init", "import", "export"]),
    ("A running gateway", &["load", "unload", "logs"]),
    ("Setting up", &["doctor", "engine", "service", "completions", "man"]),
];

/// Gives `command` a help page that lists its subcommands by group. clap has only one list.
pub fn with_groups(command: Command) -> Command {
    let (heading, literal) =
        (command.get_styles().get_header(), command.get_styles().get_literal());
    let names = command.get_subcommands().map(Command::get_name);
    let width = names.map(str::len).max().unwrap_or_default();
    let mut page = "{about}\n\n{usage-heading} {usage}\n\n".to_owned();
    for (title, names) in GROUPS {
        page += &format!("{heading}{title}:{heading:#}\n");
        for subcommand in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
            page += &format!("  {literal}{:width$}{literal:#}  {about}\n", subcommand.get_name());
        }
        page += "\n";
    }
    page += &format!("{heading}Options:{heading:#}\n{{options}}\n\n");
    page += "To start, try `warmbunk run USER/REPO` with a GGUF repository on Hugging Face.\n";
    page += "`warmbunk COMMAND --help` shows a command's flags.";
    command.help_template(page)
}
