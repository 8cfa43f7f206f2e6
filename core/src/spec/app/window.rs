//! Times at which changes may go out.

use std::cmp::Ordering;
use std::time::Duration;

use croner::errors::CronError;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use croner::{CivilDateTime, Cron, CronDateTime, Resolution, Weekday};
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp, Zoned};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::Span;

/// Windows that follow each other without a gap are followed only this far.
const MOST_IN_A_ROW: usize = 100;

/// One of `allow` and `deny`: when it starts, as a cron expression of five fields.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WindowKeys {
    /// Changes go out only during some such window.
    allow: Option<String>,
    /// No change goes out during it, whatever is allowed.
    deny: Option<String>,
    /// How long it lasts.
    #[serde(rename = "for")]
    span: Span,
    /// An IANA time zone, such as Europe/Berlin. Default: UTC.
    zone: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "WindowKeys")]
#[schemars(with = "WindowKeys")]
pub struct Window {
    pub denies: bool,
    pub start: String,
    pub span: Duration,
    pub zone: String,
}

impl TryFrom<WindowKeys> for Window {
    type Error = String;

    fn try_from(keys: WindowKeys) -> Result<Self, String> {
        let (denies, start) = match (keys.allow, keys.deny) {
            (Some(start), None) => (false, start),
            (None, Some(start)) => (true, start),
            _ => return Err("a window takes either `allow` or `deny`".into()),
        };
        if keys.span.0 < Duration::from_secs(1) {
            return Err("a window must last at least 1s; raise `for`".into());
        }
        let window = Self { denies, start, span: keys.span.0, zone: keys.zone.unwrap_or("UTC".into()) };
        let (cron, time) = window.parse(Timestamp::UNIX_EPOCH)?;
        match cron.find_next_occurrence(&time, true) {
            Ok(_) => Ok(window),
            Err(_) => Err(format!("`{}` never comes; check its day and month", window.start)),
        }
    }
}

impl Window {
    /// The zones are built in, so that every replica agrees, and the image needs no files.
    fn parse(&self, at: Timestamp) -> Result<(Cron, Local), String> {
        let zone = TimeZoneDatabase::bundled().get(&self.zone).ok().filter(|zone| !zone.is_unknown());
        let zone = zone.ok_or_else(|| format!("`{}` is not a time zone; write it like Europe/Berlin", self.zone))?;
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
        let cron = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(&self.start).map_err(|error| {
            let example = "write minute, hour, day, month and weekday, like \"0 15 * * FRI\"";
            format!("`{}` is not a cron expression ({error}); {example}", self.start)
        })?;
        Ok((cron, Local(Timestamp::from_second(at.as_second()).unwrap_or(at).to_zoned(zone))))
    }

    /// When it ends, if it covers `at`.
    fn end(&self, at: Timestamp) -> Option<Timestamp> {
        let (cron, time) = self.parse(at).ok()?;
        let start = cron.find_previous_occurrence(&time, true).ok()?;
        start.0.timestamp().checked_add(self.span).ok().filter(|end| *end > at)
    }

    fn next_start(&self, at: Timestamp) -> Option<Timestamp> {
        let (cron, time) = self.parse(at).ok()?;
        Some(cron.find_next_occurrence(&time, false).ok()?.0.timestamp())
    }
}

/// The first moment from `now` on at which changes may go out. None if there is none in sight.
pub fn next_opening(windows: &[Window], now: Timestamp) -> Option<Timestamp> {
    let of = |denies: bool| windows.iter().filter(move |window| window.denies == denies);
    let mut at = now;
    for _ in 0..MOST_IN_A_ROW {
        at = match of(true).filter_map(|window| window.end(at)).max() {
            Some(end) => end,
            None if of(false).next().is_none() || of(false).any(|window| window.end(at).is_some()) => return Some(at),
            None => of(false).filter_map(|window| window.next_start(at)).min()?,
        };
    }
    None
}

/// croner's own support is for another major version of jiff than the Kubernetes client's.
#[derive(Clone)]
struct Local(Zoned);

impl CronDateTime for Local {
    fn to_civil(&self) -> CivilDateTime {
        let time = self.0.datetime();
        let [month, day, hour, minute, second] =
            [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|it| it.unsigned_abs().into());
        CivilDateTime::from_ymd_hms_opt(time.year().into(), month, day, hour, minute, second)
            .expect("jiff's dates are valid")
    }

