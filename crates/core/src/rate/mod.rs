mod parse;

use std::fmt;
use std::time::Duration;

use crate::ConfigError;
use crate::config_error::ensure;
use crate::time::LONGEST;

/// So many calls, or units of cost, per period.
///
/// Making one never fails; `build()` refuses a zero count or period.
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_core::Rate;
/// assert_eq!("10r/s".parse(), Ok(Rate::per_second(10)));
/// assert_eq!("0.5/s".parse(), Ok(Rate::new(1, Duration::from_secs(2))));
/// assert_eq!(Rate::new(3, Duration::from_secs(10)).to_string(), "3/10s");
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rate {
    count: u32,
    period: Duration,
}

/// The mean length of a Gregorian month, which stands for "a calendar month".
const MONTH: Duration = Duration::from_secs(2_629_746);

/// Each unit's length in nanoseconds and its spellings, the written one first. Longest first.
const UNITS: [(u128, &[&str]); 8] = [
    (604_800_000_000_000, &["week", "weeks", "w"]),
    (86_400_000_000_000, &["day", "days", "d"]),
    (3_600_000_000_000, &["h", "hr", "hrs", "hour", "hours"]),
    (60_000_000_000, &["min", "mins", "minute", "minutes", "m"]),
    (1_000_000_000, &["s", "sec", "secs", "second", "seconds"]),
    (1_000_000, &["ms", "millisecond", "milliseconds"]),
    (1_000, &["us", "µs"]),
    (1, &["ns"]),
];

impl Rate {
    /// `count` per `period`.
    pub const fn new(count: u32, period: Duration) -> Self {
        Self { count, period }
    }

    /// `count` per second.
    pub const fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` per minute.
    pub const fn per_minute(count: u32) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// `count` per hour.
    pub const fn per_hour(count: u32) -> Self {
        Self::new(count, Duration::from_secs(3_600))
    }

    /// `count` per 24 hours.
    pub const fn per_day(count: u32) -> Self {
        Self::new(count, Duration::from_secs(86_400))
    }

    /// `count` per calendar month, which a `RateLimitLayer` needs the feature `calendar` for.
    ///
    /// Its [`period`](Self::period) is a mean month, 30.44 days, and a bucket refills at that pace.
    pub const fn per_month(count: u32) -> Self {
        Self::new(count, MONTH)
    }

    /// Whether this is a rate [per month](Self::per_month).
    pub fn is_monthly(self) -> bool {
        self.period == MONTH
    }

    /// The calls allowed in one period.
    pub const fn count(self) -> u32 {
        self.count
    }

    /// The period.
    pub const fn period(self) -> Duration {
        self.period
    }
}

/// Fails for a zero count, or a period that is zero or too long.
pub fn check_rate(rate: Rate) -> Result<(), ConfigError> {
    ensure(rate.count > 0, "rate", rate, "at least 1 per period")?;
    let holds = !rate.period.is_zero() && rate.period <= LONGEST;
    ensure(holds, "rate", rate, "over a period above zero and at most 100 years")
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_monthly() {
            return write!(f, "{}/month", self.count);
        }
        let period = self.period.as_nanos();
        let whole = UNITS.iter().find(|(unit, _)| period >= *unit && period.is_multiple_of(*unit));
        match whole.map_or((0, "s"), |(unit, names)| (period / unit, names[0])) {
            (1, unit) => write!(f, "{}/{unit}", self.count),
            (length, unit) => write!(f, "{}/{length}{unit}", self.count),
        }
    }
}

impl fmt::Debug for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Rate {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Rate {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl serde::de::Visitor<'_> for Text {
            type Value = Rate;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a count and a period, such as \"100/min\"")
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Rate, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Text)
    }
}
