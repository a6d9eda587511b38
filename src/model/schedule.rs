//! Crontab lines, and the windows that they open and close.

use super::{Code, SyncError, Time};
use crate::api::sync::{Window, WindowKind};
use chrono::{NaiveDateTime, Offset, SecondsFormat, TimeDelta, TimeZone};
use chrono_tz::{GapInfo, Tz};
use std::collections::BTreeSet;
use std::fmt;

#[cfg(test)]
mod tests;

/// A crontab line in a time zone.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// Crontab fires when either day field matches and `cron` when both do, so one line can take two of these.
    alternatives: Vec<cron::Schedule>,
    zone: Tz,
    /// An hourly line also fires in an hour that the clocks repeat; other lines fire only the first time.
    is_every_hour: bool,
}

impl Schedule {
    pub fn parse(line: &str, time_zone: Option<&str>) -> Result<Self, SyncError> {
        let zone = time_zone.unwrap_or("UTC");
        let zone = zone.parse().map_err(|_| {
            SyncError::new(
                Code::Config,
                format!("{zone:?} is not a time zone; write an IANA name such as Europe/Berlin"),
            )
        })?;
        Self::translate(line, zone).map_err(|why| SyncError::new(Code::Config, format!("the schedule {line:?} {why}")))
    }

    fn translate(line: &str, zone: Tz) -> Result<Self, String> {
        let fields: Vec<_> = spell_out(line.trim()).split_whitespace().collect();
        let [minute, hour, day, month, weekday] = fields[..] else {
            return Err("must have five fields (minute, hour, day, month, weekday), as in \"0 16 * * 5\"".into());
        };
        let hours = HOUR.values(hour)?;
        let times = format!("0 {} {}", list(MINUTE.values(minute)?), list(hours.iter().copied()));
        let days = list(DAY.values(day)?);
        let months = list(MONTH.values(month)?);
        // `cron` counts from Sunday as 1.
        let weekdays = list(WEEKDAY.values(weekday)?.into_iter().map(|day| day % 7 + 1));
        let dates = if is_any(day) || is_any(weekday) {
            vec![format!("{days} {months} {weekdays}")]
        } else {
            vec![format!("{days} {months} *"), format!("* {months} {weekdays}")]
        };
        let alternatives = dates.iter().map(|dates| format!("{times} {dates}").parse()).collect::<Result<_, _>>();
        let alternatives = alternatives.map_err(|_| "is not a crontab line")?;
        let schedule = Self { alternatives, zone, is_every_hour: hours.len() == 24 };
        match schedule.next_after(Time::UNIX_EPOCH) {
            Some(_) => Ok(schedule),
            None => Err("never fires, because no such date exists".into()),
        }
    }

    /// The first firing later than `now`. One that falls in a daylight-saving gap happens as the gap ends.
    pub fn next_after(&self, now: Time) -> Option<Time> {
        let offset = |at: Time| self.zone.offset_from_utc_datetime(&at.naive_utc()).fix().local_minus_utc();
        // When the clocks are about to go back, readings that have passed will come again.
        let lowest = offset(now).min(offset(now.checked_add_signed(TimeDelta::hours(3))?));
        let mut reading = now.checked_add_signed(TimeDelta::seconds(lowest.into()))?.naive_utc();
        let mut repeat = None;
        loop {
            reading = self.next_reading(reading)?;
            let moments = self.zone.from_local_datetime(&reading);
            let first = moments.earliest().or_else(|| GapInfo::new(&reading, &self.zone)?.end)?.to_utc();
            if first > now {
                return Some(repeat.map_or(first, |repeat| first.min(repeat)));
            }
            let second = moments.latest().map(|moment| moment.to_utc());
            repeat = repeat.or(second.filter(|second| self.is_every_hour && *second > now));
        }
    }

    /// `cron` skips readings that a time zone lacks, so it is given the wall clock as if that were UTC.
    fn next_reading(&self, after: NaiveDateTime) -> Option<NaiveDateTime> {
        let next = self.alternatives.iter().filter_map(|schedule| schedule.after(&after.and_utc()).next());
        next.min().map(|time| time.naive_utc())
    }
}

fn spell_out(line: &str) -> &str {
    match line {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        line => line,
    }
}

fn is_any(field: &str) -> bool {
    matches!(field, "*" | "?")
}

fn list(values: impl IntoIterator<Item = usize>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

struct Field {
    name: &'static str,
    first: usize,
    last: usize,
    words: &'static [&'static str],
}

const MINUTE: Field = Field { name: "minute", first: 0, last: 59, words: &[] };
const HOUR: Field = Field { name: "hour", first: 0, last: 23, words: &[] };
const DAY: Field = Field { name: "day", first: 1, last: 31, words: &[] };
const MONTH: Field = Field {
    name: "month",
    first: 1,
    last: 12,
    words: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
};
const WEEKDAY: Field =
    Field { name: "weekday", first: 0, last: 7, words: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] };

