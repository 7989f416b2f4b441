//! `warmbunk serve`: starting the gateway.

pub mod control_port;
pub mod report;
pub mod shutdown;
pub mod tools;

use std::fs::File;
use std::process::ExitCode;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use super::args::ServeArgs;
use super::failure::{Failure, cannot_start};
use super::listener;
use super::listener::keys;
use super::listener::sockets::{self, ClientSockets};
use super::service::notify;
use super::sources::{open_catalog_within, planner, served_sources};
use crate::api::access::Access;
use crate::api::app::App;
use crate::api::request::body::Limits;
use crate::api::server;
use crate::backend::llama::invocation::Invocation;
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::catalog::files::HeaderCache;
use crate::gateway::actor::{Bounds, Gateway};
use crate::gateway::handle::Handle;
use crate::platform::fs::is_locked;
use crate::platform::listen::Listener;
use crate::platform::service;
use crate::platform::signals::{ReloadSignals, StopSignals};
use crate::state::running_gateways::{self, GatewayRecord};
use crate::state::store::Store;
use tools::{ToolServer, ToolSettings};

/// How long one section's engine or files may delay the start for the others. An engine that
/// answers later is taken on then.
const START_TIMEOUT: Duration = Duration::from_secs(8);

/// Starts the gateway, and runs it until a signal ends it.
pub async fn serve(args: ServeArgs, engine_args: &[String]) -> Result<ExitCode, Failure> {
    let inherited = sockets::inherited()?;
    let mut keys = keys::api_keys(&args.api_key, args.api_key_file.as_deref())?;
    let (opened, (probe, planner, _)) = tokio::join!(
        open_catalog_within(&args.source, engine_args, Some(START_TIMEOUT)),
        planner(&args.source)
    );
    let (loader, catalog) = opened?;
    check_single_model(&args, &catalog)?;
    // A key in llama.cpp's own `config.ini` guards the router, so the gateway must not be open.
    keys.extend(catalog.engine.config.api_keys.iter().cloned());
    // Listing the devices takes some VRAM, so it is done while nothing is loaded.
    let devices = planner.machine.local_devices(&Invocation::bare(catalog.engine.clone())).await;
    let mut sockets = match inherited {
        Some(sockets) => ClientSockets { tls: listener::check_files(&args)?, ..sockets },
        None => listener::bind(&args).await?,
    };
    let ollama_port = listener::ollama::add_port(&mut sockets, &args)?;

    report::preset(&catalog);
    if !(catalog.engine.is_assumed && devices.is_empty()) {
        report::devices(&devices, &planner.machine.cards);
    }
    let config_keys = catalog.config.api_keys.iter().map(|key| key.expose().to_owned());
    let all_keys: Vec<String> = keys.iter().cloned().chain(config_keys).collect();
    report::key_warnings(&args, &sockets, &all_keys);
    let tool_settings = ToolSettings::read(&catalog, &loader.command_line);
    let mut tools = Tools::start(tool_settings, &sockets, &all_keys).await?;

    let store = Store::at(args.source.state_dir.clone());
    // An edit of llama-swap's config may bring keys later.
    let may_have_keys = !keys.is_empty() || loader.reads_llama_swap();
    let (mut record, control) = control_port::open(&sockets, &args.url.api_prefix, may_have_keys)
        .await
        .map_err(cannot_start)?;
    record.sources = served_sources(&args.source, &catalog);
    let _registration = running_gateways::register(&store, &record)
        .inspect_err(|error| debug!("not registered: {error}"));
    let measurement = running_gateways::measuring_file(&store).ok().filter(is_locked);

    let bounds =
        Bounds { models: models_max(&args, &catalog), waiting_requests: args.max_queue as usize };
    let mut gateway = Gateway::new(loader, catalog, probe, planner, store, bounds)?;
    gateway.keep_free(args.models_memory_margin);
    tokio::spawn(preload_after(measurement, gateway.handle()));

    let access = Access { ollama_port, ..access(&args, sockets.tls, keys, &record, &tools) };
    let app = app(&args, gateway.handle(), access);
    let serving = start_server(&args, gateway, app, sockets.listeners, control, &record)?;
    tools.supervise_during(serving).await;
    Ok(ExitCode::SUCCESS)
}

/// Fails if `-m` or `-hf` names a model that cannot load, since there would be nothing to serve.
fn check_single_model(args: &ServeArgs, catalog: &Catalog) -> Result<(), Error> {
    let Some(entry) = catalog.single_model() else {
        return Ok(());
    };
    if args.source.models_preset.is_some() || args.source.models_dir.is_some() {
        warn!("only the model on the command line is served; leave it out to serve the others");
    }
    entry.check(&HeaderCache::default().open(&entry.invocation()))
}

