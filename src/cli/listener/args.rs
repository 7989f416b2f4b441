//! The listener's flags, with the names and variables that llama-server gives them.

use std::ffi::OsString;
use std::path::Path;

use axum::http::HeaderValue;
use clap::Args;

use crate::llama::options::is_true;

/// What a gateway's URL has besides its host and port.
#[derive(Args)]
pub struct UrlArgs {
    /// A path that stands before every route, such as /llm
    #[arg(
        long,
        value_name = "PREFIX",
        env = "LLAMA_ARG_API_PREFIX",
        default_value = "",
        hide_default_value = true,
        value_parser = parse_prefix
    )]
    pub api_prefix: String,
    /// The gateway's certificate, in PEM, which turns on HTTPS
    #[arg(long, value_name = "FILE", env = "LLAMA_ARG_SSL_CERT_FILE")]
    ssl_cert_file: Option<OsString>,
    /// That certificate's private key, in PEM; only `serve` reads it
    #[arg(long, value_name = "FILE", env = "LLAMA_ARG_SSL_KEY_FILE")]
    ssl_key_file: Option<OsString>,
}

impl UrlArgs {
    pub fn certificate_file(&self) -> Option<&Path> {
        optional_path(&self.ssl_cert_file)
    }

    pub fn key_file(&self) -> Option<&Path> {
        optional_path(&self.ssl_key_file)
    }
}

// Which web pages may call the gateway. clap would take a doc comment for help text.
#[derive(Args)]
pub struct CorsArgs {
    /// Web pages that may use the gateway besides local ones; `*` for all, `localhost` for its own only
    #[arg(
        long,
        value_name = "ORIGIN,...",
        env = "LLAMA_ARG_CORS_ORIGINS",
        value_delimiter = ',',
        value_parser = parse_origin
    )]
    cors_origins: Vec<String>,
    /// The methods that such pages may use [default: any]
    #[arg(long, value_name = "METHOD,...", env = "LLAMA_ARG_CORS_METHODS")]
    pub cors_methods: Option<HeaderValue>,
    /// The headers that they may send [default: any]
    #[arg(long, value_name = "HEADER,...", env = "LLAMA_ARG_CORS_HEADERS")]
    pub cors_headers: Option<HeaderValue>,
    /// Do not let them send cookies or saved passwords [env: LLAMA_ARG_CORS_CREDENTIALS=0]
    #[arg(long, overrides_with = "cors_credentials")]
    no_cors_credentials: bool,
    #[arg(long, hide = true)]
    cors_credentials: bool,
}

impl CorsArgs {
    /// The entries of `--cors-origins` that are not empty.
    pub fn origins(&self) -> Vec<String> {
        self.cors_origins.iter().filter(|origin| !origin.is_empty()).cloned().collect()
    }

    /// Whether pages may send cookies and saved passwords. `--cors-credentials` overrides the
    /// variables.
    pub fn allows_credentials(&self) -> bool {
        let is_off = self.no_cors_credentials || is_off("CORS_CREDENTIALS");
        self.cors_credentials || !is_off
    }

    /// These settings as flags, leaving out the defaults.
    pub fn chosen_flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        if !self.origins().is_empty() {
            flags.push(format!("--cors-origins={}", self.origins().join(",")));
        }
        for (name, list) in [("methods", &self.cors_methods), ("headers", &self.cors_headers)] {
            if let Some(list) = list {
                flags.push(format!("--cors-{name}={}", String::from_utf8_lossy(list.as_bytes())));
            }
        }
        if !self.allows_credentials() {
            flags.push("--no-cors-credentials".to_owned());
        }
        flags
    }
}

/// The path that a flag names. As in llama-server, an empty value means none: compose files and
/// units often leave one.
pub fn optional_path(value: &Option<OsString>) -> Option<&Path> {
    value.as_ref().filter(|path| !path.is_empty()).map(Path::new)
}

/// Parses `--host`, which must have at least one entry.
pub fn host_list(text: &str) -> Result<String, &'static str> {
    if hosts(text).next().is_none() {
        return Err("write an address such as 127.0.0.1, or a path that ends in .sock");
    }
    Ok(text.to_owned())
}

/// Parses the value of a switch's environment variable. An empty one means off.
pub fn switch(text: &str) -> Result<bool, &'static str> {
    if text.is_empty() {
        return Ok(false);
    }
    is_true(text).ok_or("write true or false")
}

/// Parses `--api-prefix`. The result has a slash before it and none after it, however it was typed,
/// and is empty for no prefix.
fn parse_prefix(text: &str) -> Result<String, &'static str> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._~+@=".contains(letter);
    let mut prefix = String::new();
    for segment in text.trim().split('/').filter(|segment| !segment.is_empty()) {
        if !segment.chars().all(is_plain) || matches!(segment, "." | "..") {
            return Err("write a path such as /llm, of ASCII letters, digits, `-`, `_` and `.`");
        }
        prefix.push('/');
        prefix.push_str(segment);
    }
    Ok(prefix)
}

/// Parses one entry of `--cors-origins`, and drops a slash at its end.
fn parse_origin(text: &str) -> Result<String, &'static str> {
    let origin = text.trim().trim_end_matches('/');
    if !origin.contains("://") && !matches!(origin, "" | "*" | "null" | "localhost") {
        return Err("write it with its scheme, such as https://llm.example");
    }
    Ok(origin.to_owned())
}

/// Whether `LLAMA_ARG_{name}` or `LLAMA_ARG_NO_{name}` turns a switch off.
pub fn is_off(name: &str) -> bool {
    let value = std::env::var(format!("LLAMA_ARG_{name}"));
    value.is_ok_and(|text| is_true(&text) == Some(false))
        || std::env::var_os(format!("LLAMA_ARG_NO_{name}")).is_some()
}

/// The entries of a `--host` list.
pub fn hosts(list: &str) -> impl Iterator<Item = &str> {
    let entries = list.split(',').map(|host| host.trim().trim_matches(['[', ']']));
    entries.filter(|host| !host.is_empty())
}
