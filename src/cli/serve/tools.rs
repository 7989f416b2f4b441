//! The tool server: a llama-server without a model, which runs `--tools`, the MCP servers and the
//! CORS proxy once for all models.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::backend::Backend;
use crate::backend::launcher::{Child, Launch, Launcher};
use crate::backend::llama::invocation::Invocation;
use crate::backend::llama::server::LlamaServer;
use crate::backend::report::Report;
use crate::backend::supervisor::Timeouts;
use crate::backend::upstream::Upstream;
use crate::base::error::{Error, Subject};
use crate::base::ids::InstanceId;
use crate::catalog::Catalog;
use crate::config::command_line::CommandLine;
use crate::llama::options::{Options, Value};
use crate::platform::hints::TEMP_VARIABLE;

/// The name under which the launcher knows it.
const NAME: &str = "tools";
/// How long it may show no progress while it starts. An MCP server may download itself first.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// How long it may take to stop its MCP servers and containers.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);
/// The pause before a restart. It doubles with each failure, up to the longest.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// What the flags and variables ask of the tool server.
pub struct ToolSettings(Invocation);

impl ToolSettings {
    /// Reads the settings. `None` if nothing asks for a tool server.
    pub fn read(catalog: &Catalog, command_line: &CommandLine) -> Option<Self> {
        let mut invocation = Invocation::bare(catalog.engine.clone());
        invocation.options =
            command_line.tool_options(invocation.effective_options(), &catalog.engine.flags);
        let settings = Self(invocation);
        (settings.has_tools() || settings.has_cors_proxy()).then_some(settings)
    }

    fn options(&self) -> &Options {
        &self.0.options
    }

    pub fn has_tools(&self) -> bool {
        let sources = ["tools", "mcp-servers-config", "mcp-servers-json"];
        sources.iter().any(|key| self.options().text(key).is_some())
    }

    pub fn has_cors_proxy(&self) -> bool {
        ["ui-mcp-proxy", "webui-mcp-proxy"]
            .iter()
            .any(|key| self.options().switch(key) == Some(true))
    }

    /// Fails if anyone on the network could use the tools without a key, since tools run commands.
    pub fn check_exposure(&self, address: SocketAddr, keys: &[String]) -> Result<(), Error> {
        const WAIVER: &str = "allow-unauthenticated-tools";
        let is_waived = self.options().switch(WAIVER) == Some(true);
        if address.ip().is_loopback() || !keys.is_empty() || is_waived {
            return Ok(());
        }
        let mut next_step = "pass --api-key, or listen on 127.0.0.1".to_owned();
        if self.0.engine.flags.find(WAIVER).is_some() {
            next_step += &format!(", or pass --{WAIVER} on a network that you trust");
        }
        let cause = format!(
            "anyone who can reach {address} could use the tools, MCP servers or MCP proxy, since no API key is set"
        );
        Err(Error::permanent(cause, next_step))
    }

    /// Moves `mcp-servers-json` into a temporary file. Any user can read a command line, and an MCP
    /// server's definition often holds a token.
    fn move_mcp_json_to_file(&mut self) -> std::io::Result<Option<NamedTempFile>> {
        let Invocation { engine, options, .. } = &mut self.0;
        let Some(config) = engine.flags.find("mcp-servers-config") else {
            return Ok(None);
        };
        // The engine takes only one file.
        if options.get("mcp-servers-config").is_some() {
            return Ok(None);
        }
        let Some(json) = options.remove("mcp-servers-json") else {
            return Ok(None);
        };
        let mut file = NamedTempFile::new()?;
        file.write_all(json.value.text().unwrap_or_default().as_bytes())?;
        options.set(&config.flag, Value::Text(file.path().display().to_string()), None);
        Ok(Some(file))
    }
}

/// The owner of the tool server's process, which dies with it.
pub struct ToolServer {
    launcher: Launcher,
    invocation: Invocation,
    _mcp_file: Option<NamedTempFile>,
    starts: u64,
    running: Option<(Child, mpsc::UnboundedReceiver<Report>)>,
    upstream: watch::Sender<Result<Upstream, Error>>,
}

impl ToolServer {
    /// Starts the server and waits until it answers, so that a wrong tool or MCP file stops the
    /// gateway's start.
    pub async fn start(mut settings: ToolSettings) -> Result<Self, Error> {
        let mcp_file = settings.move_mcp_json_to_file().map_err(|error| {
            let cause = format!("cannot write the MCP servers to a file: {error}");
            Error::permanent(
                cause,
                format!("set {TEMP_VARIABLE} to a folder that you can write to"),
            )
        })?;
        let mut server = Self {
            launcher: Launcher::new()?,
            invocation: settings.0,
            _mcp_file: mcp_file,
            starts: 0,
            running: None,
            upstream: watch::Sender::new(Err(Error::retryable(
                "the tool server is starting",
                "wait",
            ))),
        };
        server.launch().await?;
        Ok(server)
    }

    /// The way to the server, or why there is none just now.
    pub fn upstream(&self) -> watch::Receiver<Result<Upstream, Error>> {
        self.upstream.subscribe()
    }

    /// Starts it again whenever it ends. Never returns.
    pub async fn supervise(&mut self) {
        loop {
            let mut error = self.exit().await;
            let mut pause = FIRST_RETRY;
            loop {
                warn!("{}; starting it again in {} s", error.summary(), pause.as_secs());
                let unavailable = Error::retryable(error.summary(), "try again");
                self.upstream.send_modify(|upstream| *upstream = Err(unavailable));
                sleep(pause).await;
                match self.launch().await {
                    Ok(()) => break,
                    Err(failure) => error = failure,
                }
                pause = (pause * 2).min(LONGEST_RETRY);
            }
        }
    }

    pub async fn stop(&mut self) {
        if let Some((child, _)) = &mut self.running {
            child.stop(STOP_TIMEOUT);
            let _ = timeout(STOP_TIMEOUT, self.exit()).await;
        }
    }

    /// Starts the process, and waits until it is ready.
    async fn launch(&mut self) -> Result<(), Error> {
        let launch = Launch {
            process: NAME.into(),
            backend: Backend::Llama(LlamaServer::new(self.invocation.clone())),
            timeouts: Timeouts { load: Some(START_TIMEOUT), stall: None },
        };
        let (sender, mut reports) = mpsc::unbounded_channel();
        self.starts += 1;
        let report = move |report| {
            let _ = sender.send(report);
        };
        let child = self.launcher.launch(InstanceId(self.starts), launch, report)?;
        while let Some(report) = reports.recv().await {
            if let Report::Exited(exit) = report {
                return Err(explain(exit.error));
            }
            if matches!(report, Report::Ready(_)) {
                self.upstream.send_modify(|upstream| *upstream = Ok(child.upstream.clone()));
                self.running = Some((child, reports));
                return Ok(());
            }
        }
        Err(explain(None))
    }

    /// Waits for the process to end, and says why it has.
    async fn exit(&mut self) -> Error {
        let mut error = None;
        while let Some((_, reports)) = &mut self.running
            && let Some(report) = reports.recv().await
        {
            if let Report::Exited(exit) = report {
                error = exit.error;
                break;
            }
        }
        self.running = None;
        explain(error)
    }
}

/// Rewords a child's failure, which speaks of a model, for the tool server.
fn explain(error: Option<Error>) -> Error {
    let cause = error.map_or("the tool server has stopped".to_owned(), |error| {
        error.with_other_subject(Subject::ToolServer).summary()
    });
    Error::permanent(cause, "check --tools, --tools-runtime and --mcp-servers-config")
}
