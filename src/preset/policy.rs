//! The keys that steer the gateway and never reach the engine.

use std::time::Duration;

use super::is_true;
use crate::diagnostic::{Diagnostic, shorten};
use crate::units::{Size, parse_duration};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub load_on_startup: bool,
    /// How long the engine gets between SIGTERM and SIGKILL.
    pub stop_timeout: Duration,
    pub ttl: Option<Duration>,
    pub pin: bool,
    /// Replaces the estimate.
    pub vram: Option<Size>,
    pub load_timeout: Option<Duration>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            load_on_startup: false,
            stop_timeout: Duration::from_secs(10),
            ttl: None,
            pin: false,
            vram: None,
            load_timeout: Some(Duration::from_secs(600)),
        }
    }
}

impl Policy {
    pub const KEYS: [&str; 6] = [
        "load-on-startup",
        "stop-timeout",
        "gateway.ttl",
        "gateway.pin",
        "gateway.vram",
        "gateway.load-timeout",
    ];

    /// `Ok(false)` if `key` is not one of [`Self::KEYS`].
    pub fn set(&mut self, key: &str, text: &str) -> Result<bool, Diagnostic> {
        let wrong = |expected: &str| {
            let message = format!("`{}` is not a value for `{key}`", shorten(text));
            Diagnostic::error(message, format!("write {expected}"))
        };
        let switch = || is_true(text).ok_or_else(|| wrong("`true` or `false`"));
        let time = || parse_duration(text).ok_or_else(|| wrong("a time such as `90s` or `10m`"));
        let limit = || match text.eq_ignore_ascii_case("never") || is_true(text) == Some(false) {
            true => Ok(None),
            false => time().map(|time| Some(time).filter(|time| !time.is_zero())),
        };
        match key {
            "load-on-startup" => self.load_on_startup = switch()?,
            "stop-timeout" => self.stop_timeout = time()?,
            "gateway.ttl" => self.ttl = limit()?,
            "gateway.pin" => self.pin = switch()?,
            "gateway.load-timeout" => self.load_timeout = limit()?,
            "gateway.vram" => {
                let size = Size::parse(text).ok_or_else(|| wrong("a size such as `6GiB`, or `0`"));
                self.vram = Some(size?);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
