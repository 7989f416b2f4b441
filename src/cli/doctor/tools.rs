//! `warmbunk doctor MODEL`: a real tool call, through the running gateway or a temporary load.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde_json::Value;

use super::check::Check;
use super::temporary_load::ask_once;
use crate::base::diagnostic::shorten;
use crate::base::error::Error;
use crate::catalog::entry::Entry;
use crate::catalog::files::{Files, HeaderCache};
use crate::cli::args::ServeArgs;
use crate::cli::failure::cannot_start;
use crate::cli::output::remark;
use crate::cli::sources::running_gateway;
use crate::config::server::ServerKind;
use crate::connect::tool_call::{self, TOKEN_LIMIT, Verdict};
use crate::connect::tool_cure::cure;
use crate::planner::sizing::MemoryPlanner;
use crate::platform::signals::StopSignals;
use crate::platform::system::System;
use crate::state::running_gateways::GatewayAddress;
use crate::state::store::Store;
use crate::tune::reservation::Exclusive;

const CHAT_PATH: &str = "/v1/chat/completions";
/// How long the request may take. It allows for a load, and for long thinking on a slow machine.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1800);

/// The circumstances in which a tool call is tried.
pub struct Trial<'a> {
    pub args: &'a ServeArgs,
    /// Whether the command has flags for the engine, which a running gateway would not apply.
    pub has_own_flags: bool,
    pub planner: &'a MemoryPlanner,
}

impl Trial<'_> {
    /// Makes the call, and stores its verdict for `connect`. Fails if there is no verdict.
    pub async fn run(&self, entry: &Entry) -> Result<Check, Error> {
        let id = &entry.section.id;
        if entry.kind() != ServerKind::Llama {
            return Ok(Check::ok("tools", format!("'{id}' is no llama-server, and is not tried")));
        }
        let invocation = entry.invocation();
        let files = HeaderCache::default().open(&invocation);
        entry.check(&files)?;
        let options = invocation.effective_options();
        let Some(model) = files.model.as_ref().filter(|_| !files.awaits_download) else {
            let cause = format!("the files of '{id}' are not on this machine");
            return Err(Error::permanent(cause, "download them with `warmbunk pull USER/REPO`"));
        };
        if !options.is_for_chat() || model.header.is_encoder() {
            return Ok(Check::ok("tools", format!("'{id}' embeds or ranks, and needs none")));
        }
        let (verdict, evidence) = judge(id, self.ask(entry, &files).await)?;
        tool_call::store_verdict(&self.store(), &invocation, &files, verdict);
        let outcome = format!("'{id}': {}", verdict.description());
        if verdict == Verdict::Called {
            return Ok(Check::ok("tools", outcome));
        }
        // What a model writes must not steer the terminal.
        let cause = format!("{outcome}: {}", shorten(&evidence).replace(char::is_control, " "));
        let next_step =
            cure(&System::THIS.quote(id), verdict, &options, &model.header, &entry.engine.path);
        Ok(Check::error("tools", Error::permanent(cause, next_step)))
    }

    fn store(&self) -> Store {
        Store::at(self.args.source.state_dir.clone())
    }

    async fn ask(&self, entry: &Entry, files: &Files) -> Result<Value, Error> {
        let id = &entry.section.id;
        if let Some(gateway) = running_gateway(&self.args.source).filter(|_| !self.has_own_flags) {
            remark(&format!("asking '{id}' for a tool call, through the running gateway"));
            let client = gateway.control.client();
            // An edit that was saved a moment ago must be what is tried.
            client.reload().await?;
            let path = format!("{CHAT_PATH}?autoload=true");
            return client.post(&path, &tool_call::request(id), REQUEST_TIMEOUT).await;
        }
        remark(&format!("loading '{id}' to ask it for a tool call"));
        let mut signals = StopSignals::listen().map_err(cannot_start)?;
        tokio::select! {
            reply = self.load_and_ask(entry, files) => reply,
            () = signals.next() => Err(Error::retryable("it was interrupted", "run this again")),
        }
    }

    /// Asks an engine of its own. Other gateways give up the cards meanwhile, as they do for `tune`.
    async fn load_and_ask(&self, entry: &Entry, files: &Files) -> Result<Value, Error> {
        let other_gateway = (self.args.port != 0).then(|| GatewayAddress {
            address: SocketAddr::from((Ipv4Addr::LOCALHOST, self.args.port)),
            key: self.args.api_key.first().cloned(),
        });
        let _exclusive = Exclusive::take(&self.store(), other_gateway).await?;
        let mut invocation = entry.invocation();
        // This settles `n-cpu-moe = auto`.
        self.planner.size(&mut invocation, files, &self.planner.machine.usually_available).await?;
        let request = tool_call::request(&entry.section.id);
        ask_once(entry, invocation, CHAT_PATH, request, REQUEST_TIMEOUT).await
    }
}

/// The verdict on an answer, with the text that it rests on.
fn judge(id: &str, answer: Result<Value, Error>) -> Result<(Verdict, String), Error> {
    let reply = match answer {
        Ok(reply) => reply,
        Err(error) => {
            let verdict = Verdict::of_error(&error.cause).ok_or_else(|| error.clone())?;
            return Ok((verdict, error.cause));
        }
    };
    let verdict = Verdict::of_reply(&reply).ok_or_else(|| {
        Error::permanent(
            format!("'{id}' gave no answer within {TOKEN_LIMIT} tokens, or within its context"),
            "if it thinks for long, try it with `--reasoning-budget 256`",
        )
    })?;
    Ok((verdict, tool_call::text_of(&reply).to_owned()))
}