impl Field {
    fn values(&self, text: &str) -> Result<BTreeSet<usize>, String> {
        let Self { name, first, last, .. } = self;
        let mut values = BTreeSet::new();
        for item in text.split(',') {
            values.extend(self.item(item).ok_or_else(|| {
                format!("has {item:?} as its {name}; write *, a value from {first} to {last}, or a rising range")
            })?);
        }
        Ok(values)
    }

    fn item(&self, item: &str) -> Option<impl Iterator<Item = usize>> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(step.parse().ok().filter(|step| *step > 0)?)),
            None => (item, None),
        };
        let (from, to) = match range.split_once('-') {
            Some((from, to)) => (self.value(from)?, self.value(to)?),
            None if is_any(range) => (self.first, self.last),
            None if step.is_some() => (self.value(range)?, self.last),
            None => (self.value(range)?, self.value(range)?),
        };
        // Sunday ends a range as well as starting one: SAT-SUN.
        let to = if self.name == WEEKDAY.name && from > 0 && to == 0 { self.last } else { to };
        (from <= to).then(|| (from..=to).step_by(step.unwrap_or(1)))
    }

    fn value(&self, text: &str) -> Option<usize> {
        let named = self.words.iter().position(|word| word.eq_ignore_ascii_case(text)).map(|index| index + self.first);
        named.or_else(|| text.parse().ok()).filter(|value| (self.first..=self.last).contains(value))
    }
}

/// When a Sync may write.
#[derive(Clone, Debug, Default)]
pub struct Windows {
    allow: Vec<Period>,
    deny: Vec<Period>,
}

#[derive(Clone, Debug)]
struct Period {
    starts: Schedule,
    length: TimeDelta,
    /// The window as the user wrote it, for messages.
    label: String,
}

impl Period {
    /// The end of an occurrence that contains `now`. Recent ones are tried first, as they end latest.
    fn lasts_until(&self, now: Time) -> Option<Time> {
        let mut reach = TimeDelta::minutes(1).min(self.length);
        loop {
            let start = self.starts.next_after(now.checked_sub_signed(reach)?)?;
            if start <= now {
                return start.checked_add_signed(self.length);
            }
            if reach == self.length {
                return None;
            }
            reach = reach.checked_mul(2)?.min(self.length);
        }
    }
}

impl Windows {
    /// Windows can close a Sync for good, so the search for an opening has to end.
    const MAX_STEPS: usize = 5000;
    const HORIZON: TimeDelta = TimeDelta::days(400);

    pub fn new(windows: &[Window]) -> Result<Self, SyncError> {
        let mut parsed = Self::default();
        for Window { kind, schedule, duration, time_zone } in windows {
            let period = Period {
                starts: Schedule::parse(schedule, time_zone.as_deref())?,
                length: TimeDelta::from_std(duration.0).unwrap_or(TimeDelta::MAX),
                label: format!("{schedule:?} ({}) for {duration}", time_zone.as_deref().unwrap_or("UTC")),
            };
            match kind {
                WindowKind::Allow => parsed.allow.push(period),
                WindowKind::Deny => parsed.deny.push(period),
            }
        }
        Ok(parsed)
    }

    /// `None` while writes are allowed. A deny window wins over an allow window.
    pub fn closed(&self, now: Time) -> Option<Closed> {
        let (denied_by, mut until) = self.obstacle(now)?;
        let denied_by = denied_by.map(|period| period.label.clone());
        for _ in 0..Self::MAX_STEPS {
            match until.and_then(|time| self.obstacle(time)) {
                Some((_, later)) => until = later.filter(|later| *later - now < Self::HORIZON),
                None => return Some(Closed { opens_at: until, denied_by }),
            }
        }
        Some(Closed { opens_at: None, denied_by })
    }

    /// The deny window in force, if that is what stops writes, and when to look again.
    fn obstacle(&self, now: Time) -> Option<(Option<&Period>, Option<Time>)> {
        if let Some((period, end)) = self.deny.iter().find_map(|period| Some((period, period.lasts_until(now)?))) {
            return Some((Some(period), Some(end)));
        }
        let is_allowed = self.allow.is_empty() || self.allow.iter().any(|period| period.lasts_until(now).is_some());
        (!is_allowed).then(|| (None, self.allow.iter().filter_map(|period| period.starts.next_after(now)).min()))
    }
}

/// Why writes must wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Closed {
    /// `None` if no opening is in sight.
    pub opens_at: Option<Time>,
    denied_by: Option<String>,
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.denied_by {
            Some(window) => write!(f, "the deny window {window} stops writes")?,
            None => f.write_str("no allow window is open")?,
        }
        match self.opens_at {
            Some(time) => write!(f, "; the Sync opens at {}", time.to_rfc3339_opts(SecondsFormat::Secs, true)),
            None => f.write_str("; no opening is in sight"),
        }
    }
}
