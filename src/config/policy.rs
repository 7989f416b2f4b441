//! The keys that steer the gateway and never reach the engine as flags.

use std::collections::BTreeMap;
use std::time::Duration;

use super::command::is_variable_name;
use super::key_value::KeyValue;
use super::rewrite::{Rewrite, field_key};
use super::server::{ServerKind, ServerSettings};
use crate::base::diagnostic::{Diagnostic, shorten};
use crate::base::units::{Size, parse_duration};
use crate::llama::flags::normalise;
use crate::llama::options::is_true;

/// Environment variables for an engine, by name.
pub type Variables = BTreeMap<String, String>;

/// How the gateway treats one section: the values of its own keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Policy {
    pub load_on_startup: bool,
    /// How long the engine gets between SIGTERM and SIGKILL.
    pub stop_timeout: Duration,
    /// Whether to leave the cached model that this section downloads out of the list.
    pub dedup_cache_models: bool,
    /// How long it may be idle before it is unloaded. `None` for no limit.
    pub ttl: Option<Duration>,
    /// Whether it is safe from eviction.
    pub pin: bool,
    /// How long it stays after an answer, for the same client's next request.
    pub hold: Duration,
    /// How long it may keep its place while another model waits. `None` to go by the cost of a
    /// swap.
    pub patience: Option<Duration>,
    /// How long a waiting request stays silent before it gets heartbeats. `None` for never.
    pub heartbeat_after: Option<Duration>,
    /// Whether it may run in one process with sections like it.
    pub may_share_process: bool,
    /// Whether its slots' contexts are saved at eviction and restored later.
    pub warm: bool,
    /// How much disk saved contexts may take.
    pub warm_disk: Size,
    /// How long a model is idle before it saves its conversations. `None` for never.
    pub warm_idle: Option<Duration>,
    /// Whether its files are read into the page cache while it waits for its place.
    pub reads_ahead: bool,
    /// The VRAM that it needs, in place of the estimate.
    pub vram: Option<Size>,
    /// How long a load may make no progress. `None` for no limit.
    pub load_timeout: Option<Duration>,
    /// How long the engine may do nothing for a request before it is replaced. `None` for no limit.
    pub stall_timeout: Option<Duration>,
    /// The path of its own engine. `None` for the gateway's `--engine`.
    pub engine: Option<String>,
    /// Whether a key that the engine does not have is left out, and not an error.
    pub skips_unknown_keys: bool,
    /// The values of its `env.NAME` keys.
    pub variables: Variables,
    /// The server that takes the place of llama-server, if any does.
    pub server: ServerSettings,
    pub rewrite: Rewrite,
    /// Whether the lists of models leave it out.
    pub is_unlisted: bool,
    pub description: Option<String>,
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
            may_share_process: true,
            warm: true,
            warm_disk: Size::mib(20 << 10),
            warm_idle: Some(Duration::from_secs(3)),
            reads_ahead: true,
            vram: None,
            load_timeout: Some(Duration::from_secs(600)),
            stall_timeout: Some(Duration::from_secs(300)),
            engine: None,
            skips_unknown_keys: false,
            variables: Variables::new(),
            server: ServerSettings::default(),
            rewrite: Rewrite::default(),
            is_unlisted: false,
            description: None,
        }
    }
}

/// What tells two engines apart before either has been asked anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EngineChoice {
    /// The value of `gateway.engine`. `None` for the gateway's `--engine`.
    pub program: Option<String>,
    /// The section's `LD_LIBRARY_PATH`, without which a fork may not even print its help.
    pub library_path: Option<String>,
    /// The folder above its `llama.cpp/config.ini`, if the section's variables move that.
    pub config_home: Option<String>,
}

impl Policy {
    /// The gateway's keys, apart from `version`, `env.NAME` and those that name a field.
    pub const KEYS: [&str; 27] = [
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
        "gateway.warm-idle",
        "gateway.read-ahead",
        "gateway.vram",
        "gateway.load-timeout",
        "gateway.stall-timeout",
        "gateway.engine",
        "gateway.unknown-keys",
        "gateway.command",
        "gateway.health",
        "gateway.stop",
        "gateway.url",
        "gateway.api-key",
        "gateway.model",
        "gateway.strip",
        "gateway.unlisted",
        "gateway.description",
    ];

    pub fn kind(&self) -> ServerKind {
        self.server.kind()
    }

    /// Returns the key in its one spelling, if it is the gateway's and not the engine's.
    pub fn own_key(written: &str) -> Option<String> {
        if let Some((prefix, name)) = written.split_once('.')
            && prefix.eq_ignore_ascii_case("env")
        {
            return Some(format!("env.{name}"));
        }
        if let Some(key) = field_key(written) {
            return Some(key);
        }
        let key = normalise(written);
        // With dashes, `--version` is the engine's flag.
        let is_version = key == "version" && !written.starts_with('-');
        (is_version || Self::KEYS.contains(&key.as_str())).then_some(key)
    }

    /// Which engine the section needs.
    pub fn engine_choice(&self) -> EngineChoice {
        let below_home = || Some(format!("{}/.config", self.variables.get("HOME")?));
        EngineChoice {
            config_home: self.variables.get("XDG_CONFIG_HOME").cloned().or_else(below_home),
            program: self.engine.clone(),
            library_path: self.variables.get("LD_LIBRARY_PATH").cloned(),
        }
    }

