//! The flags of `serve`, and those that several commands share.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::ArgPredicate;
use clap::{Args, FromArgMatches, value_parser};

use super::listener::args::{self, CorsArgs, UrlArgs, is_off};
use crate::base::units::{Size, parse_duration};
use crate::catalog::source::LlamaSwapPaths;

#[derive(Args, Clone)]
pub struct SourceArgs {
    /// [default: models-preset.ini here, in ~/.config/warmbunk or in /etc/warmbunk]
    #[arg(long, value_name = "FILE", env = "LLAMA_ARG_MODELS_PRESET")]
    pub models_preset: Option<PathBuf>,
    /// llama-swap's YAML, in the preset's place; its flags, such as -listen, work too
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A folder of such files, which are merged
    #[arg(long, value_name = "DIR")]
    pub config_dir: Option<PathBuf>,
    /// A folder whose GGUF files and subfolders are models too
    #[arg(long, value_name = "DIR", env = "LLAMA_ARG_MODELS_DIR")]
    pub models_dir: Option<PathBuf>,
    /// Where to keep state [default: ~/.local/state/warmbunk]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// The llama-server to run
    #[arg(long, value_name = "PATH", env = "WARMBUNK_ENGINE", default_value = "llama-server")]
    pub engine: PathBuf,
}

impl SourceArgs {
    /// Where llama-swap's config is, if the flags name one. It wins over a preset.
    pub fn llama_swap(&self) -> Option<LlamaSwapPaths> {
        let paths = LlamaSwapPaths { file: self.config.clone(), folder: self.config_dir.clone() };
        (paths.file.is_some() || paths.folder.is_some()).then_some(paths)
    }
}

// Flags that a command takes and does not use, so that one alias with them serves every command.
#[derive(Args)]
pub struct UnusedSources {
    #[arg(long = "engine", aliases = ["models-preset", "models-dir", "state-dir"], hide = true, global = true)]
    _paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct ReportArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ServeArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    /// The addresses to listen on; one that ends in .sock is a Unix socket. With --config, all
    #[arg(
        long,
        value_name = "HOST,...",
        env = "LLAMA_ARG_HOST",
        default_value = "127.0.0.1",
        default_value_ifs = [
            ("config", ArgPredicate::IsPresent, "0.0.0.0"),
            ("config_dir", ArgPredicate::IsPresent, "0.0.0.0"),
        ],
        value_parser = args::host_list
    )]
    pub host: String,
    /// The port to listen on
    #[arg(long, env = "LLAMA_ARG_PORT", default_value_t = 8080)]
    pub port: u16,
    /// Another port to listen on, for Ollama's clients, which expect 11434
    #[arg(long, value_name = "PORT", env = "WARMBUNK_OLLAMA_PORT")]
    pub ollama_port: Option<u16>,
    /// Let other programs with this flag listen on the same port
    #[arg(long, env = "LLAMA_ARG_REUSE_PORT", value_parser = args::switch)]
    pub reuse_port: bool,
    #[command(flatten)]
    pub url: UrlArgs,
    /// A folder of static files to serve at /, which moves the dashboard to /dashboard
    #[arg(long, value_name = "DIR", env = "LLAMA_ARG_STATIC_PATH")]
    path: Option<OsString>,
    /// The most models to keep loaded; 0 leaves it to their memory [default: 0, or as --config has it]
    #[arg(
        long,
        value_name = "N",
        env = "LLAMA_ARG_MODELS_MAX",
        allow_negative_numbers = true,
        value_parser = count_or_none
    )]
    pub models_max: Option<usize>,
    /// Memory to keep free on each GPU when deciding which models fit together
    #[arg(
        long,
        value_name = "MiB",
        env = "LLAMA_ARG_MODELS_MEMORY_MARGIN",
        default_value = "0",
        allow_negative_numbers = true,
        value_parser = margin
    )]
    pub models_memory_margin: Size,
    /// Load a model only when /models/load asks [env: LLAMA_ARG_MODELS_AUTOLOAD=0]
    #[arg(long, overrides_with = "models_autoload")]
    no_models_autoload: bool,
    #[arg(long, hide = true)]
    models_autoload: bool,
    /// Keys that clients must send
    #[arg(
        long,
        value_name = "KEY,...",
        env = "LLAMA_API_KEY",
        hide_env_values = true,
        value_delimiter = ',',
        allow_hyphen_values = true
    )]
    pub api_key: Vec<String>,
    /// A file of such keys, one a line
    #[arg(long, value_name = "FILE", env = "LLAMA_ARG_API_KEY_FILE")]
    pub api_key_file: Option<PathBuf>,
    #[command(flatten)]
    pub cors: CorsArgs,
    /// How long open answers may go on after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    pub drain_timeout: Duration,
    /// The largest request
    #[arg(long, value_name = "SIZE", default_value = "100MiB", value_parser = size)]
    pub max_body: Size,
    /// The most that all requests not yet sent to an engine may take
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = size)]
    pub max_buffered: Size,
    /// The most requests that may wait for a load
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = value_parser!(u32).range(1..))]
    pub max_queue: u32,
    /// How long a client may take over its headers, or pause in its body
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = nonzero_duration)]
    pub sender_timeout: Duration,
}