    fn civil_weekday(&self) -> Weekday {
        use Weekday::{Friday, Monday, Saturday, Sunday, Thursday, Tuesday, Wednesday};
        let days = [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday];
        days[usize::from(self.0.weekday().to_monday_zero_offset().unsigned_abs())]
    }

    fn resolve_civil(&self, civil: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let resolve = || {
            let time: DateTime = civil.to_string().parse()?;
            let found = self.0.time_zone().to_ambiguous_zoned(time);
            Ok::<_, jiff::Error>(match found.offset() {
                AmbiguousOffset::Gap { .. } => Resolution::Gap,
                AmbiguousOffset::Fold { .. } => {
                    Resolution::Ambiguous(Self(found.clone().earlier()?), Self(found.later()?))
                }
                AmbiguousOffset::Unambiguous { .. } => Resolution::Single(Self(found.earlier()?)),
            })
        };
        resolve().map_err(|_| CronError::InvalidTime)
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        self.0.checked_add(SignedDuration::from_secs(seconds)).ok().map(Self)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::read_file;

    fn windows(yaml: &str) -> Result<Vec<Window>, String> {
        read_file("windows.yaml", yaml).map_err(|fault| fault.to_string())
    }

    #[track_caller]
    fn opens(yaml: &str, cases: &[(&str, &str)]) {
        for (now, expected) in cases {
            let opening = next_opening(&windows(yaml).unwrap(), now.parse().unwrap());
            assert_eq!(opening.map_or("never".into(), |at| at.to_string()), *expected, "at {now}");
        }
    }

    /// Berlin's clocks go forward on 2026-03-29 and back on 2026-10-25, both at 01:00 UTC.
    #[test]
    fn a_freeze_starts_by_the_local_clock_and_lasts_its_real_hours() {
        opens(
            "[{deny: '0 15 * * FRI', for: 64h, zone: Europe/Berlin}]",
            &[
                ("2026-03-27T13:59:59.9Z", "2026-03-27T13:59:59.9Z"),
                ("2026-03-27T14:00:00Z", "2026-03-30T06:00:00Z"),
                ("2026-03-30T05:59:59.9Z", "2026-03-30T06:00:00Z"),
                ("2026-04-03T13:00:00Z", "2026-04-06T05:00:00Z"),
                ("2026-10-25T01:30:00Z", "2026-10-26T05:00:00Z"),
                ("2026-10-30T13:30:00Z", "2026-10-30T13:30:00Z"),
            ],
        );
    }

    #[test]
    fn a_start_that_the_clocks_skip_or_repeat_comes_once() {
        opens(
            "[{allow: '30 2 * * *', for: 20m, zone: Europe/Berlin}]",
            &[
                ("2026-03-28T23:00:00Z", "2026-03-29T01:00:00Z"),
                ("2026-03-29T01:10:00Z", "2026-03-29T01:10:00Z"),
                ("2026-03-29T01:20:00Z", "2026-03-30T00:30:00Z"),
                ("2026-10-24T23:00:00Z", "2026-10-25T00:30:00Z"),
                ("2026-10-25T00:55:00Z", "2026-10-26T01:30:00Z"),
                ("2026-10-25T01:35:00Z", "2026-10-26T01:30:00Z"),
            ],
        );
    }

    #[test]
    fn a_denial_wins_and_some_allowance_must_be_open() {
        opens(
            "[{allow: '0 9 * * 1-5', for: 8h}, {allow: '0 10 * * 0', for: 1h}, {deny: '0 0 24 12 *', for: 4d}]",
            &[
                ("2026-12-22T16:59:00Z", "2026-12-22T16:59:00Z"),
                ("2026-12-19T12:00:00Z", "2026-12-20T10:00:00Z"),
                ("2026-12-23T17:00:00Z", "2026-12-28T09:00:00Z"),
            ],
        );
        opens("[{deny: '* * * * *', for: 1h}]", &[("2026-12-22T16:59:00Z", "never")]);
    }

    #[test]
    fn a_window_that_cannot_work_is_refused() {
        for (yaml, words) in [
            ("{for: 1h}", "either `allow` or `deny`"),
            ("{deny: '0 0 15 * * FRI', for: 1h}", "not a cron expression"),
            ("{deny: '0 0 30 2 *', for: 1h}", "never comes"),
            ("{deny: '0 0 * * *', for: 0s}", "at least 1s"),
            ("{deny: '0 0 * * *', for: 1h, zone: Berlin}", "not a time zone"),
        ] {
            let error = windows(&format!("[{yaml}]")).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
