//! The groups of llama-server's options that are not about one model.

use super::flags::Flag;

/// Options about the port that clients connect to. A child that got one would be unreachable.
pub const LISTENER_OPTIONS: &[&str] = &[
    "host",
    "port",
    "reuse-port",
    "path",
    "api-prefix",
    "api-key",
    "api-key-file",
    "ssl-key-file",
    "ssl-cert-file",
    "cors-origins",
    "cors-methods",
    "cors-headers",
    "cors-credentials",
    "connect",
    "connect-code",
];

/// Options that the gateway acts on once, and gives to no model: those about the set of models,
/// which start with `models-`, and those of the tool server.
pub const ROUTER_OPTIONS: &[&str] = &[
    "models-dir",
    "models-preset",
    "models-max",
    "models-autoload",
    "models-memory-margin",
    "agent",
    "tools",
    "tools-runtime",
    "allow-unauthenticated-tools",
    "mcp-servers-config",
    "mcp-servers-json",
    "ui-mcp-proxy",
    "webui-mcp-proxy",
    "ui-mcp-proxy-allow-private-urls",
];

/// Whether `flag` is about built-in tools, MCP servers or the MCP proxy.
pub fn is_for_tools(flag: &Flag) -> bool {
    flag.is_any(ROUTER_OPTIONS) && !flag.key().starts_with("models-")
}

/// Options that make the engine print something and exit.
pub const COMMANDS: &[&str] = &["help", "version", "list-devices", "cache-list", "completion-bash"];