impl ServeArgs {
    /// The flags of `serve`, as a command of their own.
    pub fn grammar() -> clap::Command {
        Self::augment_args(clap::Command::new("serve"))
    }

    /// Whether a request may load its model.
    pub fn autoload(&self) -> bool {
        self.models_autoload || !(self.no_models_autoload || is_off("MODELS_AUTOLOAD"))
    }

    /// The folder of `--path`.
    pub fn static_folder(&self) -> Option<&Path> {
        args::optional_path(&self.path)
    }

    /// The flags that differ from their defaults, apart from paths and keys, for a service's command line.
    pub fn chosen_flags(&self) -> Vec<String> {
        let without_variables = Self::grammar().mut_args(|arg| arg.env(None));
        let usual = without_variables
            .try_get_matches_from(["serve"])
            .and_then(|matches| Self::from_arg_matches(&matches));
        let usual = match usual {
            Ok(usual) => usual.flags().to_vec(),
            _ => Vec::new(),
        };
        let mut chosen = self.flags().to_vec();
        // llama-swap's config brings its own defaults for --host and --models-max.
        let has_other_defaults = self.source.llama_swap().is_some();
        chosen.retain(|flag| {
            !usual.contains(flag) || (has_other_defaults && flag.starts_with("--host="))
        });
        let models_max = self.models_max.filter(|count| *count > 0 || has_other_defaults);
        chosen.extend(models_max.map(|count| format!("--models-max={count}")));
        chosen.extend(self.cors.chosen_flags());
        chosen.extend(self.ollama_port.map(|port| format!("--ollama-port={port}")));
        if self.reuse_port {
            chosen.push("--reuse-port".to_owned());
        }
        if !self.autoload() {
            chosen.push("--no-models-autoload".to_owned());
        }
        chosen
    }

    fn flags(&self) -> [String; 9] {
        [
            format!("--host={}", self.host),
            format!("--port={}", self.port),
            format!("--models-memory-margin={}", self.models_memory_margin.in_mib()),
            format!("--api-prefix={}", self.url.api_prefix),
            format!("--drain-timeout={}", self.drain_timeout.as_secs_f64()),
            format!("--max-body={}MiB", self.max_body.in_mib()),
            format!("--max-buffered={}MiB", self.max_buffered.in_mib()),
            format!("--max-queue={}", self.max_queue),
            format!("--sender-timeout={}", self.sender_timeout.as_secs_f64()),
        ]
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("write a time such as 90s or 10m")
}

fn nonzero_duration(text: &str) -> Result<Duration, &'static str> {
    let time = duration(text)?;
    if time.is_zero() { Err("write a time above 0") } else { Ok(time) }
}

/// Parses a count. As in llama-server, a negative one means 0, which turns the setting off.
fn count_or_none(text: &str) -> Result<usize, &'static str> {
    let count: i32 = text.trim().parse().map_err(|_| "write a whole number, or 0 for none")?;
    Ok(usize::try_from(count).unwrap_or(0))
}

/// Parses a number of MiB, as llama-server takes it, or a size with its unit.
fn margin(text: &str) -> Result<Size, &'static str> {
    match count_or_none(text) {
        Ok(mib) => Ok(Size::mib(mib as u64)),
        Err(_) => Size::parse(text).ok_or("write a number of MiB, such as 1024"),
    }
}

/// Parses a size that must have its unit.
pub fn size(text: &str) -> Result<Size, &'static str> {
    Size::parse(text)
        .filter(|size| *size > Size::ZERO)
        .ok_or("write a size with its unit, such as 12GiB")
}
