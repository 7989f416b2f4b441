//! Sizes and durations.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// An amount of memory. Arithmetic saturates, because the operands come from files and drivers.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Size(pub u64);

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

impl Size {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    /// This many mebibytes.
    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(MIB))
    }

    pub fn in_mib(self) -> f64 {
        self.0 as f64 / MIB as f64
    }

    pub fn in_gib(self) -> f64 {
        self.0 as f64 / GIB as f64
    }

    pub fn times(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }

    /// Reads `6GiB`, `6.5 GB`, `800M` or `0`. Cards are sold in binary units, so `GB` is `GiB`.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.trim_end_matches(char::is_alphabetic);
        let count: f64 = digits.trim().replace(',', ".").parse().ok()?;
        let unit = match text[digits.len()..].to_ascii_lowercase().as_str() {
            "g" | "gb" | "gib" => GIB,
            // "1,500 MiB" is a thousand and a half to one reader and one and a half to another.
            "m" | "mb" | "mib" if !digits.contains(',') => MIB,
            "" if count == 0.0 => 0,
            _ => return None,
        };
        if count.is_finite() && count >= 0.0 { Some(Self(unit).times(count)) } else { None }
    }
}

/// Prints no more than two digits in a row below 100 GiB, because OpenCode retries any error whose
/// text contains a number such as 500 or 503.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mib, gib) = (self.in_mib(), self.in_gib());
        match self.0 / MIB {
            0..10 if self.0 > 0 => write!(f, "{mib:.1} MiB"),
            0..99 => write!(f, "{mib:.0} MiB"),
            99..1024 => write!(f, "{gib:.2} GiB"),
            _ => write!(f, "{gib:.1} GiB"),
        }
    }
}

impl Add for Size {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Size {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, Add::add)
    }
}

/// Reads `90s`, `10m`, `1h 30m`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Option<Duration> {
    // Capped so that adding it to any clock cannot overflow.
    const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
    // Lower case throughout: to humantime, `10M` is ten months.
    let text = text.to_ascii_lowercase();
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    duration.map(|duration| duration.min(LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_need_a_unit() {
        for (text, size) in [
            ("6GiB", Some(Size::mib(6144))),
            ("1,5 GB", Some(Size::mib(1536))),
            ("800m", Some(Size::mib(800))),
            ("0", Some(Size::ZERO)),
            ("6000", None),
            ("1,500 MiB", None),
            ("-1G", None),
            ("lots", None),
        ] {
            assert_eq!(Size::parse(text), size, "{text}");
        }
    }

    #[test]
    fn sizes_print_without_status_codes() {
        assert_eq!(Size::mib(25030).to_string(), "24.4 GiB");
        assert_eq!(Size::mib(503).to_string(), "0.49 GiB");
        assert_eq!(Size::mib(42).to_string(), "42 MiB");
        assert_eq!(Size(810_028).to_string(), "0.8 MiB");
    }

    #[test]
    fn durations() {
        for (text, millis) in [
            ("30", Some(30_000)),
            ("0.5", Some(500)),
            ("250ms", Some(250)),
            ("10M", Some(600_000)),
            ("1h 30m", Some(5_400_000)),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(parse_duration(text), millis.map(Duration::from_millis));
        }
    }
}
