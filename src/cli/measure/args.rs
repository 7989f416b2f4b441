//! The flags of `tune` and `bench`.

use std::time::Duration;

use clap::builder::PossibleValue;
use clap::{Args, ValueEnum, value_parser};

use crate::base::units::parse_duration;
use crate::cli::args::SourceArgs;
use crate::tune::refine::ExtraOption;
use crate::tune::search::Goal;

/// How long `tune --all` may take, unless told.
pub const DEFAULT_BUDGET: Duration = Duration::from_secs(3600);

// The flags that both commands take. A doc comment here would replace each command's own help.
#[derive(Args)]
pub struct MeasureArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    /// The length of each timed prompt [default: 512, or the largest ubatch-size if that is more]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 24))]
    pub prompt_tokens: Option<u64>,
    /// The length of each timed answer [default: 128]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(2..1 << 24))]
    pub generate_tokens: Option<u64>,
    /// Fill the context with so many tokens first
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u64).range(..1 << 24))]
    pub depth: u64,
    /// Timed requests for each load, after one to warm up
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u64).range(1..1000))]
    pub repeats: u64,
    /// The local port of a gateway with another state folder, to reserve the card from; 0 for none
    #[arg(long, env = "LLAMA_ARG_PORT", default_value_t = 8080)]
    pub port: u16,
    /// That gateway's key
    #[arg(
        long,
        value_name = "KEY",
        env = "LLAMA_API_KEY",
        hide_env_values = true,
        value_delimiter = ','
    )]
    pub api_key: Vec<String>,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct TuneArgs {
    /// A section's name or alias
    pub model: String,
    /// What the best value is best for
    #[arg(long = "for", value_name = "GOAL", default_value = "overall")]
    pub goal: Goal,
    /// Refine these afterwards
    #[arg(long, value_name = "OPTION,...", value_delimiter = ',')]
    pub also: Vec<ExtraOption>,
    /// Search offload, ubatch-size, threads, speculation, expert cache and load mode together
    #[arg(long, conflicts_with = "also")]
    pub all: bool,
    /// Stop that search after this long, such as 20m; the same command resumes it [default: 1h]
    #[arg(long, value_name = "DURATION", requires = "all", allow_hyphen_values = true, value_parser = parse_budget)]
    pub budget: Option<Duration>,
    /// Let it try values that may alter answers too, such as cache-type-k=q8_0
    #[arg(long = "try", value_name = "KEY=VALUE,...", requires = "all", value_parser = parse_sweep)]
    pub asked: Vec<(String, Vec<String>)>,
    /// Start it anew, whatever an earlier one has measured
    #[arg(long, requires = "all")]
    pub fresh: bool,
    /// Put the best values into the preset
    #[arg(long)]
    pub write: bool,
    #[command(flatten)]
    pub measure: MeasureArgs,
}

/// How `bench` prints its rows.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Markdown,
    Csv,
    Json,
}

#[derive(Args)]
pub struct BenchArgs {
    /// Sections' names or aliases [default: every chat model]
    pub models: Vec<String>,
    /// An option with the values to measure, such as ctx-size=19000,32768; several are combined
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = parse_sweep)]
    pub set: Vec<(String, Vec<String>)>,
    #[arg(long, default_value = "table", conflicts_with = "json")]
    pub format: Format,
    #[command(flatten)]
    pub measure: MeasureArgs,
}

/// Parses a time in which a load can run, and which no search could use up.
fn parse_budget(text: &str) -> Result<Duration, &'static str> {
    let plausible = Duration::from_secs(1)..=Duration::from_secs(7 * 24 * 3600);
    let budget = parse_duration(text.trim()).filter(|budget| plausible.contains(budget));
    budget.ok_or("write a time from 1s to 7d, such as 90s, 20m or 1h30m")
}

/// Parses `KEY=VALUE,VALUE`. Semicolons separate values that have commas of their own.
pub fn parse_sweep(text: &str) -> Result<(String, Vec<String>), &'static str> {
    const HINT: &str = "write KEY=VALUE,VALUE, such as ctx-size=19000,32768";
    let (key, values) = text.split_once('=').ok_or(HINT)?;
    let separator = if values.contains(';') { ';' } else { ',' };
    let values: Vec<String> =
        values.split_terminator(separator).map(|value| value.trim().to_owned()).collect();
    if key.is_empty() || values.is_empty() || values.iter().any(String::is_empty) {
        return Err(HINT);
    }
    Ok((key.trim().trim_start_matches('-').to_owned(), values))
}

impl clap::ValueEnum for Goal {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Overall, Self::Prompt, Self::Generation]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Overall => {
                PossibleValue::new("overall").help("The shortest time for a typical agent turn")
            }
            Self::Prompt => PossibleValue::new("prompt"),
            Self::Generation => PossibleValue::new("generation"),
        })
    }
}
