//! `warmbunk load` and `warmbunk unload`.

use std::time::Duration;

use clap::Args;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{GatewayArgs, POLL_INTERVAL, items, size, text, vram_of};
use crate::base::error::Error;
use crate::base::units::Size;
use crate::cli::output::{print, remark};

/// A load that shows no news still shows that it is alive.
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

pub async fn load(LoadArgs { model: name, gateway }: LoadArgs) -> Result<(), Error> {
    let (contact, start) = (gateway.find().await?, Instant::now());
    refuse_current(&contact.call("/api/status", None).await?, &name)?;
    match contact.call("/models/load", Some(json!({"model": name}))).await {
        Err(problem) if problem.summary() != "model is already running" => return Err(problem),
        _ => {}
    }
    let (mut said, mut said_at) = (String::new(), start);
    loop {
        let status = contact.call("/api/status", None).await?;
        let model = model_in(&status, &name);
        let wait = items(&status["waiting"]).find(|wait| wait["model"] == model["process"]);
        match text(&model["state"]) {
            "loaded" if wait.is_none() => {
                let flaw = model["degraded"].as_str().map(|why| format!(", but degraded: {why}"));
                let line = format!(
                    "{name} is loaded after {:.1?}{}",
                    start.elapsed(),
                    flaw.unwrap_or_default()
                );
                print(&format!("{}\n", if gateway.json { model.to_string() } else { line }));
                return Ok(());
            }
            "unloaded" | "" => {
                let why = model["error"].as_str().and_then(|error| error.rsplit_once("; "));
                let (cause, next_step) =
                    why.unwrap_or(("it was unloaded meanwhile", "load it again"));
                return Err(Error::permanent(cause, next_step));
            }
            _ => {}
        }
        let reason = wait.map_or("it is loading", |wait| text(&wait["reason"]));
        if reason != said || said_at.elapsed() >= REMINDER_INTERVAL {
            let (taken, need) = (vram_of(&status, model), size(&model["fit"]["need"]));
            let memory = (taken > Size::ZERO).then(|| format!(" ({taken} of about {need})"));
            remark(&format!(
                "{:>4} s  {reason}{}",
                start.elapsed().as_secs(),
                memory.unwrap_or_default()
            ));
            (said, said_at) = (reason.to_owned(), Instant::now());
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Returns when the processes that it found have ended, even if a request has started others.
pub async fn unload(UnloadArgs { model: name, gateway }: UnloadArgs) -> Result<(), Error> {
    let contact = gateway.find().await?;
    let before = contact.call("/api/status", None).await?;
    let active = items(&before["models"]).filter(|model| model["state"] != "unloaded");
    let mut names: Vec<&str> = name
        .as_deref()
        .map_or_else(|| active.map(|it| text(&it["id"])).collect(), |name| vec![name]);
    for name in &names {
        refuse_current(&before, name)?;
        match contact.call("/models/unload", Some(json!({"model": name}))).await {
            Err(error) if error.summary() != "model is not running" => return Err(error),
            _ => {}
        }
    }
    names.retain(|name| model_in(&before, name)["state"] != "unloaded");
    let is_leaving = |spell: &Value| {
        spell["end"].is_null()
            && spell["start"].as_f64() <= before["now"].as_f64()
            && names.iter().any(|name| model_in(&before, name)["process"] == spell["model"])
    };
    if names.iter().any(|name| model_in(&before, name)["open_requests"].as_u64() > Some(0)) {
        remark("waiting for the open answers to finish");
    }
    while items(&contact.call("/api/status", None).await?["timeline"]).any(is_leaving) {
        sleep(POLL_INTERVAL).await;
    }
    print(&match (gateway.json, names.is_empty()) {
        (true, _) => format!("{}\n", json!({"unloaded": names})),
        (false, true) => "nothing to unload\n".to_owned(),
        (false, false) => format!("unloaded {}\n", names.join(", ")),
    });
    Ok(())
}

fn model_in<'a>(status: &'a Value, name: &str) -> &'a Value {
    let is_named =
        |model: &&Value| model["id"] == name || items(&model["aliases"]).any(|alias| alias == name);
    items(&status["models"]).find(is_named).unwrap_or(&Value::Null)
}

/// It could stand for another model by the next look.
fn refuse_current(status: &Value, name: &str) -> Result<(), Error> {
    match name == "current" && model_in(status, name).is_null() {
        true => Err(Error::permanent(
            "`current` is for requests",
            "name the model; `warmbunk ps` lists them",
        )),
        false => Ok(()),
    }
}