/// The most models that may be loaded at once. `--models-max 0` means no limit.
fn models_max(args: &ServeArgs, catalog: &Catalog) -> Option<usize> {
    args.models_max.or(catalog.config.models_max).filter(|count| *count > 0)
}

/// Who may use the gateway, and how.
fn access(
    args: &ServeArgs,
    tls: Option<TlsAcceptor>,
    keys: Vec<String>,
    record: &GatewayRecord,
    tools: &Tools,
) -> Access {
    Access {
        tls,
        api_prefix: args.url.api_prefix.clone(),
        ollama_port: None,
        static_folder: args.static_folder().map(Into::into),
        keys,
        gateway: None,
        control_key: record.control.key.clone(),
        origins: args.cors.origins(),
        cors_methods: args.cors.cors_methods.clone(),
        cors_headers: args.cors.cors_headers.clone(),
        cors_credentials: args.cors.allows_credentials(),
        tool_server: tools.server.as_ref().map(ToolServer::upstream),
        tools_enabled: tools.has_tools,
        cors_proxy_enabled: tools.has_cors_proxy,
    }
}

/// The state that all routes share.
fn app(args: &ServeArgs, gateway: Handle, access: Access) -> App {
    App {
        models_max: models_max(args, &gateway.catalog()),
        access: Access { gateway: Some(gateway.clone()), ..access },
        gateway,
        autoload: args.autoload(),
        limits: Limits::new(args.max_body, args.max_buffered, args.sender_timeout),
        history: Default::default(),
        out_of_time: Default::default(),
    }
}

/// Starts to take signals and connections, and says so. The future that it returns runs the
/// gateway until the shutdown is over.
fn start_server(
    args: &ServeArgs,
    gateway: Gateway,
    app: App,
    listeners: Vec<Listener>,
    control: Option<TcpListener>,
    record: &GatewayRecord,
) -> Result<impl Future<Output = ()> + use<>, Error> {
    let handle = gateway.handle();
    // The handlers are installed only now, so that a signal still ends a start that hangs.
    let stop_signals = StopSignals::listen().map_err(cannot_start)?;
    let reload_signals = ReloadSignals::listen().map_err(cannot_start)?;
    tokio::spawn(reload_on(reload_signals, handle.clone()));
    let (close, closing) = oneshot::channel();
    let out_of_time = app.out_of_time.clone();
    let deadline = tokio::spawn(shutdown::on_signal(
        stop_signals,
        handle.clone(),
        args.drain_timeout,
        close,
        out_of_time,
    ));
    let server = tokio::spawn(server::serve(listeners, control, app, closing));
    report::addresses(record);
    notify::ready(&handle, &record.addresses);
    Ok(shutdown::run(gateway.run(), server, deadline))
}

/// The tool server, if the preset asks for one, and what it offers.
#[derive(Default)]
struct Tools {
    server: Option<ToolServer>,
    has_tools: bool,
    has_cors_proxy: bool,
}

impl Tools {
    /// Starts the tool server, unless strangers could then use it without a key.
    async fn start(
        settings: Option<ToolSettings>,
        sockets: &ClientSockets,
        keys: &[String],
    ) -> Result<Self, Error> {
        let Some(settings) = settings else {
            return Ok(Self::default());
        };
        if let Some(address) = listener::widest(&sockets.addresses) {
            settings.check_exposure(address, keys)?;
        }
        let has_tools = settings.has_tools();
        let has_cors_proxy = settings.has_cors_proxy();
        let server = ToolServer::start(settings).await?;
        warn!("tools, MCP servers or the MCP proxy are on: every client can act as this user");
        Ok(Self { server: Some(server), has_tools, has_cors_proxy })
    }

    /// Keeps the tool server running until `serving` ends, and then stops it.
    async fn supervise_during(&mut self, serving: impl Future<Output = ()>) {
        let Some(server) = &mut self.server else {
            return serving.await;
        };
        tokio::select! {
            () = serving => {}
            () = server.supervise() => {}
        }
        server.stop().await;
    }
}

/// Loads the models that have `load-on-startup`. `measurement` is the locked file of a `tune` or
/// `bench` that began before this gateway: it keeps the cards until it unlocks that file.
async fn preload_after(measurement: Option<File>, gateway: Handle) {
    if let Some(file) = measurement {
        let _reservation = gateway.reserve().await;
        let _ = tokio::task::spawn_blocking(move || file.lock_shared()).await;
    }
    for entry in gateway.catalog().entries() {
        if entry.section.policy.load_on_startup {
            gateway.preload(&entry.section.id);
        }
    }
}

/// Reloads the preset at each signal.
async fn reload_on(mut signals: ReloadSignals, gateway: Handle) {
    while signals.next().await.is_some() {
        service::report_reloading();
        // The log has the outcome.
        let _ = gateway.reload().await;
        service::report_reloaded();
    }
}
