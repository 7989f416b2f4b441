//! `warmbunk load` and `warmbunk unload`.

use std::time::Duration;

use clap::Args;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{GatewayArgs, POLL_INTERVAL};
use crate::api::types::status::{ModelState, ModelStatus, StatusReply, TimelineEntry};
use crate::base::error::Error;
use crate::base::units::Size;
use crate::cli::output::{print, remark};
use crate::config::server::ServerKind;

/// How often a load that has no news repeats its last line, to show that it is alive.
const REMINDER_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct LoadArgs {
    /// A section's name or alias
    model: String,
    #[command(flatten)]
    gateway: GatewayArgs,
}

#[derive(Args)]
pub struct UnloadArgs {
    /// A section's name or alias [default: every model]
    model: Option<String>,
    #[command(flatten)]
    gateway: GatewayArgs,
}

/// What `warmbunk unload --json` prints.
#[derive(Serialize)]
struct UnloadReport<'a> {
    unloaded: &'a [&'a str],
}

/// Runs `warmbunk load`, which tells its progress and returns when the model serves.
pub async fn load(LoadArgs { model: name, gateway }: LoadArgs) -> Result<(), Error> {
    let client = gateway.find().await?;
    let start = Instant::now();
    let before = client.status().await?;
    refuse_current(&before, &name)?;
    if let Some(peer) = before.model(&name).filter(|model| model.kind == ServerKind::Peer) {
        if gateway.json {
            print_json(peer);
        } else {
            print(&format!("{name} is a peer, so there is nothing to load here\n"));
        }
        return Ok(());
    }
    // A gateway of an earlier version does not mark its refusal of a running model as harmless.
    let is_running = before.model(&name).is_some_and(is_active);
    if let Err(error) = client.load(&name).await
        && !is_running
    {
        return Err(error);
    }
    let mut last_reason = String::new();
    let mut last_remark_at = start;
    loop {
        let status = client.status().await?;
        let model = status.model(&name).ok_or_else(unloaded_meanwhile)?;
        let wait = status.wait_for(model);
        if model.state == ModelState::Unloaded {
            return Err(load_error(model));
        }
        if model.state == ModelState::Loaded && wait.is_none() {
            if gateway.json {
                print_json(model);
            } else {
                print_loaded(&name, model, start.elapsed());
            }
            return Ok(());
        }
        let reason = wait.map_or("it is loading", |wait| &wait.reason);
        if reason != last_reason || last_remark_at.elapsed() >= REMINDER_INTERVAL {
            let seconds = start.elapsed().as_secs();
            remark(&format!("{seconds:>4} s  {reason}{}", memory_note(&status, model)));
            last_reason = reason.to_owned();
            last_remark_at = Instant::now();
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn is_active(model: &ModelStatus) -> bool {
    model.state != ModelState::Unloaded
}

fn print_loaded(name: &str, model: &ModelStatus, elapsed: Duration) {
    let flaw = model.degraded.as_ref().map(|reason| format!(", but degraded: {reason}"));
    print(&format!("{name} is loaded after {elapsed:.1?}{}\n", flaw.unwrap_or_default()));
}

/// How much VRAM a load has taken so far, or nothing while that is none.
fn memory_note(status: &StatusReply, model: &ModelStatus) -> String {
    let taken = status.vram_of(model);
    if taken == Size::ZERO {
        return String::new();
    }
    match &model.fit {
        Some(fit) => format!(" ({taken} of about {})", fit.need),
        None => format!(" ({taken})"),
    }
}

/// Why a model is unloaded although its load was accepted.
fn load_error(model: &ModelStatus) -> Error {
    let Some(cause) = model.cause.as_ref().or(model.error.as_ref()) else {
        return unloaded_meanwhile();
    };
    Error::permanent(cause, model.next_step.as_deref().unwrap_or("see its log"))
}

fn unloaded_meanwhile() -> Error {
    Error::permanent("it was unloaded meanwhile", "load it again")
}

/// Runs `warmbunk unload`. It returns when the processes that it found have ended, even if a
/// request has started others meanwhile.
pub async fn unload(UnloadArgs { model: name, gateway }: UnloadArgs) -> Result<(), Error> {
    let client = gateway.find().await?;
    let before = client.status().await?;
    let mut names: Vec<&str> = match &name {
        Some(name) => vec![name],
        None => {
            before.models.iter().filter(|model| is_active(model)).map(|model| &*model.id).collect()
        }
    };
    for name in &names {
        refuse_current(&before, name)?;
    }
    names.retain(|name| before.model(name).is_none_or(is_active));
    for name in &names {
        client.unload(name).await?;
    }
    let stopping: Vec<&ModelStatus> = names.iter().filter_map(|name| before.model(name)).collect();
    if stopping.iter().any(|model| model.open_requests > 0) {
        remark("waiting for the open answers to finish");
    }
    let is_still_running = |run: &TimelineEntry| {
        run.end.is_none()
            && run.start <= before.now
            && stopping.iter().any(|model| model.process == run.process)
    };
    while client.status().await?.timeline.iter().any(is_still_running) {
        sleep(POLL_INTERVAL).await;
    }
    if gateway.json {
        print_json(&UnloadReport { unloaded: &names });
    } else if names.is_empty() {
        print("nothing to unload\n");
    } else {
        print(&format!("unloaded {}\n", names.join(", ")));
    }
    Ok(())
}

/// Prints one line of JSON with its keys in order, as `ps --json` does.
fn print_json(value: &impl Serialize) {
    print(&format!("{}\n", serde_json::to_value(value).unwrap_or_default()));
}

/// Refuses the name `current`, unless a section has it. It could stand for another model by the
/// time of the next request.
fn refuse_current(status: &StatusReply, name: &str) -> Result<(), Error> {
    if name == "current" && status.model(name).is_none() {
        let next_step = "name the model; `warmbunk ps` lists them";
        return Err(Error::permanent("`current` is for requests", next_step));
    }
    Ok(())
}
