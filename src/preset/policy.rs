//! The keys that steer the gateway and never reach the engine as flags.

use std::collections::BTreeMap;
use std::time::Duration;

use super::lines::Entry;
use super::{is_true, keys};
use crate::diagnostic::{Diagnostic, shorten};
use crate::units::{Size, parse_duration};

pub type Variables = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub load_on_startup: bool,
    /// How long the engine gets between SIGTERM and SIGKILL.
    pub stop_timeout: Duration,
    /// Do not list the cached model that this section downloads.
    pub dedup_cache_models: bool,
    pub ttl: Option<Duration>,
    pub pin: bool,
    /// Replaces the estimate.
    pub vram: Option<Size>,
    pub load_timeout: Option<Duration>,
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
            vram: None,
            load_timeout: Some(Duration::from_secs(600)),
            engine: None,
            skips_unknown_keys: false,
            variables: Variables::new(),
        }
    }
}

/// Known, so that a file which sets one still loads, but without effect.
const RESERVED: [&str; 5] = [
    "gateway.hold",
    "gateway.patience",
    "gateway.heartbeat-after",
    "gateway.warm",
    "gateway.warm-disk",
];

/// What tells two engines apart before either has been asked anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EngineChoice {
    pub program: Option<String>,
    /// A fork may not even print its help without it.
    pub library_path: Option<String>,
}

impl Policy {
    pub const KEYS: [&str; 9] = [
        "load-on-startup",
        "stop-timeout",
        "dedup-cache-models",
        "gateway.ttl",
        "gateway.pin",
        "gateway.vram",
        "gateway.load-timeout",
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
            _ => Some(key).filter(|key| Self::KEYS.contains(&&**key) || RESERVED.contains(&&**key)),
        }
    }

    pub fn engine_choice(&self) -> EngineChoice {
        EngineChoice {
            program: self.engine.clone(),
            library_path: self.variables.get("LD_LIBRARY_PATH").cloned(),
        }
    }

    /// `key` comes from [`Self::own_key`].
    pub fn set(&mut self, key: &str, entry: &Entry) -> Result<(), Diagnostic> {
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
        match key {
            "version" => {}
            "load-on-startup" => self.load_on_startup = switch()?,
            "stop-timeout" => self.stop_timeout = time()?,
            "dedup-cache-models" => self.dedup_cache_models = switch()?,
            "gateway.ttl" => self.ttl = limit()?,
            "gateway.pin" => self.pin = switch()?,
            "gateway.load-timeout" => self.load_timeout = limit()?,
            "gateway.vram" => {
                self.vram =
                    Some(Size::parse(text).ok_or_else(|| wrong("a size such as `6GiB`, or `0`"))?)
            }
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

    fn set_variable(&mut self, key: &str, entry: &Entry) -> Result<(), Diagnostic> {
        let Some(name) = key.strip_prefix("env.") else {
            return Err(Diagnostic::warning(
                format!("`{key}` has no effect in this version"),
                "remove the line",
            ));
        };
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
