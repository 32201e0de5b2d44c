//! Times as callers and operators write them: a moment, or a span from now.

use std::{borrow::Cow, time::Duration};

use jiff::{Span, SpanRelativeTo};
use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

use crate::{Invalid, Timestamp, quote};

/// When something ends. In JSON it is an RFC 3339 time, a number of seconds, or a [`Period`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub enum Deadline {
    /// At this moment.
    At(Timestamp),
    /// After so long.
    After(Duration),
}

impl Deadline {
    /// The moment that it names.
    pub fn moment(self, now: Timestamp) -> Timestamp {
        match self {
            Self::At(moment) => moment,
            Self::After(time) => now.plus(time),
        }
    }
}

impl Timestamp {
    /// Reads a moment as people give one in a search: a time, a date, or how long before `now` it is.
    /// One with no zone is in UTC.
    pub fn parse_past(text: &str, now: Self) -> Result<Self, Invalid> {
        let text = text.trim();
        let in_utc = || format!("{}Z", text.parse::<jiff::civil::DateTime>().ok()?).parse().ok();
        // A bare number could as well be a year.
        let ago = || {
            let period = text.parse::<Period>().ok().filter(|_| text.parse::<f64>().is_err())?;
            let micros = i64::try_from(period.get().as_micros()).unwrap_or(i64::MAX);
            Some(Self::from_unix_micros(now.unix_micros().saturating_sub(micros).max(0)))
        };
        text.parse().ok().or_else(in_utc).or_else(ago).ok_or_else(|| {
            Invalid(format!(
                "{} is not a time; write it like 2030-01-31, 2030-01-31T12:00:00Z, or 7d for a week ago",
                quote(text)
            ))
        })
    }
}

impl From<Timestamp> for Deadline {
    fn from(moment: Timestamp) -> Self {
        Self::At(moment)
    }
}

impl From<Duration> for Deadline {
    fn from(time: Duration) -> Self {
        Self::After(time)
    }
}

impl TryFrom<Value> for Deadline {
    type Error = Invalid;

    fn try_from(value: Value) -> Result<Self, Invalid> {
        let moment = value.as_str().and_then(|text| text.parse().ok()).map(Self::At);
        moment.or_else(|| Some(Self::After(value.try_into().map(Period::get).ok()?))).ok_or_else(
            || {
                Invalid::new(
                    "it is not a time; write it like 2030-01-31T12:00:00Z, or like 90s or PT2H",
                )
            },
        )
    }
}

/// A length of time: a number of seconds, or text such as `90s`, `24h`, `7d` or `PT2H`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Period(Duration);

impl Period {
    /// Its length.
    pub fn get(self) -> Duration {
        self.0
    }
}

impl From<Duration> for Period {
    fn from(time: Duration) -> Self {
        Self(time)
    }
}

impl std::str::FromStr for Period {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let span = || {
            let span: Span = text.trim().parse().ok()?;
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        };
        let seconds = || Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
        span().or_else(seconds).filter(|time| !time.is_zero()).map(Self).ok_or_else(|| {
            Invalid(format!(
                "{} is not a length of time; write it like 90s, 24h or 7d",
                quote(text)
            ))
        })
    }
}

impl TryFrom<Value> for Period {
    type Error = Invalid;

    fn try_from(value: Value) -> Result<Self, Invalid> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

macro_rules! text_or_number {
    ($($name:ident),*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> schemars::Schema {
                json_schema!({"type": ["string", "number"]})
            }
        }
    )*};
}
text_or_number!(Deadline, Period);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_way_to_write_a_period_is_read() {
        for written in [
            json!(172_800),
            json!("172800"),
            json!("48h"),
            json!("2d"),
            json!("P2D"),
            json!("PT48H"),
        ] {
            assert_eq!(
                Period::try_from(written).map(Period::get),
                Ok(Duration::from_secs(172_800))
            );
        }
        for written in [
            json!(0),
            json!(-1),
            json!("-2h"),
            json!("soon"),
            json!("P1M"),
            json!(1e300),
            json!([1]),
        ] {
            assert!(Deadline::try_from(written.clone()).is_err(), "{written}");
        }
    }
}
