//! `warmbunk pull`: downloading a quant that fits, and giving it a section.

use clap::Args;
use serde_json::json;

use super::args::SourceArgs;
use super::collection::append::{AddedSection, Appender, add_model, parse_name};
use super::output::{print, remark};
use super::progress::{self, Reading};
use super::sources::{NO_ENGINE_YET, creating_loader, engine_or_assumed, planner};
use crate::backend::llama::invocation::Invocation;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::catalog::remote::FileOpener;
use crate::models::hub::download::Download;
use crate::models::hub::listing::Quant;
use crate::models::hub::repo::RepoSpec;
use crate::models::hub::wanted::files_for;
use crate::planner::quants::{self, Proposal};
use crate::planner::starter_preset::{check_usable, invocation_of};
use crate::state::store::Store;

#[derive(Args)]
pub struct PullArgs {
    /// A repository on Hugging Face, or its URL [default quant: the one that `plan` recommends]
    #[arg(value_name = "USER/REPO[:QUANT]")]
    repo: String,
    /// The section's name [default: after the repository and the quant]
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    #[command(flatten)]
    source: SourceArgs,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

/// Runs the command.
pub async fn pull(args: PullArgs) -> Result<(), Error> {
    let spec = RepoSpec::parse(&args.repo)?;
    let loader = creating_loader(&args.source);
    // The hub is not asked if no section can be added.
    loader.preset()?;
    let engine = engine_or_assumed(&loader, &args.source).await?;
    let base = Invocation::bare(engine.clone());
    let (quant, section) = pull_and_add(&spec, args.name.as_deref(), &base, &args.source).await?;
    if args.json {
        let report = json!({
            "id": section.name,
            "repo": quant.id(),
            "file_size": quant.size,
            "path": section.preset.to_string_lossy(),
            "new": section.is_new,
        });
        print(&format!("{report}\n"));
    } else {
        print(&section.outcome());
        if engine.is_assumed {
            remark(NO_ENGINE_YET);
        }
    }
    Ok(())
}

/// Downloads the quant that `spec` names, or else the recommended one, and only then adds its
/// section. `base` is the engine, with any options that decide which hub and files are asked for.
pub async fn pull_and_add(
    spec: &RepoSpec,
    name: Option<&str>,
    base: &Invocation,
    source: &SourceArgs,
) -> Result<(Quant, AddedSection), Error> {
    let opener = FileOpener::new(Store::at(source.state_dir.clone()));
    let quant = choose_quant(spec, base, &opener, source).await?;
    let model = quants::model_of(&quant);
    // A name that is taken, or a preset that cannot be written, should not cost a download.
    Appender::open(&creating_loader(source), source).await?.check(&model, name)?;
    download(&quant.id(), &invocation_of(&model, base.clone())?, &opener).await?;
    Ok((quant, add_model(source, &model, name).await?))
}

/// The quant to download. One that is asked for is taken even if it does not fit, with a warning.
async fn choose_quant(
    spec: &RepoSpec,
    base: &Invocation,
    opener: &FileOpener,
    source: &SourceArgs,
) -> Result<Quant, Error> {
    let (listing, (_, planner, _)) = tokio::join!(opener.list(&spec.repo, base), planner(source));
    let listing = listing?;
    let Some(quant) = listing.find(spec)? else {
        let (quant, reason) = quants::recommend(&listing.quants()?, base, opener, &planner).await?;
        remark(&reason);
        return Ok(quant);
    };
    let invocation = invocation_of(&quants::model_of(&quant), base.clone())?;
    let files = opener.open(&invocation).await?;
    check_usable(&files)?;
    if Proposal::new(quant.id().into(), invocation, &files, &planner).await.plan.is_problem() {
        remark(&format!("warning: {} does not fit this machine", quant.id()));
        remark(&format!("hint: `warmbunk plan {}` compares its quants", spec.repo));
    }
    Ok(quant)
}

/// Downloads what is missing of the files of the model called `name`, and shows how that goes.
pub async fn download(
    name: &str,
    invocation: &Invocation,
    opener: &FileOpener,
) -> Result<(), Error> {
    let hub = opener.hub(invocation).await?;
    let files = files_for(&invocation.effective_options(), &hub).await?;
    let download = Download::prepare(&hub, &files).await?;
    let (total, kept) = (download.total(), download.done());
    if kept == Size::ZERO {
        remark(&format!("Downloading {name} ({total})"));
    } else if kept < total {
        remark(&format!("Downloading the last {} of {name} ({total})", total - kept));
    }
    let read = || Reading {
        done: download.done().0,
        fetched: download.files.iter().map(|file| file.progress.fetched()).sum(),
        note: if download.is_waiting() { "(another program is downloading it)" } else { "" },
    };
    for file in progress::follow(total.0, read, download.run(&hub)).await? {
        remark(&format!(
            "warning: the hub has replaced or dropped {file}, so a section that uses it downloads it anew"
        ));
    }
    Ok(())
}
