//! Times, counts, durations and shares as people write them.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// Such as `2026-03-01T09:30:00Z`.
pub fn moment(time: super::Time) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

/// `1 object`, `2 objects`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A duration above zero, such as `30s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct DurationSpec(pub Duration);

impl DurationSpec {
    /// Keeps the sum of any time and duration from overflowing.
    const LONGEST: Duration = Duration::from_secs(10 * 366 * 86_400);
}

impl FromStr for DurationSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(length) if !length.is_zero() && length <= Self::LONGEST => Ok(Self(length)),
            Ok(_) => Err(format!("{text:?} must be more than zero and at most ten years")),
            Err(_) => Err(format!("{text:?} is not a duration; write one such as 30s, 5m or 1h30m")),
        }
    }
}

impl TryFrom<String> for DurationSpec {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<DurationSpec> for String {
    fn from(span: DurationSpec) -> Self {
        span.to_string()
    }
}

impl fmt::Display for DurationSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&humantime::format_duration(self.0).to_string().replace(' ', ""))
    }
}

impl JsonSchema for DurationSpec {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": r"^([0-9]+(\.[0-9]+)? ?[a-z]+ ?)+$"})
    }
}

/// A count, or a percentage of what a Sync owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxPrune {
    Count(u64),
    Percent(u8),
}

impl MaxPrune {
    /// A percentage does not limit this many deletions or fewer, since it means little for small numbers.
    const HANDFUL: usize = 5;

    pub fn is_exceeded(self, going: usize, owned: usize) -> bool {
        match self {
            Self::Count(most) => going as u64 > most,
            Self::Percent(share) => going > Self::HANDFUL && going * 100 > owned * usize::from(share),
        }
    }
}

impl Default for MaxPrune {
    fn default() -> Self {
        Self::Percent(50)
    }
}

impl FromStr for MaxPrune {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.strip_suffix('%') {
            Some(share) => share.parse().ok().filter(|share| *share <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        parsed.ok_or_else(|| format!("{text:?} is neither a count such as 20 nor a percentage from 0% to 100%"))
    }
}

impl fmt::Display for MaxPrune {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(most) => write!(f, "{most}"),
            Self::Percent(share) => write!(f, "{share}%"),
        }
    }
}

impl Serialize for MaxPrune {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(most) => serializer.serialize_u64(*most),
            Self::Percent(_) => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for MaxPrune {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(D::Error::custom)
    }
}

impl JsonSchema for MaxPrune {
    fn schema_name() -> Cow<'static, str> {
        "MaxPrune".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "pattern": "^[0-9]+%?$",
            "minimum": 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_counts_only_above_five_objects() {
        let half = MaxPrune::default();
        assert!(!half.is_exceeded(5, 5) && half.is_exceeded(6, 11) && !half.is_exceeded(6, 12));
        assert!(MaxPrune::Count(0).is_exceeded(1, 1000));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["101%", "-1", "half", ""] {
            assert!(text.parse::<MaxPrune>().is_err(), "{text}");
        }
        for text in ["0s", "30", "soon", "900000y"] {
            assert!(text.parse::<DurationSpec>().is_err(), "{text}");
        }
        assert_eq!("90m".parse::<DurationSpec>().unwrap().to_string(), "1h30m");
    }
}
