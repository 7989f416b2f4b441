//! `warmbunk serve`: starting the gateway.

pub mod control_port;
pub mod shutdown;
pub mod tools;

use std::fs::File;
use std::process::ExitCode;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tracing::{debug, info, warn};

use super::args::ServeArgs;
use super::failure::{Failure, cannot_start};
use super::listener;
use super::listener::keys;
use super::listener::sockets::{self, Sockets};
use super::service::notify;
use super::sources::{open_catalog_within, planner};
use crate::api::access::Access;
use crate::api::request::body::Limits;
use crate::api::{App, server};
use crate::backend::llama::invocation::Invocation;
use crate::backend::llama::warm::archive::Archive;
use crate::base::devices::{Card, Device};
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::gateway::handle::Handle;
use crate::gateway::{Bounds, Gateway};
use crate::platform::signals::StopSignals;
use crate::state::running_gateways::{self, Address, Record};
use crate::state::store::Store;
use tools::{ToolServer, ToolSettings};

/// How long one section's engine or files may delay the start for the others. An engine that
/// answers later is taken on then.
const START_TIMEOUT: Duration = Duration::from_secs(8);

pub async fn serve(args: ServeArgs, engine_args: &[String]) -> Result<ExitCode, Failure> {
    let inherited = sockets::inherited()?;
    let mut keys = keys::api_keys(&args.api_key, args.api_key_file.as_deref())?;
    let (opened, (probe, planner, _)) = tokio::join!(
        open_catalog_within(&args.source, engine_args, Some(START_TIMEOUT)),
        planner(&args.source)
    );
    let (loader, catalog) = opened?;
    // A key in llama.cpp's own `config.ini` guards the router, so the gateway must not be open.
    keys.extend(catalog.engine.config.api_keys.iter().cloned());
    // Now, while nothing is loaded and the cards have room for it.
    let devices = planner.machine.local_devices(&Invocation::bare(catalog.engine.clone())).await;
    let sockets = match inherited {
        Some(sockets) => Sockets { tls: listener::check_files(&args)?, ..sockets },
        None => listener::bind(&args).await?,
    };

    report_preset(&catalog);
    report_devices(&devices, &planner.machine.cards);
    report_keys(&args, &sockets, &keys);
    let tools = ToolSettings::read(&catalog, &loader.command_line);
    let tools_enabled = tools.as_ref().is_some_and(ToolSettings::has_tools);
    let cors_proxy_enabled = tools.as_ref().is_some_and(ToolSettings::has_cors_proxy);
    let mut tool_server = start_tools(tools, &sockets, &keys).await?;

    let models_max = Some(args.models_max).filter(|most| *most > 0);
    let store = Store::at(args.source.state_dir.clone());
    let (record, control) = control_port::open(&sockets, &args.url.api_prefix, !keys.is_empty())
        .await
        .map_err(cannot_start)?;
    let _registration = running_gateways::register(&store, &record)
        .inspect_err(|error| debug!("not registered: {error}"));
    let measurement =
        running_gateways::measuring_file(&store).ok().filter(|it| it.try_lock_shared().is_err());
    let archive = Archive::new(store);
    let bounds = Bounds { models: models_max, waiting_requests: args.max_queue as usize };
    let mut gateway = Gateway::new(loader, catalog, probe, planner, archive, bounds)?;
    gateway.keep_free(args.models_memory_margin);
    let handle = gateway.handle();
    tokio::spawn(preload_after(measurement, handle.clone()));
    let app = App {
        gateway: handle.clone(),
        access: Access {
            tls: sockets.tls,
            api_prefix: args.url.api_prefix.clone(),
            static_folder: args.static_folder().map(Into::into),
            keys,
            control_key: record.contact.key.clone(),
            origins: args.cors.origins(),
            cors_methods: args.cors.cors_methods.clone(),
            cors_headers: args.cors.cors_headers.clone(),
            cors_credentials: args.cors.allows_credentials(),
            tool_server: tool_server.as_ref().map(ToolServer::upstream),
            tools_enabled,
            cors_proxy_enabled,
        },
        autoload: args.autoload(),
        limits: Limits::new(args.max_body, args.max_buffered, args.sender_timeout),
        history: Default::default(),
        models_max,
    };

    // Only now, so that a signal still ends a start that hangs on a file.
    let stop_signals = StopSignals::listen().map_err(cannot_start)?;
    let hangups = signal(SignalKind::hangup()).map_err(cannot_start)?;
    tokio::spawn(reload_on(hangups, handle.clone()));
    let (close, closing) = oneshot::channel();
    let out_of_time =
        tokio::spawn(shutdown::on_signal(stop_signals, handle.clone(), args.drain_timeout, close));
    let server = tokio::spawn(server::serve(sockets.listeners, control, app, closing));
    report_addresses(&record);
    notify::ready(&handle, &record.addresses);

    let serving = shutdown::run(gateway.run(), server, out_of_time);
    if let Some(tool_server) = &mut tool_server {
        tokio::select! {
            () = serving => {}
            () = tool_server.supervise() => {}
        }
        tool_server.stop().await;
    } else {
        serving.await;
    }
    Ok(ExitCode::SUCCESS)
}

async fn start_tools(
    settings: Option<ToolSettings>,
    sockets: &Sockets,
    keys: &[String],
) -> Result<Option<ToolServer>, Error> {
    let Some(settings) = settings else {
        return Ok(None);
    };
    if let Some(address) = listener::widest(&sockets.addresses) {
        settings.check_exposure(address, keys)?;
    }
    let server = ToolServer::start(settings).await?;
    warn!("tools, MCP servers or the MCP proxy are on: every client can act as this user");
    Ok(Some(server))
}

/// A measurement that began before this gateway keeps the cards until it unlocks its file.
async fn preload_after(measurement: Option<File>, gateway: Handle) {
    if let Some(file) = measurement {
        let _reservation = gateway.reserve().await;
        let _ = tokio::task::spawn_blocking(move || file.lock_shared()).await;
    }
    for entry in gateway.catalog().entries().iter().filter(|it| it.section.policy.load_on_startup) {
        gateway.preload(&entry.section.id);
    }
}

async fn reload_on(mut hangups: Signal, gateway: Handle) {
    while hangups.recv().await.is_some() {
        // The log has the outcome.
        notify::reloading(gateway.reload()).await;
    }
}

fn report_keys(args: &ServeArgs, sockets: &Sockets, keys: &[String]) {
    let mut warnings = keys::empty_key_warnings(&args.api_key, args.api_key_file.as_deref());
    let widest = listener::widest(&sockets.addresses);
    warnings.extend(widest.and_then(|address| listener::exposure(address, keys)));
    for warning in warnings {
        warn!("{warning}");
    }
}

fn report_addresses(record: &Record) {
    let scheme = if record.uses_tls { "https" } else { "http" };
    for address in &record.addresses {
        match address {
            Address::Tcp(_) => info!("listening on {scheme}://{address}{}", record.api_prefix),
            Address::Unix(_) => info!("listening on unix://{address}"),
        }
    }
}

fn report_preset(catalog: &Catalog) {
    let usable = catalog.entries().iter().filter(|entry| entry.section.error.is_none()).count();
    let (path, engine) = (catalog.path.display(), catalog.engine.path.display());
    info!("{usable} of {} models from {path}, run by {engine}", catalog.entries().len());
}

fn report_devices(devices: &[Device], cards: &[Card]) {
    for device in devices {
        info!("{}", device.summary());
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
