//! Moments, as documents and records write them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, Serializer};

use crate::{Invalid, quote};

/// A moment, written as RFC 3339 in UTC with six decimals, so that texts sort as times do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Timestamp(jiff::Timestamp);

impl Timestamp {
    /// The last moment that can be written.
    pub const NEVER: Self = Self(jiff::Timestamp::constant(253_402_207_200, 0));

    /// The system's time.
    pub fn now() -> Self {
        let now = jiff::Timestamp::now();
        Self::from_unix_micros(now.as_microsecond())
    }

    /// The moment so many microseconds after 1970 began, or the nearest that can be written.
    pub fn from_unix_micros(micros: i64) -> Self {
        let nearest = if micros < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
        Self(jiff::Timestamp::from_microsecond(micros).unwrap_or(nearest))
    }

    /// The same, in whole seconds.
    pub fn from_unix_seconds(seconds: i64) -> Self {
        Self::from_unix_micros(seconds.saturating_mul(1_000_000))
    }

    /// Microseconds since 1970 began.
    pub fn unix_micros(self) -> i64 {
        self.0.as_microsecond()
    }

    /// This moment and so much later.
    #[must_use]
    pub fn plus(self, time: std::time::Duration) -> Self {
        Self::from_unix_micros(
            self.unix_micros().saturating_add(time.as_micros().try_into().unwrap_or(i64::MAX)),
        )
    }

    /// How long after `earlier` it is, or zero.
    pub fn since(self, earlier: Self) -> std::time::Duration {
        std::time::Duration::from_micros(
            (self.unix_micros() - earlier.unix_micros()).try_into().unwrap_or(0),
        )
    }

    /// Whole seconds since 1970 began.
    pub fn unix_seconds(self) -> i64 {
        self.0.as_second()
    }
}

impl FromStr for Timestamp {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse().map(Self).map_err(|_| {
            Invalid(format!("{} is not a time; write it like 2030-01-31T12:00:00Z", quote(text)))
        })
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6}", self.0)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
