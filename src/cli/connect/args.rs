//! The flags of `connect`, and the address and file that follow from them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use axum::http::Uri;
use clap::Args;

use super::files::read_text;
use crate::api::client::reachable;
use crate::base::error::Error;
use crate::catalog::source::is_llama_swap_config;
use crate::cli::args::SourceArgs;
use crate::cli::listener;
use crate::cli::listener::args::UrlArgs;
use crate::connect::Client;
use crate::connect::environment::Environment;
use crate::platform::dirs;
use crate::state::running_gateways::{self, GatewayRecord, ListenAddress};
use crate::state::store::Store;

#[derive(Args)]
pub struct ConnectArgs {
    pub(super) client: Client,
    /// The model to code with [default: the config's own, or the first that calls tools]
    #[arg(long)]
    pub(super) model: Option<String>,
    /// Where the client reaches the gateway, in place of --host and --port
    #[arg(long, value_parser = base_url)]
    url: Option<String>,
    /// The gateway's address
    #[arg(long, env = "LLAMA_ARG_HOST", default_value = "127.0.0.1")]
    host: String,
    /// The gateway's port
    #[arg(long, env = "LLAMA_ARG_PORT", default_value_t = 8080)]
    port: u16,
    #[command(flatten)]
    gateway: UrlArgs,
    /// Merge it into the client's config, or into the one that --config names, and leave a backup
    #[arg(long)]
    pub(super) write: bool,
    #[arg(skip)]
    client_config: Option<PathBuf>,
    #[command(flatten)]
    pub(super) source: SourceArgs,
    /// Print one JSON value
    #[arg(long)]
    pub(super) json: bool,
}

/// Parses `--url`, and drops a final `/v1` or slash.
fn base_url(text: &str) -> Result<String, &'static str> {
    let is_plain = |uri: Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.host().is_some_and(|host| !host.is_empty())
            && !text.contains(['@', '?', '#'])
    };
    if !text.parse().is_ok_and(is_plain) {
        return Err("write an address such as http://gpu-box:8080, with no password or query");
    }
    let base = text.trim_end_matches('/');
    Ok(base.strip_suffix("/v1").unwrap_or(base).to_owned())
}

impl ConnectArgs {
    /// Beside `--write`, `--config` names the client's config, unless that file is llama-swap's.
    pub(super) fn sort_out_config(&mut self) {
        let is_clients = |path: &mut PathBuf| {
            let text = read_text(path).unwrap_or_default();
            self.write && !is_llama_swap_config(text.as_bytes())
        };
        self.client_config = self.source.config.take_if(is_clients);
    }

    /// The address at which the client will reach the gateway.
    pub(super) fn url(&self) -> Result<String, Error> {
        if let Some(url) = &self.url {
            return Ok(url.clone());
        }
        let unreachable = || {
            let cause = format!("a client cannot connect to {}:{}", self.host, self.port);
            Error::permanent(cause, "pass --url, or a --host and --port that use TCP")
        };
        let mut hosts = listener::args::hosts(&self.host);
        let host = hosts.find(|host| !listener::is_socket_path(host)).ok_or_else(unreachable)?;
        if self.port == 0 || host.contains('/') {
            return Err(unreachable());
        }
        let address = match host.parse::<IpAddr>() {
            Ok(ip) => reachable(SocketAddr::new(ip, self.port)).to_string(),
            Err(_) => format!("{host}:{}", self.port),
        };
        let mut uses_tls = self.gateway.certificate_file().is_some();
        let mut prefix = self.gateway.api_prefix.clone();
        if let Some(running) = self.running_gateway(host)
            && !uses_tls
            && prefix.is_empty()
        {
            uses_tls = running.uses_tls;
            prefix = running.api_prefix;
        }
        let scheme = if uses_tls { "https" } else { "http" };
        let origin = base_url(&format!("{scheme}://{address}")).map_err(|_| unreachable())?;
        Ok(origin + &prefix)
    }

    /// The gateway of this state folder that listens on `host` and the port, if one does.
    fn running_gateway(&self, host: &str) -> Option<GatewayRecord> {
        let ip =
            if host == "localhost" { Ipv4Addr::LOCALHOST.into() } else { host.parse().ok()? };
        let address = ListenAddress::Tcp(SocketAddr::new(ip, self.port));
        let records = running_gateways::records(&Store::at(self.source.state_dir.clone()));
        records.into_iter().find(|record| record.listens_on(Some(&address), Some(self.port)))
    }

    /// The client's main config file.
    pub(super) fn main_file(&self) -> Result<PathBuf, Error> {
        if let Some(path) = &self.client_config {
            return Ok(path.clone());
        }
        let home = dirs::home().ok_or_else(|| {
            Error::permanent("there is no home folder", format!("set {}", dirs::HOME_VARIABLE))
        })?;
        let variable = |name: &str| {
            std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
        };
        Ok(self.client.config_path(&Environment { home, variable, exists: Path::exists }))
    }
}