    /// Sets `key`, which comes from [`Self::own_key`], to the value of `entry`. An error points at
    /// the entry's spans.
    pub fn set(&mut self, key: &str, entry: &KeyValue) -> Result<(), Diagnostic> {
        let value = PolicyValue { key, entry };
        let text = value.text();
        let given = (!text.is_empty()).then(|| text.to_owned());
        let at_value = |problem: Diagnostic| problem.at(entry.value_span());
        match key {
            "version" => {}
            "load-on-startup" => self.load_on_startup = value.switch()?,
            "stop-timeout" => self.stop_timeout = value.duration()?,
            "dedup-cache-models" => self.dedup_cache_models = value.switch()?,
            "gateway.ttl" => self.ttl = value.limit()?,
            "gateway.pin" => self.pin = value.switch()?,
            "gateway.load-timeout" => self.load_timeout = value.limit()?,
            "gateway.stall-timeout" => self.stall_timeout = value.limit()?,
            "gateway.hold" => self.hold = value.limit()?.unwrap_or_default(),
            "gateway.patience" if text.eq_ignore_ascii_case("auto") => self.patience = None,
            "gateway.patience" if value.is_off() => self.patience = Some(Duration::ZERO),
            "gateway.patience" => self.patience = Some(value.duration()?),
            // Unlike a limit of 0, this means at once.
            "gateway.heartbeat-after" => {
                self.heartbeat_after = value.limit()?.or(value.duration().ok());
            }
            "gateway.share" => self.may_share_process = value.switch()?,
            "gateway.warm" => self.warm = value.switch()?,
            "gateway.warm-disk" => self.warm_disk = value.size()?,
            "gateway.warm-idle" => self.warm_idle = value.limit()?.or(value.duration().ok()),
            "gateway.read-ahead" => self.reads_ahead = value.switch()?,
            "gateway.vram" => self.vram = Some(value.size()?),
            "gateway.engine" => self.engine = given,
            "gateway.unknown-keys" => match text.to_ascii_lowercase().as_str() {
                "error" => self.skips_unknown_keys = false,
                "skip" => self.skips_unknown_keys = true,
                _ => return Err(value.expected("`error` or `skip`")),
            },
            "gateway.model" => self.rewrite.model = given,
            "gateway.strip" => self.rewrite.set_strip(text).map_err(at_value)?,
            "gateway.unlisted" => self.is_unlisted = value.switch()?,
            "gateway.description" => self.description = given,
            _ if ServerSettings::KEYS.contains(&key) => {
                self.server.set(key, text).map_err(at_value)?;
            }
            _ if key.starts_with("env.") => self.set_variable(key, entry)?,
            _ => {
                let set = self.rewrite.set_field(key, entry.value.as_deref());
                set.map_err(|problem| problem.at(entry.key_span()))?;
            }
        }
        Ok(())
    }

    fn set_variable(&mut self, key: &str, entry: &KeyValue) -> Result<(), Diagnostic> {
        let name = key.strip_prefix("env.").unwrap_or_default();
        if is_variable_name(name)
            && let Some(value) = &entry.value
        {
            self.variables.insert(name.to_owned(), value.clone());
            return Ok(());
        }
        let message = format!("`{}` sets no variable", shorten(key));
        Err(Diagnostic::error(message, "write `env.NAME = value`").at(entry.key_span()))
    }
}

/// The value of one of the gateway's keys, to be read as the type that the key takes.
struct PolicyValue<'a> {
    key: &'a str,
    entry: &'a KeyValue,
}

impl<'a> PolicyValue<'a> {
    fn text(&self) -> &'a str {
        self.entry.value.as_deref().unwrap_or_default()
    }

    fn is_off(&self) -> bool {
        is_true(self.text()) == Some(false)
    }

    /// Reads true or false. A key that stands alone is true.
    fn switch(&self) -> Result<bool, Diagnostic> {
        match &self.entry.value {
            Some(text) => is_true(text).ok_or_else(|| self.expected("`true` or `false`")),
            None => Ok(true),
        }
    }

    fn duration(&self) -> Result<Duration, Diagnostic> {
        parse_duration(self.text()).ok_or_else(|| self.expected("a time such as `90s` or `10m`"))
    }

    /// Reads a time limit. `None` for `never`, for `off` and for 0.
    fn limit(&self) -> Result<Option<Duration>, Diagnostic> {
        if self.text().eq_ignore_ascii_case("never") || self.is_off() {
            return Ok(None);
        }
        let duration = self.duration()?;
        Ok((!duration.is_zero()).then_some(duration))
    }

    fn size(&self) -> Result<Size, Diagnostic> {
        Size::parse(self.text()).ok_or_else(|| self.expected("a size such as `6GiB`, or `0`"))
    }

    /// The error that the value is not `what` the key takes.
    fn expected(&self, what: &str) -> Diagnostic {
        Diagnostic::bad_value(self.key, self.text(), format!("write {what}"))
            .at(self.entry.value_span())
    }
}
