//! The text of the systemd units.

use std::path::PathBuf;
use std::time::Duration;

use crate::state::running_gateways::ListenAddress;

/// How long systemd waits beyond the time to drain, for the gateway to save conversations and stop
/// the engines.
const STOP_MARGIN: Duration = Duration::from_secs(30);

/// The restrictions of every service unit.
const HARDENING: &str = "\
# Left open on purpose: devices and the clock (a device list would hide the GPU), writable code
# (GPU drivers compile their kernels), and home folders (models and caches).
NoNewPrivileges=yes
LockPersonality=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=~@clock @module @raw-io @reboot @swap @obsolete
SystemCallErrorNumber=EPERM
UMask=0077
";

/// The restrictions that only a system unit gets. In a user's unit they need a user namespace, or
/// privileges that its manager lacks.
const SYSTEM_HARDENING: &str = "\
CapabilityBoundingSet=
ProtectSystem=full
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
";

/// What a service is made from, on any system.
pub struct Unit {
    /// The account of a system unit. `None` for a unit of the user's own systemd.
    pub user: Option<String>,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The working folder, at which relative paths in the preset and among the flags start.
    pub folder: Option<PathBuf>,
    pub variables: Vec<(String, String)>,
    pub drain_timeout: Duration,
    /// What systemd listens on in the gateway's place. Empty for no socket unit.
    pub sockets: Vec<ListenAddress>,
    pub reuse_port: bool,
}

impl Unit {
    /// How long the gateway may take to stop.
    pub fn stop_timeout(&self) -> Duration {
        self.drain_timeout + STOP_MARGIN
    }

    /// The text of `warmbunk.service`.
    pub fn service(&self) -> String {
        let command: Vec<String> =
            self.command.iter().map(|word| quoted(word).replace('$', "$$")).collect();
        let environment = self.environment();
        let identity = match &self.user {
            Some(user) => format!(
                "User={user}\nEnvironmentFile=-/etc/default/warmbunk\nLimitMEMLOCK=infinity\n"
            ),
            None => String::new(),
        };
        let is_system = self.user.is_some();
        let hardening = if is_system { SYSTEM_HARDENING } else { "" };
        let target = if is_system { "multi-user.target" } else { "default.target" };
        let socket = if self.sockets.is_empty() {
            ""
        } else {
            "Requires=warmbunk.socket\nAfter=warmbunk.socket\n"
        };
        format!(
            "\
[Unit]
Description=warmbunk: llama-server models taking turns on one GPU
After=network.target nvidia-persistenced.service
{socket}
[Service]
Type=notify
{identity}{environment}\
# Under the limits below, CUDA could not load its kernel module at first use.
ExecStartPre=-+/usr/bin/nvidia-modprobe -c 0 -u
ExecStart={}
ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
Restart=on-failure
RestartSec=5
TimeoutStartSec=180
WatchdogSec=60
# Only the gateway is signalled, so that open answers finish and conversations are saved.
KillMode=mixed
TimeoutStopSec={}
# An engine that runs out of RAM does not take the gateway with it.
OOMPolicy=continue

{HARDENING}{hardening}
[Install]
WantedBy={target}
",
            command.join(" "),
            self.stop_timeout().as_secs(),
        )
    }

    /// The lines that give the service its working folder and its variables.
    fn environment(&self) -> String {
        let mut lines = String::new();
        if let Some(folder) = &self.folder {
            lines +=
                &format!("WorkingDirectory=-{}\n", folder.to_string_lossy().replace('%', "%%"));
        }
        for (name, value) in &self.variables {
            lines += &format!("Environment={}\n", quoted(&format!("{name}={value}")));
        }
        lines
    }

    /// The text of `warmbunk.socket`. `None` if the gateway opens its sockets itself.
    pub fn socket(&self) -> Option<String> {
        if self.sockets.is_empty() {
            return None;
        }
        let mut settings = String::new();
        for address in &self.sockets {
            settings += &format!("ListenStream={}\n", address.to_string().replace('%', "%%"));
        }
        let ports = self.sockets.iter().filter_map(ListenAddress::tcp).count();
        if ports > 1 {
            settings += "BindIPv6Only=ipv6-only\n";
        }
        if ports < self.sockets.len() {
            // systemd would let every user connect.
            settings += "SocketMode=0600\n";
            if let Some(user) = &self.user {
                settings += &format!("SocketUser={user}\n");
            }
        }
        if self.reuse_port {
            settings += "ReusePort=yes\n";
        }
        Some(format!(
            "\
[Unit]
Description=warmbunk's port

[Socket]
{settings}FreeBind=yes

[Install]
WantedBy=sockets.target
"
        ))
    }
}

/// Quotes a word by systemd's rules, unless it is plain.
fn quoted(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/-_.,:=+@".contains(letter);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    let escaped =
        word.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('%', "%%");
    format!("\"{escaped}\"")
}

#[cfg(test)]
impl Unit {
    /// A user's unit with an awkward folder and variable.
    pub fn example(command: &[&str]) -> Self {
        Self {
            user: None,
            command: command.iter().map(|word| (*word).to_owned()).collect(),
            folder: Some("R&D".into()),
            variables: vec![("GGML_A".to_owned(), "<1%>".to_owned())],
            drain_timeout: Duration::from_secs(60),
            sockets: Vec::new(),
            reuse_port: false,
        }
    }
}
