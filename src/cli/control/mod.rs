//! The commands that talk to a running gateway: `ps`, `load`, `unload` and `logs`.

pub mod loading;
pub mod logs;
pub mod ps;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use tokio::time::sleep;

use super::listener;
use super::listener::args::{self, UrlArgs};
use super::listener::{keys, tls};
use crate::api::client::GatewayClient;
use crate::base::error::Error;
use crate::state::running_gateways::{self, ListenAddress};
use crate::state::store::Store;

/// How often a command that waits asks the gateway again.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

// The flags that say which gateway a command is for. A doc comment would become the command's help.
#[derive(Args)]
pub struct GatewayArgs {
    /// The gateway's address or socket [default: that of the one that runs on the state folder]
    #[arg(long, env = "LLAMA_ARG_HOST", value_parser = args::host_list)]
    host: Option<String>,
    /// Its port [default: likewise, or 8080]
    #[arg(long, env = "LLAMA_ARG_PORT")]
    port: Option<u16>,
    #[command(flatten)]
    url: UrlArgs,
    /// Its key, if it is another user's or on another machine
    #[arg(
        long,
        value_name = "KEY",
        env = "LLAMA_API_KEY",
        hide_env_values = true,
        value_delimiter = ',',
        allow_hyphen_values = true
    )]
    api_key: Vec<String>,
    /// A file that holds that key
    #[arg(long, value_name = "FILE", env = "LLAMA_ARG_API_KEY_FILE")]
    api_key_file: Option<PathBuf>,
    /// Its state folder [default: ~/.local/state/warmbunk]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Unused, so that one alias with these flags serves every command.
    #[arg(long = "engine", aliases = ["models-preset", "models-dir"], hide = true)]
    _sources: Vec<PathBuf>,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

impl GatewayArgs {
    /// Waits until a gateway answers again.
    async fn find_again(&self) -> GatewayClient {
        loop {
            sleep(Duration::from_secs(1)).await;
            if let Ok(client) = self.find().await
                && client.is_warmbunk().await
            {
                return client;
            }
        }
    }

    /// Finds the gateway: among those that run on the state folder, or else by the flags.
    async fn find(&self) -> Result<GatewayClient, Error> {
        let port = self.port.filter(|port| *port != 0);
        let hosts = self.host.as_deref().unwrap_or("127.0.0.1");
        let addresses = listener::addresses(hosts, port.unwrap_or(8080)).await?;
        let mut records = running_gateways::records(&Store::at(self.state_dir.clone()));
        if self.host.is_some() {
            records
                .retain(|record| addresses.iter().any(|host| record.listens_on(Some(host), port)));
        } else {
            records.retain(|record| record.listens_on(None, port));
        }
        if let [first, second, ..] = &records[..] {
            let cause =
                format!("gateways run at {} and at {}", first.addresses[0], second.addresses[0]);
            return Err(Error::permanent(cause, "choose one with --port or --host"));
        }
        if let Some(record) = records.pop() {
            return Ok(record.control.client());
        }
        self.find_elsewhere(&addresses).await
    }

    /// Finds a gateway of another user, state folder or machine, by the flags alone.
    async fn find_elsewhere(&self, addresses: &[ListenAddress]) -> Result<GatewayClient, Error> {
        let keys = keys::api_keys(&self.api_key, self.api_key_file.as_deref())?;
        let chain = self.url.certificate_file().map(tls::certificates).transpose()?;
        for address in addresses {
            let client = GatewayClient {
                address: address.clone(),
                api_prefix: self.url.api_prefix.clone(),
                certificate: chain.iter().flatten().next().cloned(),
                key: keys.first().cloned(),
            };
            if client.is_warmbunk().await {
                return Ok(client);
            }
        }
        let tried: Vec<String> = addresses.iter().map(ListenAddress::to_string).collect();
        Err(Error::permanent(
            format!("no gateway answers at {}", tried.join(" or ")),
            "start one with `warmbunk serve` or `warmbunk run USER/REPO`, or pass its --port, and its --api-prefix and --ssl-cert-file if it has them",
        ))
    }
}
