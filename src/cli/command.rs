//! The list of commands, and the parsing of a command line that has llama-server's flags among its own.

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use super::args::{ReportArgs, ServeArgs};
use super::collection::add::AddArgs;
use super::collection::init::InitArgs;
use super::collection::remove::RemoveArgs;
use super::connect::args::ConnectArgs;
use super::control::GatewayArgs;
use super::control::loading::{LoadArgs, UnloadArgs};
use super::control::logs::LogsArgs;
use super::doctor::DoctorArgs;
use super::engine::EngineArgs;
use super::help;
use super::import::ImportArgs;
use super::llama_swap_flags;
use super::measure::args::{BenchArgs, TuneArgs};
use super::plan::args::PlanArgs;
use super::pull::PullArgs;
use super::run::RunArgs;
use super::search::SearchArgs;
use super::service::ServiceArgs;
use super::set::SetArgs;

/// The end of the help of each command that takes llama-server's flags.
const PASSED_ON: &str = "Any other llama-server flag, such as `-ngl 99`, applies to every section.";

#[derive(Parser)]
#[command(version, about, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve the preset's models, loading each on demand (the default)
    #[command(after_help = PASSED_ON)]
    Serve(ServeArgs),
    /// Chat with a model, and first get the engine and the model if need be
    #[command(
        after_help = "Any other llama-server flag, such as `--temp 0`, applies to this run only."
    )]
    Run(RunArgs),
    /// Download the quant that fits from Hugging Face, and add it to the preset
    Pull(PullArgs),
    /// Find repositories with GGUF files on Hugging Face
    Search(SearchArgs),
    /// Install llama.cpp's official build, or choose among the installed ones
    Engine(EngineArgs),
    /// Report the problems in a preset file
    #[command(after_help = PASSED_ON)]
    Check(ReportArgs),
    /// Show whether a model fits and how fast it will run, before any download
    #[command(after_help = PASSED_ON)]
    Plan(PlanArgs),
    /// Find a model's fastest settings by measuring
    #[command(after_help = PASSED_ON)]
    Tune(TuneArgs),
    /// Measure models' memory and speed, at several settings
    #[command(after_help = PASSED_ON)]
    Bench(BenchArgs),
    /// Print the preset as plain llama-server accepts it
    #[command(after_help = PASSED_ON)]
    Export(ReportArgs),
    /// Print llama-swap's config as a preset
    Import(ImportArgs),
    /// Print or write the config of an agent, an editor or a chat app
    #[command(after_help = PASSED_ON)]
    Connect(ConnectArgs),
    /// Write a first preset for the models that you have, sized for this machine
    Init(InitArgs),
    /// Add a file, a folder, or the models of LM Studio and Ollama to the preset
    Add(AddArgs),
    /// Take a model out of the preset, and delete its download if asked
    Remove(RemoveArgs),
    /// List the models, with their size, fit and speed
    #[command(after_help = PASSED_ON)]
    List(ReportArgs),
    /// Change or remove one key in the preset, and nothing else in it
    Set(SetArgs),
    /// Show the running gateway's models, and who waits
    Ps(GatewayArgs),
    /// Have the running gateway load a model, and follow its progress
    Load(LoadArgs),
    /// Have the running gateway unload a model, once the open answers have finished
    Unload(UnloadArgs),
    /// Print what the running gateway's engines have printed lately
    Logs(LogsArgs),
    /// Check the engine, the GPU, the files and the port, or a model's tool calls
    #[command(after_help = PASSED_ON)]
    Doctor(DoctorArgs),
    /// Print or install a service that serves with these flags
    #[command(after_help = PASSED_ON)]
    Service(ServiceArgs),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
}

/// All commands and flags, for the man page and the completions.
pub fn grammar() -> clap::Command {
    Cli::command()
}

/// Parses this process's arguments into a command and llama-server's flags. Exits on wrong usage.
pub fn parse() -> (Command, Vec<String>) {
    let mut words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let first = words.first().map(|word| word.to_string_lossy());
    let is_top_level =
        |word: &str| !word.starts_with('-') || matches!(word, "-h" | "--help" | "-V" | "--version");
    if !first.is_some_and(|word| is_top_level(&word)) {
        words.insert(0, "serve".into());
    }
    let words = llama_swap_flags::respell(words);
    let (own, others) = match Cli::command().find_subcommand(&words[0]) {
        // Those with an after-help say in it that they take the engine's flags.
        Some(command) if command.get_after_help().is_some() => separate(command, words),
        _ => (words, Vec::new()),
    };
    let own = [OsString::from("warmbunk")].into_iter().chain(own);
    let matches = help::with_groups(Cli::command()).get_matches_from(own);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    (cli.command, others)
}

/// Respells one of our flags with dashes, since llama-server takes `--api_key` for `--api-key`.
fn with_dashes(command: &clap::Command, word: OsString) -> OsString {
    let Some(flag) = word.to_str().and_then(|text| text.strip_prefix("--")) else {
        return word;
    };
    let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
    let name = name.replace('_', "-");
    if command.get_arguments().any(|arg| arg.get_long() == Some(&name)) {
        return format!("--{name}{value}").into();
    }
    word
}

/// Splits the words into warmbunk's and llama-server's. clap cannot pass unknown flags through
/// when they stand between known ones.
fn separate(command: &clap::Command, words: Vec<OsString>) -> (Vec<OsString>, Vec<String>) {
    let mut words = words.into_iter();
    let mut own: Vec<OsString> = words.next().into_iter().collect();
    let mut others: Vec<String> = Vec::new();
    while let Some(word) = words.next() {
        let word = with_dashes(command, word);
        let text = word.to_string_lossy().into_owned();
        if text == "--" {
            others.push(text);
            others.extend(words.by_ref().map(|word| word.to_string_lossy().into_owned()));
            break;
        }
        let name = text.split('=').next().and_then(|name| name.strip_prefix("--"));
        match command.get_arguments().find(|arg| name.is_some() && arg.get_long() == name) {
            Some(arg) if arg.get_action().takes_values() && !text.contains('=') => {
                own.extend([word].into_iter().chain(words.next()));
            }
            // A model's name, unless it may be the value of one of the engine's flags.
            None if !text.starts_with('-')
                && others.is_empty()
                && command.get_positionals().next().is_some() =>
            {
                own.push(word)
            }
            None if !matches!(text.as_str(), "-h" | "--help") => others.push(text),
            _ => own.push(word),
        }
    }
    (own, others)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_lists_each_command_once() {
        let page = help::with_groups(grammar()).render_help().to_string();
        for command in grammar().get_subcommands() {
            let row = format!("\n  {} ", command.get_name());
            assert_eq!(page.matches(&row).count(), 1, "{row}");
        }
    }
}
