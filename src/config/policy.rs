//! The keys that steer the gateway and never reach the engine as flags.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ini::keys;
use super::ini::lines::KeyValue;
use crate::base::diagnostic::{Diagnostic, shorten};
use crate::base::units::{Size, parse_duration};
use crate::llama::values::is_true;

pub type Variables = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Policy {
    pub load_on_startup: bool,
    /// How long the engine gets between SIGTERM and SIGKILL.
    pub stop_timeout: Duration,
    /// Do not list the cached model that this section downloads.
    pub dedup_cache_models: bool,
    pub ttl: Option<Duration>,
    pub pin: bool,
    pub hold: Duration,
    /// `None` to go by the cost of a swap.
    pub patience: Option<Duration>,
    pub heartbeat_after: Option<Duration>,
    /// Whether it may run in one process with sections like it.
    pub shares: bool,
    pub warm: bool,
    pub warm_disk: Size,
    /// Replaces the estimate.
    pub vram: Option<Size>,
    pub load_timeout: Option<Duration>,
    pub stall_timeout: Option<Duration>,
    /// `None` for the gateway's `--engine`.
    pub engine: Option<String>,
    pub skips_unknown_keys: bool,
    pub variables: Variables,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            load_on_startup: false,
            stop_timeout: Duration::from_secs(10),
            dedup_cache_models: false,
            ttl: None,
            pin: false,
            hold: Duration::from_secs(2),
            patience: None,
            heartbeat_after: Some(Duration::from_secs(240)),
            shares: true,
            warm: true,
            warm_disk: Size::mib(20 << 10),
            vram: None,
            load_timeout: Some(Duration::from_secs(600)),
            stall_timeout: Some(Duration::from_secs(300)),
            engine: None,
            skips_unknown_keys: false,
            variables: Variables::new(),
        }
    }
}

/// What tells two engines apart before either has been asked anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EngineChoice {
    pub program: Option<String>,
    /// A fork may not even print its help without it.
    pub library_path: Option<String>,
    /// The folder above its `llama.cpp/config.ini`, if the section's variables move that.
    pub config_home: Option<String>,
}

impl Policy {
    pub const KEYS: [&str; 16] = [
        "load-on-startup",
        "stop-timeout",
        "dedup-cache-models",
        "gateway.ttl",
        "gateway.pin",
        "gateway.hold",
        "gateway.patience",
        "gateway.heartbeat-after",
        "gateway.share",
        "gateway.warm",
        "gateway.warm-disk",
        "gateway.vram",
        "gateway.load-timeout",
        "gateway.stall-timeout",
        "gateway.engine",
        "gateway.unknown-keys",
    ];

    /// The key in its one spelling, if it is the gateway's and not the engine's.
    pub fn own_key(written: &str) -> Option<String> {
        let key = keys::normal(written);
        match written.split_once('.') {
            Some((prefix, name)) if prefix.eq_ignore_ascii_case("env") => {
                Some(format!("env.{name}"))
            }
            // With dashes, `--version` is the engine's flag.
            _ if key == "version" => Some(key).filter(|_| !written.starts_with('-')),
            _ => Some(key).filter(|key| Self::KEYS.contains(&&**key)),
        }
    }

    pub fn engine_choice(&self) -> EngineChoice {
        let below_home = || Some(format!("{}/.config", self.variables.get("HOME")?));
        EngineChoice {
            config_home: self.variables.get("XDG_CONFIG_HOME").cloned().or_else(below_home),
            program: self.engine.clone(),
            library_path: self.variables.get("LD_LIBRARY_PATH").cloned(),
        }
    }

    /// `key` comes from [`Self::own_key`].
    pub fn set(&mut self, key: &str, entry: &KeyValue) -> Result<(), Diagnostic> {
        let text = entry.value.as_deref().unwrap_or_default();
        let wrong = |expected: &str| {
            Diagnostic::bad_value(key, text, format!("write {expected}")).at(entry.value_span())
        };
        let switch = || {
            entry
                .value
                .as_deref()
                .map_or(Some(true), is_true)
                .ok_or_else(|| wrong("`true` or `false`"))
        };
        let time = || parse_duration(text).ok_or_else(|| wrong("a time such as `90s` or `10m`"));
        let limit = || match text.eq_ignore_ascii_case("never") || is_true(text) == Some(false) {
            true => Ok(None),
            false => time().map(|time| Some(time).filter(|time| !time.is_zero())),
        };
        let size = || Size::parse(text).ok_or_else(|| wrong("a size such as `6GiB`, or `0`"));
        let is_off = is_true(text) == Some(false);
        match key {
            "version" => {}
            "load-on-startup" => self.load_on_startup = switch()?,
            "stop-timeout" => self.stop_timeout = time()?,
            "dedup-cache-models" => self.dedup_cache_models = switch()?,
            "gateway.ttl" => self.ttl = limit()?,
            "gateway.pin" => self.pin = switch()?,
            "gateway.load-timeout" => self.load_timeout = limit()?,
            "gateway.stall-timeout" => self.stall_timeout = limit()?,
            "gateway.hold" => self.hold = limit()?.unwrap_or_default(),
            "gateway.patience" if text.eq_ignore_ascii_case("auto") => self.patience = None,
            "gateway.patience" => {
                self.patience = Some(if is_off { Duration::ZERO } else { time()? })
            }
            // Unlike a limit of 0, this means at once.
            "gateway.heartbeat-after" => self.heartbeat_after = limit()?.or(time().ok()),
            "gateway.share" => self.shares = switch()?,
            "gateway.warm" => self.warm = switch()?,
            "gateway.warm-disk" => self.warm_disk = size()?,
            "gateway.vram" => self.vram = Some(size()?),
            "gateway.engine" => self.engine = Some(text.to_owned()).filter(|path| !path.is_empty()),
            "gateway.unknown-keys" => match text.to_ascii_lowercase().as_str() {
                choice @ ("error" | "skip") => self.skips_unknown_keys = choice == "skip",
                _ => return Err(wrong("`error` or `skip`")),
            },
            _ => {
                return self
                    .set_variable(key, entry)
                    .map_err(|problem| problem.at(entry.key_span()));
            }
        }
        Ok(())
    }

    fn set_variable(&mut self, key: &str, entry: &KeyValue) -> Result<(), Diagnostic> {
        let name = key.strip_prefix("env.").unwrap_or_default();
        let is_name =
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let Some(value) = entry.value.clone().filter(|_| is_name) else {
            return Err(Diagnostic::error(
                format!("`{}` sets no variable", shorten(key)),
                "write `env.NAME = value`",
            ));
        };
        self.variables.insert(name.to_owned(), value);
        Ok(())
    }
}
