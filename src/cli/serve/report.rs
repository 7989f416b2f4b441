//! What the gateway logs about itself when it starts.

use tracing::{info, warn};

use crate::base::devices::{Card, Device};
use crate::catalog::Catalog;
use crate::cli::args::ServeArgs;
use crate::cli::listener;
use crate::cli::listener::keys;
use crate::cli::listener::sockets::ClientSockets;
use crate::platform::wsl;
use crate::state::running_gateways::{GatewayRecord, ListenAddress};

/// Warns of empty keys, and of a port that strangers can use without a key.
pub fn key_warnings(args: &ServeArgs, sockets: &ClientSockets, keys: &[String]) {
    let mut warnings = keys::empty_key_warnings(&args.api_key, args.api_key_file.as_deref());
    let widest = listener::widest(&sockets.addresses);
    warnings.extend(widest.and_then(|address| listener::exposure(address, keys)));
    for warning in warnings {
        warn!("{warning}");
    }
}

/// Logs where clients connect.
pub fn addresses(record: &GatewayRecord) {
    let scheme = if record.uses_tls { "https" } else { "http" };
    for address in &record.addresses {
        match address {
            ListenAddress::Tcp(_) => {
                info!("listening on {scheme}://{address}{}", record.api_prefix)
            }
            ListenAddress::Unix(_) => info!("listening on unix://{address}"),
        }
    }
}

/// Logs how many models are usable, and which preset and engine they come from.
pub fn preset(catalog: &Catalog) {
    if let Some(entry) = catalog.single_model() {
        info!("serving {}, run by {}", entry.section.id, catalog.engine.path.display());
        return;
    }
    let usable = catalog.entries().iter().filter(|entry| entry.section.error.is_none()).count();
    let runner = if catalog.engine.is_assumed {
        "without llama-server".to_owned()
    } else {
        format!("run by {}", catalog.engine.path.display())
    };
    info!(
        "{usable} of {} models from {}, {runner}",
        catalog.entries().len(),
        catalog.path.display()
    );
}

/// Logs the engine's GPUs, and warns if it lists none although the machine has a card.
pub fn devices(devices: &[Device], cards: &[Card]) {
    for device in devices {
        info!("{}", device.summary());
    }
    if wsl::lends_gpus() {
        let (limits, next_step) = wsl::LIMITS;
        info!("{limits}; {next_step}");
    }
    match (devices, cards) {
        ([], []) => info!("the engine lists no GPU, so models run on the CPU"),
        ([], [card, ..]) => warn!(
            "the engine does not list the {}, so models run on the CPU; use a CUDA or Vulkan build",
            card.name
        ),
        _ => {}
    }
}
