//! A schedule and its options, to and from the text in a row.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::micros::Micros;
use crate::schedule::{Jitter, Kind, Policy};
use crate::time::{Clock, Deadline};
use crate::{Cron, Dialect, Missed, Retry, Schedule};

const DIALECTS: [(&str, Dialect); 3] = [
    ("cron", Dialect::Standard),
    ("cron-seconds-first", Dialect::SecondsFirst),
    ("cron-celery", Dialect::Celery),
];

/// Stored for a cron expression that names no zone, so that all workers agree.
const DEFAULT_ZONE: &str = "UTC";

/// When a job runs. Errors here are sentences for the user.
#[derive(Clone, Debug)]
pub(super) struct Timing {
    pub(super) schedule: Schedule,
    pub(super) policy: Policy,
}

/// The `options` column. An option from a later release is an error, not something to ignore.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    times: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    start_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jitter: Option<Length>,
    #[serde(skip_serializing_if = "Option::is_none")]
    missed: Option<MissedOption>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<Length>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry: Option<RetryOption>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum MissedOption {
    RunAll,
    SkipAfter(Length),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RetryOption {
    attempts: u32,
    delay: Length,
    exponential: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_delay: Option<Length>,
}

/// A duration in whole microseconds, written as in `1h 30m`.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Length(Duration);

impl From<Length> for String {
    fn from(Length(length): Length) -> String {
        let micros = i64::try_from(length.as_nanos().div_ceil(1000)).unwrap_or(i64::MAX);
        format!("{:#}", SignedDuration::from_micros(micros))
    }
}

impl TryFrom<String> for Length {
    type Error = String;

    fn try_from(text: String) -> Result<Length, String> {
        let length = text.parse::<SignedDuration>().and_then(Duration::try_from);
        length.map(Length).map_err(|error| error.to_string())
    }
}

impl Timing {
    /// Reads the `schedule` and `options` columns. `seed` fixes the jitter of each slot.
    pub(super) fn read(schedule: &str, options: &str, seed: i64) -> Result<Timing, String> {
        let schedule =
            read_schedule(schedule).map_err(|why| format!("its schedule cannot be read: {why}"))?;
        let options: Options = serde_json::from_str(options)
            .map_err(|why| format!("its options cannot be read: {why}"))?;
        let seed = seed as u64;
        let policy = Policy {
            times: options.times,
            start_at: options.start_at.map(Deadline::from),
            until: options.until.map(Deadline::from),
            jitter: options.jitter.map(|Length(max)| Jitter { max, seed }),
            missed: match options.missed {
                None => Missed::RunOnce,
                Some(MissedOption::RunAll) => Missed::RunAll,
                Some(MissedOption::SkipAfter(grace)) => Missed::SkipAfter(grace.0),
            },
            timeout: options.timeout.map(|timeout| timeout.0),
            retry: options.retry.map(|retry| Retry {
                first_delay: retry.delay.0,
                max_delay: retry.max_delay.map_or(Duration::MAX, |max| max.0),
                attempts: retry.attempts,
                exponential: retry.exponential,
            }),
            ..Policy::DEFAULT
        };
        Ok(Timing { schedule, policy })
    }

    /// Whether it is read from a cron expression that may have named no zone.
    pub(super) fn has_default_zone(&self) -> bool {
        matches!(&self.schedule.0, Kind::Cron(cron, _) if zone_name(cron) == Some(DEFAULT_ZONE))
    }

    pub(super) fn write_schedule(&self) -> Result<String, String> {
        Ok(match &self.schedule.0 {
            Kind::Every(period) => format!("every {}", String::from(Length(*period))),
            Kind::FixedDelay(delay) => format!("delay {}", String::from(Length(*delay))),
            Kind::Once(when) => format!("once {}", write_time(*when)?),
            Kind::After(delay) => format!("after {}", String::from(Length(*delay))),
            Kind::Cron(cron, _) => write_cron(cron)?,
            Kind::Rule(_) => {
                return Err("a custom rule is code, which a database cannot hold; \
                            use a cron expression, an interval or a single time"
                    .into());
            }
        })
    }

    pub(super) fn write_options(&self) -> Result<String, String> {
        let policy = &self.policy;
        let options = Options {
            times: policy.times,
            start_at: policy.start_at.map(write_time).transpose()?,
            until: policy.until.map(write_time).transpose()?,
            jitter: policy.jitter.map(|jitter| Length(jitter.max)),
            missed: match policy.missed {
                Missed::RunOnce => None,
                Missed::RunAll => Some(MissedOption::RunAll),
                Missed::SkipAfter(grace) => Some(MissedOption::SkipAfter(Length(grace))),
            },
            timeout: policy.timeout.map(Length),
            retry: policy.retry.map(|retry| RetryOption {
                attempts: retry.attempts,
                delay: Length(retry.first_delay),
                exponential: retry.exponential,
                max_delay: (retry.max_delay != Duration::MAX).then_some(Length(retry.max_delay)),
            }),
        };
        serde_json::to_string(&options).map_err(|error| error.to_string())
    }
}

/// The `schedule` column for a write at `now`: `after 5m` becomes `once` and a time.
pub(super) fn resolve_schedule(text: String, now: Micros) -> Result<String, String> {
    if !text.starts_with("after ") {
        return Ok(text);
    }
    let timing = Timing {
        schedule: read_schedule(&text)?.resolve(Deadline::wall(now.time())),
        policy: Policy::DEFAULT,
    };
    timing.write_schedule()
}

fn read_schedule(text: &str) -> Result<Schedule, String> {
    let (kind, rest) = text.trim().split_once(' ').unwrap_or((text, ""));
    let rest = rest.trim_start();
    let period = || match Length::try_from(rest.to_owned())? {
        Length(Duration::ZERO) => Err("the period is zero".to_owned()),
        Length(period) => Ok(period),
    };
    match (kind, DIALECTS.iter().find(|(name, _)| *name == kind)) {
        ("every", _) => period().map(Schedule::every),
        ("delay", _) => period().map(Schedule::fixed_delay),
        ("after", _) => Length::try_from(rest.to_owned()).map(|delay| Schedule::after(delay.0)),
        ("once", _) => (rest.parse::<Timestamp>())
            .map(Schedule::once)
            .map_err(|error| error.to_string()),
        (_, Some(&(_, dialect))) => Cron::parse_with(dialect, rest)
            .map(Schedule::from)
            .map_err(|error| error.to_string()),
        _ => Err("it must start with `every`, `delay`, `once` or `cron`".to_owned()),
    }
}

fn zone_name(cron: &Cron) -> Option<&str> {
    cron.zone().map_or(Some(DEFAULT_ZONE), TimeZone::iana_name)
}

fn write_cron(cron: &Cron) -> Result<String, String> {
    let zone = zone_name(cron).ok_or(
        "its time zone has no IANA name for other machines to look up; \
         use one such as `Europe/Berlin` or `Etc/GMT-2`",
    )?;
    let (kind, _) = DIALECTS
        .iter()
        .find(|(_, dialect)| *dialect == cron.dialect())
        .ok_or("its cron dialect has no stored form")?;
    Ok(format!("{kind} TZ={zone} {}", cron.expression()))
}

fn write_time(when: Deadline) -> Result<Timestamp, String> {
    match when.clock {
        Clock::Wall => Ok(Micros::nearest(when.time).timestamp()),
        Clock::Steady => Err("an `Instant` means nothing to another process; \
                              use a `SystemTime`, a `Timestamp` or a `ZonedDateTime`"
            .into()),
    }
}
