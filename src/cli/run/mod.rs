//! `warmbunk run`: from nothing to an answer.
//!
//! It does whatever is missing, in this order: the engine, then the download, the preset and the
//! section ([`model`]), then a [`gateway`]. After that it asks for one [`answer`], or starts a
//! [`chat`].

pub mod answer;
pub mod chat;
pub mod gateway;
pub mod model;

use std::io::{IsTerminal, Read};
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;

use super::args::SourceArgs;
use super::engine::install::{InstallArgs, install};
use super::engine::{engines, users_builds};
use super::failure::{Failure, cannot_start};
use super::output::remark;
use super::sources::creating_loader;
use crate::backend::llama::binary::Engine;
use crate::backend::llama::invocation::Invocation;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::catalog::Catalog;
use crate::config::command_line::CommandLine;
use crate::config::server::ServerKind;
use crate::llama::request_defaults;
use crate::platform::signals::StopSignals;
use answer::{Conversation, Outcome};
use gateway::RunGateway;

/// The longest prompt on stdin: many times what any context holds.
const LONGEST_PROMPT: Size = Size::mib(32);
/// The exit code of a command that has been interrupted.
const INTERRUPTED: u8 = 130;

#[derive(Args)]
pub struct RunArgs {
    /// A section's name, a GGUF file, or USER/REPO[:QUANT] on Hugging Face
    #[arg(value_name = "SOURCE")]
    model: Option<String>,
    /// A question to answer before it exits [default: stdin, or on a terminal a chat]
    prompt: Vec<String>,
    /// A system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// The port of the gateway, if it has to start one [default: 8080, or a free one]
    #[arg(long, env = "LLAMA_ARG_PORT")]
    port: Option<u16>,
    #[command(flatten)]
    source: SourceArgs,
}

/// Runs the command. `engine_args` apply to this run only.
pub async fn run(args: RunArgs, engine_args: &[String]) -> Result<ExitCode, Failure> {
    if args.model.is_none() && engine_args.is_empty() {
        return Err(no_source());
    }
    let engine = engine_or_install(&args.source, args.model.as_deref()).await?;
    let usage =
        |problem: Diagnostic| Failure::Usage(Error::permanent(problem.message, problem.hint));
    let (command_line, later_words) =
        CommandLine::read_among_words(engine_args, &engine.flags, false).map_err(usage)?;
    let options = command_line.options(&engine.flags).map_err(usage)?;
    let mut words = args.model.into_iter().chain(args.prompt).chain(later_words);
    let model =
        words.next().filter(|_| command_line.single_model.is_none()).ok_or_else(no_source)?;
    let prompt = read_prompt(words.collect())?;

    let (fields, for_loading) = request_defaults::split(&options);
    let base = Invocation { options, ..Invocation::bare(engine) };
    let section = model::section_for(&model, &base, &args.source).await?;
    if prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
        remark(&format!(
            "{} is ready. To ask it, give a prompt, or run this in a terminal.",
            section.name
        ));
        return Ok(ExitCode::SUCCESS);
    }
    let mut gateway = RunGateway::open(&args.source, args.port, &section, &for_loading).await?;
    let mut conversation = Conversation::new(section.name, fields, args.system);
    let mut signals = StopSignals::listen().map_err(cannot_start)?;
    let outcome = match prompt {
        Some(prompt) => conversation.ask(&gateway.client, prompt, &mut signals).await,
        None => chat::chat(&mut conversation, &gateway, &mut signals).await,
    };
    gateway.close(&mut signals).await;
    Ok(if outcome? == Outcome::Finished { ExitCode::SUCCESS } else { ExitCode::from(INTERRUPTED) })
}

fn no_source() -> Failure {
    Failure::Usage(Error::permanent(
        "no model is named",
        "write `warmbunk run SOURCE`, without -m or -hf; `warmbunk list` and `warmbunk search` show some",
    ))
}

/// The default engine. If none is named and none is found, it installs one, unless `model` is a
/// command or a peer and its preset needs none.
async fn engine_or_install(source: &SourceArgs, model: Option<&str>) -> Result<Arc<Engine>, Error> {
    let loader = creating_loader(source);
    if let Ok(engine) = loader.default_engine().await {
        let is_other_server = |catalog: Catalog| {
            model
                .and_then(|name| catalog.named(name))
                .is_some_and(|entry| entry.kind() != ServerKind::Llama)
        };
        if !engine.is_assumed || loader.load(engine.clone()).await.is_ok_and(is_other_server) {
            return Ok(engine);
        }
    }
    match loader.real_engine().await {
        Err(_) if source.named_engine().is_none() && engines(&users_builds()?).is_empty() => {
            remark(
                "There is no llama-server yet, so llama.cpp's official build is installed first.",
            );
            remark(install(&InstallArgs::default(), &users_builds()?).await?.trim_end());
            creating_loader(source).default_engine().await
        }
        opened => opened,
    }
}

/// The one question to answer: the `words`, or else what is piped in. `None` for a chat.
fn read_prompt(words: Vec<String>) -> Result<Option<String>, Error> {
    let stdin = std::io::stdin();
    if words.is_empty() && stdin.is_terminal() {
        return Ok(None);
    }
    let mut prompt = words.join(" ");
    if words.is_empty() {
        stdin.take(LONGEST_PROMPT.0 + 1).read_to_string(&mut prompt).map_err(|error| {
            Error::permanent(format!("cannot read the prompt: {error}"), "pipe in UTF-8 text")
        })?;
    }
    if prompt.len() as u64 > LONGEST_PROMPT.0 {
        let cause = format!("the prompt is longer than {LONGEST_PROMPT}");
        return Err(Error::permanent(cause, "pipe in a part of it"));
    }
    Ok(Some(prompt))
}
